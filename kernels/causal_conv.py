"""Dilated causal convolution over packed sketches (eq. 5), with its bias, ReLUs and residual."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from strokewise.kernels.arguments import check_shapes
from strokewise.kernels.dispatch import needs_gradient, uses_kernels


def causal_conv(
    x: Tensor,  # [points, in]
    weight: Tensor,  # [out, taps, in]; tap j reads the point j * dilation back
    bias: Tensor | None,  # [out]
    position: Tensor,  # [points]: each point's index in its sketch, which is the causal mask
    dilation: int = 1,
    relu: bool = False,
    residual: Tensor | None = None,  # [points, out]
    relu_after: bool = False,
) -> Tensor:
    """Return `relu_after(relu(conv(x) + bias) + residual)`: [points, out], each step optional.

    Raises:
        ValueError: If the shapes do not match, or `dilation` < 1.
    """
    check_shapes(
        "causal_conv",
        weight=(weight, "out, taps, in"),
        x=(x, "points, in"),
        bias=(bias, "out"),
        position=(position, "points"),
        residual=(residual, "points, out"),
    )
    if dilation < 1:
        raise ValueError(f"causal_conv: dilation is {dilation}; it must be at least 1")
    arguments = (bias, position, dilation, relu, residual, relu_after)
    if not uses_kernels(x):
        return causal_conv_reference(x, weight, *arguments)
    from strokewise.kernels.causal_conv_triton import causal_conv_op

    if torch.is_autocast_enabled(x.device.type):
        autocast_dtype = torch.get_autocast_dtype(x.device.type)
        x, weight = x.to(autocast_dtype), weight.to(autocast_dtype)
    y: Tensor = causal_conv_op(x, weight, *arguments, needs_gradient(x, weight, bias, residual))[0]
    return y


def causal_conv_reference(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    position: Tensor,
    dilation: int = 1,
    relu: bool = False,
    residual: Tensor | None = None,
    relu_after: bool = False,
) -> Tensor:
    """Compute `causal_conv` as one matmul over gathered taps, for CPU training and the export."""
    taps = weight.shape[1]
    if taps > 1:
        x = _GatherTaps.apply(x, position, taps, dilation)
    y = F.linear(x, weight.flatten(1), bias)
    if residual is None:
        return y.relu_() if relu or relu_after else y
    y = (y.relu_() if relu else y) + residual
    return y.relu_() if relu_after else y


class _GatherTaps(torch.autograd.Function):
    """[points, in] to [points, taps * in]. Autograd's default backward would be a slow scatter."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, position: Tensor, taps: int, dilation: int) -> Tensor:
        lags = torch.arange(taps, device=x.device) * dilation
        is_in_sketch = position[:, None] >= lags
        ctx.save_for_backward(is_in_sketch)
        ctx.dilation = dilation
        rows = torch.arange(1, x.shape[0] + 1, device=x.device)[:, None] - lags
        padded = F.pad(x, (0, 0, 1, 0))  # a tap from before its sketch's start reads row 0
        return F.embedding(rows * is_in_sketch, padded).flatten(1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        (is_in_sketch,) = ctx.saved_tensors
        by_tap = torch.unflatten(gradient, 1, (is_in_sketch.shape[1], -1))
        mask = is_in_sketch.to(gradient.dtype)[:, :, None]
        dx = by_tap[:, 0].clone()
        for tap in range(1, is_in_sketch.shape[1]):
            lag = tap * ctx.dilation
            dx[:-lag].addcmul_(by_tap[lag:, tap], mask[lag:, tap])
        return dx, None, None, None
