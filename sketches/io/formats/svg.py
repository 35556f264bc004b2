"""SVG documents, converted into the marks that they paint."""

import math
from collections.abc import Iterable
from functools import partial
from itertools import accumulate, chain, pairwise
from xml.etree.ElementTree import Element

import numpy as np

from strokewise.sketches.io.formats.items import Item
from strokewise.sketches.io.formats.svg_geometry import parse_subpaths
from strokewise.sketches.io.formats.svg_rough import simplify_rough_marks
from strokewise.sketches.io.formats.svg_tree import (
    DEFAULT_FILL,
    MaskElement,
    Shape,
    collect_visible_shapes,
    parse_length,
    parse_opacity,
)
from strokewise.sketches.io.paint.geometry import (
    compute_box,
    compute_extent,
    compute_signed_area,
    convert_to_points,
    is_closed,
)
from strokewise.sketches.io.paint.marks import (
    BLACK,
    MIN_OPAQUE_ALPHA,
    WHITE,
    Color,
    Mark,
    Mask,
    check_mark_size,
    compute_luma,
    parse_paint,
)
from strokewise.sketches.io.paint.path_data import Subpath
from strokewise.sketches.io.paint.visible import extract_visible_strokes
from strokewise.sketches.sketch import Points

_MAX_RECTANGLE_VERTICES = 6


def list_items(root: Element) -> list[Item]:
    """Returns the document as one item."""
    return [Item(partial(_read_strokes, root))]


def _read_strokes(root: Element) -> list[Points]:
    shapes = collect_visible_shapes(root)
    converter = _MarkConverter()
    geometries = converter.parse_shapes(shapes)
    if not geometries:
        return []
    if any(subpath.curves for _, subpaths in geometries for subpath in subpaths):
        converter.extent = _estimate_extent(geometries)
    marks = [converter.make_mark(shape, subpaths) for shape, subpaths in geometries]
    if not any(mark.stroke for mark in marks):
        _stroke_unstyled_paths(marks, [shape for shape, _ in geometries])
    curved_marks = {
        mark
        for mark, (_, subpaths) in zip(marks, geometries, strict=True)
        if len(subpaths) > 1 and all(len(s.curves) == len(s.vertices) - 1 for s in subpaths)
    }
    if curved_marks:
        marks = simplify_rough_marks(marks, curved_marks)
    return extract_visible_strokes(_join_marks(marks), shapes[0].context.canvas)


class _MarkConverter:
    """Converts the shapes of one document and of its masks, within the limits."""

    def __init__(self) -> None:
        self.extent = 1.0  # of the drawing, which sets the accuracy of its curves
        self._vertex_count = self._move_count = self._point_count = 0
        self._masks: dict[MaskElement, Mask | None] = {}

    def parse_shapes(self, shapes: list[Shape]) -> list[tuple[Shape, list[Subpath]]]:
        geometries = []
        for shape in shapes:
            if subpaths := parse_subpaths(shape):
                self._vertex_count += sum(len(subpath.vertices) for subpath in subpaths)
                self._move_count += len(subpaths) - 1
                check_mark_size(self._vertex_count, self._move_count)
                geometries.append((shape, subpaths))
        return geometries

    def make_mark(self, shape: Shape, subpaths: list[Subpath]) -> Mark:
        context, matrix = shape.context, shape.context.matrix
        scale = math.hypot(matrix.a, matrix.b, matrix.c, matrix.d) / self.extent
        polylines = []
        for subpath in subpaths:
            polylines.append(subpath.flatten_curves(scale))
            self._point_count += len(polylines[-1])
            check_mark_size(self._point_count, 0)
        points = _transform_polylines(polylines, shape)
        paths = [points[a:b] for a, b in pairwise(accumulate(map(len, polylines), initial=0))]
        width = parse_length(context.style["stroke-width"], max(context.viewport))
        stroke, stroke_alpha = _get_paint(shape, "stroke") if width else (None, 1.0)
        fill, fill_alpha = _get_paint(shape, "fill")
        if stroke and fill and not any(map(is_closed, paths)):
            fill = None  # the writer of an open line often omits fill="none"
        mark = Mark(
            paths,
            stroke,
            width * math.sqrt(abs(matrix.determinant)),
            fill,
            is_even_odd="evenodd" in (context.style["fill-rule"], context.style["clip-rule"]),
            is_opaque=context.opacity * (fill_alpha if fill else stroke_alpha) >= MIN_OPAQUE_ALPHA,
            containers=context.containers,
        )
        masks = filter(None, map(self._convert_mask, context.masks))
        mark.masks = tuple(mask for mask in masks if not _encloses(mask, mark))
        return mark

    def _convert_mask(self, element: MaskElement) -> Mask | None:
        """Returns None for a mask that shows nothing, as its effect is in a filter or an image."""
        if element not in self._masks:
            marks = []
            for shape, subpaths in self.parse_shapes(element.shapes):
                mark = self.make_mark(shape, subpaths)
                if element.is_clip_path:
                    mark.stroke, mark.fill = None, WHITE
                if color := mark.fill or mark.stroke:
                    mark.is_eraser = element.uses_luminance and compute_luma(color) < 0.25
                    marks.append(mark)
            shows_nothing = all(mark.is_eraser for mark in marks)
            self._masks[element] = None if shows_nothing else Mask(marks, False)
        return self._masks[element]


def _transform_polylines(polylines: Iterable[list[complex]], shape: Shape) -> Points:
    points, matrix = convert_to_points(list(chain.from_iterable(polylines))), shape.context.matrix
    if (matrix.a, matrix.b, matrix.c, matrix.d, matrix.e, matrix.f) == (1, 0, 0, 1, 0, 0):
        return points
    linear_part = np.array([[matrix.a, matrix.b], [matrix.c, matrix.d]])
    transformed: Points = points @ linear_part + (matrix.e, matrix.f)
    return transformed


def _estimate_extent(geometries: list[tuple[Shape, list[Subpath]]]) -> float:
    """Returns the longer side of the drawing, without the rectangles that may be backgrounds."""
    outlines = [
        _transform_polylines((subpath.flatten_curves() for subpath in subpaths), shape)
        for shape, subpaths in geometries
        if shape.context.style["stroke"] != "none"
        or len(subpaths[0].vertices) > _MAX_RECTANGLE_VERTICES
        or any(subpath.curves for subpath in subpaths)
    ]
    return compute_extent(outlines) or 1.0


def _get_paint(shape: Shape, property_name: str) -> tuple[Color | None, float]:
    style = shape.context.style
    paint = style[property_name]
    color, alpha = parse_paint(style["color"] if paint.lower() == "currentcolor" else paint)
    alpha *= parse_opacity(style[f"{property_name}-opacity"])
    return color if alpha > 0 else None, alpha


def _encloses(mask: Mask, mark: Mark) -> bool:
    """Returns whether `mask` is only an upright rectangle around `mark`, as many exporters add."""
    paths = mask.marks[0].paths
    if len(mask.marks) > 1 or len(paths) > 1 or len(paths[0]) > _MAX_RECTANGLE_VERTICES:
        return False
    (low, high), (mark_low, mark_high) = compute_box(paths), compute_box(mark.paths)
    return bool(
        abs(compute_signed_area(paths[0])) >= 0.999 * (high - low).prod()
        and max(*(low - mark_low), *(mark_high - high)) <= mark.width
    )


def _stroke_unstyled_paths(marks: list[Mark], shapes: list[Shape]) -> None:
    """Treats open paths as lines, if their style sheet was in the page that embedded them."""
    pairs = list(zip(marks, shapes, strict=True))
    if len(pairs) > 1 and len(marks[0].paths[0]) <= _MAX_RECTANGLE_VERTICES:
        pairs = pairs[is_closed(marks[0].paths[0]) :]  # a background
    for mark, shape in pairs:
        has_fill = mark.fill and shape.context.style["fill"] != DEFAULT_FILL
        for path in mark.paths:
            gap = abs(path[0] - path[-1]).max()
            if is_closed(path) or (has_fill and gap < 0.05 * compute_extent([path])):
                return
    for mark, _ in pairs:
        mark.stroke, mark.fill = BLACK, None


def _join_marks(marks: list[Mark]) -> list[Mark]:
    """Joins lines that meet end to start, since some programs write one path per segment.

    Within one path, a move command always starts a new stroke.
    """
    runs: list[tuple[Mark, list[list[Points]]]] = []  # a mark, and the pieces of each of its paths
    for mark in marks:
        pieces = [[path] for path in mark.paths]
        if runs and _is_continuation(runs[-1][0], runs[-1][1][-1][-1], mark):
            runs[-1][1][-1].append(mark.paths[0][1:])
            runs[-1][1].extend(pieces[1:])
        else:
            runs.append((mark, pieces))
    for mark, pieces in runs:
        mark.paths = [parts[0] if len(parts) == 1 else np.concatenate(parts) for parts in pieces]
    return [mark for mark, _ in runs]


def _is_continuation(previous: Mark, previous_path: Points, mark: Mark) -> bool:
    if not mark.stroke or mark.fill or previous.fill:
        return False
    end, start = complex(*previous_path[-1].tolist()), complex(*mark.paths[0][0].tolist())
    has_same_paint = (previous.stroke, previous.masks) == (mark.stroke, mark.masks)
    return has_same_paint and abs(end - start) <= 1e-9 * abs(start)
