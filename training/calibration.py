"""Calibrates a trained network and writes its model file.

Calibration fits the fusion rule and its parameters, the rejection threshold, and the input ranges
for int8 quantization.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor

from strokewise.common.arrays import FloatArray, IndexArray
from strokewise.common.errors import ModelError
from strokewise.inference.chunking import group_by_length
from strokewise.inference.cpu_runner import CpuRunner
from strokewise.inference.export.cache import load_stroke_graphs
from strokewise.kernels.fusion import fuse_reference
from strokewise.kernels.fusion_rules import RULES
from strokewise.models.config import BRANCHES
from strokewise.models.device_layout import make_device_layout
from strokewise.models.layout import Layout
from strokewise.models.model_file import ModelCard, read_model, write_model
from strokewise.models.network import Network
from strokewise.sketches.batch import PackedBatch
from strokewise.training.data.augmentation import augment_batch
from strokewise.training.data.dataset import Dataset
from strokewise.training.data.loader import permute_indices
from strokewise.training.data.memmap import MemmapDrawings
from strokewise.training.recipe import Augmentation, Recipe

MAX_CALIBRATION_ROWS = 6_000
MIN_CALIBRATION_ROWS = 600  # a smaller set is padded with distorted copies
# Datasets are filtered, and users' drawings are not: about 10% of Quick, Draw! players ran out of
# time. So that fraction of the rows is truncated.
TRUNCATION = Augmentation(distortion=0, shuffle=0, prefix=0.1, drop_stroke=0, scribbles=0)
TRUNCATION_AND_DISTORTION = Augmentation(
    distortion=1, shuffle=0, prefix=0.1, drop_stroke=0, scribbles=0
)
INPUT_RANGE_ROW_COUNT = 1_000

# Limits on int8's error on the validation rows: the drop in top-1 accuracy, and the mean total
# variation distance from the float32 scores.
MAX_INT8_TOP1_DROP = 0.003
MAX_INT8_TOTAL_VARIATION = 0.04


@dataclass(frozen=True)
class RuleCalibration:
    """A fusion rule (T-norm), its fitted parameters, and their log loss."""

    rule: str
    parameters: Tensor  # in the order that `fuse` takes
    loss: float


def sample_drawings(drawings: MemmapDrawings, max_count: int) -> tuple[PackedBatch, IndexArray]:
    """Return a deterministic random sample of up to `max_count` drawings, and their classes."""
    return drawings.take(
        permute_indices(np.arange(min(max_count, len(drawings))), len(drawings), (0,))
    )


def build_calibration_batch(drawings: MemmapDrawings) -> tuple[PackedBatch, IndexArray]:
    """Return a sample of `drawings`, augmented to resemble users' inputs, and its classes."""
    batch, classes = sample_drawings(drawings, MAX_CALIBRATION_ROWS)
    rng = np.random.default_rng(0)
    copies = [augment_batch(batch, TRUNCATION, rng)]
    while len(copies) * len(batch) < MIN_CALIBRATION_ROWS:
        copies.append(augment_batch(batch, TRUNCATION_AND_DISTORTION, rng))
    return PackedBatch.concatenate(copies), np.tile(classes, len(copies))


def compute_branch_logits(network: Network, batch: PackedBatch) -> tuple[Tensor, Tensor]:
    """Return the Transformer's and the TCN's logits [sketches, classes], on the CPU."""
    device = network.fusion.calibration.device
    transformer_logits, tcn_logits = (
        run_in_chunks(partial(network.compute_logits, name), batch, device) for name in BRANCHES
    )
    return transformer_logits, tcn_logits


@torch.no_grad()
def run_in_chunks(
    forward: Callable[[Layout[Tensor]], Tensor], batch: PackedBatch, device: torch.device
) -> Tensor:
    """Run `forward` on chunks of similar length. Return its rows in batch order, on the CPU."""
    groups = group_by_length(batch.lengths)
    rows = torch.cat(
        [forward(make_device_layout(batch.take(group), device)).cpu() for group in groups]
    )
    return rows[np.argsort(np.concatenate(groups))]


def calibrate_rules(
    logits: tuple[Tensor, Tensor], classes: IndexArray, independent_row_count: int
) -> Iterator[RuleCalibration]:
    """Yield, for each fusion rule, the parameters that minimize the log loss.

    Args:
        logits: The Transformer's and the TCN's logits [rows, classes].
        classes: Each row's true class.
        independent_row_count: The number of source drawings, excluding augmented copies.
    """
    # Platt's smoothing, which bounds the confidence when the sample has no misclassified row.
    label_smoothing = 1 / (independent_row_count + 2)
    targets = torch.from_numpy(classes)[:, None]
    for rule in RULES:
        yield _calibrate_rule(logits, targets, rule, label_smoothing)


def _calibrate_rule(
    logits: tuple[Tensor, Tensor], targets: Tensor, rule: str, label_smoothing: float
) -> RuleCalibration:
    exponents = torch.zeros(3, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [exponents], max_iter=12, tolerance_change=1e-4, line_search_fn="strong_wolfe"
    )

    def compute_parameters() -> Tensor:
        return (2 * exponents.tanh()).exp()  # bounded to about 1/7 to 7

    def compute_loss() -> Tensor:
        log_scores = (fuse_reference(*logits, rule, compute_parameters()) + 1e-20).log()
        return -torch.lerp(log_scores.gather(1, targets).mean(), log_scores.mean(), label_smoothing)

    def evaluate_closure() -> float:
        optimizer.zero_grad()
        loss = compute_loss()
        torch.autograd.backward(loss)
        return loss.item()

    optimizer.step(evaluate_closure)  # type: ignore[no-untyped-call]
    return RuleCalibration(rule, compute_parameters().detach(), compute_loss().item())


def compute_threshold(scores: Tensor, acceptance_rate: float) -> float:
    """Return the top score that the fraction `acceptance_rate` of the rows of `scores` reach."""
    return float(scores.amax(1).quantile(1 - acceptance_rate))


@torch.no_grad()
def measure_input_ranges(network: Network, drawings: MemmapDrawings) -> None:
    """Set each projection's `input_range` to its minimum and maximum input on `drawings`.

    Clipping outliers would lose more accuracy than it gains: a long straight line is an outlier.
    """
    batch, _ = sample_drawings(drawings, INPUT_RANGE_ROW_COUNT)
    observed_ranges: dict[torch.nn.Module, list[Tensor]] = {}

    def record_range(layer: torch.nn.Module, inputs: tuple[Tensor, ...]) -> None:
        observed_ranges.setdefault(layer, []).append(torch.stack(inputs[0].aminmax()))

    layers = network.get_projections().values()
    hooks = [layer.register_forward_pre_hook(record_range) for layer in layers]
    compute_branch_logits(
        network, augment_batch(batch, Recipe().augmentation, np.random.default_rng(0))
    )
    for hook, layer in zip(hooks, layers, strict=True):
        hook.remove()
        if layer in observed_ranges:
            low, high = torch.cat(observed_ranges[layer]).aminmax()
            layer.input_range.copy_(torch.stack([low.clamp(max=0), high.clamp(min=0)]))


@dataclass(frozen=True)
class CalibrationResult:
    """The best rule, the parameters of every rule, and the rejection threshold."""

    best: RuleCalibration
    by_rule: dict[str, list[float]]
    threshold: float
    # The calibration rows, their classes, and their scores under `best`
    batch: PackedBatch
    classes: IndexArray
    scores: FloatArray


def calibrate_fusion(
    network: Network, dataset: Dataset, acceptance_rate: float
) -> CalibrationResult:
    """Fit every fusion rule on the validation split, and select the one with the lowest log loss.

    `acceptance_rate` is the fraction of those rows that must reach the rejection threshold.
    """
    # With under five drawings per class there is no validation split, so distorted copies of
    # training drawings are used.
    held_out = dataset.validation if len(dataset.validation) else dataset.train
    batch, classes = build_calibration_batch(held_out)
    logits = compute_branch_logits(network.eval(), batch)
    calibrations = list(calibrate_rules(logits, classes, len(held_out)))
    best = min(calibrations, key=lambda calibration: calibration.loss)
    scores = fuse_reference(*logits, best.rule, best.parameters)
    by_rule = {calibration.rule: calibration.parameters.tolist() for calibration in calibrations}
    return CalibrationResult(
        best, by_rule, compute_threshold(scores, acceptance_rate), batch, classes, scores.numpy()
    )


def calibrate_and_export(
    network: Network,
    dataset: Dataset,
    path: Path,
    acceptance_rate: float,
    training_record: dict[str, Any],
) -> None:
    """Calibrate `network` in place, and write its model file to `path`.

    The card stores `training_record`, and enables int8 only if the int8 engine is accurate enough.
    `acceptance_rate` is as in `calibrate_fusion`.
    """
    for weight in network.eval().parameters():  # round to float16, as the model file does
        if weight.ndim > 1:
            weight.data = weight.data.half().float()
    measure_input_ranges(network, dataset.train)
    result = calibrate_fusion(network, dataset, acceptance_rate)
    network.fusion.calibration.copy_(result.best.parameters)
    training_record = training_record | {
        "training_drawings": len(dataset.train),
        "validation_drawings": len(dataset.validation),
        "calibration_by_rule": result.by_rule,
    }
    rule = result.best.rule
    card = ModelCard(network.config, dataset.labels, rule, result.threshold, True, training_record)
    write_model(path, card, network.export_weights())
    if not _is_int8_accurate(path, result):
        write_model(path, msgspec.structs.replace(card, int8=False), network.export_weights())


def _is_int8_accurate(path: Path, reference: CalibrationResult) -> bool:
    """Compare the int8 engine with `reference`. This also caches the engine for its first use."""
    model = read_model(path)
    try:
        scores = CpuRunner(load_stroke_graphs(model), threads=1).compute_scores(reference.batch)
    except ModelError:
        return False
    reference_hits, int8_hits = (
        values.argmax(1) == reference.classes for values in (reference.scores, scores)
    )
    total_variation = np.abs(scores - reference.scores).sum(1).mean() / 2
    return bool(
        reference_hits.mean() - int8_hits.mean() <= MAX_INT8_TOP1_DROP
        and total_variation <= MAX_INT8_TOTAL_VARIATION
    )
