import subprocess
import sys

import numpy as np
import pytest
import torch

from strokewise import Sketch, read_sketches
from strokewise.common.errors import ModelError
from strokewise.inference.engine import Engine
from strokewise.inference.sample_inputs import check_agreement, make_sample_batch
from strokewise.inference.stage_runner import load_stage
from strokewise.kernels.fusion import fuse
from strokewise.models.model_file import read_model
from strokewise.models.network import Network
from strokewise.models.stages import STAGES
from strokewise.sketches.batch import PackedBatch
from strokewise.sketches.normalise import pack_sketches
from strokewise.training.calibration import compute_branch_logits


@pytest.fixture(scope="module")
def engine():
    return Engine.load()


@pytest.fixture(scope="module")
def mixed_batch(examples):
    """Sketches from one point up to the network's point limit."""
    rng = np.random.default_rng(0)
    scribbles = [Sketch([rng.random((n, 2))]) for n in (2, 15, 16, 17, 33, 90, 130, 300, 5000)]
    return PackedBatch.concatenate(
        [pack_sketches([*scribbles, *read_sketches(examples)]), make_sample_batch()]
    )


def score_individually(engine, batch):
    return np.concatenate(
        [engine.compute_scores(batch.take(np.array([n]))) for n in range(len(batch))]
    )


def test_scores_do_not_depend_on_the_batch(engine, mixed_batch):
    order = np.random.default_rng(0).integers(len(mixed_batch), size=60)
    np.testing.assert_allclose(
        engine.compute_scores(mixed_batch.take(order)),
        score_individually(engine, mixed_batch)[order],
        atol=1e-3,
    )


def test_chained_stages_match_the_engine(engine, mixed_batch):
    tensors = {"points": mixed_batch.points, "offsets": mixed_batch.offsets}
    for name, (inputs, output) in STAGES.items():
        tensors[output] = load_stage(read_model(), name, 1, "cpu").run(*map(tensors.get, inputs))
    np.testing.assert_allclose(tensors["scores"], engine.compute_scores(mixed_batch), atol=1e-3)


def test_int8_keeps_float32_accuracy_and_is_batch_invariant(engine, real_data_directory):
    sketches = list(read_sketches(real_data_directory / "quickdraw" / "validation"))
    batch = pack_sketches(sketches)
    classes = [engine.ranker.labels.index(sketch.label) for sketch in sketches]
    network = Network.from_model(read_model()).freeze()

    expected = fuse(
        *compute_branch_logits(network, batch), network.fusion.rule, network.fusion.calibration
    )
    scores = engine.compute_scores(batch)
    assert (
        np.mean(scores.argmax(1) == classes)
        >= np.mean(expected.numpy().argmax(1) == classes) - 0.003
    )
    np.testing.assert_allclose(
        score_individually(engine, batch.take(np.arange(0, 5000, 10))), scores[:5000:10], atol=1e-3
    )


@pytest.mark.parametrize("corrupt_scores", [np.flipud, lambda scores: scores * np.nan])
def test_agreement_check_rejects_wrong_scores(engine, corrupt_scores):
    scores = engine.compute_scores(make_sample_batch())
    with pytest.raises(ModelError, match="disagrees"):
        check_agreement(corrupt_scores(scores), scores, "CPU")


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU engine imports torch")
def test_cached_engine_imports_no_torch_numba_or_onnx(engine):
    program = (
        "import sys, strokewise as s; s.Recognizer.load().classify(s.Sketch([[(0, 0), (1, 1)]]));"
        "print({'torch', 'numba', 'onnx'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
