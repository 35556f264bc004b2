"""The rasterizer's Triton kernel. Its arithmetic follows the reference in `rasterize.py`."""

import triton
import triton.language as tl
from torch import Tensor

from strokewise.kernels.launch import check_shape, launch_kernel, load_sketch_range

BLOCK_SIZE = 256  # pixels for each program


@triton.jit(do_not_specialize=["offsets_ptr", "point_count"])
def _rasterize_kernel(
    points_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    images_ptr: tl.tensor,
    point_count: tl.tensor,
    scale: tl.tensor,
    line_width: tl.tensor,
    IMAGE_SIZE: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Write one block of pixels of one sketch."""
    sketch = tl.program_id(0).to(tl.int64)
    start, length = load_sketch_range(offsets_ptr, sketch, point_count)
    pixels = tl.program_id(1) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    pixel_x = pixels % IMAGE_SIZE + (0.5 - IMAGE_SIZE / 2)
    pixel_y = pixels // IMAGE_SIZE + (0.5 - IMAGE_SIZE / 2)
    min_squared_distance = tl.full((BLOCK_SIZE,), float("inf"), tl.float32)
    previous_x, previous_y, index = 0.0, 0.0, 0
    while index < length:
        point_ptr = points_ptr + start + index
        end_x, end_y = tl.load(point_ptr) * scale, tl.load(point_ptr + point_count) * scale
        pen = tl.load(point_ptr + 2 * point_count)
        dx, dy = (end_x - previous_x) * pen, (end_y - previous_y) * pen
        x, y = end_x - pixel_x, end_y - pixel_y
        fraction = tl.clamp((x * dx + y * dy) * (1 / (dx * dx + dy * dy + 1e-12)), 0.0, 1.0)
        x, y = x - fraction * dx, y - fraction * dy
        min_squared_distance = tl.minimum(min_squared_distance, x * x + y * y)
        previous_x, previous_y, index = end_x, end_y, index + 1
    coverage = tl.clamp((line_width + 1) / 2 - tl.sqrt(min_squared_distance), 0.0, 1.0)
    PIXEL_COUNT: tl.constexpr = IMAGE_SIZE * IMAGE_SIZE
    tl.store(images_ptr + sketch * PIXEL_COUNT + pixels, coverage, pixels < PIXEL_COUNT)


def launch_rasterize(
    points: Tensor, offsets: Tensor, image_size: int, scale: float, line_width: float
) -> Tensor:
    """Run the kernel, with the arguments and result of `rasterize`."""
    sketch_count, point_count = len(offsets) - 1, points.shape[-1]
    check_shape("points", points, 3, point_count)
    images = points.new_empty((sketch_count, image_size, image_size))
    launch_kernel(
        _rasterize_kernel,
        (sketch_count, triton.cdiv(image_size**2, BLOCK_SIZE)),
        *(points.contiguous(), offsets.contiguous(), images, point_count),
        *(float(scale), float(line_width)),
        IMAGE_SIZE=image_size,
        BLOCK_SIZE=BLOCK_SIZE,
        num_warps=1,
    )
    return images
