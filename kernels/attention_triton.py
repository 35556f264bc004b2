"""Packed attention's forward and backward kernels. An online softmax stores no weight matrix."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from strokewise.kernels.launch import (
    check_shape,
    get_block_size,
    get_dot_precision,
    launch_kernel,
    load_sketch_range,
    make_contiguous,
)

# Sketches average 43 points, so a larger tile would be mostly masked.
_BLOCK = 32


@triton.jit(do_not_specialize=["xy_ptr", "offsets_ptr", "point_count"])
def _attention_forward_kernel(
    qkv_ptr: tl.tensor,
    xy_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    slopes_ptr: tl.tensor,
    attended_ptr: tl.tensor,
    logsumexp_ptr: tl.tensor,
    point_count: tl.tensor,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One head of one sketch. The programs along the grid's second axis divide up its queries."""
    sketch, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    start, length = load_sketch_range(offsets_ptr, sketch, point_count)
    slope = tl.load(slopes_ptr + head).to(tl.float32)
    ROW_STRIDE: tl.constexpr = HEADS * WIDTH
    channels = tl.arange(0, BLOCK_K)[None, :]
    qkv_ptr += start * (3 * ROW_STRIDE) + head * WIDTH
    attended_ptr += start * ROW_STRIDE + head * WIDTH
    logsumexp_ptr += start * HEADS + head
    xy_ptr += start  # [2, points]

    first_query = tl.program_id(1) * BLOCK
    while first_query < length:
        queries = (first_query + tl.arange(0, BLOCK))[:, None]
        query_mask = (queries < length) & (channels < WIDTH)
        q = tl.load(qkv_ptr + queries * (3 * ROW_STRIDE) + channels, query_mask, 0.0)
        query_x = tl.load(xy_ptr + queries, queries < length, 0.0).to(tl.float32)
        query_y = tl.load(xy_ptr + point_count + queries, queries < length, 0.0).to(tl.float32)
        running_max = tl.full((BLOCK,), float("-inf"), tl.float32)
        running_sum = tl.zeros((BLOCK,), tl.float32)
        accumulator = tl.zeros((BLOCK, BLOCK_K), tl.float32)

        first_key = 0
        while first_key < length:
            keys = first_key + tl.arange(0, BLOCK)
            key_mask = keys < length
            tile_ptr = qkv_ptr + keys[:, None] * (3 * ROW_STRIDE) + channels
            k = tl.load(tile_ptr + ROW_STRIDE, key_mask[:, None] & (channels < WIDTH), 0.0)
            v = tl.load(tile_ptr + 2 * ROW_STRIDE, key_mask[:, None] & (channels < WIDTH), 0.0)
            dx = query_x - tl.load(xy_ptr + keys, key_mask, 0.0).to(tl.float32)[None, :]
            dy = (
                query_y
                - tl.load(xy_ptr + point_count + keys, key_mask, 0.0).to(tl.float32)[None, :]
            )
            logits = tl.dot(q, tl.trans(k), input_precision=PRECISION) * WIDTH**-0.5
            logits -= slope * tl.sqrt(dx * dx + dy * dy)
            logits = tl.where(key_mask[None, :], logits, float("-inf"))

            new_max = tl.maximum(running_max, tl.max(logits, 1))
            weights = tl.exp(logits - new_max[:, None])
            rescale = tl.exp(running_max - new_max)
            running_sum = running_sum * rescale + tl.sum(weights, 1)
            accumulator *= rescale[:, None]
            accumulator = tl.dot(weights.to(v.dtype), v, accumulator, input_precision=PRECISION)
            running_max = new_max
            first_key += BLOCK

        tl.store(
            attended_ptr + queries * ROW_STRIDE + channels,
            accumulator / running_sum[:, None],
            query_mask,
        )
        tl.store(
            logsumexp_ptr + queries * HEADS,
            (running_max + tl.log(running_sum))[:, None],
            queries < length,
        )
        first_query += tl.num_programs(1) * BLOCK


@triton.jit
def _load_backward_inputs(
    qkv_ptr: tl.tensor,
    attended_ptr: tl.tensor,
    d_attended_ptr: tl.tensor,
    rows: tl.tensor,
    mask: tl.tensor,
    ROW_STRIDE: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Load q, k, v and the output gradient of `rows`, and compute delta = sum(y * dy)."""
    channels = tl.arange(0, BLOCK_K)[None, :]
    tile_ptr = qkv_ptr + rows[:, None] * (3 * ROW_STRIDE) + channels
    q = tl.load(tile_ptr, mask, 0.0)
    k = tl.load(tile_ptr + ROW_STRIDE, mask, 0.0)
    v = tl.load(tile_ptr + 2 * ROW_STRIDE, mask, 0.0)
    dy = tl.load(d_attended_ptr + rows[:, None] * ROW_STRIDE + channels, mask, 0.0)
    y = tl.load(attended_ptr + rows[:, None] * ROW_STRIDE + channels, mask, 0.0)
    return q, k, v, dy, tl.sum(dy.to(tl.float32) * y.to(tl.float32), 1)


@triton.jit(do_not_specialize=["xy_ptr", "offsets_ptr", "point_count"])
def _attention_backward_kernel(
    qkv_ptr: tl.tensor,
    xy_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    slopes_ptr: tl.tensor,
    attended_ptr: tl.tensor,
    logsumexp_ptr: tl.tensor,
    d_attended_ptr: tl.tensor,
    d_qkv_ptr: tl.tensor,
    point_count: tl.tensor,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Compute dq, dk and dv of a block of rows. No other program writes them: no atomics."""
    sketch, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    start, length = load_sketch_range(offsets_ptr, sketch, point_count)
    slope = tl.load(slopes_ptr + head).to(tl.float32)
    ROW_STRIDE: tl.constexpr = HEADS * WIDTH
    SCALE: tl.constexpr = WIDTH**-0.5
    channels = tl.arange(0, BLOCK_K)[None, :]
    qkv_ptr += start * (3 * ROW_STRIDE) + head * WIDTH
    d_qkv_ptr += start * (3 * ROW_STRIDE) + head * WIDTH
    attended_ptr += start * ROW_STRIDE + head * WIDTH
    d_attended_ptr += start * ROW_STRIDE + head * WIDTH
    logsumexp_ptr += start * HEADS + head
    xy_ptr += start  # [2, points]

    first_row = tl.program_id(1) * BLOCK
    while first_row < length:
        rows = first_row + tl.arange(0, BLOCK)
        row_mask = (rows < length)[:, None] & (channels < WIDTH)
        q, k, v, dy, delta = _load_backward_inputs(
            qkv_ptr, attended_ptr, d_attended_ptr, rows, row_mask, ROW_STRIDE, BLOCK_K
        )
        row_logsumexp = tl.load(logsumexp_ptr + rows * HEADS, rows < length, 0.0)[:, None]
        row_x = tl.load(xy_ptr + rows, rows < length, 0.0).to(tl.float32)[:, None]
        row_y = tl.load(xy_ptr + point_count + rows, rows < length, 0.0).to(tl.float32)[:, None]
        dq = tl.zeros((BLOCK, BLOCK_K), tl.float32)
        dk = tl.zeros((BLOCK, BLOCK_K), tl.float32)
        dv = tl.zeros((BLOCK, BLOCK_K), tl.float32)

        first_other = 0
        while first_other < length:
            others = first_other + tl.arange(0, BLOCK)
            other_mask = others < length
            q2, k2, v2, dy2, delta2 = _load_backward_inputs(
                qkv_ptr,
                attended_ptr,
                d_attended_ptr,
                others,
                other_mask[:, None] & (channels < WIDTH),
                ROW_STRIDE,
                BLOCK_K,
            )
            distance_x = row_x - tl.load(xy_ptr + others, other_mask, 0.0).to(tl.float32)[None, :]
            distance_y = (
                row_y
                - tl.load(xy_ptr + point_count + others, other_mask, 0.0).to(tl.float32)[None, :]
            )
            bias = -slope * tl.sqrt(distance_x * distance_x + distance_y * distance_y)
            bias = tl.where(other_mask[None, :], bias, float("-inf"))

            logits = tl.dot(q, tl.trans(k2), input_precision=PRECISION) * SCALE + bias
            d_logits = tl.dot(dy, tl.trans(v2), input_precision=PRECISION) - delta[:, None]
            d_logits *= tl.exp(logits - row_logsumexp)
            dq = tl.dot(d_logits.to(q.dtype), k2, dq, input_precision=PRECISION)

            logits = tl.dot(k, tl.trans(q2), input_precision=PRECISION) * SCALE + bias
            weights = tl.exp(
                logits - tl.load(logsumexp_ptr + others * HEADS, other_mask, 0.0)[None, :]
            )
            dv = tl.dot(weights.to(q.dtype), dy2, dv, input_precision=PRECISION)
            d_logits = tl.dot(v, tl.trans(dy2), input_precision=PRECISION) - delta2[None, :]
            dk = tl.dot((d_logits * weights).to(q.dtype), q2, dk, input_precision=PRECISION)
            first_other += BLOCK

        tile_ptr = d_qkv_ptr + rows[:, None] * (3 * ROW_STRIDE) + channels
        tl.store(tile_ptr, dq * SCALE, row_mask)
        tl.store(tile_ptr + ROW_STRIDE, dk * SCALE, row_mask)
        tl.store(tile_ptr + 2 * ROW_STRIDE, dv, row_mask)
        first_row += tl.num_programs(1) * BLOCK


def _launch_attention(
    kernel: Any, longest: int, block: int, num_warps: int, *tensors: Tensor
) -> None:
    qkv, xy, offsets, slopes = tensors[:4]
    heads = len(slopes)
    width = qkv.shape[1] // (3 * heads)
    launch_kernel(
        kernel,
        ((len(offsets) - 1) * heads, max(1, triton.cdiv(longest, block))),
        *make_contiguous(qkv, xy.T, *tensors[2:]),  # a layout's xy needs no copy in this order
        len(qkv),
        HEADS=heads,
        WIDTH=width,
        PRECISION=get_dot_precision(qkv.dtype),
        BLOCK_K=get_block_size(width),
        BLOCK=block,
        num_warps=num_warps,
        maxnreg=255,  # with no explicit limit, ptxas spills a few bytes to reach a rounder count
    )


@torch.library.custom_op("strokewise::packed_attention", mutates_args=())
def packed_attention_op(
    qkv: Tensor, xy: Tensor, offsets: Tensor, slopes: Tensor, longest: int
) -> tuple[Tensor, Tensor]:
    """Return the output of `packed_attention`, and each softmax's logsumexp for the backward."""
    outputs = _allocate_outputs(qkv, xy, offsets, slopes, longest)
    _launch_attention(
        _attention_forward_kernel, longest, _BLOCK, 2, qkv, xy, offsets, slopes, *outputs
    )
    return outputs


def _allocate_outputs(
    qkv: Tensor, xy: Tensor, offsets: Tensor, slopes: Tensor, longest: int
) -> tuple[Tensor, Tensor]:
    (point_count, channel_count), heads = qkv.shape, slopes.shape[0]
    if channel_count % (3 * heads):
        raise ValueError(
            f"qkv has {channel_count} channels, which is not a multiple of 3 * {heads} heads"
        )
    check_shape("xy", xy, point_count, 2)
    return qkv.new_empty((point_count, channel_count // 3)), qkv.new_empty(
        (point_count, heads), dtype=torch.float32
    )


@torch.library.custom_op("strokewise::packed_attention_backward", mutates_args=())
def packed_attention_backward_op(
    qkv: Tensor,
    xy: Tensor,
    offsets: Tensor,
    slopes: Tensor,
    attended: Tensor,
    logsumexp: Tensor,
    d_attended: Tensor,
    longest: int,
) -> Tensor:
    """Return the gradient of `qkv`, given the forward outputs and the gradient `d_attended`."""
    d_qkv = qkv.new_empty(qkv.shape)
    tensors = (qkv, xy, offsets, slopes, attended, logsumexp, d_attended, d_qkv)
    # Float32 would spill registers in the tile that half precision takes.
    tile = (_BLOCK // 2, 4) if qkv.dtype == torch.float32 else (_BLOCK, 2)
    _launch_attention(_attention_backward_kernel, longest, *tile, *tensors)
    return d_qkv


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.longest = inputs
    ctx.save_for_backward(*tensors, *output)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _compute_gradients(ctx: Any, d_attended: Tensor, _: None) -> tuple[Tensor | None, ...]:
    d_qkv = packed_attention_backward_op(*ctx.saved_tensors, d_attended, ctx.longest)
    return d_qkv, None, None, None, None


packed_attention_op.register_fake(_allocate_outputs)
packed_attention_op.register_autograd(_compute_gradients, setup_context=_save_for_backward)
packed_attention_backward_op.register_fake(lambda qkv, *_: qkv.new_empty(qkv.shape))
