"""Turns a fitted outline into a `Shape`: names a quadrilateral, and levels near-level sides."""

import cmath
import math

from strokewise.sketches.shapes.geometry import RIGHT_ANGLE, level_segment, measure_tilt
from strokewise.sketches.shapes.shape import Shape, ShapeKind

_MAX_LEVEL_TILT = math.radians(10)
_MAX_CIRCLE_ASPECT_RATIO = 1.12
# A parallelogram exceeds two limits, and a rectangle does not. Skew is a corner's deviation from a
# right angle. Shear is the offset between the long sides, over their length.
_MAX_RECTANGLE_SKEW = math.radians(15)
_MAX_RECTANGLE_SHEAR = 0.12
_MAX_RECTANGLE_ITALIC_SHEAR = 0.08  # leaning right on a horizontal base, as in a flowchart
_MAX_RECTANGLE_VERTICAL_SHEAR = 0.2  # between vertical long sides, which few parallelograms have
_SHEAR_PER_RESIDUAL = 16  # a neater drawing has a lower limit
_MAX_DIAMOND_TILT = math.radians(17)  # of the diagonals
_MAX_RHOMBUS_SIDE_RATIO = 1.2


def regularize_ellipse(center: complex, major: float, minor: float, angle: float) -> Shape:
    """Returns the ellipse with these semi-axes, whose major axis is at `angle` radians."""
    if major < _MAX_CIRCLE_ASPECT_RATIO * minor:
        major = minor = (major + minor) / 2
        angle = 0.0
    angle, x_axis, y_axis = _align_axes(cmath.rect(1, angle), major, minor)
    vertices = [center - y_axis, center + x_axis, center + y_axis, center - x_axis]
    return Shape.from_vertices("ellipse", vertices, angle)


def regularize_triangle(corners: list[complex]) -> Shape:
    """Returns the triangle with these clockwise `corners`, and at most one side on each axis."""
    corners = list(corners)
    indices = sorted(range(3), key=lambda i: abs(measure_tilt(corners[i] - corners[i - 1])))
    leveled_axes = set()
    for index in indices:
        side = corners[index] - corners[index - 1]
        is_horizontal = abs(side.real) > abs(side.imag)
        # In a thin triangle, a small tilt is a large part of the height.
        height = abs(((corners[index - 2] - corners[index]) / side).imag)
        max_tilt = min(_MAX_LEVEL_TILT, height / 3)
        if is_horizontal not in leveled_axes:
            leveled_axes.add(is_horizontal)
            corners[index - 1], corners[index] = level_segment(
                corners[index - 1], corners[index], max_tilt
            )
    angle = measure_tilt(corners[indices[0]] - corners[indices[0] - 1])
    return _make_polygon("triangle", corners, angle)


def measure_taper(corners: list[complex]) -> float:
    """Returns the difference of opposite sides over their sum, which is affine invariant.

    It is 0 for a parallelogram, and for a polygon that is no quadrilateral.
    """
    if len(corners) != 4:
        return 0.0
    long, short, deviation = _fit_parallelogram(corners)
    return math.hypot(_cross(deviation, long), _cross(deviation, short)) / abs(_cross(long, short))


def regularize_quadrilateral(corners: list[complex], residual: float) -> Shape:
    """Returns the rectangle, diamond or parallelogram near these four clockwise `corners`.

    `residual` is the ink's mean distance from the sides, relative to its radius.
    """
    center = sum(corners) / 4
    long, short, deviation = _fit_parallelogram(corners)
    diagonals = sorted([long + short, long - short], key=abs, reverse=True)
    diagonal_tilt = _measure_mean_tilt(diagonals)
    is_upright = (
        abs(diagonal_tilt) < min(_MAX_DIAMOND_TILT, _measure_mean_tilt([long, short]))
        and abs((diagonals[1] / diagonals[0]).real) < 0.27
    )
    if not is_upright and not _is_sheared(long, short, deviation, residual):
        angle, x_axis, y_axis = _fit_perpendicular_axes(long, short)
        return _make_polygon("rectangle", _make_corners(center, x_axis, y_axis), angle)
    is_level = abs(measure_tilt(long)) < _MAX_LEVEL_TILT
    has_level_side = is_level or abs(measure_tilt(short)) < _MAX_LEVEL_TILT
    if is_upright or (not has_level_side and abs(long) < _MAX_RHOMBUS_SIDE_RATIO * abs(short)):
        angle, x_axis, y_axis = _fit_perpendicular_axes(*diagonals)
        vertices = [center - y_axis, center + x_axis, center + y_axis, center - x_axis]
        return Shape.from_vertices("diamond", vertices, angle)

    base, side = sorted([long, short], key=lambda vector: abs(measure_tilt(vector)))
    if is_level:
        base, side = long, short
    if abs(tilt := measure_tilt(base)) < _MAX_LEVEL_TILT:
        side *= cmath.rect(1, -tilt)
        base = level_segment(-base, base, _MAX_LEVEL_TILT)[1]
    if _cross(base, side) < 0:
        side = -side
    return _make_polygon("parallelogram", _make_corners(center, base, side), measure_tilt(base))


def _fit_parallelogram(corners: list[complex]) -> tuple[complex, complex, complex]:
    """Returns half of each side of the least squares parallelogram, longer first, and its error.

    Each of the four `corners` is `center ± long ± short ± deviation`.
    """
    a, b, c, d = corners
    first, second = (b - a + c - d) / 4, (d - a + c - b) / 4
    long, short = (first, second) if abs(first) > abs(second) else (second, first)
    return long, short, (a - b + c - d) / 4


def _is_sheared(long: complex, short: complex, deviation: complex, residual: float) -> bool:
    """Returns whether both short sides lean one way, by more than a rough rectangle's do."""
    ratio = short / long
    shear = abs(ratio.real) - abs((deviation / long).real)
    is_italic = abs(long.real) > abs(long.imag) and ratio.real * ratio.imag < 0
    max_shear = _MAX_RECTANGLE_ITALIC_SHEAR if is_italic else _MAX_RECTANGLE_SHEAR
    if (tilt := abs(measure_tilt(long))) < _MAX_LEVEL_TILT:
        shear -= tilt / 2  # sides that miss being level show how far the others may miss too
        if abs(long.imag) > abs(long.real):
            max_shear = _MAX_RECTANGLE_VERTICAL_SHEAR
    return (
        shear > min(max_shear, _SHEAR_PER_RESIDUAL * residual)
        and math.atan2(shear, abs(ratio.imag)) > _MAX_RECTANGLE_SKEW
    )


def _cross(first: complex, second: complex) -> float:
    return (first.conjugate() * second).imag


def _measure_mean_tilt(vectors: list[complex]) -> float:
    """Returns the mean absolute tilt of `vectors` in radians, weighted by their lengths."""
    return sum(abs(measure_tilt(v)) * abs(v) for v in vectors) / sum(map(abs, vectors))


def _fit_perpendicular_axes(first: complex, second: complex) -> tuple[float, complex, complex]:
    """Returns `_align_axes` of the perpendicular pair of vectors that is nearest to these two."""
    turned = second * (-1j if _cross(first, second) > 0 else 1j)
    axis = cmath.rect(1, cmath.phase(first * abs(first) + turned * abs(turned)))
    return _align_axes(axis, abs((first / axis).real), abs((second / axis).imag))


def _align_axes(axis: complex, along: float, across: float) -> tuple[float, complex, complex]:
    """Returns an angle within ±45°, and the x and y semi-axes of a box at that angle.

    The box's half-sizes are `along` the unit vector `axis` and `across` it. A near-level box is
    made level.
    """
    angle = measure_tilt(axis)
    if round((cmath.phase(axis) - angle) / RIGHT_ANGLE) % 2:
        along, across = across, along
    if abs(angle) < _MAX_LEVEL_TILT:
        angle = 0.0
    return angle, cmath.rect(along, angle), 1j * cmath.rect(across, angle)


def _make_corners(center: complex, first: complex, second: complex) -> list[complex]:
    return [center + i * first + j * second for i, j in ((-1, -1), (1, -1), (1, 1), (-1, 1))]


def _make_polygon(kind: ShapeKind, corners: list[complex], angle: float) -> Shape:
    """Returns a shape whose clockwise `corners` start at the top left, as seen at `angle`."""
    # The weights differ, so that a symmetric shape has no tie.
    direction = cmath.rect(1, angle) * (1 + 1.7j)
    first = min(range(len(corners)), key=lambda index: (corners[index] / direction).real)
    return Shape.from_vertices(kind, corners[first:] + corners[:first], angle)
