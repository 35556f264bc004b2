"""Pooling over each sketch's points, and the default design's read-out, which is built on it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from strokewise.kernels.pooling import packed_pool
from strokewise.kernels.read_out import NormParameters, read_out
from strokewise.models.config import Config
from strokewise.models.device_layout import pad_to_buckets
from strokewise.models.layout import Layout
from strokewise.models.projection import Projection


class ReadOut(nn.Module):
    """Projects each point to `config.read_out` channels, pools each sketch, and normalizes."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.widen = Projection(config.width, config.read_out, norm="batch", relu=True)
        self.norm = nn.BatchNorm1d(config.embedding_width)

    def forward(self, x: Tensor, layout: Layout[Tensor]) -> Tensor:
        """Map `x` [points, width] to float32 embeddings [sketches, embedding_width]."""
        if self.widen.can_fuse():
            norm = self.norm
            assert norm.running_mean is not None
            assert norm.running_var is not None
            parameters = NormParameters(
                norm.running_mean, norm.running_var, norm.weight, norm.bias, norm.eps
            )
            return read_out(x, *self.widen.compute_folded_parameters(), layout.offsets, parameters)
        embedding: Tensor = self.norm(pool_sketches(self.widen(x, layout.position), layout).float())
        return embedding


def pool_sketches(x: Tensor, layout: Layout[Tensor]) -> Tensor:
    """Map `x` [points, channels] to [sketches, 2 * channels]: the means, then the maxima."""
    if layout.slots is None:
        return packed_pool(x, layout.offsets)
    pooled = []
    for padded, bucket in zip(pad_to_buckets(x, layout), layout.buckets, strict=True):
        mean_weights = bucket.mask / bucket.mask.sum(1, keepdim=True)
        pooled.append(
            torch.cat([(mean_weights[:, None].to(x.dtype) @ padded)[:, 0], _compute_max(padded)], 1)
        )
    return pooled[0] if layout.sketch_indices is None else torch.cat(pooled)[layout.sketch_indices]


def _compute_max(padded: Tensor) -> Tensor:
    if not padded.requires_grad:
        return padded.amax(1)
    # `max_pool2d` saves its argmax, so its backward pass is much cheaper than that of `amax`.
    channels_last = padded[:, :, None].permute(0, 3, 1, 2)
    return F.max_pool2d(channels_last, (padded.shape[1], 1)).flatten(1)
