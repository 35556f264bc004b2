"""`fit_shape`, which chooses among the fits."""

import math

from strokewise.sketches.picture import require_sketch
from strokewise.sketches.shapes.arrows import fit_arrow
from strokewise.sketches.shapes.closed import fit_closed_shape
from strokewise.sketches.shapes.ink import Ink
from strokewise.sketches.shapes.lines import fit_line
from strokewise.sketches.shapes.shape import Point, Shape
from strokewise.sketches.sketch import Sketch


def fit_shape(sketch: Sketch) -> Shape | None:
    """Returns the one shape that all the strokes of `sketch` form, or None if they form none.

    The result does not depend on the sketch's scale, offset, stroke order, stroke directions or
    sampling density. Sides that are nearly horizontal or vertical become exactly so.

    Raises:
        InputError: `sketch` is not a `Sketch`.
    """
    if not (normalized := normalize_ink(require_sketch(sketch))):
        return None
    ink, scale, offset = normalized
    shape = fit_closed_shape(ink) or fit_arrow(ink) or fit_line(ink)
    return shape and shape.transform(scale, offset)


def normalize_ink(sketch: Sketch) -> tuple[Ink, float, Point] | None:
    """Returns the sorted strokes in the unit square, with the scale and offset that map them back.

    It returns None for a single point, or a sketch whose geometry could overflow.
    """
    # Halve the coordinates, because the difference of two finite numbers can overflow.
    xs, ys = sketch.points.T / 2
    left, top = float(xs.min()), float(ys.min())
    half_size = max(float(xs.max()) - left, float(ys.max()) - top)
    if half_size == 0 or math.isinf(8 * (half_size + max(abs(left), abs(top)))):
        return None
    points = (xs - left) / half_size + 1j * ((ys - top) / half_size)
    return Ink(points, sketch.offsets).sort_strokes(), 2 * half_size, (2 * left, 2 * top)
