"""Training steps as CUDA graphs, which need a real GPU."""

import pytest
import torch

from strokewise.kernels.dispatch import INTERPRETED
from strokewise.training import cuda_graph
from strokewise.training.data.dataset import load_dataset
from strokewise.training.data.splits import DataSource
from strokewise.training.distributed import init_distributed
from strokewise.training.recipe import PRESETS, apply_overrides
from strokewise.training.run import TrainingRun
from strokewise.training.trainer import build_network, train_network
from tests.synthetic_data import TINY_NETWORK, write_classes

pytestmark = pytest.mark.skipif(INTERPRETED, reason="needs a GPU")


def test_replayed_steps_give_the_weights_of_eager_steps(tmp_path, monkeypatch, launches):
    dataset = load_dataset(DataSource(write_classes(tmp_path / "arrows", 30)))
    schedule = {"epochs": 1, "least_steps": 20, "joint": True}
    recipe = apply_overrides(PRESETS["default"], {"network": TINY_NETWORK, "schedule": schedule})

    def run_training(name):
        launches.clear()
        (tmp_path / name).mkdir()
        network = build_network(recipe, dataset)
        with init_distributed("cuda") as ranks:
            train_network(TrainingRun(dataset, recipe, tmp_path / name, ranks), network)
        return network.state_dict(), len(launches)

    actual, replayed_launch_count = run_training("replayed")
    monkeypatch.setattr(cuda_graph, "EAGER_STEP_COUNT", 20)
    expected, eager_launch_count = run_training("eager")
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert replayed_launch_count < eager_launch_count
