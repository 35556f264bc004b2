"""Trains briefly, in one process or under torchrun, and saves rank 0's results."""

import sys
from pathlib import Path

import torch

from strokewise.training import loop, objectives
from strokewise.training.data import loader
from strokewise.training.data.dataset import load_dataset
from strokewise.training.data.splits import DataSource
from strokewise.training.distributed import init_distributed
from strokewise.training.recipe import PRESETS, apply_overrides
from strokewise.training.run import TrainingRun
from strokewise.training.step import train_on_batch
from strokewise.training.trainer import build_network

data, directory = map(Path, sys.argv[1:])
directory.mkdir(exist_ok=True)
tiny_network = {
    "width": 32,
    "blocks": 1,
    "heads": 2,
    "dilations": [1, 2],
    "read_out": 32,
    "dropout": 0,
}


def train_briefly(preset, stage, step_count, distributed):
    schedule = {"epochs": 0.1, "least_steps": step_count, "precision": "float32"}
    recipe = apply_overrides(PRESETS[preset], {"network": tiny_network, "schedule": schedule})
    run = TrainingRun(load_dataset(DataSource(data)), recipe, directory, distributed)
    objective = objectives.build_objective(build_network(recipe, run.dataset), stage, recipe)
    loop.train_stage(run, stage, objective)
    loop.recompute_batch_norm_stats(run, objective)
    return run, objective


with init_distributed() as distributed:
    # The paper's network has no batch norm, so ranks must agree to within rounding.
    run, paper_objective = train_briefly("paper", "tcn", 8, distributed)
    result = {
        "ranks": distributed.world_size,
        "validation": loop.compute_validation_metrics(run, paper_objective),
    }
    loader.MAX_MICROBATCH_POINTS = (
        50 if distributed.world_size > 1 else 10**6
    )  # and so must microbatches
    train_on_batch(
        run, distributed.wrap_ddp(paper_objective), [], 0, *next(run.dataset.train.iter_batches(32))
    )
    loader.MAX_MICROBATCH_POINTS = 10**6
    result["gradients"] = [parameter.grad for parameter in paper_objective.parameters()]
    result["weights"] = paper_objective.state_dict()
    result["default"] = loop.compute_validation_metrics(
        *train_briefly("default", "transformer", 80, distributed)
    )
    if distributed.is_rank_zero:
        torch.save(result, directory / "result")

thread_names = [name.read_text() for name in Path("/proc/self/task").glob("*/comm")]
assert not any("gloo" in name for name in thread_names), "such a thread may abort the exit"
