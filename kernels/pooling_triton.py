"""Pooling's forward and backward Triton kernels. Each makes one pass over the points."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from strokewise.kernels.launch import launch_kernel, load_sketch_range

_ROWS, _COLUMNS = 16, 128


@triton.jit(do_not_specialize=["offsets_ptr", "point_count"])
def _pool_forward_kernel(
    x_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    pooled_ptr: tl.tensor,
    argmax_ptr: tl.tensor,
    point_count: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Pool one block of channels of one sketch, and store each maximum's point index."""
    sketch = tl.program_id(0).to(tl.int64)
    start, length = load_sketch_range(offsets_ptr, sketch, point_count)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    running_sum = tl.zeros((ROWS, COLUMNS), tl.float32)
    running_max = tl.full((ROWS, COLUMNS), float("-inf"), tl.float32)
    running_argmax = tl.zeros((ROWS, COLUMNS), tl.int32)
    first_row = 0
    while first_row < length:
        rows = (first_row + tl.arange(0, ROWS))[:, None]
        mask = (rows < length) & (columns < WIDTH)[None, :]
        tile = tl.load(x_ptr + (start + rows) * WIDTH + columns[None, :], mask, 0.0).to(tl.float32)
        running_sum += tile
        is_greater = mask & (tile > running_max)
        running_max = tl.where(is_greater, tile, running_max)
        running_argmax = tl.where(is_greater, rows, running_argmax)
        first_row += ROWS

    maximum = tl.max(running_max, 0)
    max_index = tl.min(tl.where(running_max == maximum[None, :], running_argmax, length), 0)
    tl.store(
        pooled_ptr + sketch * 2 * WIDTH + columns, tl.sum(running_sum, 0) / length, columns < WIDTH
    )
    tl.store(pooled_ptr + (sketch * 2 + 1) * WIDTH + columns, maximum, columns < WIDTH)
    tl.store(argmax_ptr + sketch * WIDTH + columns, max_index, columns < WIDTH)


@triton.jit(do_not_specialize=["offsets_ptr", "point_count"])
def _pool_backward_kernel(
    dx_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    d_pooled_ptr: tl.tensor,
    argmax_ptr: tl.tensor,
    point_count: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    sketch = tl.program_id(0).to(tl.int64)
    start, length = load_sketch_range(offsets_ptr, sketch, point_count)
    columns = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    d_mean = tl.load(d_pooled_ptr + sketch * 2 * WIDTH + columns, columns < WIDTH, 0.0) / length
    d_maximum = tl.load(d_pooled_ptr + (sketch * 2 + 1) * WIDTH + columns, columns < WIDTH, 0.0)
    max_index = tl.load(argmax_ptr + sketch * WIDTH + columns, columns < WIDTH, 0)
    first_row = 0
    while first_row < length:
        rows = (first_row + tl.arange(0, ROWS))[:, None]
        tile = d_mean + tl.where(rows == max_index, d_maximum, 0.0)
        tl.store(
            dx_ptr + (start + rows) * WIDTH + columns, tile, (rows < length) & (columns < WIDTH)
        )
        first_row += ROWS


def _launch_pool(kernel: Any, x: Tensor, offsets: Tensor, pooled: Tensor, argmax: Tensor) -> None:
    sketch_count, width = argmax.shape
    launch_kernel(
        kernel,
        (sketch_count, triton.cdiv(width, _COLUMNS)),
        *(tensor.contiguous() for tensor in (x, offsets, pooled, argmax)),
        len(x),
        WIDTH=width,
        ROWS=_ROWS,
        COLUMNS=_COLUMNS,
    )


@torch.library.custom_op("strokewise::packed_pool", mutates_args=())
def packed_pool_op(x: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the output of `packed_pool`, and each maximum's point index for the backward."""
    outputs = _allocate_outputs(x, offsets)
    _launch_pool(_pool_forward_kernel, x, offsets, *outputs)
    return outputs


def _allocate_outputs(x: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    sketch_count, (_, width) = offsets.shape[0] - 1, x.shape
    return (
        x.new_empty((sketch_count, 2 * width), dtype=torch.float32),
        x.new_empty((sketch_count, width), dtype=torch.int32),
    )


@torch.library.custom_op("strokewise::packed_pool_backward", mutates_args=())
def packed_pool_backward_op(
    d_pooled: Tensor, offsets: Tensor, argmax: Tensor, point_count: int, dtype: torch.dtype
) -> Tensor:
    """Return the gradient of x, as [point_count, channels] of `dtype`."""
    dx = _allocate_gradient(d_pooled, offsets, argmax, point_count, dtype)
    _launch_pool(_pool_backward_kernel, dx, offsets, d_pooled, argmax)
    return dx


def _allocate_gradient(
    d_pooled: Tensor, offsets: Tensor, argmax: Tensor, point_count: int, dtype: torch.dtype
) -> Tensor:
    return argmax.new_empty((point_count, argmax.shape[1]), dtype=dtype)


def _save_for_backward(
    ctx: Any, inputs: tuple[Tensor, Tensor], output: tuple[Tensor, Tensor]
) -> None:
    x, offsets = inputs
    ctx.point_count, ctx.dtype = x.shape[0], x.dtype
    ctx.save_for_backward(offsets, output[1])
    ctx.set_materialize_grads(False)


def _compute_gradients(ctx: Any, d_pooled: Tensor, _: None) -> tuple[Tensor, None]:
    return packed_pool_backward_op(d_pooled, *ctx.saved_tensors, ctx.point_count, ctx.dtype), None


packed_pool_op.register_fake(_allocate_outputs)
packed_pool_op.register_autograd(_compute_gradients, setup_context=_save_for_backward)
packed_pool_backward_op.register_fake(_allocate_gradient)
