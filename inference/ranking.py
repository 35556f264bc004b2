"""Converts class scores to ranked answers, and defines the result types."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from strokewise.common.arrays import FloatArray, IndexArray
from strokewise.common.errors import InputError, ModelError
from strokewise.inference.grouping.model import read_grouping_model
from strokewise.inference.grouping.scenes import SceneDetector
from strokewise.models.model_file import ModelCard, PictureCard
from strokewise.sketches.batch import PackedBatch
from strokewise.sketches.labels import escape_label, index_labels

# For few ranks of many rows, one vectorized argmax per rank is faster than a partition.
MAX_ARGMAX_PASSES = 10
MIN_ARGMAX_ROWS = 32


class Prediction(NamedTuple):
    """A class's label and its calibrated score, from 0 to 1."""

    label: str
    score: float


class Match(NamedTuple):
    """A photo that a search found, and its Euclidean distance from the query, from 0 to 2."""

    path: str
    distance: float
    thumbnail: bytes = b""  # a JPEG, if one was requested and the photo is still readable


class Answer(list[Prediction]):
    """The predictions for one drawing, best first.

    Attributes:
        accepted: False for "none of these": no class reached the model's threshold. It is decided
            over all classes, regardless of `labels` and `exclude`. It is also False for a scene.
        scene: Whether the sketch is several separate objects, which `classify_board` labels.
        model: The version of the model that answered.
        target_score: The score of the class `target` among all classes, or None without `target`.
    """

    __slots__ = ("accepted", "model", "scene", "target_score")

    def __init__(
        self,
        predictions: Iterable[Prediction],
        accepted: bool,
        model: str,
        target_score: float | None = None,
        scene: bool = False,
    ) -> None:
        super().__init__(predictions)
        self.accepted = accepted
        self.model = model
        self.target_score = target_score
        self.scene = scene


@dataclass(frozen=True, slots=True)
class Query:
    """Validated ranking options, with labels converted to class indices."""

    top_k: int
    classes: IndexArray | None  # None selects every class
    target: int | None


class Ranker:
    """Validates ranking options against one model's labels, and ranks that model's scores.

    Args:
        labels: The model's labels, by class index.
        threshold: The score that the best class needs for an answer to be accepted.
        model: The model's version.
    """

    def __init__(self, labels: Sequence[str], threshold: float, model: str) -> None:
        self.labels = tuple(labels)
        self.threshold = threshold
        self.model_version = model
        self._index_by_label = index_labels(labels)

    @classmethod
    def from_card(cls, card: ModelCard | PictureCard) -> Self:
        """Returns the ranker of the model that `card` describes."""
        return cls(card.labels, card.threshold, card.version)

    def build_query(
        self,
        top_k: int = 5,
        labels: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        target: str | None = None,
    ) -> Query:
        """Validates the options of `Recognizer.classify`.

        Raises:
            InputError: `top_k` is below 1, a label is unknown, or no class remains.
        """
        if top_k < 1:
            raise InputError(f"top_k must be at least 1, not {top_k}")
        classes = None
        if labels is not None or exclude is not None:
            allowed = set(range(len(self.labels))) if labels is None else self._find_classes(labels)
            allowed -= self._find_classes(exclude)
            if not allowed:
                raise InputError("labels and exclude leave no class to choose from")
            classes = np.array(sorted(allowed), np.int64)
        return Query(top_k, classes, None if target is None else self._find_class(target))

    def rank_scores(
        self, scores: FloatArray, query: Query, batch: PackedBatch | None = None
    ) -> list[Answer]:
        """Returns one answer for each row of `scores` [drawings, classes].

        With `batch`, the sketches that were scored, it rejects those that are scenes.

        Raises:
            ModelError: A score is NaN.
        """
        accepted = self._apply_threshold(max_scores := scores.max(axis=1))
        scenes = [] if batch is None else self.find_scenes(batch, max_scores, scores.argmax(axis=1))
        targets = [None] * len(scores) if query.target is None else scores[:, query.target].tolist()
        labels: Sequence[str] = self.labels
        if query.classes is not None:
            labels = [labels[index] for index in query.classes.tolist()]
            # The floor makes the scores uniform when every allowed class has underflowed to 0.
            scores = np.maximum(scores[:, query.classes], np.finfo(np.float32).tiny)
            scores /= scores.sum(axis=1, keepdims=True)
        top_scores, top_indices = select_top_k(scores, query.top_k)
        return self._build_answers(labels, top_indices, top_scores, accepted, targets, scenes)

    def rank_top_k(
        self, scores: FloatArray, classes: IndexArray, batch: PackedBatch
    ) -> list[Answer]:
        """Returns the answers for `batch` from its top k of all classes: [sketches, k] each."""
        accepted, targets = self._apply_threshold(scores[:, 0]), [None] * len(scores)
        scenes = self.find_scenes(batch, scores[:, 0], classes[:, 0])
        return self._build_answers(self.labels, classes, scores, accepted, targets, scenes)

    def find_scenes(self, batch: PackedBatch, scores: FloatArray, classes: IndexArray) -> list[int]:
        """Returns the indices of the scenes, given each sketch's best score and class."""
        return self._scene_detector.find_scenes(batch, scores, classes)

    def check_scores(self, scores: FloatArray) -> None:
        """Raises `ModelError` if a score is NaN."""
        if np.isnan(scores).any():  # finite weights can still overflow
            raise ModelError(
                f"model {self.model_version} gives NaN scores: its weights are corrupt"
            )

    @cached_property
    def _scene_detector(self) -> SceneDetector:
        return SceneDetector(read_grouping_model(), self.labels)

    def _apply_threshold(self, max_scores: FloatArray) -> list[bool]:
        """Returns whether each of `max_scores` reaches the threshold. Raises on NaN."""
        self.check_scores(max_scores)
        accepted: list[bool] = (max_scores >= self.threshold).tolist()
        return accepted

    def _build_answers(
        self,
        labels: Sequence[str],
        top_indices: IndexArray,
        top_scores: FloatArray,
        accepted: Sequence[bool],
        target_scores: Sequence[float | None],
        scene_indices: list[int],
    ) -> list[Answer]:
        get_label, version = labels.__getitem__, self.model_version
        answers = [
            Answer(map(Prediction, map(get_label, indices), scores), is_accepted, version, target)
            for indices, scores, is_accepted, target in zip(
                top_indices.tolist(), top_scores.tolist(), accepted, target_scores, strict=True
            )
        ]
        for index in scene_indices:
            answers[index].scene, answers[index].accepted = True, False
        return answers

    def _find_classes(self, labels: Iterable[str] | None) -> set[int]:
        return {self._find_class(label) for label in to_label_list(labels) or ()}

    def _find_class(self, label: str) -> int:
        for name in label, escape_label(str(label)):  # a model's labels are escaped as it is read
            if name in self._index_by_label:
                return self._index_by_label[name]
        truncated = str(label)[:80]  # `get_close_matches` is quadratic in the length
        by_lowercase = {known.lower(): known for known in self.labels}
        matches = get_close_matches(truncated.lower(), by_lowercase)
        suggestions = " or ".join(repr(by_lowercase[match]) for match in matches)
        hint = f"did you mean {suggestions}?" if matches else "`strokewise labels` lists them"
        raise InputError(f"the model has no label {truncated!r}: {hint}")


def to_label_list(labels: Iterable[str] | None) -> list[str] | None:
    """Returns `labels` as a list, or None for None. A single string counts as one label."""
    if labels is None:
        return None
    return [labels] if isinstance(labels, str) else [str(label) for label in labels]


def softmax(logits: FloatArray) -> FloatArray:
    """Returns the softmax over the last axis, in float32."""
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=np.float32)
    scores: FloatArray = np.divide(exponentials, exponentials.sum(axis=-1, keepdims=True))
    return scores


def select_top_k(scores: FloatArray, top_k: int) -> tuple[FloatArray, IndexArray]:
    """Returns each row's `top_k` highest scores and their columns, best first, ties by column."""
    if top_k <= MAX_ARGMAX_PASSES and len(scores) >= MIN_ARGMAX_ROWS:
        remaining, rows = scores.copy(), np.arange(len(scores))
        columns = np.empty((len(scores), min(top_k, scores.shape[1])), np.int64)
        for rank in range(columns.shape[1]):
            columns[:, rank] = remaining.argmax(axis=1)
            remaining[rows, columns[:, rank]] = -1
        return scores[rows[:, None], columns], columns
    # Non-negative floats sort as their bit patterns do, so one int64 key holds a score and its
    # column, and NumPy's vectorized partition replaces its much slower argsort.
    keys = (-scores.view(np.int32).astype(np.int64) << 32) | np.arange(scores.shape[1])
    if top_k < scores.shape[1]:
        keys.partition(top_k - 1, axis=1)
        keys = keys[:, :top_k]
    keys.sort(axis=1)
    columns = keys & 0xFFFFFFFF
    return scores[np.arange(len(scores))[:, None], columns], columns
