"""Per-class regressions: drawings that a new model assigns to another label. Imports no torch."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

# A measured loss is serious from this fraction of the class's correct drawings, if it is
# significant.
MIN_SERIOUS_FRACTION = 1 / 3
SIGNIFICANCE_LEVEL = 0.05  # family-wise, over all classes
MIN_DRAWINGS_TO_NEW_LABELS = 3
MAX_LISTED_CLASSES = 10


@dataclass(frozen=True)
class ClassLoss:
    """A class that loses drawings, most of them to the label `taken_by`.

    The old model classifies `correct_count` of its drawings correctly, and the new model
    `lost_count` fewer. Both are 0 when the loss is an estimate, made without drawings of the class.
    """

    label: str
    taken_by: str
    is_serious: bool
    lost_count: int = 0
    correct_count: int = 0

    def __str__(self) -> str:
        if not self.correct_count:
            likelihood = "probably takes" if self.is_serious else "may take"
            return f"{self.taken_by!r} {likelihood} drawings from {self.label!r} (estimated)"
        return (
            f"{self.label!r} loses {self.lost_count:,} of {self.correct_count:,} correct drawings, "
            f"most to {self.taken_by!r}"
        )


def measure_losses(
    expected: Sequence[str],
    old_predictions: Sequence[str],
    new_predictions: Sequence[str],
    old_labels: Collection[str],
) -> list[ClassLoss]:
    """Return the classes on which the new model is less accurate than the old one, worst first.

    Args:
        expected: Each drawing's true label.
        old_predictions: The old model's top-1 label for each drawing.
        new_predictions: The new model's top-1 label for each drawing.
        old_labels: All of the old model's labels.
    """
    correct_counts, gained_counts = Counter[str](), Counter[str]()
    confusions: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for label, old_prediction, new_prediction in zip(
        expected, old_predictions, new_predictions, strict=True
    ):
        correct_counts[label] += old_prediction == label
        gained_counts[label] += old_prediction != label == new_prediction
        if old_prediction == label != new_prediction:
            confusions[label][new_prediction] += 1
    losses = []
    for label, counts in confusions.items():
        if (lost_count := counts.total() - gained_counts[label]) <= 0:
            continue
        # Two equally accurate models differ on some classes by chance, so the sign test has a
        # Bonferroni correction. A label that the old model lacks can only take drawings.
        p_value = _compute_sign_test(counts.total(), gained_counts[label])
        new_label_count = sum(
            count for prediction, count in counts.items() if prediction not in old_labels
        )
        is_serious = lost_count >= MIN_SERIOUS_FRACTION * correct_counts[label] and (
            p_value * len(correct_counts) < SIGNIFICANCE_LEVEL
            or new_label_count >= MIN_DRAWINGS_TO_NEW_LABELS
        )
        taken_by = counts.most_common(1)[0][0]
        losses.append(ClassLoss(label, taken_by, is_serious, lost_count, correct_counts[label]))
    return sorted(losses, key=lambda loss: (not loss.is_serious, -loss.lost_count, loss.label))


def _compute_sign_test(loss_count: int, gain_count: int) -> float:
    """Return the p-value of at most `gain_count` gains, if gains and losses are equally likely."""
    total = loss_count + gain_count
    term = outcome_count = 1
    for count in range(1, gain_count + 1):
        term = term * (total - count + 1) // count
        outcome_count += term
    return math.exp(math.log(outcome_count) - total * math.log(2))


def format_losses(losses: Sequence[ClassLoss]) -> list[str]:
    """Return a line for each of the first MAX_LISTED_CLASSES, and one that counts the rest."""
    lines = list(map(str, losses[:MAX_LISTED_CLASSES]))
    if len(losses) > len(lines):
        lines.append(f"and {len(losses) - len(lines):,} more")
    return lines


def print_losses(losses: Sequence[ClassLoss]) -> None:
    """Print the lines of `format_losses` to stderr."""
    for line in format_losses(losses):
        print(line, file=sys.stderr)
