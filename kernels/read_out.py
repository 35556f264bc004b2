"""A linear layer, pooling and a batch norm in one launch, with no intermediate tensor."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from strokewise.kernels.arguments import check_shapes
from strokewise.kernels.causal_conv import causal_conv, causal_conv_reference
from strokewise.kernels.dispatch import uses_fused_kernels
from strokewise.kernels.pooling import packed_pool, packed_pool_reference

MAX_INPUT_WIDTH = 256  # a tile of whole weight rows must fit in shared memory


class NormParameters(NamedTuple):
    """A batch norm in evaluation mode. Each tensor is float32 [2 * out]."""

    mean: Tensor
    variance: Tensor
    weight: Tensor
    bias: Tensor
    eps: float


def read_out(
    x: Tensor,  # [points, in]
    weight: Tensor,  # [out, 1, in]
    bias: Tensor | None,  # [out]
    offsets: Tensor,  # [sketches + 1]
    norm: NormParameters,
) -> Tensor:
    """Return `norm(packed_pool(relu(x @ weight.T + bias)))`, as float32 [sketches, 2 * out].

    Calls that the fused kernel does not cover run as `causal_conv`, `packed_pool` and a batch norm.
    """
    check_shapes(
        "read_out",
        weight=(weight, "out, 1, in"),
        x=(x, "points, in"),
        bias=(bias, "out"),
        offsets=(offsets, "sketches + 1"),
    )
    channels = str(2 * weight.shape[0])
    check_shapes(
        "read_out's norm",
        mean=(norm.mean, channels),
        variance=(norm.variance, channels),
        weight=(norm.weight, channels),
        bias=(norm.bias, channels),
    )
    is_covered = x.shape[1] <= MAX_INPUT_WIDTH and x.shape[1] % 8 == 0
    if is_covered and uses_fused_kernels(weight, x, bias, norm.weight, norm.bias):
        from strokewise.kernels.read_out_triton import read_out_op

        embedding: Tensor = read_out_op(x.to(weight.dtype), weight, bias, offsets, *norm)
        return embedding
    return _run_unfused(causal_conv, packed_pool, x, weight, bias, offsets, norm)


def read_out_reference(
    x: Tensor, weight: Tensor, bias: Tensor | None, offsets: Tensor, norm: NormParameters
) -> Tensor:
    """Compute `read_out` in plain PyTorch."""
    return _run_unfused(
        causal_conv_reference, packed_pool_reference, x, weight, bias, offsets, norm
    )


def _run_unfused(
    convolve: Callable[..., Tensor],
    pool: Callable[[Tensor, Tensor], Tensor],
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    offsets: Tensor,
    norm: NormParameters,
) -> Tensor:
    position = x.new_zeros(x.shape[0], dtype=torch.int32)  # one tap reads no earlier point
    pooled = pool(convolve(x, weight, bias, position, relu=True), offsets)
    return F.batch_norm(pooled, norm.mean, norm.variance, norm.weight, norm.bias, eps=norm.eps)
