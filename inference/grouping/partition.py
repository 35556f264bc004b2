"""Partitions strokes into objects: it cuts the stroke sequence, and then merges the pieces.

Merging repairs cuts inside an object, and returns a stroke that was added later to its object.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from strokewise.common.arrays import AnyArray, FloatArray, IndexArray
from strokewise.inference.grouping.features import (
    Groups,
    Strokes,
    compute_gap_features,
    compute_pair_features,
    compute_score_features,
)
from strokewise.inference.grouping.model import GroupingModel

CUT_LOGIT = -1.5  # below 0, because merging can undo a cut but cannot add one
MERGE_LOGIT = 0.0  # a higher value suits crowded scenes, and splits more single drawings
MIN_CERTAIN_LOGIT = 3.0  # a pair whose logit is nearer to 0 is rescored with the classifier
MAX_RESCORED_RATIO = 3  # the points of all rescored pairs, to those of the board
MAX_MERGE_ROUNDS = 5
NEIGHBOR_COUNT = 3
NEIGHBOR_CHUNK_GROUPS = 64

# Returns the class scores [sketches, classes] of sketches that are lists of stroke indices.
ScoreFunction = Callable[[list[list[int]]], FloatArray]


def group_strokes(
    model: GroupingModel, strokes: Strokes, compute_scores: ScoreFunction | None
) -> Groups:
    """Returns the objects of each board. Without `compute_scores`, only geometry decides."""
    gap_logits = compute_gap_logits(model, strokes)
    groups = cut_sequence(strokes, gap_logits)
    pairs = find_candidate_pairs(strokes, groups)
    point_budget = MAX_RESCORED_RATIO * len(strokes.xy)
    for _ in range(MAX_MERGE_ROUNDS):
        if not pairs.size:
            break
        features = compute_pair_features(strokes, groups, gap_logits, pairs)
        logits = model.score_rows("pairs", features)
        rows, point_budget = select_uncertain_pairs(strokes, groups, pairs, logits, point_budget)
        if compute_scores and len(rows):
            added = score_unions(groups, pairs[:, rows], compute_scores)
            logits[rows] += model.score_rows("rescoring", np.hstack([features[rows], added]))
        groups, pairs = merge_groups(groups, pairs, logits)
    return groups


def compute_gap_logits(model: GroupingModel, strokes: Strokes) -> FloatArray:
    """Returns the logit of a boundary after each stroke. It is -inf after a board's last one."""
    is_inner = np.diff(strokes.boards) == 0
    logits: FloatArray = model.score_gaps(compute_gap_features(strokes), is_inner[:, None])
    logits[strokes.raw.sketch_offsets[1:] - 1] = -np.inf
    return logits


def cut_sequence(strokes: Strokes, gap_logits: FloatArray) -> Groups:
    """Returns the runs of consecutive strokes between likely boundaries."""
    return Groups.from_keys(np.append(0, (gap_logits[:-1] > CUT_LOGIT).cumsum()) + strokes.boards)


def find_candidate_pairs(strokes: Strokes, groups: Groups) -> IndexArray:
    """Returns [2, pairs]: each group, second, with its predecessor and the nearest earlier ones."""
    boxes = groups.compute_boxes(strokes).astype(np.float32)
    boards = strokes.boards[groups.members[groups.offsets[:-1]]]
    followers = np.flatnonzero(np.diff(boards) == 0) + 1
    pairs = [np.array([followers - 1, followers])]
    for first, end in pairwise(boards.searchsorted(np.arange(len(strokes.raw) + 1)).tolist()):
        # Exhaustive, which takes a few nanoseconds a pair: far less than classifying the groups.
        for start in range(first + 2, end, NEIGHBOR_CHUNK_GROUPS):
            later = np.arange(start, min(start + NEIGHBOR_CHUNK_GROUPS, end))
            distances = _measure_box_distances(boxes[first : later[-1]], boxes[later])
            distances[np.arange(first, later[-1]) >= later[:, None] - 1] = np.inf
            for _ in range(NEIGHBOR_COUNT):
                nearest = later - start, distances.argmin(axis=1)
                pairs.append(np.array([first + nearest[1], later])[:, distances[nearest] < np.inf])
                distances[nearest] = np.inf
    return np.hstack(pairs)


def select_uncertain_pairs(
    strokes: Strokes, groups: Groups, pairs: IndexArray, logits: FloatArray, point_budget: int
) -> tuple[IndexArray, int]:
    """Returns the indices of the least certain pairs within `point_budget`, and its remainder."""
    rows = np.argsort(np.abs(logits), kind="stable")
    rows = rows[np.abs(logits[rows]) < MIN_CERTAIN_LOGIT]
    point_counts = np.bincount(groups.indices, np.diff(strokes.raw.stroke_offsets))
    costs = point_counts[pairs[:, rows]].sum(axis=0).cumsum()
    is_selected = costs <= point_budget
    return rows[is_selected], point_budget - int(costs[is_selected].max(initial=0))


def score_unions(groups: Groups, pairs: IndexArray, compute_scores: ScoreFunction) -> FloatArray:
    """Classifies the groups of `pairs` and their unions, and returns [pairs, features]."""
    members = groups.list_members()
    singles, rows = np.unique(pairs.ravel(), return_inverse=True)
    unions = [sorted(members[earlier] + members[later]) for earlier, later in pairs.T.tolist()]
    scores = compute_scores([members[index] for index in singles.tolist()] + unions)
    rows = np.append(rows, np.arange(len(singles), len(scores)))
    return compute_score_features(scores[rows.reshape(3, -1)])


def merge_groups(groups: Groups, pairs: IndexArray, logits: AnyArray) -> tuple[Groups, IndexArray]:
    """Merges the likeliest `pairs`, each group at most once.

    Returns:
        The new groups, and the pairs that have a changed group and so must be scored again.
    """
    keys, is_changed = np.arange(len(groups)), np.zeros(len(groups), bool)
    order = np.argsort(-logits, kind="stable")[: np.count_nonzero(logits > MERGE_LOGIT)]
    for earlier, later in pairs.T[order].tolist():
        if not (is_changed[earlier] or is_changed[later]):
            keys[later] = earlier
            is_changed[earlier] = is_changed[later] = True
    merged = Groups.from_keys(keys[groups.indices])
    new_indices = merged.indices[groups.members[groups.offsets[:-1]]]
    earlier, later = np.sort(new_indices[pairs[:, is_changed[pairs].any(axis=0)]], axis=0)
    codes = np.unique((earlier * len(merged) + later)[earlier < later])
    return merged, np.array(np.divmod(codes, len(merged)))


def _measure_box_distances(targets: FloatArray, sources: FloatArray) -> FloatArray:
    """Returns [sources, targets]: how far each target box must grow to contain each source box.

    A small term for the target's size ranks the tightest of several enclosing boxes first.
    """
    distances: FloatArray = np.tile(-0.05 * targets.sum(axis=1), (len(sources), 1))
    for target_sides, source_sides in zip(targets.T.copy(), sources.T, strict=True):
        distances += np.maximum(target_sides - source_sides[:, None], 0)
    return distances
