"""Fabric.js's `canvas.toJSON()`."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from strokewise.sketches.io.formats.items import Item
from strokewise.sketches.io.paint.geometry import (
    IDENTITY,
    ComplexPath,
    Transform,
    compute_scale,
    make_arc,
    make_rectangle,
    make_shear,
    make_transform,
    scale_path,
    transform_path,
)
from strokewise.sketches.io.paint.marks import (
    MIN_OPAQUE_ALPHA,
    WHITE,
    Mark,
    Mask,
    limit_marks,
    parse_paint,
)
from strokewise.sketches.io.paint.path_data import flatten_path_data
from strokewise.sketches.io.paint.visible import extract_visible_strokes
from strokewise.sketches.sketch import Points

Node = dict[str, Any]

_ORIGINS = {"left": 0, "top": 0, "center": 0.5, "right": 1, "bottom": 1}
_FIRST_CENTERED_VERSION = 7  # from which an object's default origin is its centre


def list_items(canvas: Node) -> list[Item]:
    """Returns the canvas as one item."""

    def read_strokes() -> list[Points]:
        major_version = int(str(canvas.get("version", "1")).partition(".")[0])
        origin = "center" if major_version >= _FIRST_CENTERED_VERSION else "left"
        background, alpha = parse_paint(canvas.get("background"))
        marks = (
            mark for node in canvas["objects"] for mark in _generate_marks(node, IDENTITY, origin)
        )
        return extract_visible_strokes(marks, background=background if alpha == 1 else None)

    return [Item(read_strokes)]


def _generate_marks(
    node: Node, parent: Transform, origin: str, masks: tuple[Mask, ...] = (), opacity: float = 1
) -> Iterator[Mark]:
    """Yields the marks of a shape or a group. Text and images are skipped."""
    opacity *= node.get("opacity", 1)
    if node.get("visible") is False or not opacity:
        return
    transform = parent @ _compute_transform(node, origin)
    for key in ("eraser", "clipPath"):
        if node.get(key):
            masks += (_make_mask(node[key], transform, origin),)
    for child in node.get("objects", ()):
        for mark in _generate_marks(child, transform, origin, masks, opacity):
            mark.group = id(node)  # an outer group overwrites it
            yield mark
    if paths := _compute_paths(node):
        stroke_width = float(node.get("strokeWidth", 1))
        stroke, stroke_alpha = parse_paint(node.get("stroke") if stroke_width else None)
        fill, fill_alpha = parse_paint(node.get("fill", "black"))
        if stroke and paths[0][0] != paths[0][-1]:
            fill = None
        yield Mark(
            [transform_path(path, transform) for path in paths],
            stroke,
            stroke_width * compute_scale(transform),
            fill,
            is_even_odd=node.get("fillRule") == "evenodd",
            is_opaque=opacity * (fill_alpha if fill else stroke_alpha) >= MIN_OPAQUE_ALPHA,
            is_eraser=node.get("globalCompositeOperation") == "destination-out",
            masks=masks,
        )


def _make_mask(node: Node, transform: Transform, origin: str) -> Mask:
    """Converts a clip path, or the group in which an eraser brush records its strokes."""
    is_eraser_group = node["type"].lower() in ("eraser", "clipping")
    parent = IDENTITY if node.get("absolutePositioned") else transform
    children = node["objects"] if is_eraser_group else [node]
    marks = list(
        limit_marks(mark for child in children for mark in _generate_marks(child, parent, origin))
    )
    if not is_eraser_group:
        for mark in marks:
            mark.stroke, mark.fill, mark.is_eraser = None, WHITE, bool(node.get("inverted"))
    return Mask(marks, is_eraser_group or bool(node.get("inverted")))


def _compute_transform(node: Node, default_origin: str) -> Transform:
    """Returns the transform from coordinates around the object's centre to its parent's."""
    scale_x, scale_y = node.get("scaleX", 1), node.get("scaleY", 1)
    skew_x, skew_y = (math.tan(math.radians(node.get(key, 0))) for key in ("skewX", "skewY"))
    flip_x, flip_y = (-1 if node.get(key) else 1 for key in ("flipX", "flipY"))
    distortion = (
        make_transform(scale_x=scale_x * flip_x, scale_y=scale_y * flip_y)
        @ make_shear(skew_x, 0)
        @ make_shear(0, skew_y)
    )
    size = np.array([node.get("width", 0), node.get("height", 0)], np.float64)
    size = abs(distortion[:2, :2]) @ (size + node.get("strokeWidth", 0 if "objects" in node else 1))
    origins = [node.get(key, default_origin) for key in ("originX", "originY")]
    offset = size * [0.5 - _ORIGINS.get(origin, origin) for origin in origins]
    angle = math.radians(node.get("angle", 0))
    position = make_transform(node.get("left", 0), node.get("top", 0), angle)
    return position @ make_transform(*offset) @ distortion


def _infer_type(node: Node) -> str:
    """Returns the built-in type whose geometry `node` has. An application's subclass renames it."""
    type_name: str = node["type"].lower()
    if isinstance(node.get("path"), list):  # the path that a text follows is an object
        return "path"
    if "points" in node and type_name != "polygon":
        return "polyline"
    return "line" if {"x1", "y1", "x2", "y2"} <= node.keys() else type_name


def _compute_paths(node: Node) -> list[ComplexPath]:
    """Returns the shape's paths around its centre."""
    paths: list[Any]
    match _infer_type(node):
        case "path":
            data = " ".join(str(token) for command in node["path"] for token in command)
            paths = flatten_path_data(data)
        case "polyline" | "polygon" as kind:
            points = [complex(point["x"], point["y"]) for point in node["points"]]
            paths = [points + points[:1] * (kind == "polygon")] if points else []
        case "line":
            paths = [[complex(node["x1"], node["y1"]), complex(node["x2"], node["y2"])]]
        case "rect":
            paths = [make_rectangle(node["width"], node["height"])]
        case "triangle":
            paths = [scale_path([1j, 0.5, 1 + 1j, 1j], node["width"], node["height"])]
        case "ellipse":
            return [scale_path(make_arc(), node["rx"], node["ry"])]
        case "circle":
            start, end = node.get("startAngle", 0), node.get("endAngle", 360)
            # Before version 5, the angles were in radians.
            is_whole = abs(end - start) >= 360 or abs(end - start - 2 * math.pi) < 0.01
            sweep = -((start - end) % 360) if node.get("counterClockwise") else (end - start) % 360
            arc = make_arc() if is_whole else make_arc(math.radians(start), math.radians(sweep))
            return [arc * float(node["radius"])]
        case _:
            return []
    if not paths:
        return []
    vertices = np.concatenate(paths)
    x, y = vertices.real, vertices.imag
    return [np.array(path) - complex(x.min() + x.max(), y.min() + y.max()) / 2 for path in paths]
