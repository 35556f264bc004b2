"""Plane geometry for the fits. A point is the complex number x + yj."""

import cmath
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

ComplexArray = NDArray[np.complexfloating[Any, Any]]
RealArray = NDArray[np.floating[Any]]

EPSILON = 1e-9  # relative to a sketch's size
RIGHT_ANGLE = math.pi / 2


def measure_tilt(direction: complex) -> float:
    """Returns the signed angle from the nearest coordinate axis to `direction`, in radians."""
    return math.remainder(cmath.phase(direction), RIGHT_ANGLE)


def level_segment(start: complex, end: complex, max_tilt: float) -> tuple[complex, complex]:
    """Returns a segment's ends, made horizontal or vertical if it is within `max_tilt` radians."""
    direction, middle = end - start, (start + end) / 2
    if abs(measure_tilt(direction)) > max_tilt:
        return start, end
    if abs(direction.real) > abs(direction.imag):
        return complex(start.real, middle.imag), complex(end.real, middle.imag)
    return complex(middle.real, start.imag), complex(middle.real, end.imag)


def measure_segment_distances(
    points: ComplexArray, starts: ComplexArray, ends: ComplexArray
) -> RealArray:
    """Returns the distance of each point from each segment, shaped [segments, points]."""
    return _measure_distances(points - starts[:, None], (ends - starts)[:, None])


def select_vertices(
    points: ComplexArray, ends: list[int], tolerance: float, max_count: int
) -> list[int]:
    """Returns the indices that Douglas-Peucker keeps, or none if they exceed `max_count`.

    `ends` holds the sorted indices of each polyline's first and last point, without repeats. Each
    pass splits every span at once, and there are at most `max_count` passes.
    """
    kept, indices = ends, np.arange(len(points) - 1)
    while len(kept) <= max_count:
        bounds = np.array(kept)
        starts, counts, vertices = bounds[:-1], bounds[1:] - bounds[:-1], points[bounds]
        chords = (vertices[1:] - vertices[:-1]).repeat(counts)
        distances = _measure_distances(points[:-1] - vertices[:-1].repeat(counts), chords)
        max_distances = np.maximum.reduceat(distances, starts)
        needs_split = max_distances > tolerance
        if not needs_split.any():
            return kept
        # The lowest index wins a tie, whatever the rounding error.
        is_farthest = distances > (max_distances - EPSILON).repeat(counts)
        farthest = np.minimum.reduceat(np.where(is_farthest, indices, len(points)), starts)
        kept = sorted(kept + farthest[needs_split].tolist())
    return []


def _measure_distances(points: ComplexArray, ends: ComplexArray) -> RealArray:
    """Returns the distances of `points` from the segments between 0 and `ends`, elementwise."""
    fractions = (points * ends.conj()).real / (abs(ends) ** 2 + EPSILON**2)
    distances: RealArray = abs(points - np.minimum(np.maximum(fractions, 0), 1) * ends)
    return distances
