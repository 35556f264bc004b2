"""Two models' accuracies on the same drawings, and their paired difference. Imports no torch."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import compress

from strokewise.training.evaluation.metrics import Z_95, compute_wilson_interval

MAX_CLASS_CHANGES = 100  # of gains, and of losses


@dataclass(frozen=True)
class Predictions:
    """A model's five best labels for each drawing, best first, and all of its labels."""

    version: str
    labels: Collection[str]
    top_labels: Sequence[Sequence[str]]
    external_ancestor: str = ""

    def list_best_labels(self) -> list[str]:
        """Return each drawing's top-1 label."""
        return [labels[0] for labels in self.top_labels]


@dataclass(frozen=True)
class Estimate:
    """A fraction, and the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class ModelAccuracy:
    """One model's results. training.proto documents the fields of this and the next records."""

    version: str
    top1: Estimate
    top5: Estimate
    shared_top1: Estimate | None = None
    external_ancestor: str = ""


@dataclass(frozen=True)
class ClassChange:
    """A class's drawing count, and each model's top-1 correct count."""

    label: str
    drawing_count: int
    first_correct_count: int
    second_correct_count: int


@dataclass(frozen=True)
class ModelComparison:
    """Two models' results on the same drawings. Changes are from the first to the second."""

    drawing_count: int
    shared_drawing_count: int
    first: ModelAccuracy
    second: ModelAccuracy
    top1_difference: Estimate
    gains: list[ClassChange]
    losses: list[ClassChange]


def compare_predictions(
    expected: Sequence[str], first: Predictions, second: Predictions
) -> ModelComparison:
    """Compare two models' predictions with each drawing's true label. Requires a drawing."""
    shared_labels = set(first.labels) & set(second.labels)
    is_shared = [label in shared_labels for label in expected]
    first_hits, second_hits = (
        [label == best for label, best in zip(expected, model.list_best_labels(), strict=True)]
        for model in (first, second)
    )

    def measure_model(model: Predictions, hits: list[bool]) -> ModelAccuracy:
        top5_hits = [label in top for label, top in zip(expected, model.top_labels, strict=True)]
        shared_hits = list(compress(hits, is_shared))
        return ModelAccuracy(
            model.version,
            _estimate_accuracy(hits),
            _estimate_accuracy(top5_hits),
            _estimate_accuracy(shared_hits) if shared_hits else None,
            model.external_ancestor,
        )

    first_counts, second_counts = (
        Counter(compress(expected, hits)) for hits in (first_hits, second_hits)
    )
    drawing_counts = Counter(expected)

    def list_changes(differences: Counter[str]) -> list[ClassChange]:
        labels = sorted(differences, key=lambda label: (-differences[label], label))
        return [
            ClassChange(label, drawing_counts[label], first_counts[label], second_counts[label])
            for label in labels[:MAX_CLASS_CHANGES]
        ]

    return ModelComparison(
        len(expected),
        sum(is_shared),
        measure_model(first, first_hits),
        measure_model(second, second_hits),
        estimate_difference(first_hits, second_hits),
        gains=list_changes(second_counts - first_counts),
        losses=list_changes(first_counts - second_counts),
    )


def estimate_difference(first_hits: Sequence[bool], second_hits: Sequence[bool]) -> Estimate:
    """Return the second accuracy minus the first, from each drawing's pair of outcomes.

    The interval is Bonett and Price's: Wald's, after adding one gain and one loss.
    """
    outcomes = Counter(zip(first_hits, second_hits, strict=True))
    gain_count, loss_count, count = outcomes[False, True], outcomes[True, False], len(first_hits)
    center = (gain_count - loss_count) / (count + 2)
    variance = ((gain_count + loss_count + 2) / (count + 2) - center**2) / (count + 2)
    half_width = Z_95 * math.sqrt(variance)
    return Estimate(
        (gain_count - loss_count) / count,
        max(center - half_width, -1.0),
        min(center + half_width, 1.0),
    )


def _estimate_accuracy(hits: Sequence[bool]) -> Estimate:
    return Estimate(sum(hits) / len(hits), *compute_wilson_interval(sum(hits), len(hits)))
