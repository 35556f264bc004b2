"""The temporal convolution branch, which maps each sketch's points to one embedding."""

from functools import partial

from torch import Tensor, nn

from strokewise.kernels.linear import linear
from strokewise.models.augmenter import STEP_FEATURE_COUNT, Geometry, compute_steps
from strokewise.models.config import Config
from strokewise.models.layout import Layout
from strokewise.models.pooling import ReadOut
from strokewise.models.projection import Projection, apply_layer_pair

MIXER_INPUT_LIMIT = 6.0  # standard deviations. Outliers would waste int8's range.


class TCN(nn.Module):
    """The default design's TCN. It convolves in drawing order, across stroke boundaries."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.geometry = Geometry(config, across_strokes=True)
        self.blocks = nn.ModuleList(Block(config, dilation) for dilation in config.dilations)
        self.read_out = ReadOut(config)
        self.mixer = Mixer(config) if config.tcn_mixer else None

    def forward(self, layout: Layout[Tensor]) -> Tensor:
        """Return the embeddings [sketches, embedding_width]."""
        x = self.geometry(layout)
        for block in self.blocks:
            x = block(x, layout.position)
        embedding: Tensor = self.read_out(x, layout)
        return embedding if self.mixer is None else self.mixer(embedding, layout)


class Block(nn.Module):
    """A residual block: a dilated causal convolution, a ReLU and a linear layer."""

    def __init__(self, config: Config, dilation: int) -> None:
        super().__init__()
        width, hidden_width = config.width, config.tcn_hidden
        self.up = Projection(width, hidden_width, config.taps, dilation, norm="batch", relu=True)
        self.down = Projection(hidden_width, width, norm="weight", bias=False)

    def forward(self, x: Tensor, position: Tensor) -> Tensor:
        return apply_layer_pair(self.up, self.down, x, position, residual=x)


class Mixer(nn.Module):
    """A residual MLP on the pooled embedding, which combines parts drawn far apart in time."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width, hidden_width = config.embedding_width, config.tcn_mixer
        self.up = Projection(width, hidden_width, norm="batch", relu=True, dropout=config.dropout)
        self.down = Projection(hidden_width, width, norm="weight", bias=False)

    def forward(self, embedding: Tensor, layout: Layout[Tensor]) -> Tensor:
        if self.up.can_fuse():
            (up, up_bias), (down, down_bias) = (
                self.up.compute_folded_parameters(),
                self.down.compute_folded_parameters(),
            )
            hidden = linear(embedding, up[:, 0], up_bias, relu=True, input_limit=MIXER_INPUT_LIMIT)
            return linear(hidden, down[:, 0], down_bias, residual=embedding)
        position = layout.offsets[:-1]  # layers with one tap ignore its values
        x = self.up(embedding.clamp(-MIXER_INPUT_LIMIT, MIXER_INPUT_LIMIT), position)
        mixed: Tensor = embedding + self.down(x, position)
        return mixed


class PaperTCN(nn.Module):
    """The paper's TCN: residual blocks (eq. 8) on the raw steps, read out at the last point."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            PaperBlock(config, config.width if index else STEP_FEATURE_COUNT, dilation)
            for index, dilation in enumerate(config.dilations)
        )

    def forward(self, layout: Layout[Tensor]) -> Tensor:
        """Return the embeddings [sketches, width]."""
        x = compute_steps(layout).T.contiguous()
        for block in self.blocks:
            x = block(x, layout.position)
        return x.index_select(0, layout.offsets[1:] - 1).float()


class PaperBlock(nn.Module):
    """The residual block of eq. 8: two weight-normalized causal convolutions."""

    def __init__(self, config: Config, input_width: int, dilation: int) -> None:
        super().__init__()
        width, taps = config.width, config.taps
        convolution = partial(Projection, norm="weight", relu=True, dropout=config.dropout)
        self.first = convolution(input_width, width, taps, dilation)
        self.second = convolution(width, width, taps, dilation, relu_after=True)
        self.skip = None if input_width == width else Projection(input_width, width)

    def forward(self, x: Tensor, position: Tensor) -> Tensor:
        skip = x if self.skip is None else self.skip(x, position)
        y: Tensor = self.second(self.first(x, position), position, residual=skip)
        return y
