"""Self-attention within each sketch, on padded buckets or, without them, on packed rows."""

import torch
import torch.nn.functional as F
from torch import Tensor

from strokewise.kernels.attention import packed_attention
from strokewise.models.device_layout import pad_to_buckets, unpad_from_buckets
from strokewise.models.layout import Bucket, Layout

# Subtracted from padding's logits. It makes their softmax weight exactly 0, and fits in float16.
MASK_PENALTY = 1e4


class Attention:
    """Self-attention within each sketch of one batch. All blocks share its bias.

    Args:
        layout: The batch. Without buckets, attention runs on `packed_attention`.
        slopes: [heads], the logit penalty per unit of distance between two points on the canvas.
        by_distance: Whether to compute that penalty for buckets. If False, `slopes` must be zeros.
    """

    def __init__(self, layout: Layout[Tensor], slopes: Tensor, by_distance: bool) -> None:
        self._layout = layout
        self._slopes = slopes
        xy = layout.points[:2].T
        self._xy = xy if layout.slots is None else xy.contiguous()
        self._biases = [self._compute_bias(bucket, by_distance) for bucket in layout.buckets]

    def __call__(self, qkv: Tensor) -> Tensor:
        """Map `qkv` [points, 3 * heads * head_width] to [points, heads * head_width]."""
        layout, head_count = self._layout, len(self._slopes)
        if layout.slots is None:
            return packed_attention(qkv, self._xy, layout.offsets, self._slopes, layout.max_length)
        attended = [
            _apply_attention(padded, bias, head_count).flatten(0, 1)
            for padded, bias in zip(pad_to_buckets(qkv, layout), self._biases, strict=True)
        ]
        return unpad_from_buckets(torch.cat(attended), layout)

    def _compute_bias(self, bucket: Bucket[Tensor], by_distance: bool) -> Tensor:
        """Return the additive bias [sketches, heads or 1, length, length]."""
        mask = ((bucket.mask - 1) * MASK_PENALTY)[:, None, None]
        if not by_distance:
            return mask.expand(-1, -1, mask.shape[3], -1)
        x, y = F.embedding(bucket.rows[:, None], self._xy).unbind(3)
        dx, dy = x[..., None] - x[:, :, None], y[..., None] - y[:, :, None]
        return mask - (dx * dx + dy * dy).sqrt() * self._slopes[:, None, None]


class RecordingAttention(Attention):
    """Attention that keeps the input of its last call. `layout` must have exactly one bucket."""

    def __call__(self, qkv: Tensor) -> Tensor:
        self._qkv = qkv
        return super().__call__(qkv)

    def compute_received_attention(self, query_weights: Tensor) -> Tensor:
        """Return the attention [points, heads] that each point received in the last call.

        Args:
            query_weights: [sketches, length], the weight of each query in the sum over queries.
        """
        layout = self._layout
        assert layout.slots is not None
        weights, _ = _compute_weights(
            pad_to_buckets(self._qkv, layout)[0], self._biases[0], len(self._slopes)
        )
        padded = (query_weights[:, None, None] @ weights)[:, :, 0].transpose(1, 2)
        return padded.flatten(0, 1).index_select(0, layout.slots)


def _compute_weights(qkv: Tensor, bias: Tensor, head_count: int) -> tuple[Tensor, Tensor]:
    """Return the attention weights [sketches, heads, length, length] and the values."""
    q, k, v = torch.unflatten(qkv, 2, (3, head_count, -1)).permute(2, 0, 3, 1, 4).contiguous()
    return (q @ k.mT * q.shape[-1] ** -0.5 + bias.to(q.dtype)).softmax(-1), v


def _apply_attention(qkv: Tensor, bias: Tensor, head_count: int) -> Tensor:
    if torch.onnx.is_in_onnx_export():  # ONNX Runtime's operator needs no transposes
        q, k, v = qkv.chunk(3, 2)
        return torch.onnx.ops.attention(
            q, k, v, bias, q_num_heads=head_count, kv_num_heads=head_count
        )[0]
    # Explicit matmuls, because torch's fused attention trains several times slower on a CPU.
    weights, v = _compute_weights(qkv, bias, head_count)
    attended: Tensor = (weights @ v).transpose(1, 2).flatten(2)
    return attended
