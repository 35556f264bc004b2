"""`GpuRunner`'s padding and launches, which the interpreter runs without CUDA graphs."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from torch.utils._python_dispatch import TorchDispatchMode

from strokewise.common.errors import InputError, ModelError
from strokewise.inference import cuda_runner, cuda_stage
from strokewise.inference.cuda_runner import GpuRunner, run_padded_pass
from strokewise.inference.cuda_stage import GpuStage
from strokewise.inference.engine import Engine
from strokewise.inference.ranking import Ranker
from strokewise.inference.sample_inputs import make_sample_batch
from strokewise.kernels import dispatch
from strokewise.models.config import PRESETS
from strokewise.models.device_layout import make_device_layout
from strokewise.models.model_file import ModelCard, read_model, write_model
from strokewise.models.network import Network
from strokewise.models.stages import STAGES

# Padding rows are uninitialized, and may hold NaN.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SIZES = {"width": 16, "blocks": 1, "heads": 1, "feed_forward": 16, "dilations": (2,)}
SIZES |= {"tcn_hidden": 16, "read_out": 16, "surroundings": 0, "tcn_mixer": 16}
CLASS_COUNT = 12


class OperatorLog(TorchDispatchMode):
    """Records the operators outside this project that launch a kernel: all but views."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace != "strokewise" and not operator.is_view:
            self.names.append(str(operator))
        return operator(*args, **kwargs or {})


@pytest.fixture
def batch():
    """A star, a house, a zigzag and a dot."""
    return make_sample_batch().take(np.array([1, 2, 5, 6]))


@pytest.fixture
def make_model(tmp_path, monkeypatch):
    for module in (cuda_runner, cuda_stage):
        monkeypatch.setattr(
            module, "make_sample_batch", lambda: make_sample_batch().take(np.array([1]))
        )

    def make(preset="default", outline=False):
        config = replace(PRESETS[preset], **SIZES)
        network = Network(config, CLASS_COUNT, has_outline=outline)
        network.fusion.calibration[:2] = 8  # or untrained scores would all be nearly equal
        labels = tuple(map(str, range(CLASS_COUNT)))
        card = ModelCard(config, labels, "frank", threshold=0.0, outline=outline)
        write_model(tmp_path / "model", card, network.export_weights())
        return read_model(tmp_path / "model")

    return make


@pytest.fixture
def compute_expected(monkeypatch):
    def compute(model, batch):
        with monkeypatch.context() as patch:
            patch.setattr(dispatch, "INTERPRETED", False)
            return Network.from_model(model).freeze()(make_device_layout(batch)).numpy()

    return compute


def test_a_pass_of_the_default_network_takes_at_most_35_launches(
    device, batch, launches, compute_expected
):
    model, batch = read_model(), batch.take(np.array([1]))
    assert model.card.config == PRESETS["default"]
    network = Network.from_model(model).freeze().to(device).halve_weights()
    offsets = torch.tensor(batch.offsets, device=device).int()
    points = torch.tensor(batch.points, device=device)
    with OperatorLog() as log:
        scores, classes = run_padded_pass(network, "select_top_k", None, offsets, points)
    assert log.names == []
    assert 0 < len(launches) <= 35
    expected = compute_expected(model, batch)[0]
    assert classes[0, 0] == expected.argmax()
    np.testing.assert_allclose(scores[0].cpu(), expected[classes[0].cpu()], rtol=0, atol=5e-3)


@pytest.mark.parametrize(("preset", "outline"), [("default", True), ("paper", False)])
def test_a_batch_is_split_and_padded_to_the_graphs(
    device, batch, make_model, compute_expected, preset, outline
):
    model = make_model(preset, outline)
    runner = GpuRunner(model, device.type, ["scores"], graph_point_counts=(32, 96))
    np.testing.assert_allclose(
        runner.compute_scores(batch), compute_expected(model, batch), atol=5e-3
    )


def test_gpu_stages_keep_only_their_weights_and_chain_to_the_scores(
    device, batch, make_model, compute_expected
):
    model, batch = make_model(outline=True), batch.take(np.array([1, 3, 3]))
    tensors = {"points": batch.points, "offsets": batch.offsets}
    for name, (inputs, output) in STAGES.items():
        stage = GpuStage(model, name, device.type, graph_point_counts=(32, 64))
        assert {key.partition(".")[0] for key, _ in stage.network.named_parameters()} == {name}
        tensors[output] = stage(*map(tensors.get, inputs))
    np.testing.assert_allclose(tensors["scores"].cpu(), compute_expected(model, batch), atol=5e-3)


def test_embeddings_and_top_k_agree_with_the_scores(device, batch, make_model, compute_expected):
    model, batch = make_model(), batch.take(np.array([1, 3]))
    runner = GpuRunner(model, device.type, ["select_top_k"], graph_point_counts=[96])
    expected, embeddings = compute_expected(model, batch), runner.compute_embeddings(batch)
    np.testing.assert_allclose(runner.run_fusion(*embeddings), expected, atol=5e-3)
    scores, classes = runner.select_top_k(batch)
    np.testing.assert_allclose(scores, np.take_along_axis(expected, classes, 1), atol=5e-3)
    np.testing.assert_allclose(scores, -np.sort(-expected)[:, : cuda_runner.GRAPH_TOP_K], atol=5e-3)


def test_the_engine_selects_on_the_device_unless_a_query_needs_every_score(
    device, batch, make_model, monkeypatch
):
    model, batch = make_model(), batch.take(np.array([1]))
    runner = GpuRunner(model, device.type, [])
    scores = runner.compute_scores(batch)
    ranker = Ranker(model.card.labels, float(scores.max()) * 0.99, "version")
    monkeypatch.setattr(runner, "compute_scores", Mock(return_value=scores))
    for choices in ({"top_k": 3}, {"top_k": 11}, {"exclude": ["1"]}, {"target": "2"}):
        query = ranker.build_query(**choices)
        (actual,), (expected,) = (
            Engine(runner, ranker).classify_batch(batch, query),
            ranker.rank_scores(scores, query),
        )
        assert [label for label, _ in actual] == [label for label, _ in expected]
        assert dict(actual) == pytest.approx(dict(expected), abs=1e-6)
        assert (actual.accepted, actual.target_score) == (True, expected.target_score)
        assert runner.compute_scores.called == (choices != {"top_k": 3})
        runner.compute_scores.reset_mock()


def test_a_sketch_that_fits_no_graph_is_rejected(device, make_model):
    runner = GpuRunner(make_model(), device.type, [], graph_point_counts=[32])
    with pytest.raises(InputError, match=r"sketch 0 has \d+ points; .* at most 31"):
        runner.compute_scores(make_sample_batch())


def test_a_wrong_kernel_fails_the_first_use_check(device, make_model, monkeypatch):
    monkeypatch.setattr("strokewise.models.network.linear", lambda x, w, _: -x @ w.T.float())
    with pytest.raises(ModelError, match="the GPU engine disagrees"):
        GpuRunner(make_model(), device.type, [])
