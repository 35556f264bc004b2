"""Lists of strokes that each have a pen and points.

These are signature_pad's `toData()`, react-sketch-canvas's `exportPaths()`, react-canvas-draw's
`getSaveData()`, and the `lines` state of Konva's free-drawing example.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from strokewise.common.errors import InputError
from strokewise.sketches.io.formats.items import Item
from strokewise.sketches.io.paint.marks import MIN_OPAQUE_ALPHA, Mark, parse_paint
from strokewise.sketches.io.paint.visible import extract_visible_strokes
from strokewise.sketches.sketch import Points

_COLOR_KEYS = ("penColor", "strokeColor", "brushColor", "stroke", "color")
# The line's width is the key's value times its factor: some libraries store a radius.
_WIDTH_FACTORS = {"maxWidth": 2, "brushRadius": 2, "strokeWidth": 1, "width": 1, "size": 1}
_DEFAULT_WIDTH = 5  # signature_pad's


def list_items(value: Any) -> list[Item]:
    """Returns the strokes as one item."""
    groups = value["lines"] if isinstance(value, dict) else value
    return [Item(lambda: extract_visible_strokes(_generate_marks(groups)))]


def _generate_marks(groups: list[dict[str, Any]]) -> Iterator[Mark]:
    for group in filter(None, groups):
        color, alpha = parse_paint(next(filter(None, map(group.get, _COLOR_KEYS)), "black"))
        widths = (
            factor * group[key]
            for key, factor in _WIDTH_FACTORS.items()
            if isinstance(group.get(key), int | float)
        )
        operation = group.get("compositeOperation", group.get("globalCompositeOperation"))
        yield Mark(
            [_parse_points(group["paths"] if "paths" in group else group["points"])],
            color,
            float(next(widths, _DEFAULT_WIDTH)),
            is_opaque=alpha >= MIN_OPAQUE_ALPHA,
            is_eraser=(
                operation == "destination-out"
                or group.get("drawMode") is False
                or group.get("tool") == "eraser"
            ),
        )


def _parse_points(points: list[Any]) -> Points:
    """Parses `{"x", "y"}` objects, `[x, y]` pairs, or a flat list of coordinates."""
    if points and isinstance(points[0], dict):
        points = [(point["x"], point["y"]) for point in points]
    elif points and isinstance(points[0], list):
        points = [(point[0], point[1]) for point in points]
    coordinates = np.array(points)
    if coordinates.dtype.kind not in "iuf":
        raise InputError("a coordinate is not a number")
    return coordinates.astype(np.float64).reshape(-1, 2)
