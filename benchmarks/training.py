"""Measures training's speed against a plain loop, and its memory as the data grows.

python -m benchmarks.training DATA [--rows 100000 5000000]
"""

import argparse
import sys
import tempfile
from itertools import count, islice
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.baselines.stock import StockNetwork, pad_batch
from benchmarks.command_line import STROKEWISE_EXECUTABLE, measure_peak_megabytes, write_rows
from benchmarks.harness import (
    ResultRow,
    format_spread,
    make_ratio_row,
    print_results,
    time_interleaved,
)
from strokewise import read_sketches
from strokewise.training import objectives, optimizers
from strokewise.training.data.dataset import load_dataset
from strokewise.training.data.loader import sample_training_batch
from strokewise.training.data.splits import DataSource, find_split_directory
from strokewise.training.distributed import init_distributed
from strokewise.training.recipe import Recipe
from strokewise.training.run import TrainingRun
from strokewise.training.step import train_on_batch
from strokewise.training.trainer import build_network

STEP_COUNT = 2  # per round
BASELINE_BUCKET_COUNT = 8  # groups of similar length, each padded separately


def compute_baseline_loss(stock, batch, classes):
    logits = stock.compute_logits(*map(torch.from_numpy, pad_batch(batch)))
    return sum(F.cross_entropy(branch, torch.from_numpy(classes)) for branch in logits)


def measure_speed(data, round_count=5):
    """Both branches take a step on 256 drawings. The baseline skips augmentation and norms."""
    recipe, dataset = Recipe(), load_dataset(DataSource(data))
    batch_size, steps, rng = recipe.schedule.batch_size, count(), np.random.default_rng(0)
    stock = StockNetwork().requires_grad_()
    adam = torch.optim.AdamW(stock.parameters(), 1e-5)

    def train_baseline():
        for _ in range(STEP_COUNT):
            batch, classes = dataset.train.take(rng.integers(len(dataset.train), size=batch_size))
            for rows in np.array_split(np.argsort(batch.lengths), BASELINE_BUCKET_COUNT):
                with run.autocast():
                    loss = compute_baseline_loss(stock, batch.take(rows), classes[rows])
                loss.backward()
            adam.step()
            adam.zero_grad()

    with init_distributed() as distributed:
        run = TrainingRun(dataset, recipe, Path(), distributed)
        network = build_network(recipe, dataset)
        modules = [
            objectives.build_objective(network, stage, recipe)
            for stage in objectives.list_stages(network.config)
        ]
        stages = [
            (
                module.to(distributed.device),
                optimizers.build_optimizers(module, recipe.schedule, distributed.has_bfloat16),
            )
            for module in modules
        ]

        def train_strokewise():
            for module, stage_optimizers in stages * STEP_COUNT:
                batch = sample_training_batch(
                    dataset, batch_size, next(steps), (0, 0), recipe.augmentation
                )
                train_on_batch(run, module, stage_optimizers, 1e-3, *batch)

        times = time_interleaved(
            {"ours": train_strokewise, "plain": train_baseline}, round_count + 1
        )
    rates, baseline_rates = (
        STEP_COUNT * batch_size / times[name][1:] for name in ("ours", "plain")
    )
    cells = (
        format_spread(rates, 0, "/s"),
        f"{format_spread(baseline_rates, 0, '/s')}, padded by length",
    )
    title = f"Drawings through both branches, {torch.get_num_threads()} thread(s)"
    return make_ratio_row(title, *cells, rates / baseline_rates, 2)


def measure_memory(data, sizes):
    """For each row count in `sizes`, cache the rows and train each branch for 40 steps."""
    sketches = list(islice(read_sketches(find_split_directory(data, "train") or data), 0, None, 50))
    peaks = []
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "brief.toml").write_text("[schedule]\nepochs = 1e-9\nleast_steps = 40\n")
        write_rows(directory / "held.ndjson", sketches[::10], 256)
        for row_count in sizes:
            write_rows(directory / "rows.ndjson", sketches, row_count)
            options = [
                f"--{flag}={directory / file_name}"
                for flag, file_name in (
                    ("out", "m"),
                    ("config", "brief.toml"),
                    ("validation", "held.ndjson"),
                )
            ]
            cache = f"STROKEWISE_CACHE={directory}"
            peaks.append(
                measure_peak_megabytes(
                    "env",
                    cache,
                    STROKEWISE_EXECUTABLE,
                    "train",
                    directory / "rows.ndjson",
                    *options,
                )
            )
            print(f"{row_count:,} rows: {peaks[-1]:.0f} MB", file=sys.stderr)
    small_peak, large_peak = peaks
    baseline = f"{small_peak:,.0f} MB at {sizes[0]:,}"
    title = f"Memory of `train`, {sizes[1]:,} drawings"
    return ResultRow(
        title,
        f"{large_peak:,.0f} MB",
        baseline,
        f"{large_peak / small_peak:.2f}x",
        "flat",
        large_peak < 1.2 * small_peak,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="Quick, Draw!'s 345 classes")
    parser.add_argument("--rows", type=int, nargs=2, default=[100_000, 5_000_000])
    arguments = parser.parse_args()
    print_results([measure_speed(arguments.data), measure_memory(arguments.data, arguments.rows)])
