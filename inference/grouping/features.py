"""The inputs of the grouping networks. They do not depend on position, scale or sampling rate.

Every function takes the strokes of many boards at once. A box is stored as
`(left, top, -right, -bottom)`, so that the union of boxes is their elementwise minimum.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from strokewise.common.arrays import AnyArray, FloatArray, IndexArray
from strokewise.sketches.batch import compute_offsets, select_rows
from strokewise.sketches.raw_batch import RawBatch

SAMPLES_PER_STROKE = 12
SAMPLES_PER_GROUP = 40
# The windows before and after a gap that are compared, as base-2 logarithms of stroke counts.
BEFORE_LEVELS = np.array([0, 1, 2, 3, 4, 5, 2, 0, 3, 0])
AFTER_LEVELS = np.array([0, 1, 2, 3, 4, 5, 0, 2, 0, 3])
LEVEL_COUNT = 6
MAX_DISTANCE_WINDOW = 8  # strokes on each side of a gap whose ink distances are measured
MAX_COUNT = 32  # stroke counts saturate here, so a large board resembles a small one
MIN_SIZE = 1e-9  # relative to the board
DISTANCE_CHUNK_PAIRS = 512  # keeps the temporaries in the cache


@dataclass(frozen=True, slots=True)
class Strokes:
    """The geometry of some boards' strokes. Each board is scaled to fit the unit square."""

    raw: RawBatch
    xy: AnyArray  # [points, 2]
    arc_lengths: AnyArray  # [points], cumulative; it does not grow between strokes
    boxes: AnyArray  # [strokes, 4]
    lengths: AnyArray  # [strokes]
    boards: IndexArray  # [strokes], the board of each stroke

    @classmethod
    def from_raw_batch(cls, raw: RawBatch) -> Self:
        """Measures `raw`, each sketch of which is a board."""
        starts, point_offsets = raw.stroke_offsets[:-1], raw.stroke_offsets[raw.sketch_offsets]
        point_counts = np.diff(point_offsets)
        xy = raw.xy.astype(np.float64) / 2  # the difference of two finite numbers can overflow
        xy -= np.minimum.reduceat(xy, point_offsets[:-1]).repeat(point_counts, axis=0)
        extents = np.maximum.reduceat(xy, point_offsets[:-1]).max(axis=1)
        xy /= np.where(extents > 0, extents, 1).repeat(point_counts)[:, None]
        steps = np.hypot(*np.diff(xy, axis=0, prepend=xy[:1]).T)
        steps[starts] = 0
        boxes = np.minimum.reduceat(np.hstack([xy, -xy]), starts)
        boards = np.arange(len(raw)).repeat(np.diff(raw.sketch_offsets))
        return cls(raw, xy, steps.cumsum(), boxes, np.add.reduceat(steps, starts), boards)

    def interpolate_points(self, stroke_indices: IndexArray, distances: AnyArray) -> FloatArray:
        """Returns [2, ...]: x and y at `distances` along the strokes `stroke_indices`."""
        first = self.raw.stroke_offsets[stroke_indices]
        last = self.raw.stroke_offsets[stroke_indices + 1] - 1
        positions = self.arc_lengths[first] + distances
        after = np.minimum(np.maximum(self.arc_lengths.searchsorted(positions), first + 1), last)
        before = np.maximum(after - 1, first)
        steps = self.arc_lengths[after] - self.arc_lengths[before]
        fractions = ((positions - self.arc_lengths[before]) / (steps + MIN_SIZE)).clip(0, 1)
        return np.array(
            [axis[before] + fractions * (axis[after] - axis[before]) for axis in self.xy.T],
            np.float32,
        )


@dataclass(frozen=True, slots=True)
class Groups:
    """A partition of strokes. Groups are numbered in the order of their first strokes."""

    indices: IndexArray  # [strokes], the group of each stroke
    members: IndexArray  # [strokes], the stroke indices, sorted by group
    offsets: IndexArray  # [groups + 1], into `members`

    @classmethod
    def from_keys(cls, keys: IndexArray) -> Self:
        """Groups the strokes that have equal `keys`."""
        _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
        indices = firsts.argsort().argsort()[inverse]
        return cls(indices, indices.argsort(kind="stable"), compute_offsets(np.bincount(indices)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def list_members(self) -> list[list[int]]:
        """Returns the stroke indices of each group."""
        members, offsets = self.members.tolist(), self.offsets.tolist()
        return [members[offsets[index] : offsets[index + 1]] for index in range(len(self))]

    def compute_boxes(self, strokes: Strokes) -> AnyArray:
        """Returns each group's box."""
        return np.minimum.reduceat(strokes.boxes[self.members], self.offsets[:-1])


def gather_sketches(raw: RawBatch, stroke_lists: list[list[int]]) -> RawBatch:
    """Returns a batch with one sketch for each list of indices into the strokes of `raw`."""
    stroke_indices = np.array([index for indices in stroke_lists for index in indices], np.int64)
    rows, stroke_offsets = select_rows(raw.stroke_offsets, stroke_indices)
    counts = np.array([len(indices) for indices in stroke_lists], np.int64)
    return RawBatch(raw.xy[rows], stroke_offsets, compute_offsets(counts))


def compute_gap_features(strokes: Strokes) -> FloatArray:
    """Returns [strokes, features], on the gap after each stroke.

    A board's last stroke has no gap, and is compared with itself.
    """
    index = np.arange(len(strokes.boards))
    first = strokes.raw.sketch_offsets[strokes.boards]
    last = strokes.raw.sketch_offsets[strokes.boards + 1] - 1
    following = np.minimum(index + 1, last)

    before, after = [strokes.boxes], [strokes.boxes]  # windows that end, or start, at a stroke
    for level in range(LEVEL_COUNT - 1):
        before.append(np.minimum(before[-1], before[-1][np.maximum(index - 2**level, first)]))
        after.append(np.minimum(after[-1], after[-1][np.minimum(index + 2**level, last)]))
    before_boxes = np.array(before)[BEFORE_LEVELS]  # [windows, strokes, 4]
    after_boxes = np.array(after)[:, following][AFTER_LEVELS]
    ink = np.append(0, strokes.lengths.cumsum())
    before_ink = ink[index + 1] - ink[np.maximum(index + 1 - 2 ** BEFORE_LEVELS[:, None], first)]
    after_ink = ink[np.minimum(following + 2 ** AFTER_LEVELS[:, None], last + 1)] - ink[following]

    fractions = np.linspace(0, 1, SAMPLES_PER_STROKE)
    samples = strokes.interpolate_points(index[:, None], strokes.lengths[:, None] * fractions)
    lags = np.arange(2 * MAX_DISTANCE_WINDOW)
    by_lag = np.zeros((len(index), len(lags)), np.float32)
    rows, columns = np.nonzero((index[:, None] + lags <= last[:, None]) & (lags > 0))
    by_lag[rows, columns] = _measure_distances(samples, rows, rows + columns).min(axis=1)
    steps = lags[:MAX_DISTANCE_WINDOW]
    earlier = np.maximum(index[:, None] - steps, first[:, None])[:, :, None]
    later = np.minimum(following[:, None] + steps, last[:, None])[:, None, :]
    nearest = np.minimum.accumulate(by_lag[earlier, later - earlier], axis=1)
    nearest = np.minimum.accumulate(nearest, axis=2)
    before_ends, after_ends = np.minimum(2 ** np.array([BEFORE_LEVELS, AFTER_LEVELS]), len(steps))
    distances = nearest[:, before_ends - 1, after_ends - 1].T

    context_size = _get_size(np.minimum(before[-1], after[-1][following]))
    windows = _compare_boxes(
        before_boxes, after_boxes, before_ink, after_ink, distances, context_size
    )
    chords = np.hypot(*(samples[:, :, -1] - samples[:, :, 0])) / (strokes.lengths + MIN_SIZE)
    jumps = np.hypot(*(samples[:, following, 0] - samples[:, :, -1]))
    others = [
        chords,
        chords[following],
        _log_ratio(jumps, _get_size(np.minimum(before[0], after[0][following]))),
        _log_count(index + 1 - first),
        _log_count(last - index),
        index == last,
    ]
    return np.vstack([windows.reshape(-1, len(index)), *others], dtype=np.float32).T


def compute_pair_features(
    strokes: Strokes, groups: Groups, gap_logits: FloatArray, pairs: IndexArray
) -> FloatArray:
    """Returns [pairs, features] for `pairs` [2, pairs] of an earlier and a later group."""
    boxes, starts = groups.compute_boxes(strokes), groups.offsets[:-1]
    ink = np.append(0, strokes.lengths[groups.members].cumsum())
    lengths = np.diff(ink[groups.offsets])
    positions = ink[starts, None] + lengths[:, None] * np.linspace(0, 1, SAMPLES_PER_GROUP)
    rows = (ink.searchsorted(positions) - 1).clip(starts[:, None], groups.offsets[1:, None] - 1)
    samples = strokes.interpolate_points(groups.members[rows], positions - ink[rows])

    earlier, later = pairs
    firsts, lasts = groups.members[starts], groups.members[groups.offsets[1:] - 1]
    boards, sizes = strokes.boards[firsts], _get_size(boxes)
    # The local scale: the mean size of the groups that were drawn around the same time.
    neighbors = (np.arange(len(groups))[:, None] + np.arange(-3, 4)).clip(
        boards.searchsorted(boards)[:, None], boards.searchsorted(boards, "right")[:, None] - 1
    )
    context_size = sizes[neighbors].mean(axis=1)[later]
    distances = _measure_distances(samples, later, earlier)
    nearest = distances.min(axis=1)
    comparison = _compare_boxes(
        boxes[earlier], boxes[later], lengths[earlier], lengths[later], nearest, context_size
    )
    is_last = np.append(np.diff(strokes.boards) > 0, True)
    # The logit of the boundary before each stroke. The ends of a board are certain boundaries.
    boundaries = np.append(2, np.where(is_last, 2, gap_logits.clip(-8, 8) / 4))
    counts = np.diff(groups.offsets)
    others = [
        _log_ratio(nearest, sizes[earlier]),
        _log_ratio(nearest, sizes[later]),
        _log_ratio(distances.mean(axis=1), sizes[earlier]),
        _log_ratio(distances.max(axis=1), sizes[earlier]),
        _log_ratio(distances.mean(axis=1), sizes[later]),
        groups.indices[firsts[later] - 1] == earlier,
        _log_count(np.minimum(later - earlier, 4)),
        _log_count(np.minimum(np.bincount(boards)[boards[later]], 6)),
        *_log_count(counts[pairs]),
        *boundaries[firsts[pairs]],
        *boundaries[lasts[pairs] + 1],
    ]
    return np.vstack([comparison, *others], dtype=np.float32).T


def compute_score_features(scores: FloatArray) -> FloatArray:
    """Returns [pairs, features] from class scores [3, pairs, classes]: two groups, their union."""
    best = np.maximum(scores.max(axis=2), 1e-3)
    union_classes = scores[2].argmax(axis=1)
    agreements = scores[:2, np.arange(len(union_classes)), union_classes]
    overlaps = (np.sqrt(scores * scores[[1, 2, 0]])).sum(axis=2)
    features = [best, np.log(best), np.log(agreements + 1e-4) / 4, overlaps]
    return np.vstack(features, dtype=np.float32).T


def _measure_distances(samples: FloatArray, sources: IndexArray, targets: IndexArray) -> FloatArray:
    """Returns [pairs, samples]: from each sample of a source to the nearest one of its target."""
    xs, ys = np.ascontiguousarray(samples.transpose(0, 2, 1))  # pairs last, for long inner loops
    squares = np.empty((len(xs), len(sources)), np.float32)
    for start in range(0, len(sources), DISTANCE_CHUNK_PAIRS):
        chunk = slice(start, start + DISTANCE_CHUNK_PAIRS)
        dx = xs.take(targets[chunk], axis=1)[:, None] - xs.take(sources[chunk], axis=1)
        dy = ys.take(targets[chunk], axis=1)[:, None] - ys.take(sources[chunk], axis=1)
        dx *= dx
        dy *= dy
        dx += dy
        squares[:, chunk] = dx.min(axis=0)
    return np.sqrt(squares).T


def _compare_boxes(
    first: AnyArray,
    second: AnyArray,
    first_ink: AnyArray,
    second_ink: AnyArray,
    distances: AnyArray,
    context_size: AnyArray,
) -> AnyArray:
    """Returns [features, ...] on boxes [..., 4], given their ink lengths and ink distances."""
    size = _get_size(np.minimum(first, second))
    first, second = np.moveaxis(first, -1, 0) / size, np.moveaxis(second, -1, 0) / size
    first_sides, second_sides = -first[2:] - first[:2], -second[2:] - second[:2]
    intersection = np.maximum(first, second)
    overlaps = -intersection[2:] - intersection[:2]  # negative where the boxes are apart
    margin = 0.03  # gives lines and dots an area
    area = np.maximum(overlaps + margin, 0).prod(axis=0)
    shifts = (second[:2] - second[2:] - first[:2] + first[2:]) / 2
    return np.array(
        [
            *np.log(first_sides + margin),
            *np.log(second_sides + margin),
            *overlaps,
            area / (first_sides + margin).prod(axis=0),
            area / (second_sides + margin).prod(axis=0),
            np.abs(shifts[0]),
            shifts[1],
            _log_ratio(size, context_size),
            np.log1p(first_ink / size / (first_sides.sum(axis=0) + margin)),
            np.log1p(second_ink / size / (second_sides.sum(axis=0) + margin)),
            _log_ratio(distances, size),
        ],
        np.float32,
    )


def _get_size(boxes: AnyArray) -> AnyArray:
    """Returns the longer side of each box."""
    sides = np.minimum(boxes[..., 0] + boxes[..., 2], boxes[..., 1] + boxes[..., 3])
    size: AnyArray = MIN_SIZE - sides
    return size


def _log_ratio(numerator: AnyArray, denominator: AnyArray) -> AnyArray:
    ratio: AnyArray = np.log(np.minimum(numerator / denominator, 8) + 0.02)
    return ratio


def _log_count(counts: IndexArray) -> AnyArray:
    logarithms: AnyArray = np.log1p(np.minimum(counts, MAX_COUNT))
    return logarithms
