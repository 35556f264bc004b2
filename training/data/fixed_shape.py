"""Training batches with one sketch count and one point count, as a CUDA graph requires."""

import math
from dataclasses import dataclass

import numpy as np

from strokewise.common.arrays import AnyArray, IndexArray
from strokewise.models.device_layout import serialize_layout
from strokewise.models.layout import make_packed_layout
from strokewise.sketches.batch import PackedBatch, gather_rows
from strokewise.sketches.limits import MAX_NETWORK_POINTS
from strokewise.training.data.augmentation import subdivide_segments
from strokewise.training.data.dataset import Dataset
from strokewise.training.data.loader import sample_training_batch
from strokewise.training.recipe import Augmentation

SAMPLE_SKETCH_COUNT = 4096
# Standard deviations of a batch's point count above its mean. About 2% of batches exceed it.
POINT_COUNT_STD_MARGIN = 2


@dataclass(frozen=True)
class FixedShapeBatchSource:
    """Makes each batch as the int32 array of its layout, with exactly `point_count` points."""

    dataset: Dataset
    point_count: int

    def sample_training_batch(
        self, batch_size: int, step: int, seed: tuple[int, int], augmentation: Augmentation
    ) -> tuple[AnyArray, IndexArray]:
        """Return the serialized layout of the batch of `step`, and its class indices."""
        batch, classes = sample_training_batch(self.dataset, batch_size, step, seed, augmentation)
        return serialize_layout(make_packed_layout(resize_batch(batch, self.point_count))), classes


def choose_point_count(dataset: Dataset, batch_size: int, augmentation: Augmentation) -> int:
    """Return a point count that nearly all augmented batches of `batch_size` sketches fit in."""
    lengths = sample_training_batch(dataset, SAMPLE_SKETCH_COUNT, 0, (0, 0), augmentation)[
        0
    ].lengths
    point_count = batch_size * lengths.mean() + POINT_COUNT_STD_MARGIN * lengths.std() * math.sqrt(
        batch_size
    )
    return min(math.ceil(point_count), batch_size * MAX_NETWORK_POINTS)


def resize_batch(batch: PackedBatch, point_count: int) -> PackedBatch:
    """Return the same sketches with exactly `point_count` points in all.

    Missing points become midpoints in the first sketches, which leaves their lines unchanged.
    Padding would instead enter the batch norms' statistics. Excess points are cut from the ends of
    the longest sketches. `point_count` must allow each sketch 1 to MAX_NETWORK_POINTS points.
    """
    if len(batch.points) > point_count:
        # Keep the points with the lowest positions, which truncates the longest sketches.
        positions = np.arange(len(batch.points)) - batch.offsets[:-1].repeat(batch.lengths)
        kept_rows = np.argsort(positions, kind="stable")[:point_count]
        lengths = np.bincount(np.arange(len(batch)).repeat(batch.lengths)[kept_rows])
        rows, offsets = gather_rows(batch.offsets[:-1], lengths)
        return PackedBatch(batch.points[rows], offsets)
    while missing_count := point_count - len(batch.points):
        limits = np.minimum(batch.lengths, MAX_NETWORK_POINTS - batch.lengths)
        rows = gather_rows(batch.offsets[:-1], limits)[0][:missing_count]
        batch = subdivide_segments(batch, rows, curvature=0)
    return batch
