"""Explains a stroke model's answer by attention per point and by ablating each stroke."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from strokewise.common.arrays import FloatArray, IndexArray
from strokewise.inference.ranking import Answer, Prediction, Query, softmax
from strokewise.models.config import BRANCHES
from strokewise.sketches.batch import PackedBatch
from strokewise.sketches.normalise import pack_sketches, pack_with_source_indices
from strokewise.sketches.sketch import Sketch

if TYPE_CHECKING:
    from strokewise.inference.cpu_model import CpuModel

# Each ablation classifies the sketch again, so beyond these limits adjacent strokes are removed
# together. The point limits are totals over all ablations, before and after normalization.
MAX_ABLATIONS = 64
MAX_ABLATION_INPUT_POINTS = 400_000
MAX_ABLATION_NETWORK_POINTS = 16_000


@dataclass(frozen=True)
class Explanation:
    """The evidence in a sketch for one label.

    Attributes:
        answer: The sketch's predictions.
        label: The class that is explained.
        branches: The predictions of each branch alone, by branch name.
        attention: [heads, the sketch's points], scaled so that uniform attention is 1.
        strokes: [strokes]: the decrease in the score of `label` when each stroke is removed.
    """

    answer: Answer
    label: str
    branches: dict[str, list[Prediction]]
    attention: FloatArray
    strokes: FloatArray


def explain_sketch(
    cpu_model: "CpuModel", sketch: Sketch, query: Query, score_strokes: bool = True
) -> Explanation:
    """Explains the score of `query.target`, or without one, of the best prediction.

    Without `score_strokes`, the ablations are skipped and `Explanation.strokes` is empty.
    """
    runner, ranker = cpu_model.runner, cpu_model.ranker
    batch, source_indices = pack_with_source_indices(sketch)
    embeddings = runner.compute_embeddings(batch)
    scores = runner.run_fusion(*embeddings)
    (answer,) = ranker.rank_scores(scores, query, batch)
    class_index = ranker.labels.index(answer[0].label) if query.target is None else query.target
    branches = {}
    for branch, embedding in zip(BRANCHES, embeddings, strict=True):
        branch_scores = softmax(cpu_model.model.compute_logits(branch, embedding))
        branches[branch] = list(ranker.rank_scores(branch_scores, replace(query, target=None))[0])
    network_attention = runner.compute_attention(batch).T * len(source_indices)
    attention = _interpolate_to_source_points(sketch, source_indices, network_attention)
    strokes = np.empty(0, np.float32)
    if score_strokes:
        strokes = scores[0, class_index] - _score_ablations(cpu_model, sketch, batch, class_index)
    return Explanation(answer, ranker.labels[class_index], branches, attention, strokes)


def _interpolate_to_source_points(
    sketch: Sketch, source_indices: IndexArray, values: FloatArray
) -> FloatArray:
    """Interpolates `values` [heads, network points] to every point of `sketch`, by arc length."""
    scaled_points = sketch.points / (np.abs(sketch.points).max() or 1)
    steps = np.hypot(*np.diff(scaled_points, axis=0).T)
    arc_length = np.append(0, np.cumsum(steps + 1e-9 * (steps.sum() or 1)))
    stroke_indices = np.repeat(np.arange(len(sketch.offsets) - 1), np.diff(sketch.offsets))
    interpolated = np.stack(
        [np.interp(arc_length, arc_length[source_indices], head) for head in values]
    )
    # Normalization drops the shortest strokes of a very long sketch.
    is_kept = np.isin(stroke_indices, stroke_indices[source_indices])
    return (interpolated * is_kept).astype(np.float32)  # type: ignore[no-any-return]


def _score_ablations(
    cpu_model: "CpuModel", sketch: Sketch, packed_sketch: PackedBatch, class_index: int
) -> FloatArray:
    """Returns, for each stroke, the class's score without it. An empty sketch scores 0."""
    strokes = sketch.strokes
    if len(strokes) == 1:
        return np.zeros(1, np.float32)
    ablation_count = min(
        len(strokes),
        MAX_ABLATIONS,
        MAX_ABLATION_INPUT_POINTS // len(sketch.points),
        MAX_ABLATION_NETWORK_POINTS // len(packed_sketch.points),
    )
    groups = np.array_split(np.arange(len(strokes)), ablation_count)
    ablations = [Sketch(strokes[: group[0]] + strokes[group[-1] + 1 :]) for group in groups]
    scores = cpu_model.runner.compute_scores(pack_sketches(ablations))
    return scores[:, class_index].repeat(list(map(len, groups)))
