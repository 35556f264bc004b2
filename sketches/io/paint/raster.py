"""Rasterises polygons, and maps a drawing to pixels at a resolution that bounds the cost."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from strokewise.sketches.io.paint.geometry import close_path
from strokewise.sketches.sketch import Points

Bitmap = NDArray[np.bool_]
Window = tuple[slice, slice]  # rows, columns


@dataclass(frozen=True, slots=True)
class Grid:
    """A square of `size` pixels per side, which covers `extent` from the point `corner`."""

    corner: Points
    extent: float
    size: int

    @property
    def scale(self) -> float:
        """Pixels per unit of length."""
        return (self.size - 1) / self.extent

    def convert_to_pixels(self, path: Points) -> Points:
        """Returns `path` in pixels, clamped to coordinates that fit a C integer."""
        pixels: Points = ((path - self.corner) * self.scale).clip(-30_000, 30_000)
        return pixels


def fill_polygons(paths: Sequence[Points], is_even_odd: bool, size: int) -> tuple[Bitmap, Window]:
    """Returns the interior of `paths`, given in pixels, and its window in a square of `size`.

    Pillow has no nonzero rule and no holes, so this accumulates each row's winding number.
    """
    closed_paths = [close_path(path) for path in paths]
    starts = np.concatenate([path[:-1] for path in closed_paths])
    ends = np.concatenate([path[1:] for path in closed_paths])
    points = np.concatenate(paths)
    left, top = np.ceil(points.min(axis=0)).clip(0, size).astype(int).tolist()
    right, bottom = np.ceil(points.max(axis=0)).clip(0, size).astype(int).tolist()
    start_rows, end_rows = (np.ceil(p[:, 1]).clip(top, bottom).astype(int) for p in (starts, ends))
    counts = abs(end_rows - start_rows)
    edges = np.repeat(np.arange(len(counts)), counts)
    rows = (
        np.arange(len(edges)) + (np.minimum(start_rows, end_rows) - counts.cumsum() + counts)[edges]
    )
    (x, y), (dx, dy) = starts[edges].T, (ends - starts)[edges].T
    columns = np.ceil(x + (rows - y) * dx / dy).clip(left, right).astype(int)
    crossings = np.zeros((bottom - top, right - left + 1), np.int32)
    np.add.at(crossings, (rows - top, columns - left), np.sign(dy).astype(np.int32))
    winding = crossings.cumsum(axis=1, dtype=np.int32)[:, :-1]
    return (winding & 1 if is_even_odd else winding) != 0, np.s_[top:bottom, left:right]


def dilate_bitmap(bitmap: Bitmap, radius: int) -> Bitmap:
    """Returns `bitmap` grown by `radius` pixels along both axes, within its shape."""
    result = bitmap.copy()
    for view in (result, result.T):
        covered_radius = 0
        while covered_radius < radius:
            shift = min(covered_radius + 1, radius - covered_radius)
            view[shift:] |= view[:-shift]
            view[:-shift] |= view[shift:]
            covered_radius += shift
    return result
