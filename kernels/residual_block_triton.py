"""The residual block as one Triton kernel. The hidden layer never leaves the registers."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from strokewise.kernels.launch import (
    LARGE_BATCH_POINT_COUNT,
    check_shape,
    get_block_size,
    get_shared_memory_limit,
    launch_kernel,
    make_contiguous,
)


class Tile(NamedTuple):
    """Every tile sums in the same order, so the choice does not change a result."""

    block_points: int
    block_hidden: int
    num_warps: int
    num_stages: int


# By (taps, whether the batch is large).
TILES = {
    (1, False): Tile(64, 64, 4, 2),
    (1, True): Tile(64, 64, 4, 2),
    (3, False): Tile(64, 64, 4, 2),
    (3, True): Tile(128, 64, 8, 2),
}
# For GPUs with too little shared memory for those. It needs at most 80 KB.
COMPACT_TILE = Tile(64, 32, 4, 1)


@triton.jit(do_not_specialize=["position_ptr", "point_count", "dilation"])
def _residual_block_kernel(
    x_ptr: tl.tensor,
    up_weight_ptr: tl.tensor,
    up_bias_ptr: tl.tensor,
    down_weight_ptr: tl.tensor,
    down_bias_ptr: tl.tensor,
    position_ptr: tl.tensor,
    residual_ptr: tl.tensor,
    y_ptr: tl.tensor,
    point_count: tl.tensor,
    dilation: tl.tensor,
    IN: tl.constexpr,
    HIDDEN: tl.constexpr,
    OUT: tl.constexpr,
    TAPS: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
    BLOCK_POINTS: tl.constexpr,
    BLOCK_HIDDEN: tl.constexpr,
) -> None:
    """BLOCK_POINTS whole rows of y, for 1 or 3 taps. The loop streams the weights past them."""
    first = tl.program_id(0) * BLOCK_POINTS
    rows = tl.arange(0, BLOCK_POINTS)[:, None]
    inputs, outputs = tl.arange(0, BLOCK_IN), tl.arange(0, BLOCK_OUT)[None, :]
    row_mask = first + rows < point_count
    x_ptr += first.to(tl.int64) * IN + (rows * IN + inputs[None, :])
    x_mask = row_mask & (inputs < IN)[None, :]
    x0 = tl.load(x_ptr, x_mask, 0.0)
    if TAPS == 3:
        max_lag = tl.minimum(tl.load(position_ptr + first + rows, row_mask, 0), first + rows)
        x1 = tl.load(x_ptr - dilation * IN, x_mask & (max_lag >= dilation), 0.0)
        x2 = tl.load(x_ptr - 2 * dilation * IN, x_mask & (max_lag >= 2 * dilation), 0.0)

    y = tl.zeros((BLOCK_POINTS, BLOCK_OUT), tl.float32)
    for first_unit in range(0, HIDDEN, BLOCK_HIDDEN):
        units = first_unit + tl.arange(0, BLOCK_HIDDEN)
        up_ptr = up_weight_ptr + units[None, :] * (TAPS * IN) + inputs[:, None]
        up_mask = (units < HIDDEN)[None, :] & (inputs < IN)[:, None]
        hidden = tl.dot(x0, tl.load(up_ptr, up_mask, 0.0))
        if TAPS == 3:
            hidden = tl.dot(x1, tl.load(up_ptr + IN, up_mask, 0.0), hidden)
            hidden = tl.dot(x2, tl.load(up_ptr + 2 * IN, up_mask, 0.0), hidden)
        if up_bias_ptr is not None:
            hidden += tl.load(up_bias_ptr + units, units < HIDDEN, 0.0).to(tl.float32)[None, :]
        hidden = tl.where(hidden <= 0, 0.0, hidden).to(x0.dtype)  # keeps a NaN, as torch does
        down_mask = (units < HIDDEN)[:, None] & (outputs < OUT)
        down = tl.load(down_weight_ptr + outputs * HIDDEN + units[:, None], down_mask, 0.0)
        y = tl.dot(hidden, down, y)

    y_offsets = first.to(tl.int64) * OUT + (rows * OUT + outputs)
    y_mask = row_mask & (outputs < OUT)
    if down_bias_ptr is not None:
        y += tl.load(down_bias_ptr + outputs, outputs < OUT, 0.0).to(tl.float32)
    if residual_ptr is not None:
        y += tl.load(residual_ptr + y_offsets, y_mask, 0.0).to(tl.float32)
    tl.store(y_ptr + y_offsets, y, y_mask)


def _select_tile(x: Tensor, taps: int, block_in: int, block_out: int) -> Tile:
    tile = TILES[taps, len(x) >= LARGE_BATCH_POINT_COUNT]
    weight_values = tile.num_stages * tile.block_hidden * (taps * block_in + block_out)
    shared_bytes = x.element_size() * (tile.block_points * taps * block_in + weight_values)
    margin_bytes = 1024  # for the bias
    fits = shared_bytes + margin_bytes <= get_shared_memory_limit(x.device)
    return tile if fits else COMPACT_TILE


@torch.library.custom_op("strokewise::residual_block", mutates_args=())
def residual_block_op(
    x: Tensor,
    up_weight: Tensor,
    up_bias: Tensor | None,
    down_weight: Tensor,
    down_bias: Tensor | None,
    position: Tensor,
    dilation: int,
    residual: Tensor | None,
) -> Tensor:
    """Run the kernel, with the arguments and result of `residual_block`."""
    tensors = (x, up_weight, up_bias, down_weight, down_bias, position)
    y = _allocate_output(*tensors, dilation, residual)
    (hidden_width, taps, input_width), (point_count, output_width) = up_weight.shape, y.shape
    block_in, block_out = get_block_size(input_width), get_block_size(output_width)
    tile = _select_tile(x, taps, block_in, block_out)
    launch_kernel(
        _residual_block_kernel,
        (triton.cdiv(point_count, tile.block_points),),
        *make_contiguous(*tensors, residual),
        *(y, point_count, dilation),
        IN=input_width,
        HIDDEN=hidden_width,
        OUT=output_width,
        TAPS=taps,
        BLOCK_IN=block_in,
        BLOCK_OUT=block_out,
        BLOCK_POINTS=tile.block_points,
        BLOCK_HIDDEN=min(tile.block_hidden, get_block_size(hidden_width)),
        num_warps=tile.num_warps,
        num_stages=tile.num_stages,
    )
    return y


def _allocate_output(
    x: Tensor,
    up_weight: Tensor,
    up_bias: Tensor | None,
    down_weight: Tensor,
    down_bias: Tensor | None,
    position: Tensor,
    dilation: int,
    residual: Tensor | None,
) -> Tensor:
    hidden_width, taps, input_width = up_weight.shape
    point_count, output_width = x.shape[0], down_weight.shape[0]
    check_shape("x", x, point_count, input_width)
    check_shape("up_bias", up_bias, hidden_width)
    check_shape("down_weight", down_weight, output_width, 1, hidden_width)
    check_shape("down_bias", down_bias, output_width)
    check_shape("position", position, point_count)
    check_shape("residual", residual, point_count, output_width)
    if taps not in (1, 3) or dilation < 1:
        raise ValueError(f"taps is {taps} and dilation {dilation}; expected 1 or 3, and at least 1")
    dtype = x.dtype if residual is None else torch.promote_types(x.dtype, residual.dtype)
    return x.new_empty((point_count, output_width), dtype=dtype)


residual_block_op.register_fake(_allocate_output)
