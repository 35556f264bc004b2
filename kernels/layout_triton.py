"""Computes a batch's layout on the device, so the host copies only points and offsets.

The reference is `packed_layout` in `models/layout.py`, and the results are equal to the bit.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from strokewise.kernels.launch import check_shape, launch_kernel, load_sketch_range

_BLOCK_POINTS = 64


@triton.jit(do_not_specialize=["offsets_ptr", "point_count"])
def _layout_kernel(
    source_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    points_ptr: tl.tensor,
    position_ptr: tl.tensor,
    stroke_position_ptr: tl.tensor,
    point_count: tl.tensor,
    HALF_CANVAS: tl.constexpr,
    BLOCK_POINTS: tl.constexpr,
) -> None:
    """One sketch, and its part of the padding rows that follow the last sketch."""
    start, length = load_sketch_range(offsets_ptr, tl.program_id(0), point_count)
    lanes = tl.arange(0, BLOCK_POINTS)
    max_x, max_y, first = float("-inf"), float("-inf"), 0
    while first < length:
        row_ptr, mask = source_ptr + 3 * (start + first + lanes), first + lanes < length
        max_x = tl.maximum(max_x, tl.max(tl.load(row_ptr, mask, float("-inf")), 0))
        max_y = tl.maximum(max_y, tl.max(tl.load(row_ptr + 1, mask, float("-inf")), 0))
        first += BLOCK_POINTS

    stroke_start, first = 0, 0
    while first < length:
        indices = first + lanes
        rows, mask = start + indices, indices < length
        x = tl.load(source_ptr + 3 * rows, mask, 0.0) - max_x * 0.5
        y = tl.load(source_ptr + 3 * rows + 1, mask, 0.0) - max_y * 0.5
        pen = tl.load(source_ptr + 3 * rows + 2, mask, 1.0)
        is_earlier_start = (pen == 0)[None, :] & (lanes[None, :] <= lanes[:, None])
        stroke_starts = tl.max(tl.where(is_earlier_start, indices[None, :], stroke_start), 1)
        stroke_start = tl.max(stroke_starts, 0)
        tl.store(points_ptr + rows, tl.div_rn(x, HALF_CANVAS), mask)
        tl.store(points_ptr + point_count + rows, tl.div_rn(y, HALF_CANVAS), mask)
        tl.store(points_ptr + 2 * point_count + rows, pen, mask)
        tl.store(position_ptr + rows, indices, mask)
        tl.store(stroke_position_ptr + rows, indices - stroke_starts, mask)
        first += BLOCK_POINTS

    first_padding = tl.maximum(tl.load(offsets_ptr + tl.num_programs(0)), 0).to(tl.int64)
    first_padding += tl.program_id(0) * BLOCK_POINTS
    while first_padding < point_count:
        padding = first_padding + lanes
        for plane in tl.static_range(3):
            tl.store(points_ptr + plane * point_count + padding, 0.0, padding < point_count)
        tl.store(position_ptr + padding, 0, padding < point_count)
        tl.store(stroke_position_ptr + padding, 0, padding < point_count)
        first_padding += tl.num_programs(0) * BLOCK_POINTS


@torch.library.custom_op("strokewise::layout", mutates_args=())
def layout_op(points: Tensor, offsets: Tensor, half_canvas: float) -> tuple[Tensor, Tensor, Tensor]:
    """From float32 [points, 3], a `Layout`'s `points`, `position` and `stroke_position`.

    Sketches may be empty. Rows from `offsets[-1]` on are padding, and become zeros.
    """
    outputs = _allocate_outputs(points, offsets, half_canvas)
    launch_kernel(
        _layout_kernel,
        (len(offsets) - 1,),
        *(points.contiguous(), offsets.contiguous(), *outputs, len(points)),
        HALF_CANVAS=half_canvas,
        BLOCK_POINTS=_BLOCK_POINTS,
        num_warps=2,
    )
    return outputs


def _allocate_outputs(
    points: Tensor, offsets: Tensor, half_canvas: float
) -> tuple[Tensor, Tensor, Tensor]:
    point_count = points.shape[0]
    check_shape("points", points, point_count, 3)
    position = points.new_empty(point_count, dtype=torch.int32)
    return points.new_empty((3, point_count)), position, torch.empty_like(position)


layout_op.register_fake(_allocate_outputs)
