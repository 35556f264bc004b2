"""Excalidraw's scenes, and its libraries, in which each item is a drawing."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from strokewise.sketches.io.formats.items import Item
from strokewise.sketches.io.paint.geometry import (
    ComplexPath,
    convert_to_points,
    interpolate_spline,
    make_arc,
    make_arrowhead,
    scale_path,
)
from strokewise.sketches.io.paint.marks import (
    MIN_OPAQUE_ALPHA,
    Color,
    Mark,
    parse_color,
    parse_paint,
)
from strokewise.sketches.io.paint.visible import extract_visible_strokes
from strokewise.sketches.sketch import Points

Element = dict[str, Any]

# Outlines in the unit square.
_SHAPE_OUTLINES = {
    "rectangle": np.array([0, 1, 1 + 1j, 1j, 0]),
    "diamond": np.array([0.5, 1 + 0.5j, 0.5 + 1j, 0.5j, 0.5]),
    "ellipse": (1 + 1j + make_arc()) / 2,
}
_LINE_TYPES = ("freedraw", "draw", "line", "arrow")
_FREEDRAW_WIDTH_FACTOR = 4.25
_MAX_LOOP_GAP = 8  # a line is filled only if its ends are this close


def list_items(value: dict[str, Any]) -> list[Item]:
    """Returns a scene as one item, or each item of a library, labelled with its name."""
    if "elements" in value:
        background = parse_color((value.get("appState") or {}).get("viewBackgroundColor"))
        return [Item(partial(_read_strokes, value["elements"], background))]
    # In a library of version 1, an item is only its elements.
    entries = value["libraryItems"] if "libraryItems" in value else value["library"]
    entries = [entry if isinstance(entry, dict) else {"elements": entry} for entry in entries]
    return [
        Item(
            partial(_read_strokes, entry.get("elements", []), None),
            entry.get("name"),
            entry.get("id"),
        )
        for entry in entries
    ]


def _read_strokes(elements: list[Element], background: Color | None) -> list[Points]:
    return extract_visible_strokes(_generate_marks(elements), background=background)


def _generate_marks(elements: list[Element]) -> Iterator[Mark]:
    """Yields the lines and shapes. Text, images and frames are skipped."""
    for element in elements:
        is_line = element["type"] in _LINE_TYPES and bool(element["points"])
        is_visible = not element.get("isDeleted") and element.get("opacity") != 0
        if not (is_visible and (is_line or element["type"] in _SHAPE_OUTLINES)):
            continue
        paths = _compute_element_paths(element)
        stroke, stroke_alpha = parse_paint(element.get("strokeColor") or "black")
        fill, fill_alpha = parse_paint(element.get("backgroundColor"))
        if element["type"] == "arrow" or abs(paths[0][0] - paths[0][-1]) > _MAX_LOOP_GAP:
            fill = None
        if fill and element.get("fillStyle") != "solid":  # hatching hides nothing
            fill, fill_alpha = (None, 1.0) if stroke else (fill, 0.5)
        alpha = (fill_alpha if fill else stroke_alpha) * float(element.get("opacity", 100)) / 100
        width = float(element.get("strokeWidth") or 1)
        group_ids = element.get("groupIds")  # innermost first
        yield Mark(
            list(map(convert_to_points, paths)),
            stroke,
            width * (_FREEDRAW_WIDTH_FACTOR if element["type"] == "freedraw" else 1),
            fill,
            is_opaque=alpha >= MIN_OPAQUE_ALPHA,
            group=str(group_ids[-1]) if group_ids else None,
        )


def _compute_element_paths(element: Element) -> list[ComplexPath]:
    """Returns the element's outline and arrowheads, in scene coordinates."""
    if element["type"] in _SHAPE_OUTLINES:
        path, arc = _SHAPE_OUTLINES[element["type"]], element.get("arc")
        if element["type"] == "ellipse" and arc and 0 < arc["sweep"] < 2 * math.pi:
            sector = np.concatenate([[0], make_arc(arc["start"], arc["sweep"]), [0]])
            path = (1 + 1j + sector) / 2
        path = scale_path(path, element["width"], element["height"])
        center = complex(element["width"], element["height"]) / 2
    else:
        path = np.array([complex(point[0], point[1]) for point in element["points"]])
        # `roundness` replaced `strokeSharpness`.
        is_round = element.get("roundness", element.get("strokeSharpness") == "round")
        if element["type"] != "freedraw" and is_round:
            path = interpolate_spline(path)
        center = complex(path.real.min() + path.real.max(), path.imag.min() + path.imag.max()) / 2
    paths = [path]
    if element["type"] == "arrow" and len(path) > 1:
        shafts_by_key = {"startArrowhead": path[::-1], "endArrowhead": path}
        paths += [make_arrowhead(shaft) for key, shaft in shafts_by_key.items() if element.get(key)]
    rotation = np.exp(1j * float(element.get("angle") or 0))
    return [
        (path - center) * rotation + center + complex(element["x"], element["y"]) for path in paths
    ]
