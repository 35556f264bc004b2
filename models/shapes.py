"""The name and shape of every tensor of a stroke model, computed without torch.

It mirrors the constructors of the network's modules, and a test compares the two. Stored files fix
these shapes, so an entry changes only with the format version.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

from strokewise.models.config import OUTLINE_WIDTH, Config

Shape = tuple[int, ...]
NamedShapes = Iterator[tuple[str, Shape]]

_STEP_FEATURE_COUNT = 3
_PEN_FEATURE_COUNT = 40
_GEOMETRY_TAPS = 3
_INK_FEATURE_COUNT = 200
_AUTOENCODER_WIDTHS = (16, 32, 64)


def compute_shapes(config: Config, class_count: int, has_outline: bool) -> dict[str, Shape]:
    """Return the shapes in `Network(config, class_count, has_outline=has_outline).state_dict()`."""
    shapes = dict(
        (_describe_paper_design if config.design == "paper" else _describe_default_design)(config)
    )
    for branch, extra_width in ("transformer", 0), ("tcn", OUTLINE_WIDTH * has_outline):
        shapes[f"fusion.heads.{branch}.weight"] = class_count, config.embedding_width + extra_width
        shapes[f"fusion.heads.{branch}.bias"] = (class_count,)
    shapes["fusion.calibration"] = (3,)
    return shapes


def _describe_default_design(config: Config) -> NamedShapes:
    width, attention_width = config.width, config.heads * config.head_width
    for name in "augmenter", "tcn.geometry":
        yield from _describe_projection(
            f"{name}.mix", _GEOMETRY_TAPS * _PEN_FEATURE_COUNT, width, "weight"
        )
        yield from _describe_projection(f"{name}.out", width, width, "weight")
        if config.surroundings:
            layers = f"{name}.look", f"{name}.seen"
            yield from _describe_mlp(*layers, _INK_FEATURE_COUNT, config.surroundings, width)
    for index in range(config.blocks):
        name = f"transformer.blocks.{index}"
        yield from _describe_projection(
            f"{name}.qkv", width, 3 * attention_width, "weight", bias=False
        )
        yield from _describe_projection(f"{name}.mix", attention_width, width, "weight", bias=False)
        yield from _describe_mlp(f"{name}.up", f"{name}.down", width, config.feed_forward, width)
    for index in range(len(config.dilations)):
        name = f"tcn.blocks.{index}"
        yield from _describe_mlp(
            f"{name}.up", f"{name}.down", config.taps * width, config.tcn_hidden, width
        )
    embedding_width = config.embedding_width
    for name in "transformer.read_out", "tcn.read_out":
        yield from _describe_projection(f"{name}.widen", width, config.read_out, "batch")
        yield from _describe_batch_norm(f"{name}.norm", embedding_width)
    if config.tcn_mixer:
        layers = "tcn.mixer.up", "tcn.mixer.down"
        yield from _describe_mlp(*layers, embedding_width, config.tcn_mixer, embedding_width)


def _describe_paper_design(config: Config) -> NamedShapes:
    width, attention_width = config.width, config.heads * config.head_width
    if config.autoencoder:
        widths = (_STEP_FEATURE_COUNT, *_AUTOENCODER_WIDTHS, width)
        for name, layer_widths in ("encoder", widths), ("decoder", widths[::-1]):
            for index, (input_width, output_width) in enumerate(pairwise(layer_widths)):
                yield from _describe_projection(
                    f"augmenter.{name}.{index}", input_width, output_width
                )
    else:
        yield from _describe_projection("augmenter.out", _STEP_FEATURE_COUNT, width)
    for index in range(config.blocks):
        name = f"transformer.blocks.{index}"
        yield from _describe_projection(f"{name}.qkv", width, 3 * attention_width)
        yield from _describe_projection(f"{name}.mix", attention_width, width)
        yield from _describe_projection(f"{name}.up", width, config.feed_forward)
        yield from _describe_projection(f"{name}.down", config.feed_forward, width)
        for layer_norm in "mix_norm", "down_norm":
            yield f"{name}.{layer_norm}.weight", (width,)
            yield f"{name}.{layer_norm}.bias", (width,)
    for index in range(len(config.dilations)):
        name, input_width = f"tcn.blocks.{index}", width if index else _STEP_FEATURE_COUNT
        yield from _describe_projection(f"{name}.first", config.taps * input_width, width, "weight")
        yield from _describe_projection(f"{name}.second", config.taps * width, width, "weight")
        if input_width != width:
            yield from _describe_projection(f"{name}.skip", input_width, width)


def _describe_mlp(
    first: str, second: str, input_width: int, hidden_width: int, output_width: int
) -> NamedShapes:
    yield from _describe_projection(first, input_width, hidden_width, "batch")
    yield from _describe_projection(second, hidden_width, output_width, "weight", bias=False)


def _describe_projection(
    name: str,
    input_width: int,
    output_width: int,
    norm: Literal["batch", "weight"] | None = None,
    bias: bool = True,
) -> NamedShapes:
    """`input_width` counts the channels of every tap."""
    yield f"{name}.weight", (output_width, input_width)
    yield f"{name}.input_range", (2,)
    if norm == "batch":
        yield from _describe_batch_norm(f"{name}.norm", output_width)
    elif bias:
        yield f"{name}.bias", (output_width,)
    if norm == "weight":
        yield f"{name}.gain", (output_width,)


def _describe_batch_norm(name: str, channels: int) -> NamedShapes:
    for field in "weight", "bias", "running_mean", "running_var":
        yield f"{name}.{field}", (channels,)
    yield f"{name}.num_batches_tracked", ()
