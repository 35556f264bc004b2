"""The hyperparameters of a stroke network. Every preset configures the same four stages."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

BRANCHES = ("transformer", "tcn")
OUTLINE_WIDTH = 96  # a cosine and a sine of 16 frequencies, for each of three ink channels
# The first head's attention logits fall by this much across half of the canvas. Each later head
# halves the slope, except the last, which has slope 0 and attends globally.
MAX_SLOPE = 8.0

Size = Annotated[int, Meta(ge=1, le=4096)]
SizeOrZero = Annotated[int, Meta(ge=0, le=4096)]
Count = Annotated[int, Meta(ge=1, le=64)]
Fraction = Annotated[float, Meta(ge=0, le=1)]


class Config(Struct, frozen=True, forbid_unknown_fields=True):
    """A network's architecture. `design` selects the features, blocks and read-outs."""

    design: Literal["default", "paper"] = "default"
    width: Annotated[int, Meta(ge=2, le=4096, multiple_of=2)] = 128
    dropout: Fraction = 0.1

    blocks: Count = 4
    heads: Count = 4
    head_width: Size = 16
    feed_forward: Size = 256

    dilations: Annotated[tuple[Size, ...], Meta(min_length=1, max_length=64)] = (1, 2, 4, 8, 16)
    taps: Count = 3

    # The default design only
    tcn_hidden: Size = 256
    read_out: Size = 384
    # Stored files and jobs that omit these fields have no such layers.
    surroundings: SizeOrZero = 0  # hidden width of the layers on the ink features
    tcn_mixer: SizeOrZero = 0  # hidden width of the MLP on the TCN's pooled embedding

    # The paper design only: the components that its ablation (table III) disables
    block_skips: bool = True
    autoencoder: bool = True

    @property
    def embedding_width(self) -> int:
        """The width of each branch's embedding, without the outline."""
        return self.width if self.design == "paper" else 2 * self.read_out


PRESETS = {
    "default": Config(surroundings=128, tcn_mixer=256),
    "small": Config(
        width=96,
        blocks=2,
        feed_forward=192,
        dilations=(1, 2, 4),
        tcn_hidden=128,
        read_out=256,
        surroundings=96,
        tcn_mixer=256,
    ),
    "large": Config(
        width=256,
        blocks=6,
        head_width=32,
        feed_forward=768,
        tcn_hidden=512,
        read_out=640,
        surroundings=256,
        tcn_mixer=512,
    ),
    "paper": Config(
        design="paper",
        blocks=10,
        heads=8,
        head_width=16,
        feed_forward=512,
        dilations=(1, 2, 4, 8, 16) * 3,
        taps=5,
    ),
}
