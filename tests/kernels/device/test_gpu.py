"""Tests that need a real GPU: the engine's CUDA graphs, and training in bfloat16."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from strokewise import Recognizer, teach
from strokewise.inference.cuda_runner import GRAPH_POINT_COUNTS, GRAPH_POINTS_PER_SKETCH, GpuRunner
from strokewise.inference.cuda_stage import GpuStage
from strokewise.inference.sample_inputs import make_sample_batch
from strokewise.kernels.dispatch import INTERPRETED
from strokewise.models.device_layout import make_device_layout
from strokewise.models.model_file import read_model
from strokewise.models.network import Network
from strokewise.models.stages import STAGES
from strokewise.sketches.batch import PackedBatch
from strokewise.training.data.augmentation import generate_random_walks
from strokewise.training.data.splits import DataSource
from strokewise.training.recipe import PRESETS, apply_overrides
from strokewise.training.trainer import train_stroke_model
from tests.synthetic_data import TINY_NETWORK, draw_sketches, write_classes

pytestmark = pytest.mark.skipif(INTERPRETED, reason="needs a GPU")


@pytest.fixture(scope="module")
def runner():
    return GpuRunner(read_model())


@pytest.fixture(scope="module")
def batch():
    return PackedBatch.concatenate(
        [make_sample_batch(), generate_random_walks(60, np.random.default_rng(0))]
    )


@pytest.fixture(scope="module")
def expected(batch):
    return Network.from_model(read_model()).freeze()(make_device_layout(batch)).numpy()


def assert_close(scores, expected):
    np.testing.assert_allclose(scores, expected, rtol=0, atol=5e-3)


def sample_batches(batch):
    """Row indices that reach every size of graph, and more than the largest holds."""
    rng = np.random.default_rng(0)
    point_counts = [1, 1, *GRAPH_POINT_COUNTS, 3 * GRAPH_POINT_COUNTS[-1]]
    mean_length = max(batch.lengths.mean(), GRAPH_POINTS_PER_SKETCH)
    return [rng.integers(len(batch), size=1 + int(0.85 * n / mean_length)) for n in point_counts]


def test_any_batch_from_any_thread_gets_the_same_scores(runner, batch, expected):
    unbatched = np.concatenate(
        [runner.compute_scores(batch.take(np.array([i]))) for i in range(len(batch))]
    )
    assert_close(unbatched, expected)
    samples = sample_batches(batch) * 3
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda rows: runner.compute_scores(batch.take(rows)), samples))
    for rows, scores in zip(samples, answers, strict=True):
        np.testing.assert_allclose(scores, unbatched[rows], rtol=0, atol=1e-3)


def test_no_request_launches_or_captures(runner, batch, expected, launches):
    for rows in sample_batches(batch):
        assert_close(runner.compute_scores(batch.take(rows)), expected[rows])
        scores, classes = runner.select_top_k(batch.take(rows))
        assert_close(scores, np.take_along_axis(expected[rows], classes, 1))
        assert_close(scores[:, 0], expected[rows].max(1))
    assert launches == []


def test_a_runner_serves_while_another_one_loads(runner, batch, expected):
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(GpuRunner, read_model(), f"cuda:{torch.cuda.device_count() - 1}")
        while not loading.done():
            assert_close(runner.compute_scores(batch), expected)
    assert_close(loading.result().compute_scores(batch), expected)


def test_separately_run_stages_give_the_same_scores(batch, expected):
    tensors = {"points": batch.points, "offsets": batch.offsets}
    for name, (inputs, output) in STAGES.items():
        tensors[output] = GpuStage(read_model(), name)(*map(tensors.get, inputs))
        assert tensors[output].is_cuda
    assert_close(tensors["scores"].numpy(force=True), expected)


def assert_classifies_arrows(recognizer):
    sketches = draw_sketches(["left", "right", "up", "down"], 10, 1)
    answers = zip(recognizer.classify_many(sketches), sketches, strict=True)
    assert np.mean([answer[0].label == sketch.label for answer, sketch in answers]) >= 0.9


def test_a_taught_model_runs(tmp_path):
    assert_classifies_arrows(
        teach(draw_sketches(["left", "right", "up", "down"], 5, 0), tmp_path / "m")
    )


def test_training_learns_and_is_deterministic(tmp_path):
    source = DataSource(write_classes(tmp_path / "arrows", 30))
    recipe = apply_overrides(
        PRESETS["default"], {"network": TINY_NETWORK, "schedule": {"least_steps": 150}}
    )
    for name in ("first", "second"):
        train_stroke_model(source, tmp_path / name, recipe)
    assert (
        read_model(tmp_path / "first").card.version == read_model(tmp_path / "second").card.version
    )
    assert_classifies_arrows(Recognizer.load(tmp_path / "first"))
