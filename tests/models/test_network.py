import numpy as np
import pytest
import torch
from msgspec.structs import replace

from benchmarks.baselines.stock import TorchBaseline
from strokewise import Sketch
from strokewise.inference.sample_inputs import make_sample_batch
from strokewise.models import layout
from strokewise.models.attention import Attention
from strokewise.models.augmenter import compute_steps
from strokewise.models.config import PRESETS
from strokewise.models.device_layout import make_device_layout
from strokewise.models.model_file import ModelCard, read_model, write_model
from strokewise.models.network import Network
from strokewise.models.pooling import pool_sketches
from strokewise.sketches.normalise import pack_sketches


@pytest.fixture(params=PRESETS)
def network(request):
    torch.manual_seed(0)
    network = Network(replace(PRESETS[request.param], blocks=2, dilations=(1, 2, 4)), 6)
    with torch.no_grad():
        for _ in range(30):  # gives the batch norms non-trivial running statistics
            network(make_device_layout(make_sample_batch()))
    return network.eval()


@torch.no_grad()
def test_a_sketch_scores_the_same_alone_and_packed(network, monkeypatch):
    monkeypatch.setattr(layout, "BUCKET_OVERHEAD_PAIRS", 200)
    batch = make_sample_batch()
    assert len(make_device_layout(batch).buckets) > 2
    unbatched = torch.cat(
        [network(make_device_layout(batch.take(np.array([index])))) for index in range(len(batch))]
    )
    torch.testing.assert_close(network(make_device_layout(batch)), unbatched, atol=1e-5, rtol=1e-4)


@torch.no_grad()
def test_the_saved_network_equals_one_in_stock_layers(network, tmp_path):
    write_model(
        tmp_path / "m",
        ModelCard(network.config, tuple("abcdef"), "frank", 0),
        network.export_weights(),
    )
    actual = Network.from_model(read_model(tmp_path / "m"))(make_device_layout(make_sample_batch()))
    np.testing.assert_allclose(
        TorchBaseline(tmp_path / "m").compute_scores(make_sample_batch()), actual, atol=1e-4
    )
    torch.testing.assert_close(
        actual, network(make_device_layout(make_sample_batch())), atol=1e-2, rtol=0
    )


def test_gradients_through_padding_pass_gradcheck():
    torch.manual_seed(0)
    batch_layout = make_device_layout(
        pack_sketches(
            [Sketch([[(0, 0), (4, 9), (9, 0)]]), Sketch([[(0, 0)]]), Sketch([[(0, 0), (1, 1)]])]
        )
    )
    attention = Attention(batch_layout, torch.tensor([2.0, 0.0]), by_distance=True)
    qkv = torch.randn(len(batch_layout.position), 12, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: pool_sketches(attention(x), batch_layout), qkv)


def test_the_papers_input_is_steps_and_a_pen_bit_after_a_start_token():
    corner = Sketch([[(0, 0), (10, 0)], [(10, 10), (0, 10)]])
    expected_steps = [[0, 0, 0], [2, 0, 1], [0, 2, 0], [-2, 0, 1]]
    assert (
        compute_steps(make_device_layout(pack_sketches([corner, corner]))).T.tolist()
        == expected_steps + expected_steps
    )


def test_the_paper_preset_has_the_papers_shape():
    network = Network(PRESETS["paper"], 345)
    assert [len(layer.weight) for layer in network.augmenter.encoder] == [16, 32, 64, 128]
    assert [len(layer.weight) for layer in network.augmenter.decoder] == [64, 32, 16, 3]
    assert (len(network.transformer.blocks), len(network.transformer.slopes)) == (10, 8)
    assert [block.second.dilation for block in network.tcn.blocks] == [1, 2, 4, 8, 16] * 3
    assert {block.second.weight.shape for block in network.tcn.blocks} == {(128, 5 * 128)}
    angle = 3 / 10000 ** (4 / 128)  # eq. 6 and 7, at i = 3 and j = 2
    assert network.transformer.sinusoids[2, 4:6].tolist() == pytest.approx(
        [np.sin(angle), np.cos(angle)]
    )
