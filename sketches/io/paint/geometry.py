"""Measures, transforms and generates polylines."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from strokewise.sketches.sketch import Points

# A point is the complex number x + yi, so that a rotation is a multiplication.
ComplexPath = NDArray[np.complex128]
Transform = NDArray[np.float64]  # [3, 3], applied to column vectors

IDENTITY: Transform = np.eye(3)


def convert_to_points(path: ArrayLike) -> Points:
    """Converts complex numbers to `(x, y)` rows."""
    return np.ascontiguousarray(path, np.complex128).view(np.float64).reshape(-1, 2)


def convert_to_complex(points: Points) -> ComplexPath:
    """Converts `(x, y)` rows to complex numbers."""
    return np.ascontiguousarray(points).view(np.complex128).ravel()


def compute_box(paths: Sequence[Points]) -> Points:
    """Returns the top-left and bottom-right corners of `paths`."""
    points = np.concatenate(paths)
    return np.array([points.min(axis=0), points.max(axis=0)])


def compute_extent(paths: Sequence[Points]) -> float:
    """Returns the longer side of the bounding box of `paths`."""
    low, high = compute_box(paths)
    return float((high - low).max())


def compute_segment_lengths(path: Points) -> NDArray[np.float64]:
    """Returns the distance from each point to the next."""
    lengths: NDArray[np.float64] = np.hypot(*(path[1:] - path[:-1]).T)
    return lengths


def compute_length(paths: Sequence[Points]) -> float:
    """Returns the total length of `paths`."""
    return float(sum(compute_segment_lengths(path).sum() for path in paths))


def compute_signed_area(path: Points) -> float:
    """Returns the area of the polygon `path`, whose sign depends on its direction."""
    x, y = (path - path[0]).T
    return float((x[:-1] * y[1:] - y[:-1] * x[1:]).sum()) / 2


def is_closed(path: Points) -> bool:
    """Returns whether `path` ends where it starts, and is not a dot."""
    return len(path) > 2 and bool((path[0] == path[-1]).all() and (path != path[0]).any())


def close_path(path: Points) -> Points:
    """Returns `path`, with its first point appended unless it already ends there."""
    return path if (path[0] == path[-1]).all() else np.concatenate([path, path[:1]])


def resample_path(path: Points, spacing: float) -> Points:
    """Returns evenly spaced points along `path`, at most `spacing` apart, including both ends."""
    distances = np.append(0, np.cumsum(compute_segment_lengths(path)))
    samples = np.linspace(0, distances[-1], math.ceil(distances[-1] / spacing) + 1)
    return np.stack([np.interp(samples, distances, column) for column in path.T], axis=1)


def make_transform(
    x: float = 0, y: float = 0, radians: float = 0, scale_x: float = 1, scale_y: float = 1
) -> Transform:
    """Returns the transform that scales, then rotates clockwise, then translates."""
    cosine, sine = math.cos(radians), math.sin(radians)
    return np.array(
        [[cosine * scale_x, -sine * scale_y, x], [sine * scale_x, cosine * scale_y, y], [0, 0, 1]],
        np.float64,
    )


def make_shear(x_per_y: float, y_per_x: float) -> Transform:
    """Returns the transform that adds a multiple of each coordinate to the other."""
    return np.array([[1, x_per_y, 0], [y_per_x, 1, 0], [0, 0, 1]], np.float64)


def transform_path(path: ArrayLike, transform: Transform) -> Points:
    """Returns the complex `path` as `(x, y)` rows, after `transform`."""
    points: Points = convert_to_points(path) @ transform[:2, :2].T + transform[:2, 2]
    return points


def compute_scale(transform: Transform) -> float:
    """Returns the mean factor by which `transform` scales a line's width."""
    return math.sqrt(abs(transform[0, 0] * transform[1, 1] - transform[0, 1] * transform[1, 0]))


def scale_path(path: ArrayLike, scale_x: float, scale_y: float) -> ComplexPath:
    """Scales the complex `path` along each axis."""
    return convert_to_complex(convert_to_points(path) * (float(scale_x), float(scale_y)))


def make_rectangle(width: float, height: float) -> ComplexPath:
    """Returns a closed rectangle whose top-left corner is the origin."""
    return scale_path([0, 1, 1 + 1j, 1j, 0], width, height)


def make_arc(start: float = -math.pi / 2, sweep: float = -2 * math.pi) -> ComplexPath:
    """Returns an arc of the unit circle, in radians. The default is the circle, from its top."""
    arc = np.exp(1j * (start + sweep * np.linspace(0, 1, 65)))
    if abs(sweep) == 2 * math.pi:
        arc[-1] = arc[0]
    return arc


def make_polygon(corner_count: int, radii: Sequence[float] = (1,)) -> ComplexPath:
    """Returns a closed polygon around the origin, from its top. Its corners cycle over `radii`."""
    indices = np.arange(corner_count + 1) % corner_count
    corners: ComplexPath = -1j * np.exp(2j * np.pi * indices / corner_count)
    return corners * np.array(radii, np.float64)[indices % len(radii)]


def make_arrowhead(shaft: ComplexPath, max_length: float = 25, degrees: float = 20) -> ComplexPath:
    """Returns two barbs at the end of `shaft`, each at `degrees` to it."""
    tip = shaft[-1]
    length = min(max_length, abs(np.diff(shaft)).sum() / 2)
    barb = length * np.exp(1j * np.angle(shaft[-2] - tip))
    barb_rotation = np.exp(1j * math.radians(degrees))
    return np.array([tip + barb * barb_rotation, tip, tip + barb / barb_rotation])


def interpolate_spline(path: ComplexPath) -> ComplexPath:
    """Samples the Catmull-Rom spline through `path`. A dense path is already smooth."""
    if not 2 < len(path) <= 500:
        return path
    padded = np.concatenate([path[:1], path, path[-1:]])[:, None]
    before, start, end, after = padded[:-3], padded[1:-2], padded[2:-1], padded[3:]
    t = np.linspace(0, 1, 12, endpoint=False)
    curve = (
        start * (1 - t) ** 2 * (1 + 2 * t)
        + end * t**2 * (3 - 2 * t)
        + ((end - before) * (1 - t) - (after - start) * t) * t * (1 - t) / 2
    )
    return np.append(curve, path[-1])
