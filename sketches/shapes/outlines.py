"""Least squares fits of an ellipse and of a convex polygon to samples of a closed outline."""

import math
from dataclasses import dataclass

import numpy as np

from strokewise.sketches.shapes.affine import AffineMap
from strokewise.sketches.shapes.geometry import (
    EPSILON,
    ComplexArray,
    RealArray,
    measure_segment_distances,
)

_POLYGON_ITERATION_COUNT = 3
_MIN_SAMPLES_PER_SIDE = 3
_UNIT_CIRCLE = np.exp(1j * np.arange(36) * (math.tau / 36))
_SIDE_FRACTIONS = np.arange(8)[:, None] / 8


@dataclass(frozen=True, slots=True)
class Ellipse:
    """The image of the unit circle under `frame`."""

    frame: AffineMap

    def measure_distances(self, points: ComplexArray) -> RealArray:
        """Returns each point's radial distance, which is Euclidean if the ellipse is a circle."""
        return abs(abs(self.frame.apply_inverse(points)) - 1) * abs(self.frame.linear)

    def sample_outline(self) -> ComplexArray:
        return self.frame.apply(_UNIT_CIRCLE)


@dataclass(frozen=True, slots=True)
class Polygon:
    """A convex polygon. Side `i` runs clockwise from `corners[i]` to `next_corners[i]`."""

    corners: ComplexArray
    next_corners: ComplexArray

    def measure_distances(self, points: ComplexArray, max_overshoot: float = 0.2) -> RealArray:
        """Returns each point's distance from the nearest side.

        A side is extended at each end by `max_overshoot` of its length.
        """
        overshoots = max_overshoot * (self.next_corners - self.corners)
        distances = measure_segment_distances(
            points, self.corners - overshoots, self.next_corners + overshoots
        )
        min_distances: RealArray = distances.min(axis=0)
        return min_distances

    def sample_outline(self) -> ComplexArray:
        return (self.corners + _SIDE_FRACTIONS * (self.next_corners - self.corners)).ravel()


def fit_ellipse(samples: ComplexArray) -> Ellipse | None:
    """Solves `|z|² = Re(conj(q) z²) + 2 Re(conj(p) z) + r`. Other conics give None."""
    squares = samples * samples
    design = np.array(
        [squares.real, squares.imag, 2 * samples.real, 2 * samples.imag, np.ones(len(samples))]
    )
    solution = np.linalg.lstsq(design.T, abs(samples) ** 2, rcond=None)[0].tolist()
    q, p, r = complex(*solution[:2]), complex(*solution[2:4]), solution[4]
    determinant = 1 - abs(q) ** 2
    if determinant < EPSILON:
        return None
    center = (p + q * p.conjugate()) / determinant
    scale = (r + (p.conjugate() * center).real) / determinant
    frame = AffineMap.from_ellipse(center, scale, scale * q)
    return Ellipse(frame) if frame else None


def fit_polygon(samples: ComplexArray, corner_count: int, phase: float) -> Polygon | None:
    """Alternates between assigning `samples` to the nearest side, and refitting each side's line.

    The initial polygon is regular and centred on 0, with a corner at `phase` radians. Returns None
    if a side loses its samples, or if the result is not convex.
    """
    indices = np.arange(corner_count)
    next_indices = (indices + 1) % corner_count
    corners = np.exp(1j * (phase + indices * (math.tau / corner_count)))
    for _ in range(_POLYGON_ITERATION_COUNT):
        distances = measure_segment_distances(samples, corners, corners[next_indices])
        # The lower index wins the tie beyond a corner, whatever the rounding error.
        side_indices = (distances + EPSILON * indices[:, None]).argmin(axis=0)
        is_member = side_indices == indices[:, None]
        counts = is_member.sum(axis=1)
        if counts.min() < _MIN_SAMPLES_PER_SIDE:
            return None
        centers = (is_member * samples).sum(axis=1) / counts
        axes = np.sqrt((is_member * (samples - centers[side_indices]) ** 2).sum(axis=1))
        next_axes = axes[next_indices].conj()
        cross_products = (axes * next_axes).imag
        if abs(cross_products).min() < EPSILON:
            return None
        offsets = centers[next_indices] - centers
        corners = centers + axes * (offsets * next_axes).imag / cross_products
    sides = corners[next_indices] - corners
    is_convex = (sides.conj() * sides[next_indices]).imag.min() > 0
    return Polygon(corners, corners[next_indices]) if is_convex else None
