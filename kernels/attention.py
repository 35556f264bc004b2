"""Attention inside each of a batch of packed sketches, biased towards nearby points."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from strokewise.kernels.arguments import check_offsets, check_shapes
from strokewise.kernels.dispatch import needs_gradient, uses_kernels


def packed_attention(
    qkv: Tensor,  # [points, 3 * heads * head_width], a row laid out as (3, heads, head_width)
    xy: Tensor,  # [points, 2]
    offsets: Tensor,  # [sketches + 1], from 0 to the number of points
    slopes: Tensor,  # [heads]
    longest: int,  # points in the longest sketch; it sizes the launch and cannot change the result
) -> Tensor:
    """Return `softmax(q·k / sqrt(head_width) - slope * distance) v`: [points, heads * head_width].

    The kernels differentiate only `qkv`. A call that needs another gradient uses the reference.

    Raises:
        ValueError: If the shapes do not match.
    """
    check_shapes(
        "packed_attention",
        qkv=(qkv, "points, 3 * heads * head_width"),
        xy=(xy, "points, 2"),
        offsets=(offsets, "sketches + 1"),
        slopes=(slopes, "heads"),
    )
    if not slopes.shape[0] or qkv.shape[1] % (3 * slopes.shape[0]):
        raise ValueError(
            f"packed_attention: qkv has {qkv.shape[1]} channels, which is not a multiple of "
            f"3 * {slopes.shape[0]} heads"
        )
    if uses_kernels(qkv) and not needs_gradient(xy, slopes):
        from strokewise.kernels.attention_triton import packed_attention_op

        attended: Tensor = packed_attention_op(qkv, xy, offsets, slopes, longest)[0]
        return attended
    check_offsets("packed_attention", offsets, qkv.shape[0])
    return packed_attention_reference(qkv, xy, offsets, slopes)


def packed_attention_reference(qkv: Tensor, xy: Tensor, offsets: Tensor, slopes: Tensor) -> Tensor:
    """Compute `packed_attention` in plain PyTorch, one sketch at a time, in float32."""
    by_head = torch.unflatten(qkv.float(), 1, (3, len(slopes), -1)).permute(1, 2, 0, 3)
    attended = []
    for start, end in pairwise(offsets.tolist()):
        q, k, v = by_head[:, :, start:end]
        coordinates = xy[start:end].float()
        distance = torch.linalg.vector_norm(coordinates[:, None] - coordinates, dim=2)
        bias = -slopes.float()[:, None, None] * distance
        attended.append(F.scaled_dot_product_attention(q, k, v, bias))
    return torch.cat(attended, 1).transpose(0, 1).flatten(1).to(qkv.dtype)
