"""Loads a stroke model on a device, and computes class scores for packed batches."""

from os import PathLike
from typing import Protocol, Self, runtime_checkable

import numpy as np

from strokewise.common.arrays import FloatArray, IndexArray
from strokewise.common.cpu import count_usable_cores
from strokewise.common.errors import InputError
from strokewise.inference.cpu_runner import CpuRunner
from strokewise.inference.device import load_on_device
from strokewise.inference.export.cache import load_stroke_graphs
from strokewise.inference.ranking import Answer, Query, Ranker, select_top_k
from strokewise.inference.sample_inputs import make_probe_batch
from strokewise.models.model_file import Model, read_model
from strokewise.sketches.batch import PackedBatch


class Runner(Protocol):
    """Runs a model on one type of device.

    `compute_scores` equals `run_fusion` of `compute_embeddings`, which has one array per branch.
    """

    device: str

    def compute_scores(self, batch: PackedBatch) -> FloatArray: ...
    def compute_embeddings(self, batch: PackedBatch) -> list[FloatArray]: ...
    def run_fusion(
        self, transformer_embedding: FloatArray, tcn_embedding: FloatArray
    ) -> FloatArray: ...


@runtime_checkable
class TopKRunner(Protocol):
    """A runner that can select each sketch's `max_top_k` best classes on its device."""

    max_top_k: int

    def select_top_k(self, batch: PackedBatch) -> tuple[FloatArray, IndexArray]: ...


class Engine:
    """A loaded stroke model. Thread-safe. A sketch's scores do not depend on its batch."""

    def __init__(self, runner: Runner, ranker: Ranker) -> None:
        self._runner = runner
        self._top_k_runner = runner if isinstance(runner, TopKRunner) else None
        self.ranker = ranker
        self.device = runner.device

    @classmethod
    def load(
        cls,
        path: str | PathLike[str] | None = None,
        threads: int | None = None,
        device: str = "auto",
    ) -> Self:
        """Loads the model file at `path`, by default the shipped one. See `load_runner`."""
        return cls.from_model(read_model(path), threads, device)

    @classmethod
    def from_model(cls, model: Model, threads: int | None, device: str = "auto") -> Self:
        """Loads a model that has already been read. See `load_runner`."""
        return cls(load_runner(model, threads, device), Ranker.from_card(model.card))

    def compute_scores(self, batch: PackedBatch) -> FloatArray:
        """Returns the scores [sketches, classes]. `batch` may be empty."""
        if not len(batch):
            return np.empty((0, len(self.ranker.labels)), np.float32)
        return self._runner.compute_scores(batch)

    def compute_embeddings(self, batch: PackedBatch) -> FloatArray:
        """Returns both branches' embeddings in rows of unit length. `batch` may be empty."""
        transformer, tcn = self._runner.compute_embeddings(
            batch if len(batch) else make_probe_batch()
        )
        # Without a taught model's outline, its embeddings equal its base model's.
        joined = np.hstack([transformer, tcn[:, : transformer.shape[1]]])[: len(batch)]
        embeddings: FloatArray = joined / np.linalg.norm(joined, axis=1, keepdims=True)
        return embeddings

    def select_top_k(self, batch: PackedBatch, top_k: int) -> tuple[FloatArray, IndexArray]:
        """Returns the best scores and their classes, [sketches, top_k] each, best first.

        A GPU copies back only those, if `top_k` is small.
        """
        runner = self._top_k_runner
        if runner is None or top_k > runner.max_top_k or not len(batch):
            return select_top_k(self.compute_scores(batch), top_k)
        scores, classes = runner.select_top_k(batch)
        return scores[:, :top_k], classes[:, :top_k]

    def classify_batch(self, batch: PackedBatch, query: Query) -> list[Answer]:
        """Returns one answer per sketch. That for a scene is not accepted."""
        if query.classes is not None or query.target is not None:
            return self.ranker.rank_scores(self.compute_scores(batch), query, batch)
        return self.ranker.rank_top_k(*self.select_top_k(batch, query.top_k), batch)


def load_runner(model: Model, threads: int | None, device: str = "auto") -> Runner:
    """Returns a runner of `model` on `device`.

    Args:
        model: The stroke model.
        threads: The maximum number of CPU threads per call, or None for one per usable core.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.

    Raises:
        InputError: `threads` or `device` is invalid.
        DeviceError: `device` names a GPU that cannot run the model.
        ModelError: The CPU engine cannot be built.
    """
    if threads is not None and threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}")

    def load_on_gpu(gpu: str) -> Runner:
        from strokewise.inference.cuda_runner import GpuRunner

        return GpuRunner(model, gpu)

    def load_on_cpu() -> Runner:
        thread_count = threads or count_usable_cores()
        return CpuRunner(load_stroke_graphs(model), thread_count, model.card.outline)

    return load_on_device(device, load_on_gpu, load_on_cpu)
