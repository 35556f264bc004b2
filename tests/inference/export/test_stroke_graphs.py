import numpy as np
import onnx
import pytest
import torch
from msgspec.structs import replace

from strokewise.common.errors import ModelError
from strokewise.inference.cpu_runner import CpuRunner
from strokewise.inference.export import cache, shipped_traces
from strokewise.inference.export.cache import load_stroke_graphs, load_traces
from strokewise.inference.export.folding import fold_norms
from strokewise.inference.export.shipped_traces import SHIPPED_PRESETS, read_shipped_trace
from strokewise.inference.export.stroke_graphs import build_stroke_graphs
from strokewise.inference.sample_inputs import make_sample_batch
from strokewise.kernels.fusion_rules import RULES
from strokewise.models.config import PRESETS
from strokewise.models.device_layout import make_device_layout
from strokewise.models.model_file import BUNDLED_MODELS, Model, ModelCard, read_model
from strokewise.models.network import Network
from strokewise.training.recipe import apply_overrides
from tests.synthetic_data import TINY_NETWORK


def check_random_model(config, rule, seed, path):
    """Compares the CPU engine with PyTorch, on random weights and norms."""
    torch.manual_seed(seed)
    weights = {
        name: (tensor + 0.1 * torch.rand(tensor.shape) * (tensor.ndim == 1)).numpy()
        for name, tensor in Network(config, 4).state_dict().items()
    }
    model = Model(path, ModelCard(config, tuple("abcd"), rule, 0, version=rule), weights)
    expected = Network.from_model(model).freeze()(make_device_layout(make_sample_batch()))
    scores = CpuRunner(load_stroke_graphs(model), 1).compute_scores(make_sample_batch())
    np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("preset", "rule"),
    [*((preset, "yager") for preset in SHIPPED_PRESETS), *(("small", rule) for rule in RULES)],
)
def test_shipped_traces_match_the_network(preset, rule, tmp_path, monkeypatch):
    monkeypatch.setenv("STROKEWISE_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "build_in_subprocess", None)
    check_random_model(replace(PRESETS[preset], dropout=0.3), rule, 0, tmp_path)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_other_config_is_traced_once_for_any_weights(preset, tmp_path, monkeypatch):
    config = apply_overrides(PRESETS[preset], TINY_NETWORK)
    for seed in range(2):
        check_random_model(config, "yager", seed, tmp_path)
        monkeypatch.setattr(cache, "build_in_subprocess", None)


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_bundled_models_have_shipped_traces(name):
    assert read_shipped_trace(read_model(name).card.config)


def test_shipped_traces_are_ignored_after_a_change_to_traced_code(tmp_path, monkeypatch):
    for name in "models", "inference":
        (tmp_path / name).symlink_to(shipped_traces.PACKAGE_DIRECTORY / name)
    (shipped_traces.PACKAGE_DIRECTORY / "kernels").copy_into(tmp_path)
    monkeypatch.setattr(shipped_traces, "PACKAGE_DIRECTORY", tmp_path)
    (tmp_path / "kernels" / "pooling_triton.py").write_text("")
    assert read_shipped_trace("yager")
    (tmp_path / "kernels" / "pooling.py").write_text("")
    assert read_shipped_trace("yager") is None


def test_folded_weights_match_the_frozen_network():
    model = read_model()
    expected, actual = Network.from_model(model).freeze().state_dict(), fold_norms(model.weights)
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        np.testing.assert_allclose(actual[name], tensor, rtol=1e-5, atol=1e-5)


def test_int8_graphs_that_disagree_with_float32_are_refused():
    model = read_model("small")
    ranges = {name: value / 100 for name, value in model.weights.items() if "input_range" in name}
    with pytest.raises(ModelError, match="disagrees with the float32 reference"):
        build_stroke_graphs(model._replace(weights=model.weights | ranges), load_traces(model))


def test_every_calibrated_projection_runs_in_int8():
    model = read_model()
    projections = Network.from_model(model).get_projections().values()
    graph = onnx.load_from_string(build_stroke_graphs(model, load_traces(model))["branches"]).graph
    int8_count = sum(node.op_type == "QGemm" for node in graph.node)
    assert int8_count == sum(bool(layer.input_range.any()) for layer in projections) > 0
