"""Reproduces the paper's tables 1 and 2 (fusion and baselines) and 3 (ablation)."""

import math
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_sequence, pad_packed_sequence

from strokewise.common.arrays import AnyArray
from strokewise.common.errors import InputError
from strokewise.common.tables import format_table
from strokewise.models.augmenter import STEP_FEATURE_COUNT, compute_steps
from strokewise.models.config import BRANCHES
from strokewise.models.device_layout import make_device_layout
from strokewise.models.layout import Layout
from strokewise.models.network import Network
from strokewise.models.projection import Projection
from strokewise.training import objectives
from strokewise.training.calibration import run_in_chunks
from strokewise.training.data.dataset import Dataset, load_dataset
from strokewise.training.data.memmap import MemmapDrawings
from strokewise.training.data.splits import DataSource
from strokewise.training.distributed import init_distributed
from strokewise.training.evaluation.cross_validation import split_stroke_folds
from strokewise.training.evaluation.evaluator import compute_ablation_scores
from strokewise.training.evaluation.metrics import TOP_K_VALUES, Report, TopKAccuracy
from strokewise.training.loop import train_stage
from strokewise.training.objectives import AugmentedTransformer, ClassificationObjective
from strokewise.training.recipe import Recipe, apply_overrides
from strokewise.training.run import TrainingRun, lock_run_directory
from strokewise.training.trainer import build_network

FOLD_COUNT = 5
# Blocks, skips and augmenter, in the order of table 3.
ABLATIONS = [
    (blocks, skips, augmenter)
    for augmenter, blocks, skips in product((False, True), (5, 10), (False, True))
]
# Relative time budgets. Concatenation trains two branches at once.
TIME_WEIGHTS = {"augmenter": 0.2, "transformer": 1.0, "tcn": 1.0, "concatenation": 2.0, "rnn": 1.0}
ABLATION_TIME_WEIGHT = 0.3
LATENCY_SAMPLE_COUNT = 100

RNN_WIDTH = 128


@dataclass(frozen=True)
class ReproductionScope:
    """Which experiments to run, and their total time budget."""

    fusion_class_counts: Sequence[int]  # one table for each count
    ablation_class_counts: Sequence[int]
    fold_count: int  # how many of the FOLD_COUNT folds to run
    minutes: float | None


def reproduce_tables(
    data: Path,
    recipe: Recipe,
    scope: ReproductionScope,
    output_directory: Path,
    device: str = "auto",
) -> str:
    """Run the experiments of `scope` on `data`, and return their tables as Markdown.

    Checkpoints stay in `output_directory`, so a repeated call resumes.

    Raises:
        InputError: If `scope` requests more classes than `data` has.
    """
    dataset = load_dataset(DataSource(data, hold_out=False))
    fusion_counts, ablation_counts = scope.fusion_class_counts, scope.ablation_class_counts
    max_class_count = max([*fusion_counts, *ablation_counts])
    if max_class_count > len(dataset.labels):
        raise InputError(
            f"--fusion or --ablation requests {max_class_count} classes, "
            f"but the data has {len(dataset.labels)}",
            source=str(data),
        )
    shuffled_labels = np.random.default_rng(recipe.seed).permutation(dataset.labels).tolist()
    total_weight = sum(TIME_WEIGHTS.values()) * len(fusion_counts)
    total_weight += (TIME_WEIGHTS["augmenter"] + ABLATION_TIME_WEIGHT * len(ABLATIONS)) * len(
        ablation_counts
    )
    seconds_per_weight = (
        math.inf
        if scope.minutes is None
        else 60 * scope.minutes / (total_weight * scope.fold_count)
    )

    sections = []
    experiments = [(_run_fusion_experiment, "Fusion", count) for count in fusion_counts]
    experiments += [(_run_ablation_experiment, "Ablation", count) for count in ablation_counts]
    with (
        init_distributed(device) as distributed,
        lock_run_directory(output_directory, [recipe, dataset.fingerprint], distributed),
    ):
        for experiment, title, class_count in experiments:
            subset = load_dataset(
                DataSource(data, classes=sorted(shuffled_labels[:class_count]), hold_out=False)
            )
            results = defaultdict(list)
            folds = islice(split_stroke_folds(subset, FOLD_COUNT, recipe.seed), scope.fold_count)
            for fold_number, fold in enumerate(folds, 1):
                name = f"{title.lower()}-{class_count}-classes-fold-{fold_number}"
                print(name, file=sys.stderr)
                (output_directory / name).mkdir(exist_ok=True)
                run = TrainingRun(fold[0], recipe, output_directory / name, distributed)
                for row, report in experiment(run, fold[1], seconds_per_weight).items():
                    results[row].append(report)
            caption = f"{title}, {class_count} classes: {_format_split_sizes(*fold)}"
            sections.append(f"{caption}\n\n{_format_results(results)}")
    return "\n\n".join(sections)


def _run_fusion_experiment(
    run: TrainingRun[Dataset], test: MemmapDrawings, seconds_per_weight: float
) -> dict[str, Report]:
    network, concatenated_network = (build_network(run.recipe, run.dataset) for _ in range(2))
    train_stage(
        run,
        "augmenter",
        objectives.build_objective(network, "augmenter", run.recipe),
        seconds_per_weight * TIME_WEIGHTS["augmenter"],
    )
    concatenated_network.augmenter = network.augmenter
    models = {
        name: objectives.build_branch_objective(network, name, run.recipe) for name in BRANCHES
    }
    torch.manual_seed(run.recipe.seed)
    for name, embed in (
        ("concatenation", ConcatenationBaseline(concatenated_network)),
        ("rnn", RnnBaseline(run.recipe.network.dropout)),
    ):
        models[name] = ClassificationObjective(
            embed, nn.Linear(embed.width, len(run.dataset.labels)), run.recipe
        )
    rows, logits = {}, {}
    for name, model in models.items():
        rows[name], logits[name] = _train_and_test(
            run, name, model, test, seconds_per_weight * TIME_WEIGHTS[name]
        )
    ablation_scores = compute_ablation_scores([logits[name] for name in BRANCHES], {})
    for rule, scores in ablation_scores["rules"].items():
        rows[f"fused by {rule}"] = _compute_accuracy(scores, test)
    return rows


def _run_ablation_experiment(
    run: TrainingRun[Dataset], test: MemmapDrawings, seconds_per_weight: float
) -> dict[str, Report]:
    pretrained_network = build_network(run.recipe, run.dataset)
    train_stage(
        run,
        "augmenter",
        objectives.build_objective(pretrained_network, "augmenter", run.recipe),
        seconds_per_weight * TIME_WEIGHTS["augmenter"],
    )
    rows = {}
    for blocks, skips, autoencoder in ABLATIONS:
        overrides = {"blocks": blocks, "block_skips": skips, "autoencoder": autoencoder}
        recipe = apply_overrides(run.recipe, {"network": overrides})
        network = build_network(recipe, run.dataset)
        if autoencoder:
            network.augmenter = pretrained_network.augmenter
        name = f"{blocks} blocks, {'no ' * (not skips)}skips, {'no ' * (not autoencoder)}augmenter"
        model = objectives.build_branch_objective(network, "transformer", recipe)
        rows[name], _ = _train_and_test(
            run, name, model, test, seconds_per_weight * ABLATION_TIME_WEIGHT
        )
    return rows


def _train_and_test(
    run: TrainingRun[Dataset],
    name: str,
    model: ClassificationObjective,
    test: MemmapDrawings,
    max_seconds: float,
) -> tuple[Report, Tensor]:
    state = train_stage(run, name, model, max_seconds)
    model.eval()
    device = run.distributed.device
    logits = torch.cat(
        [run_in_chunks(model.compute_logits, batch, device) for batch, _ in test.iter_batches(1024)]
    )
    with torch.no_grad():
        latencies_ms = []
        for row in np.linspace(0, len(test) - 1, LATENCY_SAMPLE_COUNT).astype(np.int64):
            sketch, _ = test.take(np.array([row]))
            start_time = time.perf_counter()
            model.compute_logits(make_device_layout(sketch, device)).cpu()
            latencies_ms.append(1000 * (time.perf_counter() - start_time))
    cost = {
        "epochs": state.drawings / len(run.dataset.train),
        "ms": statistics.median(latencies_ms),
    }
    return _compute_accuracy(logits.numpy(), test) | cost, logits


def _compute_accuracy(scores: AnyArray, test: MemmapDrawings) -> Report:
    accuracy = TopKAccuracy()
    accuracy.update(scores, test.read_classes())
    return accuracy.build_report()


def _format_split_sizes(dataset: Dataset, test: MemmapDrawings) -> str:
    return f"{len(dataset.train):,} training and {len(test):,} test drawings per fold"


def _format_results(results: dict[str, list[Report]]) -> str:
    def format_cell(by_fold: list[Report], key: str, scale: float) -> str:
        values = [scale * report[key] for report in by_fold if key in report]
        deviation = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
        return f"{statistics.mean(values):.1f}{deviation}" if values else ""

    columns = [*((f"top{k}", 100) for k in TOP_K_VALUES), ("epochs", 1), ("ms", 1)]
    return format_table(
        ["", *(f"top-{k}, %" for k in TOP_K_VALUES), "epochs", "ms per sketch"],
        [
            [name, *(format_cell(reports, *column) for column in columns)]
            for name, reports in results.items()
        ],
    )


class ConcatenationBaseline(nn.Module):
    """Concatenates both branches' embeddings, for end-to-end training under one softmax."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.transformer, self.tcn = AugmentedTransformer(network), network.tcn
        self.width = 2 * network.config.embedding_width

    def forward(self, layout: Layout[Tensor]) -> Tensor:
        """Return embeddings [sketches, `self.width`]."""
        return torch.cat([self.transformer(layout), self.tcn(layout)], 1)


class RnnBaseline(nn.Module):
    """TensorFlow's Quick, Draw! tutorial network: convolutions, BiLSTMs and a sum over points."""

    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(
            Projection(*shape, dropout=dropout)
            for shape in ((STEP_FEATURE_COUNT, 48, 5), (48, 64, 5), (64, 96, 3))
        )
        self.lstm = nn.LSTM(96, RNN_WIDTH, num_layers=3, dropout=dropout, bidirectional=True)
        self.width = 2 * RNN_WIDTH

    def forward(self, layout: Layout[Tensor]) -> Tensor:
        """Return embeddings [sketches, `self.width`]."""
        with torch.autocast(layout.points.device.type, enabled=False):
            x = compute_steps(layout).T.contiguous()
            for convolution in self.convolutions:
                x = convolution(x, layout.position)
            sketches = list(torch.split(x, layout.offsets.diff().tolist()))
            outputs, _ = self.lstm(pack_sequence(sketches, enforce_sorted=False))
            return pad_packed_sequence(outputs)[0].sum(0)
