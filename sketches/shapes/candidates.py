"""Fits an ellipse, a triangle and a quadrilateral to some ink, and measures how well each matches.

The fits run on whitened ink, whose covariance is a multiple of the identity. There, every ellipse
is a circle, every triangle equilateral and every parallelogram a square, so one set of features
serves any aspect ratio and rotation. Distances are relative to the ink's RMS radius.
"""

import cmath
import math
from typing import NamedTuple

import numpy as np

from strokewise.sketches.shapes.affine import AffineMap
from strokewise.sketches.shapes.geometry import ComplexArray, RealArray
from strokewise.sketches.shapes.ink import Ink, Samples
from strokewise.sketches.shapes.outlines import Ellipse, Polygon, fit_ellipse, fit_polygon
from strokewise.sketches.shapes.regularize import measure_taper

SAMPLE_COUNT = 128
_MIN_RADIUS = 0.24  # of any sample
_MIN_MEAN_RADIUS = 0.93  # an equilateral triangle's is 0.976
_MAX_INK_LENGTH = 2.3 * math.tau
_HARMONIC_COUNT = 8  # of the radius as a function of the angle
# A polygon is fitted only if the harmonic of its corner count has this amplitude.
_MIN_HARMONIC_BY_CORNER_COUNT = {3: 0.04, 4: 0.02}
_MAX_STROKE_COUNT_FEATURE = 4
_FEATURE_FLOOR = 0.01  # added before the logarithm

# Limits that define a shape. They are not learned, as some drawings that are labelled as shapes
# lack a side or have other ink.
MAX_STROKE_DISTANCE = 0.19  # the mean of one stroke: a door's handle exceeds it
_MAX_RESIDUAL = 0.12  # the mean of all the ink
_MAX_DISTANCE = 0.8
_MAX_UNCOVERED_DISTANCE = 0.62  # of the outline from the ink
_MAX_TAPER = 0.3
# Above this aspect ratio the tolerance shrinks, as a line drawn twice also encloses an area.
_MAX_ROUGH_ASPECT_RATIO = 11.5


class Fit(NamedTuple):
    """An outline in whitened coordinates, and the ink's mean distance from it."""

    outline: Ellipse | Polygon
    residual: float


class Candidates(NamedTuple):
    """The outlines that some ink may be.

    Attributes:
        fits: The ellipse, triangle and quadrilateral, each None unless it is within the limits.
        features: The classifier's input.
        frame: The map from whitened coordinates to those of the ink.
    """

    fits: list[Fit | None]
    features: RealArray
    frame: AffineMap


class _Errors(NamedTuple):
    """The distances between ink and an outline. The defaults stand for a fit that failed."""

    residual: float = 0.2
    max_distance: float = 1.0
    max_stroke_distance: float = 0.4
    roughness: float = 0.5
    uncovered_distance: float = 1.0
    taper: float = 0.5


def fit_candidates(ink: Ink) -> Candidates | None:
    """Returns the fits to `ink`, or None if none of them is within the limits."""
    whitened, samples, frame = ink, ink.resample(SAMPLE_COUNT), AffineMap(0, 1, 0)
    for _ in range(2):  # whitening changes the lengths of the sides, and so the covariance
        if not (step := estimate_frame(samples.points)):
            return None
        frame = frame.compose(step)
        whitened = Ink(frame.apply_inverse(ink.points), ink.offsets)
        samples = whitened.resample(SAMPLE_COUNT)
        radii = abs(samples.points)
        min_radius, mean_radius = radii.min(), radii.sum() / SAMPLE_COUNT
        if min_radius < _MIN_RADIUS or mean_radius < _MIN_MEAN_RADIUS:
            return None
    if samples.ink_length > _MAX_INK_LENGTH:
        return None

    powers = np.vander(samples.points / radii, _HARMONIC_COUNT + 1, increasing=True)
    harmonics = ((radii - mean_radius)[:, None] * powers).sum(axis=0) / SAMPLE_COUNT
    outlines: list[Ellipse | Polygon | None] = [fit_ellipse(samples.points)]
    for count, min_harmonic in _MIN_HARMONIC_BY_CORNER_COUNT.items():
        amplitude, phase = cmath.polar(harmonics[count])
        is_plausible = amplitude >= min_harmonic
        outlines.append(fit_polygon(samples.points, count, phase / count) if is_plausible else None)
    errors = [_measure_errors(outline, whitened, samples) for outline in outlines]

    major, minor, _ = frame.get_axes()
    tolerance = max(0.08, min(1, _MAX_ROUGH_ASPECT_RATIO * minor / major) ** 2.5)
    fits = [
        Fit(outline, error.residual) if outline and _is_within_limits(error, tolerance) else None
        for outline, error in zip(outlines, errors, strict=True)
    ]
    if not any(fits):
        return None
    stroke_count = min(len(ink.offsets) - 1, _MAX_STROKE_COUNT_FEATURE)
    summary = stroke_count, samples.ink_length, min_radius, mean_radius
    features = np.concatenate([*errors, abs(harmonics[1:]), summary])
    return Candidates(fits, np.log(features + _FEATURE_FLOOR), frame)


def estimate_frame(points: ComplexArray) -> AffineMap | None:
    """Returns the map from whitened coordinates, or None if `points` are collinear."""
    center = complex(points.sum()) / len(points)
    squares = (points - center) ** 2
    return AffineMap.from_ellipse(
        center, float(abs(squares).sum()) / len(points), complex(squares.sum()) / len(points)
    )


def _measure_errors(outline: Ellipse | Polygon | None, ink: Ink, samples: Samples) -> _Errors:
    if outline is None:
        return _Errors()
    distances = outline.measure_distances(np.concatenate([samples.points, ink.points]))
    sample_distances, point_distances = distances[:SAMPLE_COUNT], distances[SAMPLE_COUNT:]
    if (residual := float(sample_distances.sum()) / SAMPLE_COUNT) >= _MAX_RESIDUAL:
        return _Errors()
    max_stroke_distance = residual
    if (stroke_count := len(ink.offsets) - 1) > 1:
        counts = np.bincount(samples.stroke_indices, minlength=stroke_count)
        sums = np.bincount(samples.stroke_indices, sample_distances, stroke_count)
        # A stroke with no sample is a dot, which is measured at its first point.
        means = np.where(counts, sums / np.maximum(counts, 1), point_distances[ink.offsets[:-1]])
        max_stroke_distance = float(means.max())
    gaps = abs(outline.sample_outline()[:, None] - samples.points[::2]).min(axis=1)
    return _Errors(
        residual,
        float(distances.max()),
        max_stroke_distance,
        samples.measure_roughness(sample_distances, 2),
        float(gaps.max()),
        measure_taper(outline.corners.tolist()) if isinstance(outline, Polygon) else 0.0,
    )


def _is_within_limits(errors: _Errors, tolerance: float) -> bool:
    return (
        errors.residual < tolerance * _MAX_RESIDUAL
        and errors.max_distance < _MAX_DISTANCE
        and errors.max_stroke_distance < MAX_STROKE_DISTANCE
        and errors.uncovered_distance < _MAX_UNCOVERED_DISTANCE
        and errors.taper < _MAX_TAPER
    )
