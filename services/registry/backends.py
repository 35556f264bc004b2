"""The interface between the gateway and whatever runs its models, and the in-process backend."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from strokewise.common.arrays import FloatArray, IndexArray
from strokewise.inference.engine import Engine
from strokewise.inference.ranking import Ranker, select_top_k
from strokewise.inference.sample_inputs import make_probe_batch
from strokewise.models.model_file import SHIPPED_MODEL_PATH, PictureModel, read_model
from strokewise.sketches.batch import PackedBatch

if TYPE_CHECKING:
    from strokewise.inference.picture_engine import EmbedFunction


@dataclass(frozen=True, eq=False)
class LiveModel:
    """One loaded model version. `compute_scores` is thread-safe, and runs only that version.

    `engine` is set if the model runs in this process.
    """

    version: str
    ranker: Ranker
    compute_scores: Callable[[PackedBatch], FloatArray]
    engine: Engine | None = None

    def select_top_k(self, batch: PackedBatch, top_k: int) -> tuple[FloatArray, IndexArray]:
        """As `Engine.select_top_k`, on any backend."""
        if self.engine:
            return self.engine.select_top_k(batch, top_k)
        return select_top_k(self.compute_scores(batch), top_k)


class Backend(Protocol):
    """Runs models. A model stays loaded while its `LiveModel` is referenced."""

    max_replica_count: int

    def get_replica_count(self) -> int:
        """Returns how many batches can run concurrently without competing for compute."""

    def read_default_model(self) -> bytes:
        """Returns the model file to serve when the gateway has no `--model`."""

    def load_model(self, path: Path) -> LiveModel:
        """Loads the model file at `path`, and returns once it has scored a probe batch.

        Raises:
            ModelError: The model cannot be loaded.
            ServiceError: The backend is unavailable, which may be transient.
        """

    def create_remote_embedder(self, model: PictureModel) -> "EmbedFunction | None":
        """Returns a function that runs the backbones of `model`, or None to run them in-process."""

    def close(self) -> None:
        """Releases the backend's connections and processes."""


class EmbeddedBackend:
    """A `Backend` that runs models in the gateway's process, with `threads` on `device`."""

    max_replica_count = 1

    def __init__(self, threads: int | None, device: str = "auto") -> None:
        self._threads, self._device = threads, device
        self.read_default_model = cache(SHIPPED_MODEL_PATH.read_bytes)

    def get_replica_count(self) -> int:
        return 1

    def load_model(self, path: Path) -> LiveModel:
        model = read_model(path)
        engine = Engine.from_model(model, self._threads, self._device)
        for sketch_count in (1, 2):  # a single sketch and a batch use different graphs
            engine.compute_scores(make_probe_batch(sketch_count))
        return LiveModel(model.card.version, engine.ranker, engine.compute_scores, engine)

    def create_remote_embedder(self, model: PictureModel) -> None:
        return None

    def close(self) -> None:
        pass
