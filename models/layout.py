"""The index arrays that locate each sketch and stroke of a packed batch for the networks.

This module uses only NumPy, because the CPU engine builds layouts without torch.
"""

from typing import NamedTuple

import numpy as np

from strokewise.common.arrays import AnyArray, FloatArray, IndexArray
from strokewise.sketches.batch import PackedBatch, compute_offsets

HALF_CANVAS = 127.5
# Padded lengths are a multiple of this, so that a sum over padding adds whole SIMD vectors of
# zeros, and a sketch's result is bit-identical in any batch.
PADDING_MULTIPLE = 16
# The call overhead of one more bucket, in query-key pairs of attention.
BUCKET_OVERHEAD_PAIRS = 20_000


class Bucket[Array](NamedTuple):
    """Sketches of similar length, padded for attention and pooling."""

    rows: Array  # [sketches, length]: the packed row in each slot; padding repeats the last one
    mask: Array  # [sketches, length]: 1.0 for a point, 0.0 for padding


class Layout[Array](NamedTuple):
    """A network's input: a batch's points and index arrays, as NumPy arrays or as tensors."""

    points: Array  # [3, points]: x and y, centered and scaled to ±1, then the pen bit
    position: Array  # [points]: each point's index in its sketch
    stroke_position: Array  # [points]: each point's index in its stroke
    offsets: Array  # [sketches + 1]
    max_length: int  # points in the longest sketch, or an estimate where the kernels run
    # The padded form, which the packed kernels do not need:
    buckets: tuple[Bucket[Array], ...] = ()
    slots: Array | None = None  # [points]: each row's index in the flattened buckets
    sketch_indices: Array | None = None  # [sketches]: each sketch's index in bucket order
    features: tuple[Array, Array | None] | None = None  # `Geometry`'s, if shared by the branches


def make_packed_layout(batch: PackedBatch) -> Layout[AnyArray]:
    """Return the layout of `batch` without buckets."""
    starts, lengths = batch.offsets[:-1], batch.lengths
    points = batch.points.T.copy()
    centers = np.maximum.reduceat(points[:2], starts, axis=1) / 2
    points[:2] -= centers.repeat(lengths, axis=1)
    points[:2] /= HALF_CANVAS
    rows = np.arange(points.shape[1])
    stroke_starts = np.maximum.accumulate(rows * (points[2] == 0))
    position = rows - starts.repeat(lengths)
    return Layout(points, position, rows - stroke_starts, batch.offsets, int(lengths.max()))


def make_padded_layout(batch: PackedBatch) -> Layout[AnyArray]:
    """Return the layout of `batch` with all of its sketches in one bucket, in their order."""
    layout = make_packed_layout(batch)
    lengths = batch.lengths
    bucket = _make_bucket(batch.offsets[:-1], lengths, layout.max_length)
    return layout._replace(buckets=(bucket,), slots=bucket.mask.ravel().nonzero()[0])


def make_bucketed_layout(batch: PackedBatch) -> Layout[AnyArray]:
    """Return the layout of `batch` with its sketches grouped into buckets by length."""
    layout = make_packed_layout(batch)
    lengths = batch.lengths
    order = np.argsort(lengths, kind="stable")
    buckets = tuple(
        _make_bucket(batch.offsets[group], lengths[group], int(lengths[group[-1]]), multiple=1)
        for group in np.split(order, _find_bucket_boundaries(lengths[order]))
    )
    occupied_slots = np.concatenate([bucket.mask.ravel() for bucket in buckets]).nonzero()[0]
    slots = np.empty_like(layout.position)
    slots[np.concatenate([bucket.rows.ravel() for bucket in buckets])[occupied_slots]] = (
        occupied_slots
    )
    return layout._replace(buckets=buckets, slots=slots, sketch_indices=np.argsort(order))


def _make_bucket(
    starts: IndexArray, lengths: IndexArray, max_length: int, multiple: int = PADDING_MULTIPLE
) -> Bucket[AnyArray]:
    position = np.arange(-(-max_length // multiple) * multiple)
    last_position = lengths[:, None] - 1
    mask: FloatArray = (position <= last_position).astype(np.float32)
    return Bucket(starts[:, None] + np.minimum(position, last_position), mask)


def _find_bucket_boundaries(lengths: IndexArray) -> list[int]:
    """Return each index in ascending `lengths` at which a new bucket costs less than padding."""
    pair_offsets = compute_offsets(lengths**2).tolist()
    boundaries = [0]
    for index, length in enumerate(lengths.tolist()):
        padding_pairs = (index - boundaries[-1]) * length**2 - (
            pair_offsets[index] - pair_offsets[boundaries[-1]]
        )
        if padding_pairs > BUCKET_OVERHEAD_PAIRS:
            boundaries.append(index)
    return boundaries[1:]
