import re

import numpy as np
import pytest
import torch

from strokewise.inference.sample_inputs import make_sample_batch
from strokewise.kernels.attention import packed_attention
from strokewise.kernels.causal_conv import causal_conv
from strokewise.kernels.fusion import fuse, fuse_top_k
from strokewise.kernels.linear import linear
from strokewise.kernels.pooling import packed_pool
from strokewise.kernels.rasterize import rasterize
from strokewise.kernels.read_out import NormParameters, read_out
from strokewise.kernels.residual_block import residual_block
from strokewise.models.config import PRESETS
from strokewise.models.device_layout import make_device_layout
from strokewise.models.layout import make_padded_layout
from strokewise.models.network import Network
from strokewise.sketches.batch import PackedBatch
from tests.manual import ROOT, read_code_blocks

ones = torch.ones
POSITION, OFFSETS = torch.tensor([0, 1, 2, 0, 1]), torch.tensor([0, 3, 5])
VALID_ARGUMENTS = {
    causal_conv: (ones(5, 8), ones(6, 3, 8), ones(6), POSITION, 1, True, ones(5, 6)),
    residual_block: (
        ones(5, 8),
        ones(6, 3, 8),
        ones(6),
        ones(4, 1, 6),
        ones(4),
        POSITION,
        1,
        ones(5, 4),
    ),
    packed_attention: (ones(5, 24), ones(5, 2), OFFSETS, ones(2), 3),
    packed_pool: (ones(5, 8), OFFSETS),
    read_out: (ones(5, 8), ones(6, 1, 8), ones(6), OFFSETS, NormParameters(*ones(4, 12), 1e-5)),
    linear: (ones(5, 8), ones(6, 8), ones(6), True, ones(5, 6)),
    fuse: (ones(2, 4), ones(2, 4), "frank", ones(3)),
    fuse_top_k: (ones(2, 4), ones(2, 4), "frank", ones(3), 2),
    rasterize: (ones(3, 5), OFFSETS, 8, 1.0, 1.0),
}


@pytest.mark.parametrize("operator", VALID_ARGUMENTS, ids=lambda operator: operator.__name__)
def test_each_tensor_of_another_rank_or_type_is_named(operator):
    arguments = VALID_ARGUMENTS[operator]
    operator(*arguments)
    for index, argument in enumerate(arguments):
        if isinstance(argument, torch.Tensor):
            prefix = f"{operator.__name__}: {operator.__code__.co_varnames[index]}"
            with pytest.raises(ValueError, match=rf"{prefix} has shape \[1, "):
                operator(*arguments[:index], argument[None], *arguments[index + 1 :])
            with pytest.raises(TypeError, match=f"{prefix} is a ndarray"):
                operator(*arguments[:index], argument.numpy(), *arguments[index + 1 :])


def test_residual_is_not_broadcast():
    with pytest.raises(ValueError, match=r"residual has shape \[1, 6\]; expected \[5, 6\]"):
        causal_conv(ones(5, 8), ones(6, 3, 8), None, POSITION, residual=ones(1, 6))


@pytest.mark.parametrize("offsets", [[], [0], [0, 3], [1, 5], [0, 3, 3, 5], [0, 4, 2, 5]])
def test_offsets_must_cover_the_points(offsets):
    for run_operator in (
        lambda: packed_pool(ones(5, 8), torch.tensor(offsets)),
        lambda: packed_attention(ones(5, 24), ones(5, 2), torch.tensor(offsets), ones(2), 3),
        lambda: make_device_layout(PackedBatch(np.zeros((5, 3), "f"), np.array(offsets))),
    ):
        with pytest.raises(ValueError, match="from 0 to the point count, 5"):
            run_operator()


def test_network_names_a_wrong_argument():
    network, batch = Network(PRESETS["small"], 2).freeze(), make_sample_batch()
    layout = make_device_layout(batch)
    for run_network, message in [
        (lambda: network(ones(2, 9, 3)), "layout is a Tensor; expected a Layout"),
        (lambda: network(make_padded_layout(batch)), "points is a ndarray"),
        (lambda: network(layout._replace(points=layout.points.T)), r"expected \[3, points\]"),
        (lambda: network.compute_logits("fusion", layout), "expected one of transformer, tcn"),
        (lambda: network.fusion(ones(2, 9), ones(2, 9)), r"transformer head: .* \[2, 9\]"),
        (
            lambda: network.transformer(ones(5, 96), layout),
            r"position has shape .*; expected \[5\]",
        ),
        (lambda: make_device_layout([batch]), "batch is a list; expected a PackedBatch"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            run_network()


def test_examples_of_the_network_page_run(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec("".join(read_code_blocks("docs/network.md", "python")), {})
    assert "'umbrella'" in capsys.readouterr().out
    (message,) = read_code_blocks("docs/network.md", "text")
    with pytest.raises(ValueError, match=re.escape(message.strip())):
        causal_conv(ones(5, 64), ones(6, 3, 128), None, POSITION)
