"""Classifies drawings in the calling process."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from os import PathLike
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from strokewise.common.arrays import FloatArray, IndexArray
from strokewise.common.cpu import count_usable_cores
from strokewise.common.errors import InputError, ModelError
from strokewise.inference.device import check_device
from strokewise.inference.engine import Engine
from strokewise.inference.ranking import Answer, Query, Ranker, to_label_list
from strokewise.models.model_file import (
    Model,
    read_any_model,
    read_picture_model,
    uses_shipped_picture_model,
)
from strokewise.sketches.batch import MAX_GROUP_POINTS, MAX_GROUP_SKETCHES, group_drawings
from strokewise.sketches.normalise import pack_raw_batch, pack_sketches
from strokewise.sketches.picture import Drawing, Picture, check_is_drawing, require_sketch
from strokewise.sketches.raw_batch import RawBatch
from strokewise.sketches.sketch import Sketch

if TYPE_CHECKING:
    from strokewise.inference.boards.objects import BoardObject
    from strokewise.inference.cpu_model import CpuModel
    from strokewise.inference.explanation import Explanation
    from strokewise.inference.picture_engine import PictureEngine

OptionalPath = str | PathLike[str] | None


class Recognizer:
    """Classifies strokes with one model and pictures with another. Thread-safe.

    The constructor takes the arguments of `load`, but defers loading each engine to its first use.
    """

    def __init__(
        self,
        path: OptionalPath = None,
        threads: int | None = None,
        pictures: OptionalPath = None,
        device: str = "auto",
    ) -> None:
        check_device(device)
        self._device = device
        self._model, self._threads = read_any_model(path), threads
        self._picture_model = None if pictures is None else read_picture_model(pictures)
        self._uses_shipped_picture_model = uses_shipped_picture_model(path)
        self._ranker = Ranker.from_card(self._model.card)
        if not isinstance(self._model, Model):
            if pictures is not None:
                raise ModelError(f"both {path} and {pictures} are picture models: give only one")
            self._picture_model = self._model

    @classmethod
    def load(
        cls,
        path: OptionalPath = None,
        threads: int | None = None,
        pictures: OptionalPath = None,
        device: str = "auto",
    ) -> Self:
        """Reads a model, and loads its engine if it is a stroke model.

        Args:
            path: A model file, or a bundled model: `shipped` (the default), `small` or `symbols`.
                A picture model also accepts strokes, which it renders.
            threads: The maximum number of CPU threads per call. The default is one per core.
            pictures: The model for pictures: a file or `"shipped"`. Without it, `shipped` and
                `small` use the shipped picture model, and any other stroke model accepts none.
            device: `cpu`, `cuda`, `cuda:N`, or `auto` for a usable GPU and otherwise the CPU.

        Raises:
            ModelError: A model file is missing or invalid, or its engine cannot be built.
            InputError: `threads` or `device` is invalid.
            DeviceError: `device` names a GPU that cannot run the model.
        """
        recognizer = cls(path, threads, pictures, device)
        if isinstance(recognizer._model, Model):
            _ = recognizer._stroke_engine
        return recognizer

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels of the model at `path`."""
        return self._ranker.labels

    @property
    def threshold(self) -> float:
        """The score that the best class needs for an answer of that model to be accepted."""
        return self._ranker.threshold

    @property
    def picture_labels(self) -> tuple[str, ...]:
        """The labels of the picture model. Raises `InputError` if there is none."""
        return self._picture_engine.ranker.labels

    @property
    def takes_pictures(self) -> bool:
        """Whether this recognizer has a model for pictures."""
        return self._uses_shipped_picture_model or self._picture_model is not None

    def classify(
        self,
        sketch: Drawing,
        top_k: int = 5,
        labels: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        target: str | None = None,
    ) -> Answer:
        """Returns the best predictions for one drawing, best first.

        Args:
            sketch: A `Sketch` or a `Picture`.
            top_k: The maximum number of predictions.
            labels: The classes to choose among. The default is all of them.
            exclude: The classes to leave out. The remaining scores are renormalized to sum to 1.
            target: A class whose score among all classes is returned as `Answer.target_score`.

        Raises:
            InputError: The drawing or an option is invalid, or no model accepts the drawing.
        """
        check_is_drawing(sketch)
        as_picture = self._needs_picture_model(sketch)
        query = self._get_ranker(as_picture).build_query(top_k, labels, exclude, target)
        return self._classify_group([sketch], as_picture, query)[0]

    def classify_many(
        self,
        sketches: Iterable[Drawing],
        top_k: int = 5,
        labels: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        target: str | None = None,
    ) -> Iterator[Answer]:
        """Returns an iterator over the answer of `classify` for each drawing, in order.

        It reads `sketches` lazily, one group at a time. Options that are invalid for both models
        raise `InputError` here, before any drawing is read.
        """
        options = top_k, to_label_list(labels), to_label_list(exclude), target
        get_query = cache(lambda as_picture: self._get_ranker(as_picture).build_query(*options))
        try:
            get_query(False)
        except InputError as error:
            try:
                get_query(True)
            except InputError:
                raise error from None

        def iterate_answers() -> Iterator[Answer]:
            for group in group_drawings(sketches, MAX_GROUP_SKETCHES, MAX_GROUP_POINTS):
                as_picture = self._needs_picture_model(group[0])
                yield from self._classify_group(group, as_picture, get_query(as_picture))

        return iterate_answers()

    def classify_arrays(
        self, xy: ArrayLike, stroke_offsets: ArrayLike, sketch_offsets: ArrayLike, top_k: int = 5
    ) -> tuple[IndexArray, FloatArray]:
        """Classifies many sketches with no Python object for each. It takes a stroke model.

        Args:
            xy: [points, 2], the raw points of every stroke, concatenated.
            stroke_offsets: The index in `xy` at which each stroke starts, then the point count.
            sketch_offsets: The index of each sketch's first stroke, then the stroke count.
            top_k: The maximum number of predictions.

        Returns:
            Indices into `labels` and their scores, [sketches, top_k] each, best first.

        Raises:
            InputError: An argument or a sketch is invalid. The message has the sketch's index.
        """
        self._ranker.build_query(top_k)
        engine, raw = self._stroke_engine, RawBatch.from_arrays(xy, stroke_offsets, sketch_offsets)

        def classify_group(group: RawBatch) -> tuple[FloatArray, IndexArray]:
            return engine.select_top_k(pack_raw_batch(group), top_k)

        groups = raw.split(MAX_GROUP_SKETCHES, MAX_GROUP_POINTS)
        with ThreadPoolExecutor(self._threads or count_usable_cores()) as pool:
            results = (pool.map if len(groups) > 1 else map)(classify_group, groups)
            scores, classes = map(np.concatenate, zip(*results, strict=True))
        self._ranker.check_scores(scores)
        return classes, scores

    def classify_board(
        self,
        sketch: Sketch,
        top_k: int = 5,
        labels: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
    ) -> list["BoardObject"]:
        """Groups the strokes of `sketch` into objects, and classifies and snaps each.

        Objects are in the order of their first strokes, and each stroke is in exactly one. Groups
        that `sketch.groups` states are kept. The other arguments are those of `classify`.

        Raises:
            InputError: An option is invalid, or the drawing or the model is for pictures.
        """
        from strokewise.inference.boards.objects import classify_board

        query = self._ranker.build_query(top_k, labels, exclude)
        sketch = require_sketch(sketch)
        return classify_board(sketch, self._stroke_engine.compute_scores, self._ranker, query)

    def embed(self, sketches: Iterable[Sketch]) -> FloatArray:
        """Returns float32 [sketches, width], in rows of unit length. It takes a stroke model.

        The dot product of two rows is their sketches' similarity.

        Raises:
            InputError: An item is not a `Sketch`.
        """
        if isinstance(sketches, Sketch | Picture):
            raise InputError("embed takes an iterable of sketches: pass [sketch]")
        engine = self._stroke_engine
        groups = group_drawings(map(require_sketch, sketches), MAX_GROUP_SKETCHES, MAX_GROUP_POINTS)
        return np.concatenate(
            [engine.compute_embeddings(pack_sketches(group)) for group in groups]
            or [engine.compute_embeddings(pack_sketches([]))]
        )

    def explain(self, sketch: Sketch, label: str | None = None, top_k: int = 5) -> "Explanation":
        """Explains the score of `label`, by default the best prediction. It runs on the CPU.

        Raises:
            InputError: `label` or `top_k` is invalid, or the drawing or the model is for pictures.
        """
        from strokewise.inference.explanation import explain_sketch

        return explain_sketch(
            self._cpu_model, require_sketch(sketch), self._ranker.build_query(top_k, target=label)
        )

    def check_drawing(self, drawing: Drawing) -> None:
        """Raises `InputError` if `drawing` is a `Picture` and there is no model for pictures."""
        if isinstance(drawing, Picture) and not self.takes_pictures:
            reason = f"this is a picture, and the model {self._model.path} takes pen strokes"
            raise InputError(reason, source=drawing.source, id=drawing.id)

    def _needs_picture_model(self, drawing: Drawing) -> bool:
        self.check_drawing(drawing)
        return isinstance(drawing, Picture) or not isinstance(self._model, Model)

    def _get_ranker(self, as_picture: bool) -> Ranker:
        return self._picture_engine.ranker if as_picture else self._ranker

    def _classify_group(
        self, drawings: list[Drawing], as_picture: bool, query: Query
    ) -> list[Answer]:
        if as_picture:
            return self._picture_engine.classify_drawings(drawings, query)
        batch = pack_sketches(drawings)  # type: ignore[arg-type]
        return self._stroke_engine.classify_batch(batch, query)

    @cached_property
    def _stroke_engine(self) -> Engine:
        return Engine.from_model(self._get_stroke_model(), self._threads, self._device)

    @cached_property
    def _cpu_model(self) -> "CpuModel":
        from strokewise.inference.cpu_model import CpuModel

        return CpuModel.from_model(self._get_stroke_model())

    @cached_property
    def _picture_engine(self) -> "PictureEngine":
        from strokewise.inference.picture_engine import PictureEngine

        if not self.takes_pictures:
            raise InputError(f"the model {self._model.path} takes pen strokes, and no pictures")
        model = self._picture_model or read_picture_model()
        return PictureEngine(model, self._threads, device=self._device)

    def _get_stroke_model(self) -> Model:
        if not isinstance(self._model, Model):
            raise InputError(
                f"the model {self._model.path} takes pictures, and this needs a stroke model"
            )
        return self._model
