"""Turns a board into objects, each with its strokes, box, predictions and shape."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from strokewise.common.arrays import FloatArray
from strokewise.inference.grouping.features import Groups, Strokes, gather_sketches
from strokewise.inference.grouping.model import read_grouping_model
from strokewise.inference.grouping.partition import group_strokes
from strokewise.inference.ranking import Answer, Prediction, Query, Ranker
from strokewise.sketches.batch import PackedBatch
from strokewise.sketches.normalise import pack_raw_batch
from strokewise.sketches.raw_batch import RawBatch
from strokewise.sketches.shapes.fit import fit_shape
from strokewise.sketches.shapes.shape import Shape
from strokewise.sketches.sketch import Sketch

# A model with fewer classes is confident of anything, so its scores say nothing about a group.
MIN_RESCORING_CLASSES = 50
MAX_BATCH_SKETCHES = 256
MAX_BATCH_POINTS = 20_000

ComputeScores = Callable[[PackedBatch], FloatArray]


@dataclass(frozen=True, slots=True)
class BoardObject:
    """One object of a board.

    Attributes:
        strokes: The ascending indices of its strokes in the input, which count empty strokes too.
        box: Its left, top, right and bottom, in the input's coordinates.
        answer: The classification of its strokes.
        shape: The shape that its strokes form, or None.
    """

    strokes: list[int]
    box: tuple[float, float, float, float]
    answer: Answer
    shape: Shape | None

    @property
    def predictions(self) -> list[Prediction]:
        """The predictions of `answer`, best first."""
        return self.answer

    @property
    def accepted(self) -> bool:
        """Whether the best class reached the model's threshold."""
        return self.answer.accepted

    def to_dict(self) -> dict[str, object]:
        """Returns the JSON form that `strokewise board --json` prints."""
        return {
            "strokes": self.strokes,
            "box": list(self.box),
            "predictions": [prediction._asdict() for prediction in self.answer],
            "accepted": self.accepted,
            "shape": self.shape and self.shape.to_dict(),
        }


class GroupScorer:
    """Classifies groups of the strokes of `raw` with `compute_scores`, each group only once."""

    def __init__(self, raw: RawBatch, compute_scores: ComputeScores) -> None:
        self._raw, self._compute_scores = raw, compute_scores
        self._scores: dict[tuple[int, ...], FloatArray] = {}

    def __call__(self, stroke_lists: list[list[int]]) -> FloatArray:
        """Returns the class scores [groups, classes] for lists of stroke indices."""
        if missing := [indices for indices in stroke_lists if tuple(indices) not in self._scores]:
            parts = gather_sketches(self._raw, missing).split(MAX_BATCH_SKETCHES, MAX_BATCH_POINTS)
            scores = np.concatenate([self._compute_scores(pack_raw_batch(part)) for part in parts])
            self._scores.update(zip(map(tuple, missing), scores, strict=True))
        return np.array([self._scores[tuple(indices)] for indices in stroke_lists])


def classify_board(
    sketch: Sketch, compute_scores: ComputeScores, ranker: Ranker, query: Query
) -> list[BoardObject]:
    """Implements `Recognizer.classify_board` for the model of `compute_scores` and `ranker`."""
    raw = RawBatch.from_sketches([sketch])
    scorer = GroupScorer(raw, compute_scores)
    stroke_lists = _find_objects(sketch, raw, scorer, len(ranker.labels) >= MIN_RESCORING_CLASSES)
    answers = ranker.rank_scores(scorer(stroke_lists), query)
    parts, objects = gather_sketches(raw, stroke_lists), []
    input_indices = sketch.input_indices
    for index, (indices, answer) in enumerate(zip(stroke_lists, answers, strict=True)):
        part = parts.slice(index, index + 1)
        box = *part.xy.min(axis=0).tolist(), *part.xy.max(axis=0).tolist()
        shape = fit_shape(Sketch.from_arrays(part.xy, part.stroke_offsets))
        objects.append(BoardObject([input_indices[i] for i in indices], box, answer, shape))
    return objects


def _find_objects(
    sketch: Sketch, raw: RawBatch, scorer: GroupScorer, should_rescore: bool
) -> list[list[int]]:
    """Returns each object's stroke indices. Only strokes in no stated group are grouped."""
    stroke_count = len(sketch.offsets) - 1
    keys = np.full(stroke_count, -1) if sketch.groups is None else np.array(sketch.groups, np.int64)
    if free := np.flatnonzero(keys < 0).tolist():

        def score_groups(stroke_lists: list[list[int]]) -> FloatArray:
            return scorer([[free[index] for index in indices] for indices in stroke_lists])

        strokes = Strokes.from_raw_batch(gather_sketches(raw, [free]))
        model = read_grouping_model()
        keys[free] = (
            -1 - group_strokes(model, strokes, score_groups if should_rescore else None).indices
        )
    return Groups.from_keys(keys).list_members()
