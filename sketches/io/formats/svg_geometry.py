"""Converts SVG shapes into subpaths."""

import svgelements as svg

from strokewise.common.errors import InputError
from strokewise.sketches.io.formats.svg_tree import PIXELS_PER_INCH, Shape
from strokewise.sketches.io.paint.path_data import Subpath, parse_path_data

_BASIC_SHAPES = {
    "line": svg.SimpleLine,
    "rect": svg.Rect,
    "circle": svg.Circle,
    "ellipse": svg.Ellipse,
}
_DIMENSIONS = ("x", "y", "width", "height", "cx", "cy", "r", "rx", "ry", "x1", "y1", "x2", "y2")


def parse_subpaths(shape: Shape) -> list[Subpath]:
    """Returns the subpaths of `shape` that have a segment. Invalid data raises `InputError`."""
    try:
        if shape.tag in _BASIC_SHAPES:
            return _parse_basic_shape(shape)
        if shape.tag == "path":
            data = shape.attributes.get("d", "").strip()
            return [] if data == "none" else parse_path_data(data)
        points = shape.attributes.get("points", "").strip()
        if not points:
            return []
        closed_subpaths = parse_path_data(f"M{points}z")
        vertices = closed_subpaths[0].vertices
        if shape.tag == "polyline" and len(vertices) > 2:  # a lone point is a dot
            vertices.pop()
        return closed_subpaths
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
        text = shape.attributes.get("d", shape.attributes.get("points", ""))[:40]
        raise InputError(
            f"a <{shape.tag}> has a coordinate that is missing or not a number: {text!r}"
        ) from None


def _parse_basic_shape(shape: Shape) -> list[Subpath]:
    dimensions = {name: value for name, value in shape.attributes.items() if name in _DIMENSIONS}
    element = _BASIC_SHAPES[shape.tag](dimensions)
    width, height = shape.context.viewport
    element.render(ppi=PIXELS_PER_INCH, width=width, height=height)
    subpath = Subpath([])
    for segment in element.segments(transformed=False):
        if isinstance(segment, svg.Arc):
            subpath.add_arc(segment)
        else:
            subpath.vertices.append(complex(segment.end))
    return [subpath] if subpath.vertices else []
