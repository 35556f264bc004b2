"""Konva's `stage.toJSON()`."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from strokewise.sketches.io.formats.items import Item
from strokewise.sketches.io.paint.geometry import (
    IDENTITY,
    Transform,
    compute_scale,
    convert_to_complex,
    interpolate_spline,
    make_arc,
    make_arrowhead,
    make_polygon,
    make_rectangle,
    make_shear,
    make_transform,
    scale_path,
    transform_path,
)
from strokewise.sketches.io.paint.marks import MIN_OPAQUE_ALPHA, Mark, parse_paint
from strokewise.sketches.io.paint.path_data import flatten_path_data
from strokewise.sketches.io.paint.visible import extract_visible_strokes
from strokewise.sketches.sketch import Points, check_size

Node = dict[str, Any]


def list_items(stage: Node) -> list[Item]:
    """Returns the stage, or any other node, as one item."""

    def read_strokes() -> list[Points]:
        attributes = stage.get("attrs", {})
        has_size = stage["className"] == "Stage" and {"width", "height"} <= attributes.keys()
        page = (attributes["width"], attributes["height"]) if has_size else None
        return extract_visible_strokes(_generate_marks(stage, IDENTITY, 0, 1), page)

    return [Item(read_strokes)]


def _generate_marks(
    node: Node, parent: Transform, layer: int, opacity: float, containers: tuple[int, ...] = ()
) -> Iterator[Mark]:
    """Yields the marks of a shape or a container. Each layer is a canvas of its own."""
    attributes = node.get("attrs", {})
    get = attributes.get
    opacity *= get("opacity", 1)
    if get("visible") is False or not opacity:
        return
    transform = (
        parent
        @ make_transform(get("x", 0), get("y", 0), math.radians(get("rotation", 0)))
        @ make_shear(get("skewX", 0), get("skewY", 0))
        @ make_transform(scale_x=get("scaleX", 1), scale_y=get("scaleY", 1))
        @ make_transform(-get("offsetX", 0), -get("offsetY", 0))
    )
    if node["className"] == "Group":
        containers += (id(node),)
    for index, child in enumerate(node.get("children", ())):
        child_layer = index if node["className"] == "Stage" else layer
        yield from _generate_marks(child, transform, child_layer, opacity, containers)
    if paths := _compute_paths(node["className"], attributes):
        width = float(get("strokeWidth", 2))
        stroke, stroke_alpha = parse_paint(width and get("strokeEnabled", True) and get("stroke"))
        is_fillable = "points" not in attributes or get("closed")
        fill, fill_alpha = parse_paint(is_fillable and get("fillEnabled", True) and get("fill"))
        yield Mark(
            [transform_path(path, transform) for path in paths],
            stroke,
            width * compute_scale(transform),
            fill,
            is_even_odd=get("fillRule") == "evenodd" or node["className"] == "Ring",
            is_opaque=opacity * (fill_alpha if fill else stroke_alpha) >= MIN_OPAQUE_ALPHA,
            is_eraser=get("globalCompositeOperation") == "destination-out",
            layer=layer,
            containers=containers,
        )


def _compute_paths(class_name: str, attributes: Node) -> list[Any]:
    """Returns the shape's paths in its own coordinates. Text and images have none."""

    def get_number(key: str) -> float:
        return float(attributes.get(key, 0))

    inner_radius, outer_radius = get_number("innerRadius"), get_number("outerRadius")
    match class_name:
        case "Line" | "Arrow":
            return _compute_line_paths(attributes, class_name == "Arrow")
        case "Path":
            return flatten_path_data(attributes.get("data", "").strip())
        case "Rect":
            return [make_rectangle(get_number("width"), get_number("height"))]
        case "Circle":
            return [make_arc() * get_number("radius")]
        case "Ellipse":
            return [scale_path(make_arc(), get_number("radiusX"), get_number("radiusY"))]
        case "Ring":
            return [make_arc() * outer_radius, make_arc() * inner_radius]
        case "Arc" | "Wedge":
            sweep = math.radians(get_number("angle"))
            arc = make_arc(0, sweep - 2 * math.pi if attributes.get("clockwise") else sweep)
            outer = arc * (outer_radius or get_number("radius"))
            return [np.concatenate([outer, arc[::-1] * inner_radius, outer[:1]])]
        case "RegularPolygon":
            check_size(attributes["sides"], 0)
            return [make_polygon(attributes["sides"], [get_number("radius")])]
        case "Star":
            check_size(corner_count := 2 * int(attributes.get("numPoints", 5)), 0)
            return [make_polygon(corner_count, [outer_radius, inner_radius])]
        case _ if "points" in attributes:  # an application's subclass of Line
            return _compute_line_paths(attributes, False)
    return []


def _compute_line_paths(attributes: Node, is_arrow: bool) -> list[Any]:
    coordinates = attributes.get("points", [])
    path = convert_to_complex(np.array(coordinates, np.float64).reshape(-1, 2))
    if attributes.get("bezier") and len(path) >= 4:
        numbers = list(map(str, coordinates[: 2 + (len(path) - 1) // 3 * 6]))
        path = np.array(flatten_path_data(f"M{' '.join(numbers[:2])}C{' '.join(numbers[2:])}")[0])
    if attributes.get("closed"):
        path = np.append(path, path[:1])
    if attributes.get("tension"):
        path = interpolate_spline(path)
    if not is_arrow or len(path) < 2:
        return [path]
    length, width = attributes.get("pointerLength", 10), attributes.get("pointerWidth", 10)
    shafts = [path] * bool(attributes.get("pointerAtEnding", True)) + [path[::-1]] * bool(
        attributes.get("pointerAtBeginning")
    )
    barb = math.hypot(length, width / 2), math.degrees(math.atan2(width / 2, length))
    return [path, *(make_arrowhead(shaft, *barb) for shaft in shafts)]
