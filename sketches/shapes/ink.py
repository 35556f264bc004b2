"""`Ink`, a sketch in a form that does not depend on how it was drawn or sampled."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from strokewise.common.arrays import IndexArray
from strokewise.sketches.shapes.geometry import ComplexArray, RealArray

_SAMPLE_PHASE = 0.2 * 7**0.5
_MAX_SHORT_STROKE_COUNT = 2


class Samples(NamedTuple):
    """Equally spaced `points` along some ink, and the index of each one's stroke."""

    points: ComplexArray
    stroke_indices: IndexArray
    ink_length: float

    def measure_roughness(self, distances: RealArray, lag: int) -> float:
        """Returns the mean change in `distances` over `lag` samples, per unit of ink length."""
        is_same_stroke = self.stroke_indices[lag:] == self.stroke_indices[:-lag]
        changes = abs(distances[lag:] - distances[:-lag]) * is_same_stroke
        return float(changes.sum()) / (lag * self.ink_length)


@dataclass(frozen=True, slots=True)
class Ink:
    """Strokes of points x + yj. Stroke `i` is `points[offsets[i]:offsets[i + 1]]`."""

    points: ComplexArray
    offsets: IndexArray

    def sort_strokes(self) -> Self:
        """Returns the strokes in an order and direction that depend only on their geometry."""
        points, starts, ends = self.points, self.offsets[:-1], self.offsets[1:] - 1
        counts = np.diff(self.offsets)
        # The signed area orients a closed stroke, and orders strokes that have the same ends.
        relative = points - np.repeat(points[starts], counts)
        areas = np.add.reduceat(np.append((relative[:-1].conj() * relative[1:]).imag, 0), starts)
        first, last = points[starts].round(9), points[ends].round(9)
        is_reversed = np.where(first == last, areas < 0, first > last)
        order = np.lexsort(
            (
                np.where(is_reversed, -areas, areas),
                np.maximum(first, last),
                np.minimum(first, last),
            )
        )
        counts, is_reversed = counts[order], is_reversed[order]
        offsets = np.append(0, counts.cumsum())
        steps = np.arange(len(points)) - np.repeat(offsets[:-1], counts)
        indices = np.repeat(np.where(is_reversed, ends[order], starts[order]), counts)
        indices += np.where(np.repeat(is_reversed, counts), -steps, steps)
        return type(self)(points[indices], offsets)

    def measure_positions(self) -> RealArray:
        """Returns the length of the ink up to each point."""
        lengths = np.empty(len(self.points))
        lengths[1:] = abs(self.points[1:] - self.points[:-1])
        lengths[self.offsets[:-1]] = 0
        return lengths.cumsum()

    def remove_short_strokes(self, max_fraction: float) -> tuple[Self, list[ComplexArray]]:
        """Returns the ink without its short strokes, and the points of each of those.

        A stroke is short if it has under `max_fraction` of the ink's length. None is removed if
        they exceed that fraction together, as in a dashed outline, or if they are too many.
        """
        if len(self.offsets) == 2:
            return self, []
        positions, counts = self.measure_positions(), np.diff(self.offsets)
        lengths = positions[self.offsets[1:] - 1] - positions[self.offsets[:-1]]
        max_length = max_fraction * positions[-1]
        is_long = lengths >= max_length
        (indices,) = (~is_long).nonzero()
        if not 0 < len(indices) <= _MAX_SHORT_STROKE_COUNT or lengths[indices].sum() > max_length:
            return self, []
        ink = type(self)(
            self.points[is_long.repeat(counts)], np.append(0, counts[is_long].cumsum())
        )
        return ink, [self.points[self.offsets[i] : self.offsets[i + 1]] for i in indices]

    def resample(self, sample_count: int) -> Samples:
        """Returns `sample_count` points at equal distances along the ink."""
        positions = self.measure_positions()
        ink_length = float(positions[-1])
        # The phase is irrational, so that no sample is exactly at the end of a stroke.
        targets = (np.arange(sample_count) + _SAMPLE_PHASE) * (ink_length / sample_count)
        return Samples(
            np.interp(targets, positions, self.points),
            positions[self.offsets[1:-1]].searchsorted(targets),
            ink_length,
        )
