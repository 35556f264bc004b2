"""`Projection`, the layer from which every stage is built."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from strokewise.kernels.causal_conv import causal_conv
from strokewise.kernels.dispatch import uses_fused_kernels
from strokewise.kernels.residual_block import residual_block


class Projection(nn.Module):
    """A causal convolution over packed points; with one tap, a linear layer.

    It computes `relu_after(dropout(relu(norm(conv(x)))) + residual)`. Either norm folds into the
    weights, so in evaluation mode the whole expression is one kernel launch.

    Args:
        input_width: Input channels.
        output_width: Output channels.
        taps: The kernel size.
        dilation: The distance between two taps, in points.
        norm: Batch normalization, weight normalization, or neither.
        bias: Whether to add a bias. A batch norm supplies one instead.
        relu: Whether to apply a ReLU before the residual is added.
        dropout: The dropout probability in training.
        relu_after: Whether to apply a ReLU after the residual is added.
    """

    input_range: Tensor

    def __init__(
        self,
        input_width: int,
        output_width: int,
        taps: int = 1,
        dilation: int = 1,
        *,
        norm: Literal["batch", "weight"] | None = None,
        bias: bool = True,
        relu: bool = False,
        dropout: float = 0.0,
        relu_after: bool = False,
    ) -> None:
        super().__init__()
        self.dilation, self.relu, self.dropout = dilation, relu, dropout
        self.relu_after = relu_after
        bound = (taps * input_width) ** -0.5
        self.weight = nn.Parameter(
            torch.empty(output_width, taps * input_width).uniform_(-bound, bound)
        )
        self.taps = taps
        self.bias = nn.Parameter(torch.zeros(output_width)) if bias and norm != "batch" else None
        self.norm = nn.BatchNorm1d(output_width) if norm == "batch" else None
        self.gain = nn.Parameter(self.weight.detach().norm(dim=1)) if norm == "weight" else None
        # The input's minimum and maximum for int8 quantization. Calibration measures them.
        self.register_buffer("input_range", torch.zeros(2))

    def forward(self, x: Tensor, position: Tensor, residual: Tensor | None = None) -> Tensor:
        """Map `x` [points, input_width] to [points, output_width]. See `causal_conv`."""
        if not (self.training and (self.norm is not None or self.dropout)):
            weight, bias = self.compute_folded_parameters()
            return causal_conv(
                x, weight, bias, position, self.dilation, self.relu, residual, self.relu_after
            )
        y = causal_conv(x, self._compute_filters(), self.bias, position, self.dilation)
        if self.norm is not None:
            y = self.norm(y)
        y = F.dropout(y.relu_() if self.relu else y, self.dropout)
        if residual is not None:
            y = y + residual
        return y.relu() if self.relu_after else y

    def can_fuse(self) -> bool:
        """Return whether a kernel that spans several layers may use the folded parameters."""
        return not self.training and uses_fused_kernels(self.weight)

    def compute_folded_parameters(self) -> tuple[Tensor, Tensor | None]:
        """Return the weight [output_width, taps, input_width] and bias with the norm folded in."""
        if self.norm is None:
            return self._compute_filters(), self.bias
        assert self.norm.running_mean is not None
        assert self.norm.running_var is not None
        scale = self.norm.weight * (self.norm.running_var + self.norm.eps).rsqrt()
        bias = self.norm.bias - self.norm.running_mean * scale
        return self._compute_filters() * scale[:, None, None], bias

    def fold_norm(self) -> None:
        """Permanently replace the parameters with their folded form, and remove the norm."""
        weight, bias = self.compute_folded_parameters()
        self.weight = nn.Parameter(weight.detach().flatten(1))
        self.bias = None if bias is None else nn.Parameter(bias.detach())
        self.norm = self.gain = None

    def _compute_filters(self) -> Tensor:
        weight: Tensor = self.weight
        if self.gain is not None:
            weight = weight * (self.gain / weight.norm(dim=1))[:, None]
        return torch.unflatten(weight, 1, (self.taps, -1))


def apply_layer_pair(
    up: Projection, down: Projection, x: Tensor, position: Tensor, residual: Tensor | None = None
) -> Tensor:
    """Return `down(up(x)) + residual`. `up` must end in a ReLU, and `down` must be linear."""
    if up.can_fuse():
        return residual_block(
            x,
            *up.compute_folded_parameters(),
            *down.compute_folded_parameters(),
            position,
            up.dilation,
            residual,
        )
    y: Tensor = down(up(x, position), position, residual=residual)
    return y
