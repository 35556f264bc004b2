"""The read-out as one Triton kernel. A program keeps its weights, and visits several sketches."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from strokewise.kernels.launch import (
    check_shape,
    get_block_size,
    launch_kernel,
    load_sketch_range,
    make_contiguous,
)

_TILE = {"BLOCK_OUT": 128, "BLOCK_POINTS": 32, "num_warps": 4}
_MAX_PROGRAMS_PER_TILE = 512


@triton.jit(do_not_specialize=["offsets_ptr", "point_count", "sketch_count"])
def _read_out_kernel(
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    mean_ptr: tl.tensor,
    variance_ptr: tl.tensor,
    norm_weight_ptr: tl.tensor,
    norm_bias_ptr: tl.tensor,
    embedding_ptr: tl.tensor,
    point_count: tl.tensor,
    sketch_count: tl.tensor,
    EPS: tl.constexpr,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
    BLOCK_POINTS: tl.constexpr,
) -> None:
    """Tiles are [channels, points], so that a reduction over points stays inside a warp."""
    outputs = tl.program_id(1) * BLOCK_OUT + tl.arange(0, BLOCK_OUT)[:, None]
    inputs = tl.arange(0, BLOCK_IN)
    mask = outputs < OUT
    weight = tl.load(weight_ptr + outputs * IN + inputs[None, :], mask & (inputs < IN)[None, :], 0)
    bias = 0.0
    if bias_ptr is not None:
        bias = tl.load(bias_ptr + outputs, mask, 0.0).to(tl.float32)
    is_maximum = tl.arange(0, 2)[None, :]
    columns = is_maximum * OUT + outputs
    scale = tl.rsqrt(tl.load(variance_ptr + columns, mask, 1.0).to(tl.float32) + EPS)
    scale *= tl.load(norm_weight_ptr + columns, mask, 0.0)
    shift = tl.load(norm_bias_ptr + columns, mask, 0.0)
    shift -= tl.load(mean_ptr + columns, mask, 0.0) * scale

    sketch = tl.program_id(0).to(tl.int64)
    while sketch < sketch_count:
        start, length = load_sketch_range(offsets_ptr, sketch, point_count)
        total = tl.zeros((BLOCK_OUT,), tl.float32)
        maximum = tl.zeros((BLOCK_OUT,), tl.float32)
        first = 0
        while first < length:
            rows = first + tl.arange(0, BLOCK_POINTS)[None, :]
            x_mask = (rows < length) & (inputs < IN)[:, None]
            x = tl.load(x_ptr + start * IN + (rows * IN + inputs[:, None]), x_mask, 0.0)
            wide = tl.dot(weight, x) + bias
            wide = tl.where((wide <= 0) | (rows >= length), 0.0, wide)  # keeps a NaN
            total += tl.sum(wide, 1)
            maximum = tl.maximum(maximum, tl.max(wide, 1))
            first += BLOCK_POINTS
        mean = total / tl.maximum(length, 1)
        pooled = tl.where(is_maximum == 1, maximum[:, None], mean[:, None])
        tl.store(embedding_ptr + sketch * (2 * OUT) + columns, pooled * scale + shift, mask)
        sketch += tl.num_programs(0)


@torch.library.custom_op("strokewise::read_out", mutates_args=())
def read_out_op(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    offsets: Tensor,
    mean: Tensor,
    variance: Tensor,
    norm_weight: Tensor,
    norm_bias: Tensor,
    eps: float,
) -> Tensor:
    """Run the kernel, with the arguments and result of `read_out`, and `norm` unpacked."""
    tensors = (x, weight, bias, offsets, mean, variance, norm_weight, norm_bias)
    embedding = _allocate_output(*tensors, eps)
    sketch_count, (output_width, _, input_width) = len(embedding), weight.shape
    launch_kernel(
        _read_out_kernel,
        (min(sketch_count, _MAX_PROGRAMS_PER_TILE), triton.cdiv(output_width, _TILE["BLOCK_OUT"])),
        *make_contiguous(*tensors),
        *(embedding, len(x), sketch_count),
        EPS=eps,
        IN=input_width,
        OUT=output_width,
        BLOCK_IN=get_block_size(input_width),
        **_TILE,
    )
    return embedding


def _allocate_output(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    offsets: Tensor,
    mean: Tensor,
    variance: Tensor,
    norm_weight: Tensor,
    norm_bias: Tensor,
    eps: float,
) -> Tensor:
    output_width = weight.shape[0]
    check_shape("weight", weight, output_width, 1, x.shape[1])
    check_shape("bias", bias, output_width)
    for parameter in (mean, variance, norm_weight, norm_bias):
        check_shape("a parameter of norm", parameter, 2 * output_width)
    return x.new_empty((offsets.shape[0] - 1, 2 * output_width), dtype=torch.float32)


read_out_op.register_fake(_allocate_output)
