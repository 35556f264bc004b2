"""tldraw's `.tldr` files and store snapshots. Each page that has shapes is a drawing."""

import base64
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from strokewise.common.errors import InputError
from strokewise.sketches.io.formats.canvases.tldraw_geo import make_geo_paths
from strokewise.sketches.io.formats.items import Item
from strokewise.sketches.io.formats.xml_tree import check_tree_size
from strokewise.sketches.io.paint.geometry import (
    IDENTITY,
    ComplexPath,
    Transform,
    convert_to_complex,
    interpolate_spline,
    make_arrowhead,
    make_transform,
    scale_path,
    transform_path,
)
from strokewise.sketches.io.paint.marks import BLACK, MIN_OPAQUE_ALPHA, WHITE, Mark
from strokewise.sketches.io.paint.visible import extract_visible_strokes
from strokewise.sketches.sketch import Points

Record = dict[str, Any]

_STROKE_WIDTHS = {"s": 2, "m": 3.5, "l": 5, "xl": 10}
_FILL_COLOR = (200, 200, 200)  # every fill style is opaque, and its tint does not matter


def list_items(value: Record) -> list[Item]:
    """Returns an item per page, in the order of the page menu."""
    value = value.get("document", value)
    if "pages" in value:
        raise InputError("this is a file of tldraw 1: open it in a later tldraw, and save it again")
    records = value["records"] if "records" in value else list(value["store"].values())
    store = _Store(records)
    pages = [record for record in records if record["typeName"] == "page"]
    return [
        Item(partial(store.read_page, page["id"]))
        for page in sorted(pages, key=lambda page: page["index"])
        if page["id"] in store.children
    ]


class _Store:
    def __init__(self, records: list[Record]) -> None:
        self.children: dict[str, list[Record]] = defaultdict(list)
        self._shapes = {record["id"]: record for record in records if record["typeName"] == "shape"}
        for shape in sorted(self._shapes.values(), key=lambda shape: shape["index"]):
            self.children[shape["parentId"]].append(shape)
        self._arrow_bindings = {
            (record["fromId"], record["props"]["terminal"]): (record["toId"], record["props"])
            for record in records
            if record["typeName"] == "binding" and record["type"] == "arrow"
        }
        self._transforms: dict[str, Transform] = {}
        self._outermost_groups: dict[str, str | None] = {}

    def read_page(self, page_id: str) -> list[Points]:
        shapes = list(self._walk_shapes(page_id, IDENTITY, 1, 1))
        marks = (self._make_mark(shape, opacity) for shape, opacity in shapes if opacity)
        return extract_visible_strokes(marks)

    def _walk_shapes(
        self, parent_id: str, parent: Transform, opacity: float, depth: int
    ) -> Iterator[tuple[Record, float]]:
        """Yields each descendant and its opacity in paint order, and records its transform."""
        check_tree_size(depth, 0)
        for shape in self.children.pop(parent_id, ()):
            transform = parent @ make_transform(shape["x"], shape["y"], shape.get("rotation", 0))
            self._transforms[shape["id"]] = transform
            own_group = shape["id"] if shape["type"] == "group" else None
            self._outermost_groups[shape["id"]] = self._outermost_groups.get(parent_id) or own_group
            shape_opacity = opacity * shape.get("opacity", 1)
            yield shape, shape_opacity
            yield from self._walk_shapes(shape["id"], transform, shape_opacity, depth + 1)

    def _make_mark(self, shape: Record, opacity: float) -> Mark:
        """Text, notes, images and frames give a mark without paths."""
        props, transform = shape["props"], self._transforms[shape["id"]]
        paths: list[Any] = []
        match shape["type"]:
            case "draw" | "highlight":
                segments = [np.empty(0, np.complex128), *map(_decode_segment, props["segments"])]
                scales = props.get("scaleX", 1), props.get("scaleY", 1)
                paths = [scale_path(np.concatenate(segments), *scales)]
            case "geo":
                paths = make_geo_paths(props)
            case "line":
                points = props["points"] if "points" in props else props["handles"]
                handles = sorted(points.values(), key=lambda point: point["index"])
                path = np.array(list(map(_parse_point, handles)))
                paths = [interpolate_spline(path) if props.get("spline") == "cubic" else path]
            case "arrow":
                paths, transform = self._make_arrow_paths(shape), IDENTITY
        is_fillable = shape["type"] == "geo" or props.get("isClosed")
        return Mark(
            [transform_path(path, transform) for path in paths],
            WHITE if props.get("color") == "white" else BLACK,
            _STROKE_WIDTHS.get(props.get("size"), 3.5) * props.get("scale", 1),
            _FILL_COLOR if is_fillable and props.get("fill", "none") != "none" else None,
            is_opaque=opacity >= MIN_OPAQUE_ALPHA,
            group=self._outermost_groups[shape["id"]],
        )

    def _make_arrow_paths(self, arrow: Record) -> list[ComplexPath]:
        """Returns the shaft and heads on the page. A bound end stops at its shape's box."""
        props = arrow["props"]
        ends, boxes = [], []
        for terminal in ("start", "end"):
            target_id, binding = self._arrow_bindings.get(
                (arrow["id"], terminal), (props[terminal].get("boundShapeId"), props[terminal])
            )
            target = self._shapes[target_id]["props"] if target_id in self._transforms else {}
            if "w" in target and "h" in target:
                box = self._transforms[target_id] @ make_transform(
                    0, 0, 0, target["w"], target["h"]
                )
                anchor = binding["normalizedAnchor"] if binding.get("isPrecise") else None
                ends.append(transform_path([_parse_point(anchor) if anchor else 0.5 + 0.5j], box))
                boxes += [] if binding.get("isExact") else [box]
            elif "x" in props[terminal]:
                point = _parse_point(props[terminal])
                ends.append(transform_path([point], self._transforms[arrow["id"]]))
            else:
                return []
        start, end = convert_to_complex(np.concatenate(ends))
        # A parabola through the arc's midpoint, which lies `bend` to the side of the chord.
        t = np.linspace(0, 1, 65)
        normal = 1j * np.exp(1j * np.angle(end - start))
        shaft = start + (end - start) * t + 4 * t * (1 - t) * props.get("bend", 0) * normal
        for box in boxes:
            is_outside = (abs(transform_path(shaft, np.linalg.pinv(box)) - 0.5) > 0.5).any(axis=1)
            shaft = shaft[is_outside] if is_outside.sum() > 1 else shaft
        barb_length = 4 * _STROKE_WIDTHS.get(props.get("size"), 3.5)
        return [shaft] + [
            make_arrowhead(directed_shaft, barb_length, 30)
            for key, directed_shaft in (("arrowheadStart", shaft[::-1]), ("arrowheadEnd", shaft))
            if props.get(key, "none") != "none"
        ]


def _parse_point(point: Record) -> complex:
    return complex(point["x"], point["y"])


def _decode_segment(segment: Record) -> ComplexPath:
    """Decodes a list of points, or base64 of a float32 point followed by float16 differences."""
    if isinstance(segment.get("points"), list):
        return np.array(list(map(_parse_point, segment["points"])), np.complex128)
    if "path" not in segment:  # one schema version stored absolute float16 points
        points = np.frombuffer(base64.b64decode(segment["points"]), "<f2").reshape(-1, 3)
        return convert_to_complex(points[:, :2].astype(np.float64))
    data, dimension = base64.b64decode(segment["path"]), 2 if segment.get("dim") == 2 else 3
    first = np.frombuffer(data[: 4 * dimension], "<f4")
    rows = np.append(first, np.frombuffer(data[4 * dimension :], "<f2")).reshape(-1, dimension)
    return convert_to_complex(rows[:, :2].cumsum(axis=0, dtype=np.float64))
