"""Draws packed sketches as anti-aliased images, for picture models that train beside strokes."""

from itertools import pairwise

import torch
from torch import Tensor

from strokewise.kernels.arguments import check_shapes
from strokewise.kernels.dispatch import uses_kernels


def rasterize(
    points: Tensor, offsets: Tensor, image_size: int, scale: float, line_width: float
) -> Tensor:
    """Draw each sketch at the center of a square image. There is no gradient.

    Args:
        points: float32 [3, points]: x and y about the center, then the pen bit.
        offsets: [sketches + 1], the first row of each sketch.
        image_size: The image's side, in pixels.
        scale: Pixels for each unit of x and y.
        line_width: In pixels.

    Returns:
        The ink coverage, from 0 to 1: float32 [sketches, image_size, image_size].
    """
    check_shapes("rasterize", points=(points, "3, points"), offsets=(offsets, "sketches + 1"))
    if not uses_kernels(points):
        return rasterize_reference(points, offsets, image_size, scale, line_width)
    from strokewise.kernels.rasterize_triton import launch_rasterize

    return launch_rasterize(points, offsets, image_size, scale, line_width)


def rasterize_reference(
    points: Tensor, offsets: Tensor, image_size: int, scale: float, line_width: float
) -> Tensor:
    """Compute `rasterize` from each pixel's distance to the nearest segment, a sketch at a time."""
    centers = torch.arange(image_size, device=points.device) + 0.5 - image_size / 2
    ends = points[:2] * scale
    steps = (ends - ends.roll(1, 1)) * points[2]  # a stroke's first point is a segment of length 0
    images = []
    for start, end in pairwise(offsets.tolist()):
        (x, y), (dx, dy) = ends[:, start:end, None, None], steps[:, start:end, None, None]
        x, y = x - centers, y - centers[:, None]
        fraction = ((x * dx + y * dy) / (dx * dx + dy * dy + 1e-12)).clamp(0, 1)
        distance = torch.hypot(x - fraction * dx, y - fraction * dy).amin(0)
        images.append(((line_width + 1) / 2 - distance).clamp(0, 1))
    return torch.stack(images)
