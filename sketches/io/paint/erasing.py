"""Removes the parts of strokes that an eraser, an opaque fill or a mask hides."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from strokewise.common.errors import LimitError
from strokewise.sketches.io.paint.geometry import (
    compute_box,
    compute_length,
    compute_segment_lengths,
)
from strokewise.sketches.io.paint.marks import GroupedStrokes, Mark, Mask
from strokewise.sketches.io.paint.raster import Bitmap, Grid, dilate_bitmap, fill_polygons
from strokewise.sketches.sketch import Points, check_size

_MAX_GRID_SIZE = 1024  # pixels; four per pixel of the network's canvas
_MIN_GRID_SIZE = 128
# The grid is coarser if painting would exceed these, and a drawing is rejected if it still would.
_MAX_PAINTED_PIXELS = 2e8
_MAX_OUTLINE_PIXELS = 2e6
_MAX_SAMPLES = 1_000_000  # over all strokes, which bounds the cost of a long zigzag
_HIDDEN = 2**31 - 1


@dataclass(slots=True)
class _Cover:
    """Marks that are painted on one grid, and the indices of the strokes that they may hide.

    Each mark is painted with a depth, and hides the strokes whose paint order is below that.
    """

    initial_depth: int = 0
    marks: list[tuple[Mark, int]] = field(default_factory=list)
    stroke_indices: list[int] = field(default_factory=list)


def apply_erasers(marks: Sequence[Mark]) -> GroupedStrokes:
    """Returns the paths of the marks that are not erasers, split wherever they are hidden.

    Raises:
        LimitError: The erasers and masks are too many or too long to paint.
    """
    pens = [(order, mark) for order, mark in enumerate(marks) if not mark.is_eraser]
    strokes = [(order, mark, path) for order, mark in pens for path in mark.paths]
    paths = [path for _, _, path in strokes]
    check_size(sum(map(len, paths)), 0)
    covers = _collect_covers(marks, [mark for _, mark, _ in strokes])
    if not covers:
        return GroupedStrokes([(mark, path) for _, mark, path in strokes])
    grid = _choose_grid(paths, covers)
    pixel_paths = [grid.convert_to_pixels(path) for path in paths]
    step = max(1.0, compute_length(pixel_paths) / _MAX_SAMPLES)
    vertex_samples = [
        np.append(0, np.ceil(compute_segment_lengths(path) / step).clip(min=1).cumsum()).astype(int)
        for path in pixel_paths
    ]
    sample_pixels = [
        _interpolate_path(np.arange(vertices[-1] + 1), vertices, path).round().astype(int).T
        for vertices, path in zip(vertex_samples, pixel_paths, strict=True)
    ]
    visibilities = [np.ones(len(x), np.bool_) for x, _ in sample_pixels]
    # A line along the edge of a fill or a clip path still shows half of its width.
    pen_radius = float(np.median([abs(mark.width) for _, mark in pens])) * grid.scale / 2
    margin = round(min(grid.size / 50, pen_radius)) + 2
    for cover in covers:
        depths = _paint_cover(cover, grid, margin)
        for index in cover.stroke_indices:
            x, y = sample_pixels[index]
            visibilities[index] &= depths[y, x] <= strokes[index][0]
    pieces: list[tuple[Mark, Points]] = []
    for stroke, vertices, is_visible in zip(strokes, vertex_samples, visibilities, strict=True):
        _, mark, path = stroke
        parts = [path] if is_visible.all() else _split_path(path, vertices, is_visible)
        pieces += [(mark, part) for part in parts]
    return GroupedStrokes(pieces)


def _collect_covers(marks: Sequence[Mark], stroke_marks: list[Mark]) -> list[_Cover]:
    layer_covers: dict[int | None, _Cover] = defaultdict(_Cover)
    for order, mark in enumerate(marks):
        if mark.is_eraser and order:
            layer_covers[mark.layer].marks.append((mark, order))
    mask_covers: dict[Mask, _Cover] = {}
    for index, mark in enumerate(stroke_marks):
        for layer in layer_covers.keys() & {None, mark.layer}:
            layer_covers[layer].stroke_indices.append(index)
        for mask in mark.masks:
            if mask not in mask_covers:
                mask_covers[mask] = _Cover(
                    0 if mask.is_initially_visible else _HIDDEN,
                    [(part, _HIDDEN if part.is_eraser else 0) for part in mask.marks],
                )
            mask_covers[mask].stroke_indices.append(index)
    covers = [*layer_covers.values(), *mask_covers.values()]
    return [cover for cover in covers if cover.stroke_indices]


def _choose_grid(paths: list[Points], covers: list[_Cover]) -> Grid:
    """Returns a grid around `paths`, at the highest resolution that is within the cost limits."""
    low, high = compute_box(paths)
    extent = float((high - low).max()) or 1.0
    area, length = float(len(covers)), 0.0  # in units of `extent`
    for mark in (mark for cover in covers for mark, _ in cover.marks):
        clipped_paths = [(path - low).clip(0, extent) / extent for path in mark.paths]
        mark_length = compute_length(clipped_paths)
        length += mark_length
        if mark.fill is not None:
            area += 5 * float(np.diff(compute_box(clipped_paths), axis=0).prod())
        if mark.stroke is not None:
            width = min(1.0, abs(mark.width) / extent)
            area += width * (10 * mark_length + width * sum(map(len, mark.paths)) / 10)
    size = min(math.sqrt(_MAX_PAINTED_PIXELS / area), _MAX_OUTLINE_PIXELS / (length or 1))
    if size < _MIN_GRID_SIZE:
        raise LimitError(
            "the drawing's erasers, fills and masks are over the limit of work: export it as a PNG"
        )
    # The padding keeps the margin of a fill that extends past the strokes away from them.
    return Grid(low - extent / 40, extent * 1.05, int(min(size, _MAX_GRID_SIZE)))


def _paint_cover(cover: _Cover, grid: Grid, margin: int) -> NDArray[np.int32]:
    image = Image.new("I", (grid.size, grid.size), cover.initial_depth)
    draw = ImageDraw.Draw(image)
    for mark, depth in cover.marks:
        paths = [grid.convert_to_pixels(path) for path in mark.paths]
        if mark.fill is not None:
            interior, (rows, columns) = fill_polygons(paths, mark.is_even_odd, grid.size)
            interior = np.pad(interior, margin)
            interior = (
                ~dilate_bitmap(~interior, margin) if depth else dilate_bitmap(interior, margin)
            )
            corner = columns.start - margin, rows.start - margin
            draw.bitmap(corner, Image.fromarray(interior), depth)
        if mark.stroke is not None:
            radius = min(2.0 * grid.size, max(1.0, mark.width / 2 * grid.scale))
            for path in paths:
                _draw_round_line(draw, path, radius, depth)
    return np.asarray(image)


def _draw_round_line(draw: ImageDraw.ImageDraw, path: Points, radius: float, depth: int) -> None:
    # At most one vertex per quarter of the radius.
    distance_bins = np.append(0, np.cumsum(compute_segment_lengths(path))) // (radius / 4)
    vertices = path[np.append(np.unique(distance_bins, return_index=True)[1], len(path) - 1)]
    draw.line(vertices.ravel().tolist(), depth, round(2 * radius))
    for x, y in vertices.tolist():
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), depth)


def _interpolate_path(
    samples: NDArray[np.int64], vertex_samples: NDArray[np.int64], path: Points
) -> Points:
    return np.stack([np.interp(samples, vertex_samples, column) for column in path.T], axis=1)


def _split_path(
    path: Points, vertex_samples: NDArray[np.int64], is_visible: Bitmap
) -> list[Points]:
    """Returns the visible runs of `path`. Its vertices are the samples at `vertex_samples`."""
    runs = np.flatnonzero(np.diff(is_visible, prepend=False, append=False)).reshape(-1, 2)
    check_size(0, len(runs))
    pieces = []
    for (start, end), (first, last) in zip(runs, vertex_samples.searchsorted(runs), strict=True):
        samples = np.union1d(vertex_samples[first:last], [start, end - 1])
        nearby = slice(max(first - 1, 0), last + 1)
        pieces.append(_interpolate_path(samples, vertex_samples[nearby], path[nearby]))
    return pieces
