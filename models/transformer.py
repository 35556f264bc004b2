"""The Transformer branch, which maps the augmenter's point embeddings to one per sketch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from strokewise.models.attention import Attention, RecordingAttention
from strokewise.models.config import MAX_SLOPE, Config
from strokewise.models.layout import Layout
from strokewise.models.pooling import ReadOut
from strokewise.models.projection import Projection, apply_layer_pair
from strokewise.sketches.limits import MAX_NETWORK_POINTS


class Transformer(nn.Module):
    """The default design's Transformer. A distance bias per head replaces position embeddings."""

    slopes: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        slopes = F.pad(MAX_SLOPE * 0.5 ** torch.arange(config.heads - 1), (0, 1))
        self.register_buffer("slopes", slopes, persistent=False)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.blocks))
        self.read_out = ReadOut(config)

    def forward(self, x: Tensor, layout: Layout[Tensor]) -> Tensor:
        """Map `x` [points, width] to embeddings [sketches, embedding_width]."""
        return self._compute_embedding(x, layout, Attention(layout, self.slopes, by_distance=True))

    def forward_with_attention(self, x: Tensor, layout: Layout[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the embeddings, and the attention [points, heads] received in the last block.

        The attention is averaged over all queries, since the read-out pools them all. `layout` must
        have exactly one bucket.
        """
        attention = RecordingAttention(layout, self.slopes, by_distance=True)
        embedding, mask = self._compute_embedding(x, layout, attention), layout.buckets[0].mask
        return embedding, attention.compute_received_attention(mask / mask.sum(1, keepdim=True))

    def _compute_embedding(self, x: Tensor, layout: Layout[Tensor], attention: Attention) -> Tensor:
        for block in self.blocks:
            x = block(x, layout.position, attention)
        embedding: Tensor = self.read_out(x, layout)
        return embedding


class Block(nn.Module):
    """A residual attention layer and a residual feed-forward layer, with no layer norm."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width, attention_width = config.width, config.heads * config.head_width
        self.qkv = Projection(width, 3 * attention_width, norm="weight", bias=False)
        self.mix = Projection(attention_width, width, norm="weight", bias=False)
        self.up = Projection(width, config.feed_forward, norm="batch", relu=True)
        self.down = Projection(config.feed_forward, width, norm="weight", bias=False)

    def forward(self, x: Tensor, position: Tensor, attention: Attention) -> Tensor:
        x = self.mix(attention(self.qkv(x, position)), position, residual=x)
        return apply_layer_pair(self.up, self.down, x, position, residual=x)


class PaperTransformer(nn.Module):
    """The paper's Transformer: post-norm blocks, read out at the start token.

    Eq. 6 and 7 come from the Universal Transformer, whose "time" counts blocks: the embedding of
    (position, block) is added before each block.
    """

    slopes: Tensor
    sinusoids: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.block_skips = config.block_skips
        self.register_buffer("slopes", torch.zeros(config.heads), persistent=False)
        frequencies = 10000.0 ** (-torch.arange(0, config.width, 2) / config.width)
        angles = torch.arange(1, MAX_NETWORK_POINTS + 1)[:, None] * frequencies
        sinusoids = torch.stack([angles.sin(), angles.cos()], 2).flatten(1)
        self.register_buffer("sinusoids", sinusoids, persistent=False)
        self.blocks = nn.ModuleList(PaperBlock(config) for _ in range(config.blocks))

    def forward(self, x: Tensor, layout: Layout[Tensor]) -> Tensor:
        """Map `x` [points, width] to embeddings [sketches, width]."""
        return self._compute_embedding(x, layout, Attention(layout, self.slopes, by_distance=False))

    def forward_with_attention(self, x: Tensor, layout: Layout[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the embeddings, and the attention [points, heads] received in the last block.

        Only the start token's query counts, since it alone is read out. `layout` must have exactly
        one bucket.
        """
        attention = RecordingAttention(layout, self.slopes, by_distance=False)
        embedding, mask = self._compute_embedding(x, layout, attention), layout.buckets[0].mask
        return embedding, attention.compute_received_attention((mask.cumsum(1) == 1) * mask)

    def _compute_embedding(self, x: Tensor, layout: Layout[Tensor], attention: Attention) -> Tensor:
        position_embedding = F.embedding(layout.position, self.sinusoids)
        for block_index, block in enumerate(self.blocks):
            y = block(
                x + position_embedding + self.sinusoids[block_index], layout.position, attention
            )
            x = x + y if self.block_skips else y
        return x.index_select(0, layout.offsets[:-1]).float()


class PaperBlock(nn.Module):
    """A post-norm Transformer encoder block."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width, attention_width = config.width, config.heads * config.head_width
        self.qkv = Projection(width, 3 * attention_width)
        self.mix = Projection(attention_width, width, dropout=config.dropout)
        self.mix_norm = nn.LayerNorm(width)
        self.up = Projection(width, config.feed_forward, relu=True)
        self.down = Projection(config.feed_forward, width, dropout=config.dropout)
        self.down_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, position: Tensor, attention: Attention) -> Tensor:
        x = self.mix_norm(self.mix(attention(self.qkv(x, position)), position, residual=x))
        y: Tensor = self.down_norm(apply_layer_pair(self.up, self.down, x, position, residual=x))
        return y
