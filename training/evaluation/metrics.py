"""Streaming classification metrics, in memory that is constant in the row count.

Imports no torch, so that the gateway can use it.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from strokewise.common.arrays import FloatArray, IndexArray
from strokewise.common.errors import ModelError
from strokewise.inference.ranking import Ranker
from strokewise.sketches.batch import PackedBatch, group_drawings
from strokewise.sketches.sketch import Sketch

TOP_K_VALUES = (1, 5, 10)
CALIBRATION_BIN_COUNT = 15
MAX_CONFUSED_PAIRS = 20
Z_95 = 1.96


Report = dict[str, Any]


def compute_target_ranks(scores: FloatArray, classes: IndexArray) -> IndexArray:
    """Return the 0-based rank of each row's true class. The lower class index wins a tie."""
    target_scores = np.take_along_axis(scores, classes[:, None], 1)
    has_lower_index = np.arange(scores.shape[1]) < classes[:, None]
    ranks: IndexArray = (
        (scores > target_scores) | ((scores == target_scores) & has_lower_index)
    ).sum(1)
    return ranks


def compute_wilson_interval(correct_count: int, count: int) -> list[float]:
    """Return the 95% Wilson confidence interval of the proportion `correct_count / count`."""
    center = correct_count + Z_95**2 / 2
    half_width = Z_95 * math.sqrt(correct_count * (count - correct_count) / count + Z_95**2 / 4)
    return [(center - half_width) / (count + Z_95**2), (center + half_width) / (count + Z_95**2)]


class TopKAccuracy:
    """Counts the rows whose true class is in the top k, for each k of TOP_K_VALUES."""

    def __init__(self) -> None:
        self.count = 0
        self.correct_counts = dict.fromkeys(TOP_K_VALUES, 0)

    def update(self, scores: FloatArray, classes: IndexArray) -> None:
        """Add a batch of `scores` [rows, classes], and each row's true class index."""
        ranks = compute_target_ranks(scores, classes)
        self.count += len(ranks)
        for k in TOP_K_VALUES:
            self.correct_counts[k] += int((ranks < k).sum())

    def build_report(self) -> Report:
        """Return `count`, and `top{k}` and `top{k}_interval` for each k. Requires a row."""
        report: Report = {"count": self.count}
        for k, correct_count in self.correct_counts.items():
            report[f"top{k}"] = correct_count / self.count
            report[f"top{k}_interval"] = compute_wilson_interval(correct_count, self.count)
        return report


class MetricsAccumulator:
    """Accumulates accuracy, calibration bins and the confusion matrix over batches."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = labels
        self.overall, self.recognized = TopKAccuracy(), TopKAccuracy()
        self.confusion: Counter[tuple[int, int]] = Counter()  # by (true, predicted) class
        self._ablations: dict[str, dict[str, TopKAccuracy]] = {}
        self._bins = np.zeros((3, CALIBRATION_BIN_COUNT))  # count, top-score sum, correct count
        self._accepted_count = 0

    def update(
        self,
        scores: FloatArray,
        classes: IndexArray,
        threshold: float,
        ablation_scores: Mapping[str, Mapping[str, FloatArray]],
    ) -> None:
        """Add a batch.

        Args:
            scores: Probabilities [rows, classes].
            classes: Each row's true class index.
            threshold: The top score from which a row counts as accepted.
            ablation_scores: Other scores for the same rows, by report section and name, such as
                `{"branches": {"tcn": logits}}`.
        """
        self.overall.update(scores, classes)
        for group, scores_by_name in ablation_scores.items():
            for name, variant_scores in scores_by_name.items():
                self._ablations.setdefault(group, {}).setdefault(name, TopKAccuracy()).update(
                    variant_scores, classes
                )
        top_scores, predictions = scores.max(1), scores.argmax(1)
        self.confusion.update(zip(classes.tolist(), predictions.tolist(), strict=True))
        self._accepted_count += int((top_scores >= threshold).sum())
        bins = np.minimum(top_scores * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(
            np.int64
        )
        for sums, values in zip(
            self._bins, (None, top_scores, predictions == classes), strict=True
        ):
            sums += np.bincount(bins, values, CALIBRATION_BIN_COUNT)

    def build_report(self) -> Report:
        """Return all metrics, with the keys that `evaluate --json` prints. Requires a row."""
        report = self.overall.build_report()
        if self.recognized.count:
            report["recognized"] = self.recognized.build_report()
        bin_counts, score_sums, correct_counts = self._bins
        report["calibration_error"] = float(
            np.abs(score_sums - correct_counts).sum() / self.overall.count
        )
        report["accepted"] = self._accepted_count / self.overall.count
        for group, accuracies in self._ablations.items():
            report[group] = {name: accuracy.build_report() for name, accuracy in accuracies.items()}
        report["calibration"] = [
            {"count": int(count), "score": score / count, "top1": bin_correct_count / count}
            for count, score, bin_correct_count in zip(
                bin_counts.tolist(), score_sums.tolist(), correct_counts.tolist(), strict=True
            )
            if count
        ]
        confused_pairs = [
            (pair, count) for pair, count in self.confusion.most_common() if pair[0] != pair[1]
        ]
        report["confused"] = [
            {"label": self.labels[expected], "guess": self.labels[predicted], "count": count}
            for (expected, predicted), count in confused_pairs[:MAX_CONFUSED_PAIRS]
        ]
        report["classes"] = self._build_class_report()
        return report

    def _build_class_report(self) -> Report:
        true_counts: Counter[int] = Counter()
        predicted_counts: Counter[int] = Counter()
        for (expected, predicted), count in self.confusion.items():
            true_counts[expected] += count
            predicted_counts[predicted] += count
        return {
            self.labels[index]: {
                "count": true_counts[index],
                "top1": self.confusion[index, index] / true_counts[index],
                "precision": self.confusion[index, index] / predicted_counts[index]
                if predicted_counts[index]
                else None,
            }
            for index in sorted(true_counts)
        }


@dataclass(frozen=True)
class AccuracyMetrics:
    """A drawing count, and its top-1 and top-5 accuracy. Both are None if the count is 0."""

    count: int = 0
    top1: float | None = None
    top5: float | None = None


def measure_accuracy(
    compute_scores: Callable[[PackedBatch], FloatArray],
    ranker: Ranker,
    batches: Iterable[tuple[PackedBatch, list[str]]],
) -> AccuracyMetrics:
    """Return the accuracy of `compute_scores` on `batches` of sketches and their true labels.

    A drawing whose label is not in `ranker.labels` counts as incorrect.

    Raises:
        ModelError: If a score is NaN.
    """
    indices = {label: index for index, label in enumerate(ranker.labels)}
    accuracy, count = TopKAccuracy(), 0
    for batch, labels in batches:
        scores = compute_scores(batch)
        if np.isnan(scores).any():  # a NaN target score would have rank 0
            raise ModelError(
                f"model {ranker.model_version} gives NaN scores: its weights are corrupt"
            )
        classes = np.array([indices.get(label, -1) for label in labels])
        accuracy.update(scores[classes >= 0], classes[classes >= 0])
        count += len(labels)
    if not count:
        return AccuracyMetrics()
    return AccuracyMetrics(
        count, accuracy.correct_counts[1] / count, accuracy.correct_counts[5] / count
    )


def measure_held_out_accuracy(
    model_path: Path, drawings: Iterable[tuple[Sketch, bool]], device: str
) -> AccuracyMetrics:
    """Return a model's accuracy on the held-out ones of `(sketch, is_held_out)` pairs."""
    # Imported here, as clients import this module and need no engine.
    from strokewise.inference.engine import Engine
    from strokewise.sketches.normalise import pack_sketches

    engine = Engine.load(model_path, threads=1, device=device)
    sketches = (sketch for sketch, is_held_out in drawings if is_held_out)
    batches = (
        (pack_sketches(group), [str(sketch.label) for sketch in group])
        for group in group_drawings(sketches, 256, 100_000)
    )
    return measure_accuracy(engine.compute_scores, engine.ranker, batches)
