"""Decides what each fill without a line is: a brush stroke, a dot, colouring or a solid shape."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from strokewise.common.errors import LimitError
from strokewise.sketches.io.paint.centerlines import fold_outline, trace_skeleton
from strokewise.sketches.io.paint.geometry import (
    close_path,
    compute_box,
    compute_extent,
    compute_length,
    resample_path,
)
from strokewise.sketches.io.paint.marks import Mark
from strokewise.sketches.io.paint.raster import Bitmap, Grid, dilate_bitmap, fill_polygons
from strokewise.sketches.sketch import Points

# These three are fractions of the drawing's extent.
_MAX_DOT_SIZE = 0.1
_MAX_BRUSH_WIDTH = 0.13
_BORDER_TOLERANCE = 0.025  # a fill's edge this close to a line follows it
_MIN_BRUSH_ELONGATION = 25  # perimeter squared over area: 16 for a square, 25 for a 4:1 rectangle
_MAX_GRID_SIZE = 768
_MIN_GRID_SIZE = 128
# The grid is coarser if the fills would exceed these, and they are rejected if they still would.
_MAX_FILLED_PIXELS = 3e7
_MAX_OUTLINE_PIXELS = 4e5


def convert_fills(marks: list[Mark], fills: list[Mark], page: Points | None) -> dict[Mark, Mark]:
    """Returns the pen mark that each of `fills` amounts to. Colouring has no entry.

    Args:
        marks: All of the drawing's ink, including `fills`.
        fills: The marks that have a fill, and no line or a line of the same colour.
        page: The page's size, if known.

    Raises:
        LimitError: The fills are too many or too long to trace.
    """
    grid = _choose_grid(marks, fills)
    lines = [mark for mark in marks if mark.stroke]
    widths = {mark: _measure_brush_width(mark, grid) for mark in fills}
    brushes = [mark for mark in fills if widths[mark] and not mark.stroke]
    pens = lines + brushes
    pen_colors = {mark.stroke or mark.fill for mark in pens}
    line_colors = {mark.stroke for mark in lines}
    pen_box = compute_box([path for mark in pens for path in mark.paths]) if pens else None
    near_lines = _mark_surroundings(lines, grid)
    near_pens = _mark_surroundings(pens, grid) if brushes else near_lines
    max_dot_size = _MAX_DOT_SIZE * grid.extent
    if len(marks) == 1 and page is not None:
        max_dot_size = _MAX_DOT_SIZE * float(page.max())
    converted = {}
    for mark in fills:
        outlines = [close_path(path) for path in mark.paths]
        box, width = compute_box(outlines), widths[mark]
        if mark.stroke:
            paths = _trace_brush(mark, width, grid) if width else mark.paths
        elif width:
            is_coloring = (
                mark.fill not in line_colors and _measure_overlap(outlines, near_lines, grid) > 0.9
            )
            paths = [] if is_coloring else _trace_brush(mark, width, grid)
        elif compute_extent(outlines) <= max_dot_size:
            paths = [box.mean(axis=0, keepdims=True)]
        elif _measure_overlap(outlines, near_pens, grid) > 0.6 or (
            mark.fill not in pen_colors
            and pen_box is not None
            and _is_inside(box, pen_box, _BORDER_TOLERANCE * grid.extent)
        ):
            paths = []
        else:
            paths = outlines
        if paths:
            fill = mark.fill if paths is outlines else None
            converted[mark] = replace(
                mark, paths=paths, stroke=mark.fill, fill=fill, width=width or mark.width
            )
    return converted


def _is_inside(box: Points, outer_box: Points, tolerance: float) -> bool:
    """Returns whether `box` extends past `outer_box` by at most `tolerance`."""
    return bool(max(*(outer_box[0] - box[0]), *(box[1] - outer_box[1])) <= tolerance)


def _choose_grid(marks: list[Mark], fills: list[Mark]) -> Grid:
    paths = [path for mark in marks for path in mark.paths]
    extent = compute_extent(paths) or 1.0
    area = sum(np.prod(np.diff(compute_box(mark.paths), axis=0) / extent) for mark in fills)
    length = compute_length([close_path(path) for path in paths]) / extent
    size = min(float(_MAX_FILLED_PIXELS / (area + 1)) ** 0.5, _MAX_OUTLINE_PIXELS / (length + 1))
    if size < _MIN_GRID_SIZE:
        raise LimitError("the drawing's fills are over the limit of work: export it as a PNG")
    return Grid(compute_box(paths)[0], extent, int(min(size, _MAX_GRID_SIZE)))


def _fill_mark(mark: Mark, grid: Grid) -> tuple[Bitmap, Points]:
    """Returns the mark's interior, and the pixel at its top-left corner."""
    paths = [grid.convert_to_pixels(path) for path in mark.paths]
    interior, (rows, columns) = fill_polygons(paths, mark.is_even_odd, grid.size)
    return interior, np.array([columns.start, rows.start], np.float64)


def _measure_brush_width(mark: Mark, grid: Grid) -> float | None:
    """Returns the mean width of a thin, elongated fill, and None for any other."""
    perimeter = compute_length([close_path(path) for path in mark.paths])
    area = np.count_nonzero(_fill_mark(mark, grid)[0]) / grid.scale / grid.scale
    if perimeter * perimeter <= _MIN_BRUSH_ELONGATION * area or not perimeter:
        return None
    width = max(2 * float(area) / perimeter, 0.5 / grid.scale)
    return width if width <= _MAX_BRUSH_WIDTH * grid.extent else None


def _trace_brush(mark: Mark, width: float, grid: Grid) -> list[Points]:
    # `width` is an underestimate for a stroke that overlaps itself.
    max_width = width * (3 if len(mark.paths) == 1 else 1.5) + 1 / grid.scale
    folded_paths = []
    for outline in mark.paths:
        if (path := fold_outline(outline, 1 / grid.scale, max_width)) is None:
            interior, corner = _fill_mark(mark, grid)
            strokes = trace_skeleton(interior, width * grid.scale)
            return [(stroke + corner) / grid.scale + grid.corner for stroke in strokes]
        folded_paths.append(path)
    return folded_paths


def _sample_pixels(paths: list[Points], grid: Grid) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    samples = [resample_path(grid.convert_to_pixels(path), 2) for path in paths]
    columns, rows = np.concatenate(samples).round().astype(int).T
    return rows, columns


def _mark_surroundings(marks: list[Mark], grid: Grid) -> Bitmap:
    """Returns the pixels that are within `_BORDER_TOLERANCE` of the paths of `marks`."""
    bitmap = np.zeros((grid.size, grid.size), np.bool_)
    if marks:
        bitmap[_sample_pixels([path for mark in marks for path in mark.paths], grid)] = True
    return dilate_bitmap(bitmap, round(_BORDER_TOLERANCE * grid.size))


def _measure_overlap(paths: list[Points], bitmap: Bitmap, grid: Grid) -> float:
    return float(bitmap[_sample_pixels(paths, grid)].mean())
