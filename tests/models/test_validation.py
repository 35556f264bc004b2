from itertools import product

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from strokewise.common.errors import ModelError
from strokewise.inference.ranking import Ranker
from strokewise.models.config import PRESETS, Config
from strokewise.models.model_file import read_any_model, read_model, read_picture_model, write_model
from strokewise.models.network import Network
from strokewise.models.shapes import compute_shapes

# Every size differs, so that a swap of two sizes changes a shape.
SIZES = {"width": 6, "blocks": 2, "heads": 5, "head_width": 4, "feed_forward": 11, "taps": 7}
SIZES |= {"dilations": (1, 2, 4), "tcn_hidden": 13, "read_out": 17}
CONFIGS = [
    *PRESETS.values(),
    *(Config(**SIZES, surroundings=a, tcn_mixer=b) for a, b in product((0, 19), (0, 23))),
    *(Config(**SIZES, design="paper", autoencoder=flag) for flag in (False, True)),
]


@pytest.mark.parametrize("has_outline", [False, True])
def test_shapes_are_those_of_the_network(has_outline):
    for config in CONFIGS:
        with torch.random.fork_rng([]):
            state = Network(config, 9, has_outline=has_outline).state_dict()
        expected = {name: tuple(tensor.shape) for name, tensor in state.items()}
        assert compute_shapes(config, 9, has_outline) == expected


def set_first_element(value):
    def change(tensor):
        tensor = tensor.copy()
        tensor[0] = value
        return tensor

    return change


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("fusion.heads.tcn.weight", set_first_element(np.nan), "NaN"),
        ("tcn.blocks.0.up.weight", set_first_element(-np.inf), "infinite"),
        ("fusion.heads.tcn.bias", set_first_element(np.nan), "NaN"),
        ("fusion.heads.tcn.bias", set_first_element(3e38), "over 1e"),
        ("fusion.heads.tcn.bias", lambda bias: bias[:-1], r"shape \[344\], expected \[345\]"),
        ("fusion.heads.tcn.bias", lambda bias: bias.astype(np.int8), "dtype int8"),
        ("fusion.calibration", set_first_element(0), "positive"),
        ("tcn.read_out.norm.running_var", set_first_element(-1), "negative variance"),
        ("tcn.blocks.0.down.weight", set_first_element(0), "row of zeros"),
        ("tcn.blocks.0.down.input_range", set_first_element(1e6), "minimum above"),
        ("tcn.blocks.0.down.gain", None, "is missing"),
        ("tcn.blocks.60.down.gain", lambda _: np.zeros(1, "f"), "is unexpected"),
        ("head.weight", set_first_element(np.nan), "NaN"),
        ("head.bias", lambda bias: bias[:-1], "has shape"),
        ("search.photos", None, "is missing"),
        ("search.styles", np.ravel, "must be a matrix"),
        ("backbones.0.weight", lambda _: np.full(2, np.inf, "f"), "infinite"),
        ("backbones.9.weight", lambda _: np.zeros(2, "f"), "is unexpected"),
    ],
)
def test_invalid_tensor_is_named(tmp_path, name, change, message):
    _, card, weights = (read_model if name.startswith(("fusion", "tcn")) else read_picture_model)()
    tensor = weights.pop(name, None)
    write_model(tmp_path / "m", card, weights | ({name: change(tensor)} if change else {}))
    with pytest.raises(ModelError, match=f"m: .*tensor '{name}' .*{message}"):
        read_any_model(tmp_path / "m")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"config": Config(width=4096, blocks=64, surroundings=128, tcn_mixer=256)}, "its config"),
        ({"labels": ("cat",) * 345}, "'cat' occurs 345 times"),
        ({"labels": ("", *map(str, range(344)))}, "label is empty"),
        ({"training": {"calibration_by_rule": {"min": "text"}}}, "damaged"),
    ],
)
def test_invalid_card_is_rejected_on_reading(tmp_path, change, message):
    _, card, weights = read_model()
    write_model(tmp_path / "m", replace(card, **change), weights)
    with pytest.raises(ModelError, match=message):
        read_model(tmp_path / "m")


def test_newer_picture_format_is_rejected(tmp_path):
    _, card, weights = read_picture_model()
    write_model(tmp_path / "m", replace(card, format=2), weights)
    with pytest.raises(ModelError, match="needs a newer strokewise"):
        read_picture_model(tmp_path / "m")


def test_nan_scores_are_never_ranked():
    ranker = Ranker(["a", "b"], 0.5, "version")
    with pytest.raises(ModelError, match="NaN scores"):
        ranker.rank_scores(np.array([[0.5, 0.5], [1, np.nan]], np.float32), ranker.build_query())
