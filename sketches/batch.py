"""Packed batches of normalised sketches, and the grouping of a stream of drawings into batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from strokewise.common.arrays import FloatArray, IndexArray
from strokewise.sketches.picture import Drawing, check_is_drawing
from strokewise.sketches.sketch import Sketch

# The read-ahead of bulk classification. A larger group sorts into chunks of more uniform length.
MAX_GROUP_SKETCHES = 1024
MAX_GROUP_POINTS = 1_000_000
# A picture's cost in points, chosen so that a full group of pictures takes a few seconds.
POINTS_PER_PICTURE = 31_250


@dataclass(frozen=True, slots=True)
class PackedBatch:
    """Normalised sketches, concatenated without padding.

    Sketch `i` is `points[offsets[i]:offsets[i + 1]]`, and has at least one point. A point is
    `(x, y, pen)`. Coordinates range from 0 to 255. `pen` is 0 at the first point of a stroke, and 1
    elsewhere.
    """

    points: FloatArray  # [points, 3]
    offsets: IndexArray  # [sketches + 1]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> IndexArray:
        """The point count of each sketch."""
        return self.offsets[1:] - self.offsets[:-1]

    def take(self, sketch_indices: IndexArray) -> "PackedBatch":
        """Returns a batch of the sketches at `sketch_indices`, in that order."""
        rows, offsets = select_rows(self.offsets, sketch_indices)
        return PackedBatch(self.points.take(rows, axis=0), offsets)

    @staticmethod
    def concatenate(batches: Sequence["PackedBatch"]) -> "PackedBatch":
        """Returns one batch of all the sketches in `batches`, in order."""
        lengths = np.concatenate([batch.lengths for batch in batches])
        return PackedBatch(
            np.concatenate([batch.points for batch in batches]), compute_offsets(lengths)
        )


def compute_offsets(lengths: IndexArray) -> IndexArray:
    """Returns the cumulative sum of `lengths`, with a leading 0."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def select_rows(offsets: IndexArray, sketch_indices: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Returns the row indices of the given sketches in a packed array, and their new offsets."""
    starts = offsets[sketch_indices]
    return gather_rows(starts, offsets[sketch_indices + 1] - starts)


def gather_rows(starts: IndexArray, lengths: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Returns the concatenated ranges `[start, start + length)`, and the offset of each."""
    offsets = compute_offsets(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths), offsets


def count_points(drawing: Drawing) -> int:
    """Returns a drawing's size for batching: its point count, or `POINTS_PER_PICTURE`."""
    return len(drawing.points) if isinstance(drawing, Sketch) else POINTS_PER_PICTURE


def group_drawings[DrawingType: Drawing](
    drawings: Iterable[DrawingType], max_sketches: int, max_points: int
) -> Iterator[list[DrawingType]]:
    """Lazily splits `drawings` into consecutive groups, each of only sketches or only pictures.

    If `drawings` raises, the incomplete group is yielded before the error propagates, so that no
    drawing is lost.

    Args:
        drawings: The stream to split.
        max_sketches: The maximum number of drawings in a group.
        max_points: The maximum sum of `count_points` in a group. A drawing that exceeds it forms
            its own group.

    Raises:
        InputError: An item is neither a `Sketch` nor a `Picture`.
    """
    group: list[DrawingType] = []
    point_count = 0
    try:
        for drawing in drawings:
            check_is_drawing(drawing)
            if group and (
                point_count + count_points(drawing) > max_points
                or type(drawing) is not type(group[0])
            ):
                yield group
                group, point_count = [], 0
            group.append(drawing)
            point_count += count_points(drawing)
            if len(group) >= max_sketches:
                yield group
                group, point_count = [], 0
    except Exception:
        if group:
            yield group
        raise
    if group:
        yield group
