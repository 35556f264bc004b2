"""Splits a batch into chunks that fit in memory, or that a CPU runs fastest."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from strokewise.common.arrays import IndexArray
from strokewise.models.layout import PADDING_MULTIPLE
from strokewise.sketches.batch import PackedBatch, compute_offsets

# Keeps a chunk's activations in a core's private cache.
MAX_CHUNK_POINTS = 1024
# A smaller chunk gains nothing on another thread, which must wake and load the weights.
MIN_PARALLEL_CHUNK_POINTS = 64
# The fixed cost of running a chunk, in query-key pairs of attention.
CHUNK_OVERHEAD_PAIRS = 10_000
# A shorter sketch counts as this many points, which is about the memory that its raster takes.
MIN_POINTS_PER_SKETCH = 16


def split_by_point_count(
    batch: PackedBatch, point_count: int
) -> Iterator[tuple[PackedBatch, slice]]:
    """Splits `batch`, in order, into chunks of about `point_count` points.

    Yields:
        Each chunk, and the slice of `batch.points` that it covers.
    """
    offsets = batch.offsets
    cumulative_cost = compute_offsets(np.maximum(batch.lengths, MIN_POINTS_PER_SKETCH))
    _, starts = np.unique(cumulative_cost[:-1] // point_count, return_index=True)
    for start, end in pairwise([*starts, len(batch)]):
        rows = slice(offsets[start], offsets[end])
        yield PackedBatch(batch.points[rows], offsets[start : end + 1] - rows.start), rows


def group_by_length(lengths: IndexArray) -> list[IndexArray]:
    """Returns the indices of `lengths` in chunks of similar length, shortest first.

    A chunk ends at `MAX_CHUNK_POINTS`, or where padding it would cost more than another chunk.
    """
    order = np.argsort(lengths, kind="stable")
    starts = [0]
    point_count = pair_count = 0
    for index, length in enumerate(lengths[order].tolist()):
        sketch_pairs = (-(-length // PADDING_MULTIPLE) * PADDING_MULTIPLE) ** 2
        padding_pairs = (index - starts[-1]) * sketch_pairs - pair_count
        if point_count and (
            point_count + length > MAX_CHUNK_POINTS or padding_pairs > CHUNK_OVERHEAD_PAIRS
        ):
            starts.append(index)
            point_count = pair_count = 0
        point_count += max(length, MIN_POINTS_PER_SKETCH)
        pair_count += sketch_pairs
    return np.split(order, starts[1:])
