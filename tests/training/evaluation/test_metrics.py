import numpy as np
import pytest

from strokewise.common.errors import ModelError
from strokewise.inference.ranking import Ranker
from strokewise.training.evaluation.metrics import (
    AccuracyMetrics,
    MetricsAccumulator,
    compute_target_ranks,
    compute_wilson_interval,
    measure_accuracy,
)


def test_accumulator_reports_expected_metrics():
    accumulator = MetricsAccumulator(["a", "b", "c"])
    scores = np.float32([[0.9, 0.1, 0], [0.9, 0, 0.1], [0.3, 0.5, 0.2], [0.3, 0.2, 0.5]])
    for rows in (slice(0, 1), slice(1, 4)):
        accumulator.update(scores[rows], np.array([0, 1, 1, 2])[rows], 0.6, {})
    report = accumulator.build_report()
    assert (report["count"], report["top1"], report["top5"]) == (4, 0.75, 1)
    assert report["accepted"] == 0.5
    assert report["calibration_error"] == pytest.approx((0.8 + 1.0) / 4)
    assert report["confused"] == [{"label": "b", "guess": "a", "count": 1}]
    assert report["classes"]["a"] == {"count": 1, "top1": 1, "precision": 0.5}


def test_tied_scores_rank_by_class_index():
    assert compute_target_ranks(np.zeros((3, 3), np.float32), np.arange(3)).tolist() == [0, 1, 2]


def test_measured_accuracy_counts_unknown_labels_as_incorrect():
    ranker = Ranker("abcdef", 0.5, "version")
    scores = np.float32([[0.3, 0.3, 0.2, 0.1, 0.1, 0]] * 4)
    batches = [(None, ["a", "b", "f", "unknown"]), (None, ["unknown"] * 4)]
    assert measure_accuracy(lambda _: scores, ranker, batches) == AccuracyMetrics(8, 1 / 8, 2 / 8)
    assert measure_accuracy(lambda _: scores, ranker, []) == AccuracyMetrics()
    with pytest.raises(ModelError, match="NaN"):
        measure_accuracy(lambda _: scores * np.nan, ranker, batches)


def test_wilson_interval_matches_reference_value():
    assert compute_wilson_interval(81, 263) == pytest.approx([0.2553, 0.3662], abs=1e-4)
