"""Whole networks through the kernels, against the same networks on the references on a CPU."""

import copy

import pytest
import torch
from msgspec.structs import replace

from strokewise.kernels import dispatch
from strokewise.models.config import PRESETS
from strokewise.models.device_layout import make_device_layout
from strokewise.models.model_file import read_model
from strokewise.models.network import Network
from strokewise.sketches.io.readers import read_sketches
from strokewise.sketches.normalise import pack_sketches
from strokewise.sketches.sketch import Sketch

SMALL_SIZES = {"width": 16, "blocks": 1, "heads": 2, "feed_forward": 32, "dilations": (1, 4)}


@pytest.fixture
def batch(pytestconfig):
    examples = pytestconfig.rootpath / "examples"
    drawings = [next(read_sketches(examples / name)) for name in ("house.json", "star.json")]
    return pack_sketches([drawings[0], Sketch([[(3, 4)]]), drawings[1]])


@pytest.fixture(params=["default", "paper"])
def network(request):
    sizes = SMALL_SIZES | {
        "dropout": 0.0,
        "tcn_hidden": 32,
        "read_out": 16,
        "surroundings": 16,
        "tcn_mixer": 16,
    }
    return Network(replace(PRESETS[request.param], **sizes), class_count=7)


@pytest.fixture
def run_on_references(monkeypatch):
    def run(function, network, batch):
        with monkeypatch.context() as patch:
            patch.setattr(dispatch, "INTERPRETED", False)
            return function(copy.deepcopy(network).cpu(), make_device_layout(batch))

    return run


@pytest.fixture
def assert_scores_match_reference(batch, device, launches, run_on_references):
    @torch.no_grad()
    def check(network):
        expected = run_on_references(Network.__call__, network, batch)
        assert launches == []
        scores = network.to(device)(make_device_layout(batch, device)).cpu()
        torch.testing.assert_close(scores, expected, rtol=1e-3, atol=1e-7)
        layers = [name for name in network.get_projections() if ".decoder." not in name]
        assert launches.count("_causal_conv_kernel") == len(layers)
        assert launches.count("_attention_forward_kernel") == network.config.blocks
        assert launches.count("_fuse_kernel") == 1

    return check


def compute_gradients(network, layout):
    loss = sum(
        network.compute_logits(branch, layout).square().mean() for branch in ("transformer", "tcn")
    )
    loss.backward()
    return torch.cat(
        [
            parameter.grad.flatten().cpu()
            for parameter in network.parameters()
            if parameter.grad is not None
        ]
    )


def test_the_shipped_model_matches_the_references_in_one_launch_per_layer(
    assert_scores_match_reference,
):
    assert_scores_match_reference(Network.from_model(read_model()).freeze())


def test_both_presets_match_the_references_in_one_launch_per_layer(
    network, assert_scores_match_reference
):
    assert_scores_match_reference(network.freeze())


def test_gradients_of_both_presets_match_the_references(
    network, batch, device, launches, run_on_references
):
    expected = run_on_references(compute_gradients, network, batch)
    actual = compute_gradients(network.to(device), make_device_layout(batch, device))
    assert (actual - expected).norm() < 1e-3 * expected.norm()
    assert launches.count("_attention_backward_kernel") == network.config.blocks
    assert "_weight_gradient_kernel" in launches


def test_both_presets_compile_with_no_graph_break(network, batch, device, launches):
    torch.compiler.reset()
    network = network.freeze().to(device)
    with torch.no_grad():
        layout = make_device_layout(batch, device)
        scores = torch.compile(network, fullgraph=True, backend="aot_eager")(layout)
        compiled_launches = launches.copy()
        torch.testing.assert_close(scores, network(layout))
    assert launches == compiled_launches * 2 != []


def test_training_compiles_with_no_graph_break(network, batch, device, launches):
    torch.compiler.reset()
    network, layout = network.to(device), make_device_layout(batch, device)
    expected = compute_gradients(copy.deepcopy(network), layout)
    launches.clear()
    network.compute_logits = torch.compile(
        network.compute_logits, fullgraph=True, backend="aot_eager"
    )
    assert (compute_gradients(network, layout) - expected).norm() < 1e-3 * expected.norm()
    assert "_weight_gradient_kernel" in launches
