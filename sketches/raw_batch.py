"""`RawBatch`, many validated sketches in three arrays, with no Python object per sketch."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from strokewise.common.arrays import AnyArray, IndexArray
from strokewise.common.errors import InputError
from strokewise.sketches.limits import MAX_POINTS, MAX_STROKES
from strokewise.sketches.sketch import Sketch


@dataclass(frozen=True, slots=True)
class RawBatch:
    """Sketches at any scale, each of which is a valid `Sketch`. No stroke is empty.

    Stroke `i` is `xy[stroke_offsets[i]:stroke_offsets[i + 1]]`. Sketch `j` has the strokes from
    `sketch_offsets[j]` up to `sketch_offsets[j + 1]`.
    """

    xy: AnyArray  # [points, 2], of any real dtype
    stroke_offsets: IndexArray  # [strokes + 1]
    sketch_offsets: IndexArray  # [sketches + 1]

    @classmethod
    def from_sketches(cls, sketches: Sequence[Sketch]) -> Self:
        """Concatenates `sketches`, of which there may be none."""
        if len(sketches) == 1:
            offsets = sketches[0].offsets
            return cls(sketches[0].points, offsets, np.array([0, len(offsets) - 1]))
        xy = np.concatenate([np.empty((0, 2)), *(sketch.points for sketch in sketches)])
        # Every sketch's offsets start at 0, and then strictly increase.
        offsets = np.concatenate([[0], *(sketch.offsets for sketch in sketches)])
        stroke_ends = np.flatnonzero(offsets)
        stroke_lengths = offsets[stroke_ends] - offsets[stroke_ends - 1]
        sketch_starts = np.flatnonzero(offsets == 0)[1:] - np.arange(1, len(sketches) + 1)
        return cls(
            xy, np.append(0, stroke_lengths.cumsum()), np.append(sketch_starts, len(stroke_ends))
        )

    @classmethod
    def from_arrays(
        cls, xy: ArrayLike, stroke_offsets: ArrayLike, sketch_offsets: ArrayLike
    ) -> Self:
        """Validates the arrays, and drops empty strokes. It does not copy or change `xy`.

        Raises:
            InputError: An array is malformed, or a sketch is empty, not finite or over a limit. The
                error's `source` is then `sketch N`, for the index of the first such sketch.
        """
        points = _convert_to_array("xy", xy)
        if points.ndim != 2 or points.shape[1] != 2 or points.dtype.kind not in "fiu":
            raise InputError(
                f"xy must be numbers of shape [points, 2], not {points.dtype} {list(points.shape)}"
            )
        strokes = _convert_offsets("stroke_offsets", stroke_offsets, len(points), "points")
        sketches = _convert_offsets("sketch_offsets", sketch_offsets, len(strokes) - 1, "strokes")
        if np.count_nonzero(is_empty := strokes[1:] == strokes[:-1]):
            is_filled = np.append(True, ~is_empty)
            strokes, sketches = strokes[is_filled], (is_filled.cumsum() - 1)[sketches]
        batch = cls(points, strokes, sketches)
        if (index := batch._find_invalid_sketch()) is not None:
            invalid = batch.slice(index, index + 1)  # `Sketch` raises an error that names the cause
            Sketch.from_arrays(invalid.xy, invalid.stroke_offsets, source=f"sketch {index}")
        return batch

    def __len__(self) -> int:
        return len(self.sketch_offsets) - 1

    def slice(self, start: int, end: int) -> "RawBatch":
        """Returns the sketches from `start` up to `end`, which share this batch's points."""
        sketches = self.sketch_offsets[start : end + 1]
        strokes = self.stroke_offsets[sketches[0] : sketches[-1] + 1]
        return RawBatch(
            self.xy[strokes[0] : strokes[-1]], strokes - strokes[0], sketches - sketches[0]
        )

    def split(self, max_sketches: int, max_points: int) -> list["RawBatch"]:
        """Returns one or more slices. Each exceeds `max_points` by at most one sketch."""
        point_offsets = self.stroke_offsets[self.sketch_offsets]
        by_points = point_offsets.searchsorted(np.arange(0, len(self.xy), max_points))
        bounds = np.union1d(by_points, [*range(0, len(self), max_sketches), len(self)]).tolist()
        return [self.slice(start, end) for start, end in pairwise(bounds)] or [self]

    def _find_invalid_sketch(self) -> int | None:
        """A server calls this for every small batch, so it makes few NumPy calls for those."""
        sketches, is_finite = self.sketch_offsets, np.isfinite(self.xy)
        is_invalid = sketches[1:] == sketches[:-1]
        if len(self.xy) > MAX_POINTS or len(self.stroke_offsets) > MAX_STROKES:
            is_invalid |= np.diff(self.stroke_offsets[sketches]) > MAX_POINTS
            is_invalid |= np.diff(sketches) > MAX_STROKES
        if np.count_nonzero(is_finite) < is_finite.size:
            point_offsets = self.stroke_offsets[sketches]
            is_invalid[point_offsets.searchsorted(is_finite.argmin() // 2, "right") - 1] = True
        return int(is_invalid.argmax()) if np.count_nonzero(is_invalid) else None


def _convert_to_array(name: str, values: ArrayLike) -> AnyArray:
    try:
        return np.asarray(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array: {error}") from None


def _convert_offsets(name: str, values: ArrayLike, total: int, unit: str) -> IndexArray:
    array = _convert_to_array(name, values)
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise InputError(
            f"{name} must be integers in one dimension, not {array.dtype} {list(array.shape)}"
        )
    offsets = array.astype(np.int64)
    has_ends = len(offsets) and offsets[0] == 0 and offsets[-1] == total
    if not has_ends or np.count_nonzero(offsets[1:] < offsets[:-1]):
        raise InputError(
            f"{name} must start at 0, never decrease, and end at the number of {unit}, {total:,}"
        )
    return offsets
