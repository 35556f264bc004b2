"""The mean and the maximum of each of a batch of packed sketches."""

import torch
from torch import Tensor

from strokewise.kernels.arguments import check_offsets, check_shapes
from strokewise.kernels.dispatch import uses_kernels


def packed_pool(x: Tensor, offsets: Tensor) -> Tensor:
    """Map `x` [points, channels] to float32 [sketches, 2 * channels]: means, then maxima."""
    check_shapes("packed_pool", x=(x, "points, channels"), offsets=(offsets, "sketches + 1"))
    if not uses_kernels(x):
        check_offsets("packed_pool", offsets, x.shape[0])
        return packed_pool_reference(x, offsets)
    from strokewise.kernels.pooling_triton import packed_pool_op

    pooled: Tensor = packed_pool_op(x, offsets)[0]
    return pooled


def packed_pool_reference(x: Tensor, offsets: Tensor) -> Tensor:
    """Compute `packed_pool` in plain PyTorch. The first of equal maxima gets the gradient."""
    sketches = torch.split(x.float(), offsets.diff().tolist())
    return torch.stack([torch.cat([rows.mean(0), rows.max(0).values]) for rows in sketches])
