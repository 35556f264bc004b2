"""The causal convolution's Triton kernels, forward and backward, as torch operators.

Packed rows need no padding and no buffer of gathered taps: a tap is the same block of rows,
shifted by its lag and masked where that would cross the start of a sketch.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from strokewise.kernels.launch import (
    LARGE_BATCH_POINT_COUNT,
    autotune_kernel,
    check_shape,
    get_dot_precision,
    launch_kernel,
)

# The ReLU gates: one byte per output, whose bits say where its gradient flows.
_CONV_GRADIENT_BIT = tl.constexpr(1)
_RESIDUAL_GRADIENT_BIT = tl.constexpr(2)
_GATE_ROWS, _GATE_CHANNELS = 64, 64


@autotune_kernel(
    [
        triton.Config({"ROWS": 128, "COLUMNS": 128}, num_warps=8, num_stages=3),
        # 168 registers fit three blocks on a multiprocessor. By default, ptxas spills to fit more.
        triton.Config({"ROWS": 64, "COLUMNS": 64}, num_warps=4, num_stages=3, maxnreg=168),
    ],
    key=["IN", "OUT", "TAPS", "BACKWARD", "PRECISION", "is_large_batch"],
)
@triton.jit(do_not_specialize=["position_ptr", "point_count", "dilation", "is_large_batch"])
def _causal_conv_kernel(
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    position_ptr: tl.tensor,
    residual_ptr: tl.tensor,
    y_ptr: tl.tensor,
    gates_ptr: tl.tensor,
    point_count: tl.tensor,
    dilation: tl.tensor,
    is_large_batch: tl.tensor,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    TAPS: tl.constexpr,
    RELU: tl.constexpr,
    RELU_AFTER: tl.constexpr,
    BACKWARD: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_K: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Compute one tile of y or, with BACKWARD, of dx: later rows times the transposed weight."""
    # Adjacent programs read the same rows, which then hit the cache.
    COLUMN_TILE_COUNT: tl.constexpr = (OUT + COLUMNS - 1) // COLUMNS
    first_row = tl.program_id(0) // COLUMN_TILE_COUNT * ROWS
    columns = tl.program_id(0) % COLUMN_TILE_COUNT * COLUMNS + tl.arange(0, COLUMNS)
    rows = tl.arange(0, ROWS)
    row_mask = first_row + rows < point_count
    x_ptr += first_row.to(tl.int64) * IN  # only the tile's start needs 64 bits
    position_ptr += first_row
    # The longest lag that stays inside each row's sketch.
    if BACKWARD:
        max_lag = tl.where(row_mask, 0, -1)
        for later_tap in tl.static_range(1, TAPS):
            later_rows = rows + later_tap * dilation
            same_sketch = (
                tl.load(position_ptr + later_rows, first_row + later_rows < point_count, -1)
                >= later_tap * dilation
            )
            max_lag = tl.where(same_sketch, later_tap * dilation, max_lag)
    else:
        max_lag = tl.minimum(
            tl.load(position_ptr + rows, row_mask, -1).to(tl.int32), first_row + rows
        )

    # One flat loop over taps and channels, so that loads are pipelined across taps.
    STEPS_PER_TAP: tl.constexpr = (IN + BLOCK_K - 1) // BLOCK_K
    accumulator = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in range(TAPS * STEPS_PER_TAP):
        tap = step // STEPS_PER_TAP
        channels = step % STEPS_PER_TAP * BLOCK_K + tl.arange(0, BLOCK_K)
        lag = tap * dilation
        if BACKWARD:
            source_rows = rows + lag
            weight_offsets = (channels[:, None] * TAPS + tap) * OUT + columns[None, :]
        else:
            source_rows = rows - lag
            weight_offsets = (columns[None, :] * TAPS + tap) * IN + channels[:, None]
        x_offsets = source_rows[:, None] * IN + channels[None, :]
        inputs = tl.load(
            x_ptr + x_offsets, (max_lag >= lag)[:, None] & (channels < IN)[None, :], 0.0
        )
        weights = tl.load(
            weight_ptr + weight_offsets, (channels < IN)[:, None] & (columns < OUT)[None, :], 0.0
        )
        accumulator = tl.dot(inputs, weights, accumulator, input_precision=PRECISION)

    y_start = first_row.to(tl.int64) * OUT
    y_offsets = rows[:, None] * OUT + columns[None, :]
    y_mask = row_mask[:, None] & (columns < OUT)[None, :]
    gate_bits = tl.full((ROWS, COLUMNS), _CONV_GRADIENT_BIT + _RESIDUAL_GRADIENT_BIT, tl.int8)
    if bias_ptr is not None:
        accumulator += tl.load(bias_ptr + columns, columns < OUT, 0.0).to(tl.float32)[None, :]
    # Unlike tl.maximum, these ReLUs keep a NaN, as torch's does.
    if RELU:
        gate_bits = tl.where(accumulator <= 0, _RESIDUAL_GRADIENT_BIT, gate_bits)
        accumulator = tl.where(accumulator <= 0, 0.0, accumulator)
    if residual_ptr is not None:
        accumulator += tl.load(residual_ptr + y_start + y_offsets, y_mask, 0.0).to(tl.float32)
    if RELU_AFTER:
        gate_bits = tl.where(accumulator <= 0, 0, gate_bits)
        accumulator = tl.where(accumulator <= 0, 0.0, accumulator)
    tl.store(y_ptr + y_start + y_offsets, accumulator, y_mask)
    if gates_ptr is not None:
        tl.store(gates_ptr + y_start + y_offsets, gate_bits, y_mask)


@triton.jit(do_not_specialize=["point_count"])
def _relu_backward_kernel(
    dy_ptr: tl.tensor,
    gates_ptr: tl.tensor,
    d_conv_ptr: tl.tensor,
    d_residual_ptr: tl.tensor,
    d_bias_partial_sums_ptr: tl.tensor,
    point_count: tl.tensor,
    OUT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Backpropagate one tile of dy through the ReLUs, and sum its rows for the bias gradient."""
    block_index = tl.program_id(0).to(tl.int64)
    rows = block_index * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    offsets = rows[:, None] * OUT + columns[None, :]
    mask = (rows < point_count)[:, None] & (columns < OUT)[None, :]
    gradient = tl.load(dy_ptr + offsets, mask, 0.0).to(tl.float32)
    gate_bits = _CONV_GRADIENT_BIT + _RESIDUAL_GRADIENT_BIT
    if gates_ptr is not None:
        gate_bits = tl.load(gates_ptr + offsets, mask, 0)
    if d_residual_ptr is not None:
        residual_gradient = tl.where((gate_bits & _RESIDUAL_GRADIENT_BIT) != 0, gradient, 0.0)
        tl.store(d_residual_ptr + offsets, residual_gradient, mask)
    gradient = tl.where((gate_bits & _CONV_GRADIENT_BIT) != 0, gradient, 0.0)
    tl.store(d_conv_ptr + offsets, gradient, mask)
    tl.store(
        d_bias_partial_sums_ptr + block_index * OUT + columns, tl.sum(gradient, 0), columns < OUT
    )


@autotune_kernel(
    # The load of x waits on that of its mask, so prefetching it takes twice the stages.
    [
        triton.Config({"OUTS": 128, "INS": 64}, num_warps=8, num_stages=5),
        triton.Config({"OUTS": 64, "INS": 64}, num_warps=4, num_stages=5),
    ],
    key=["IN", "OUT", "TAPS", "PRECISION", "SPAN"],
)
@triton.jit(do_not_specialize=["position_ptr", "point_count", "dilation"])
def _weight_gradient_kernel(
    x_ptr: tl.tensor,
    d_conv_ptr: tl.tensor,
    position_ptr: tl.tensor,
    partial_sums_ptr: tl.tensor,
    point_count: tl.tensor,
    dilation: tl.tensor,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    TAPS: tl.constexpr,
    PRECISION: tl.constexpr,
    SPAN: tl.constexpr,
    BLOCK_K: tl.constexpr,
    OUTS: tl.constexpr,
    INS: tl.constexpr,
) -> None:
    """Compute one tile of one tap's gradient over SPAN points, deterministically: no atomics."""
    span_index, tap = tl.program_id(0) // TAPS, tl.program_id(0) % TAPS
    output_channels = tl.program_id(1) * OUTS + tl.arange(0, OUTS)
    input_channels = tl.program_id(2) * INS + tl.arange(0, INS)
    first_row = span_index * SPAN
    lag = tap * dilation
    x_ptr += (first_row - lag).to(tl.int64) * IN
    d_conv_ptr += first_row.to(tl.int64) * OUT

    accumulator = tl.zeros((OUTS, INS), tl.float32)
    for step in range(SPAN // BLOCK_K):
        rows = step * BLOCK_K + tl.arange(0, BLOCK_K)
        row_mask = first_row + rows < point_count
        is_in_sketch = (tl.load(position_ptr + first_row + rows, row_mask, -1) >= lag) & (
            first_row + rows >= lag
        )
        gradient_offsets = rows[None, :] * OUT + output_channels[:, None]
        gradients = tl.load(
            d_conv_ptr + gradient_offsets, row_mask[None, :] & (output_channels < OUT)[:, None], 0.0
        )
        x_offsets = rows[:, None] * IN + input_channels[None, :]
        inputs = tl.load(
            x_ptr + x_offsets, is_in_sketch[:, None] & (input_channels < IN)[None, :], 0.0
        )
        accumulator = tl.dot(gradients, inputs, accumulator, input_precision=PRECISION)

    partial_sums_ptr += span_index.to(tl.int64) * (OUT * TAPS * IN)
    weight_offsets = (output_channels[:, None] * TAPS + tap) * IN + input_channels[None, :]
    tl.store(
        partial_sums_ptr + weight_offsets,
        accumulator,
        (output_channels < OUT)[:, None] & (input_channels < IN)[None, :],
    )


def _select_block_k(channels: int, x: Tensor) -> int:
    """Return the largest power of two that divides `channels`, from 16 up to a 128-byte line."""
    if x.dtype == torch.float32:
        return 16  # its three passes spill registers with more
    return max(16, min(64, channels & -channels))


def _launch_causal_conv(
    x: Tensor,
    weight: Tensor,
    position: Tensor,
    y: Tensor,
    dilation: int,
    *,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    gates: Tensor | None = None,
    relu: bool = False,
    relu_after: bool = False,
    backward: bool = False,
) -> None:
    (point_count, input_width), output_width = x.shape, y.shape[1]
    launch_kernel(
        _causal_conv_kernel,
        lambda tile: (
            triton.cdiv(point_count, tile["ROWS"]) * triton.cdiv(output_width, tile["COLUMNS"]),
        ),
        *(x, weight, bias, position, residual, y, gates),
        *(point_count, dilation, int(point_count >= LARGE_BATCH_POINT_COUNT)),
        IN=input_width,
        OUT=output_width,
        TAPS=weight.shape[1],
        RELU=relu,
        RELU_AFTER=relu_after,
        BACKWARD=backward,
        PRECISION=get_dot_precision(x.dtype),
        BLOCK_K=_select_block_k(input_width, x),
    )


@torch.library.custom_op("strokewise::causal_conv", mutates_args=())
def causal_conv_op(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    position: Tensor,
    dilation: int,
    relu: bool,
    residual: Tensor | None,
    relu_after: bool,
    for_backward: bool,
) -> tuple[Tensor, Tensor]:
    """Return the output of `causal_conv`, and the ReLU gates, empty unless `for_backward`."""
    y, gates = _allocate_outputs(
        x, weight, bias, position, dilation, relu, residual, relu_after, for_backward
    )
    _launch_causal_conv(
        x.contiguous(),
        weight.contiguous(),
        position.contiguous(),
        y,
        dilation,
        bias=None if bias is None else bias.contiguous(),
        residual=None if residual is None else residual.contiguous(),
        gates=gates if gates.numel() else None,
        relu=relu,
        relu_after=relu_after,
    )
    return y, gates


def _allocate_outputs(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    position: Tensor,
    dilation: int,
    relu: bool,
    residual: Tensor | None,
    relu_after: bool,
    for_backward: bool,
) -> tuple[Tensor, Tensor]:
    point_count, (output_width, _, input_width) = x.shape[0], weight.shape
    check_shape("x", x, point_count, input_width)
    check_shape("bias", bias, output_width)
    check_shape("position", position, point_count)
    check_shape("residual", residual, point_count, output_width)
    if x.dtype != weight.dtype:
        raise ValueError(f"x is {x.dtype} but weight is {weight.dtype}; cast one, or use autocast")
    if dilation < 1:
        raise ValueError(f"dilation is {dilation}; it must be at least 1")
    # As in the reference, a float32 residual stream stays float32 under autocast.
    dtype = x.dtype if residual is None else torch.promote_types(x.dtype, residual.dtype)
    gate_row_count = point_count if for_backward and (relu or relu_after) else 0
    return x.new_empty((point_count, output_width), dtype=dtype), x.new_empty(
        (gate_row_count, output_width), dtype=torch.int8
    )


@torch.library.custom_op("strokewise::causal_conv_backward", mutates_args=())
def causal_conv_backward_op(
    dy: Tensor,
    x: Tensor,
    weight: Tensor,
    position: Tensor,
    gates: Tensor | None,
    dilation: int,
    needs_dx: bool,
    needs_d_bias: bool,
    needs_d_residual: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the gradients of x, weight, bias and residual. Those not needed are empty."""
    dx, d_weight, d_bias, d_residual = _allocate_gradients(
        dy, x, weight, position, gates, dilation, needs_dx, needs_d_bias, needs_d_residual
    )
    dy, x, weight, position = (tensor.contiguous() for tensor in (dy, x, weight, position))
    point_count, (output_width, taps, input_width) = x.shape[0], weight.shape

    if gates is None and not (needs_d_bias or needs_d_residual):
        d_conv = dy.to(x.dtype)
    else:
        d_conv = x.new_empty((point_count, output_width))
        partial_sums = d_bias.new_empty((triton.cdiv(point_count, _GATE_ROWS), output_width))
        launch_kernel(
            _relu_backward_kernel,
            (len(partial_sums), triton.cdiv(output_width, _GATE_CHANNELS)),
            *(
                dy,
                gates,
                d_conv,
                d_residual if needs_d_residual else None,
                partial_sums,
                point_count,
            ),
            OUT=output_width,
            ROWS=_GATE_ROWS,
            COLUMNS=_GATE_CHANNELS,
        )
        if needs_d_bias:
            torch.sum(partial_sums, 0, out=d_bias)

    if needs_dx:
        _launch_causal_conv(d_conv, weight, position, dx, dilation, backward=True)

    # Short spans give a small batch enough programs; long ones give a large batch few partial sums.
    span = 1024 if point_count >= LARGE_BATCH_POINT_COUNT else 256
    partial_sums = d_weight.new_empty(
        (triton.cdiv(point_count, span), output_width, taps, input_width)
    )
    launch_kernel(
        _weight_gradient_kernel,
        lambda tile: (
            len(partial_sums) * taps,
            triton.cdiv(output_width, tile["OUTS"]),
            triton.cdiv(input_width, tile["INS"]),
        ),
        *(x, d_conv, position, partial_sums, point_count, dilation),
        IN=input_width,
        OUT=output_width,
        TAPS=taps,
        PRECISION=get_dot_precision(x.dtype),
        SPAN=span,
        BLOCK_K=_select_block_k(span, x),
    )
    torch.sum(partial_sums, 0, out=d_weight)
    return dx, d_weight, d_bias, d_residual


def _allocate_gradients(
    dy: Tensor,
    x: Tensor,
    weight: Tensor,
    position: Tensor,
    gates: Tensor | None,
    dilation: int,
    needs_dx: bool,
    needs_d_bias: bool,
    needs_d_residual: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    # The two sums over all points are float32. Autograd casts each to its parameter's dtype.
    return (
        x.new_empty(x.shape if needs_dx else (0,)),
        weight.new_empty(weight.shape, dtype=torch.float32),
        weight.new_empty(weight.shape[0] if needs_d_bias else 0, dtype=torch.float32),
        dy.new_empty(dy.shape if needs_d_residual else (0,)),
    )


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, weight, _, position, ctx.dilation, relu, _, relu_after, for_backward = inputs
    if not for_backward:
        raise ValueError("causal_conv_op needs for_backward=True when an input requires a gradient")
    ctx.save_for_backward(x, weight, position, output[1] if relu or relu_after else None)
    ctx.set_materialize_grads(False)  # or autograd fills a tensor of zeros for the gates


def _compute_gradients(ctx: Any, dy: Tensor, _: None) -> tuple[Tensor | None, ...]:
    needed, saved = ctx.needs_input_grad, ctx.saved_tensors
    has_gates = saved[3] is not None
    dx, d_weight, d_bias, d_residual = causal_conv_backward_op(
        dy, *saved, ctx.dilation, needed[0], needed[2], needed[6] and has_gates
    )
    gradients = (
        dx,
        d_weight,
        d_bias,
        None,
        None,
        None,
        d_residual if has_gates else dy,
        None,
        None,
    )
    return tuple(
        gradient if is_needed else None
        for gradient, is_needed in zip(gradients, needed, strict=True)
    )


causal_conv_op.register_fake(_allocate_outputs)
causal_conv_op.register_autograd(_compute_gradients, setup_context=_save_for_backward)
causal_conv_backward_op.register_fake(_allocate_gradients)
