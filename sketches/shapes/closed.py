"""Finds the ellipse, triangle or quadrilateral that some ink forms, despite slips of the pen."""

import numpy as np

from strokewise.sketches.shapes.affine import AffineMap
from strokewise.sketches.shapes.candidates import (
    MAX_STROKE_DISTANCE,
    SAMPLE_COUNT,
    Fit,
    estimate_frame,
    fit_candidates,
)
from strokewise.sketches.shapes.classifier import choose_fit, read_weights
from strokewise.sketches.shapes.geometry import ComplexArray
from strokewise.sketches.shapes.ink import Ink
from strokewise.sketches.shapes.outlines import Ellipse, Polygon
from strokewise.sketches.shapes.regularize import (
    regularize_ellipse,
    regularize_quadrilateral,
    regularize_triangle,
)
from strokewise.sketches.shapes.shape import Shape

# Fractions of the ink's length:
_MAX_SHORT_STROKE_FRACTION = 0.06
_MAX_OVERSHOOT_FRACTION = 0.22
# Relative to the whitened ink's RMS radius:
_MAX_LOOP_GAP = 0.3  # where an overshooting stroke closes
_MAX_OVERSHOOT_DISTANCE = 0.35  # from a side's extension


def fit_closed_shape(ink: Ink) -> Shape | None:
    """Returns the ellipse, triangle or quadrilateral that `ink` follows all round, if any.

    Short strokes outside the outline are ignored as accidental taps, and a polygon of one stroke
    may overshoot the point where it closes.
    """
    ink, short_strokes = ink.remove_short_strokes(_MAX_SHORT_STROKE_FRACTION)
    if not (match := _match_outline(ink) or _match_overshot_polygon(ink)):
        return None
    fit, frame = match
    if all(_is_ignorable(fit.outline, frame.apply_inverse(points)) for points in short_strokes):
        return _make_shape(fit, frame)
    return None


def _match_outline(ink: Ink) -> tuple[Fit, AffineMap] | None:
    """Returns the fit that `ink` matches, and the map from its whitened coordinates."""
    if (candidates := fit_candidates(ink)) and (fit := choose_fit(candidates, read_weights())):
        return fit, candidates.frame
    return None


def _match_overshot_polygon(ink: Ink) -> tuple[Fit, AffineMap] | None:
    """Matches the loop of a single stroke, if the ink before and after it extends its sides."""
    if len(ink.offsets) > 2 or not (step := estimate_frame(ink.resample(SAMPLE_COUNT).points)):
        return None
    points = Ink(step.apply_inverse(ink.points), ink.offsets).resample(SAMPLE_COUNT).points
    max_count = int(_MAX_OVERSHOOT_FRACTION * SAMPLE_COUNT)
    gaps = abs(points[:max_count, None] - points[::-1][:max_count])
    head_count, tail_count = divmod(int(gaps.argmin()), max_count)
    if gaps.min() > _MAX_LOOP_GAP or not 0 < head_count + tail_count <= max_count:
        return None
    loop = slice(head_count, SAMPLE_COUNT - tail_count)
    points = step.apply(points)
    match = _match_outline(Ink(points[loop], np.array([0, loop.stop - loop.start])))
    if not match or not isinstance(polygon := match[0].outline, Polygon):
        return None
    overshoots = match[1].apply_inverse(np.delete(points, loop))
    distances = polygon.measure_distances(overshoots, max_overshoot=1)
    return match if distances.max() < _MAX_OVERSHOOT_DISTANCE else None


def _is_ignorable(outline: Ellipse | Polygon, points: ComplexArray) -> bool:
    """Returns whether a short whitened stroke is on `outline`, or outside it and clear of it.

    Any other is a detail, such as the handle of a door or the stem of an apple.
    """
    distances = outline.measure_distances(points)
    if distances.min() + distances.max() < 2 * MAX_STROKE_DISTANCE:
        return True
    outline_points = outline.sample_outline()
    nearest = outline_points[abs(outline_points - points[0]).argmin()]
    return bool(abs(points[0]) > abs(nearest) and distances.min() > MAX_STROKE_DISTANCE)


def _make_shape(fit: Fit, frame: AffineMap) -> Shape:
    """Returns the whitened `fit` mapped through `frame`."""
    if isinstance(fit.outline, Ellipse):
        ellipse = frame.compose(fit.outline.frame)
        return regularize_ellipse(ellipse.origin, *ellipse.get_axes())
    corners = frame.apply(fit.outline.corners).tolist()
    if len(corners) == 3:
        return regularize_triangle(corners)
    return regularize_quadrilateral(corners, fit.residual)
