"""Finds the empty horizontal and vertical bands that divide sketches, and describes their sides.

Two or three objects with disjoint boxes always have such a band, and few single drawings do.
"""

import numpy as np
from numpy.typing import ArrayLike

from strokewise.common.arrays import AnyArray, FloatArray, IndexArray
from strokewise.sketches.batch import PackedBatch

CANVAS_SIZE = 256
# Each side of a band must have this many points, so a stray dot or dash is no object.
MIN_SIDE_POINTS = 12
FEATURE_COUNT = 41
_NO_BANDS = np.empty(0, np.int64), np.empty((0, FEATURE_COUNT), np.float32)


def find_bands(batch: PackedBatch) -> tuple[IndexArray, FloatArray]:
    """Returns each band's sketch index, and its features [bands, FEATURE_COUNT]."""
    xy, pen = batch.points.T[:2], batch.points[:, 2]
    starts = (pen == 0).nonzero()[0]
    sketches = batch.offsets.searchsorted(starts, "right") - 1
    lows, highs = np.minimum.reduceat(xy, starts, axis=1), np.maximum.reduceat(xy, starts, axis=1)
    # Each sketch is shifted past the previous one, so one sort and one scan serve the batch.
    shifts = CANVAS_SIZE * sketches
    sorted_lows, sorted_highs = lows + shifts, highs + shifts
    order = sorted_lows.argsort(axis=1, kind="stable")
    sorted_lows.sort(axis=1, kind="stable")
    sorted_highs.sort(axis=1, kind="stable")
    has_band = sorted_lows[:, 1:] > sorted_highs[:, :-1]  # as many strokes have ended as have begun
    if not np.count_nonzero(has_band):  # the usual case for a single sketch
        return _NO_BANDS
    point_counts = np.append(starts[1:], len(pen)) - starts
    points_before = point_counts[order].cumsum(axis=1)[:, :-1]
    has_band &= points_before >= batch.offsets[sketches[1:]] + MIN_SIDE_POINTS
    has_band &= points_before <= batch.offsets[sketches[1:] + 1] - MIN_SIDE_POINTS
    axes, ranks = has_band.nonzero()
    if not len(ranks):
        return _NO_BANDS

    # A side is a range of `order`. These are the first side's start, the band, and the end.
    band_sketches = sketches[ranks]
    start, end = sketches.searchsorted((band_sketches, band_sketches + 1))
    bounds = (np.array([start, ranks + 1, end]) + axes * len(starts)).T.ravel()
    strokes = np.append(order, 0)  # `reduceat` needs the last end to be an index

    def reduce_sides(reduction: np.ufunc, *columns: AnyArray) -> FloatArray:
        """Returns [columns, bands, 2] for columns that have a value for each stroke."""
        values = np.array(columns, np.float32).take(strokes, axis=1)
        return reduction.reduceat(values, bounds, axis=1).reshape(len(columns), -1, 3)[..., :2]

    steps = np.hypot(*(xy[:, 1:] - xy[:, :-1])) * pen[1:]
    lengths = np.add.reduceat(np.append(0, steps), starts)
    times = np.arange(len(starts))
    maxima = reduce_sides(np.maximum, *highs, *-lows, *(highs - lows), lengths, times, -times)
    boxes, max_stroke_extents = maxima[:4], maxima[4:6]
    max_length, last_time, negated_first_time = maxima[6:]
    sums = reduce_sides(np.add, lengths, point_counts, np.ones(len(starts)))
    ink_length, _, stroke_count = sums
    extents = boxes[:2] + boxes[2:]
    size, time_span = np.maximum(*extents) + 1, last_time + negated_first_time + 1
    gaps = sorted_lows[axes, ranks + 1] - sorted_highs[axes, ranks]
    side_features: list[ArrayLike] = [
        boxes / CANVAS_SIZE,
        np.log([*(extents + 4), *(sums + 1), size]),
        max_stroke_extents / (extents + 1),
        np.log1p([max_length / size, ink_length / size, gaps[:, None] / size]),
        [stroke_count / time_span, np.log1p(time_span - stroke_count), 1 / stroke_count],
        [last_time == end[:, None] - 1],
    ]
    by_side = np.concatenate(side_features).transpose(1, 0, 2).reshape(len(axes), -1)
    band_features = [axes, np.log(gaps), np.log(np.bincount(band_sketches)[band_sketches])]
    return band_sketches, np.hstack([by_side, np.transpose(band_features)], dtype=np.float32)
