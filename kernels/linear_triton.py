"""The linear layer of `linear.py` as a Triton kernel, with one tile size for any number of rows."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from strokewise.kernels.launch import check_shape, launch_kernel, make_contiguous

_TILE = {"BLOCK_ROWS": 32, "BLOCK_OUT": 64, "BLOCK_IN": 128, "num_warps": 4, "num_stages": 3}


@triton.jit(do_not_specialize=["row_count"])
def _linear_kernel(
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    residual_ptr: tl.tensor,
    y_ptr: tl.tensor,
    row_count: tl.tensor,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    RELU: tl.constexpr,
    INPUT_LIMIT: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
    BLOCK_IN: tl.constexpr,
) -> None:
    """One tile of y. The clamp and the ReLU keep a NaN, as torch's do."""
    rows = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    outputs = tl.program_id(1) * BLOCK_OUT + tl.arange(0, BLOCK_OUT)[None, :]
    y = tl.zeros((BLOCK_ROWS, BLOCK_OUT), tl.float32)
    for first_input in range(0, IN, BLOCK_IN):
        inputs = first_input + tl.arange(0, BLOCK_IN)
        x_mask = (rows < row_count) & (inputs < IN)[None, :]
        x = tl.load(x_ptr + rows * IN + inputs[None, :], x_mask, 0.0)
        if INPUT_LIMIT is not None:
            x = tl.where(x > INPUT_LIMIT, INPUT_LIMIT, tl.where(x < -INPUT_LIMIT, -INPUT_LIMIT, x))
        weight_mask = (outputs < OUT) & (inputs < IN)[:, None]
        weight = tl.load(weight_ptr + outputs * IN + inputs[:, None], weight_mask, 0.0)
        y = tl.dot(x.to(weight.dtype), weight, y)

    y_mask = (rows < row_count) & (outputs < OUT)
    if bias_ptr is not None:
        y += tl.load(bias_ptr + outputs, outputs < OUT, 0.0).to(tl.float32)
    if RELU:
        y = tl.where(y <= 0, 0.0, y)
    if residual_ptr is not None:
        y += tl.load(residual_ptr + rows * OUT + outputs, y_mask, 0.0).to(tl.float32)
    tl.store(y_ptr + rows * OUT + outputs, y, y_mask)


@torch.library.custom_op("strokewise::linear", mutates_args=())
def linear_op(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    relu: bool,
    residual: Tensor | None,
    input_limit: float | None,
) -> Tensor:
    """Run the kernel, with the arguments and result of `linear`."""
    y = _allocate_output(x, weight, bias, relu, residual, input_limit)
    row_count, output_width = y.shape
    launch_kernel(
        _linear_kernel,
        (
            triton.cdiv(row_count, _TILE["BLOCK_ROWS"]),
            triton.cdiv(output_width, _TILE["BLOCK_OUT"]),
        ),
        *make_contiguous(x, weight, bias, residual),
        *(y, row_count),
        IN=x.shape[1],
        OUT=output_width,
        RELU=relu,
        INPUT_LIMIT=input_limit,
        **_TILE,
    )
    return y


def _allocate_output(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    relu: bool,
    residual: Tensor | None,
    input_limit: float | None,
) -> Tensor:
    row_count, (output_width, input_width) = x.shape[0], weight.shape
    check_shape("x", x, row_count, input_width)
    check_shape("bias", bias, output_width)
    check_shape("residual", residual, row_count, output_width)
    return x.new_empty((row_count, output_width), dtype=torch.float32)


linear_op.register_fake(_allocate_output)
