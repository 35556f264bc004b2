"""A linear layer from float32 to float32 through half-precision weights, for one row per sketch.

Logits rounded to float16 would move a score by up to 2e-3, and cuBLAS sums in an order that
depends on the number of rows. This kernel does neither.
"""

import torch.nn.functional as F
from torch import Tensor

from strokewise.kernels.arguments import check_shapes
from strokewise.kernels.dispatch import uses_fused_kernels


def linear(
    x: Tensor,  # [rows, in]
    weight: Tensor,  # [out, in]
    bias: Tensor | None,  # [out]
    relu: bool = False,
    residual: Tensor | None = None,  # [rows, out]
    input_limit: float | None = None,
) -> Tensor:
    """Return `relu(clamp(x, ±input_limit) @ weight.T + bias) + residual` in float32.

    The clamp, the bias, the ReLU and the residual are each optional.

    Raises:
        ValueError: If the shapes do not match.
    """
    check_shapes(
        "linear",
        weight=(weight, "out, in"),
        x=(x, "rows, in"),
        bias=(bias, "out"),
        residual=(residual, "rows, out"),
    )
    if not uses_fused_kernels(weight, x, bias, residual):
        return linear_reference(x, weight, bias, relu, residual, input_limit)
    from strokewise.kernels.linear_triton import linear_op

    y: Tensor = linear_op(x, weight, bias, relu, residual, input_limit)
    return y


def linear_reference(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    relu: bool = False,
    residual: Tensor | None = None,
    input_limit: float | None = None,
) -> Tensor:
    """Compute `linear` in plain PyTorch, in float32."""
    if input_limit is not None:
        x = x.clamp(-input_limit, input_limit)
    y = F.linear(x.float(), weight.float(), None if bias is None else bias.float()).float()
    y = y.relu() if relu else y
    return y if residual is None else y + residual
