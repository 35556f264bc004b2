import numpy as np
import pytest

from strokewise.training.model_comparison import (
    Predictions,
    compare_predictions,
    estimate_difference,
)


@pytest.mark.parametrize("count", [30, 300])
def test_the_interval_of_the_difference_covers_the_true_one(count):
    """Outcomes 0 to 3: both models are wrong, only the first is right, only the second, or both."""
    trials = np.random.default_rng(0).choice(4, (1_000, count), p=[0.2, 0.05, 0.15, 0.6])
    estimates = [estimate_difference((t % 2 == 1).tolist(), (t >= 2).tolist()) for t in trials]
    assert 0.93 < np.mean([estimate.low <= 0.1 <= estimate.high for estimate in estimates]) < 0.99


def test_top5_counts_lower_ranks_and_models_may_share_no_label():
    first = Predictions("first", ["a", "b"], [["b", "a"], ["a", "b"], ["a", "b"]])
    second = Predictions("second", ["c", "d"], [["c", "d"]] * 3)
    comparison = compare_predictions(["a", "a", "c"], first, second)
    assert (comparison.first.top1.value, comparison.first.top5.value) == (1 / 3, 2 / 3)
    assert (comparison.shared_drawing_count, comparison.first.shared_top1) == (0, None)
