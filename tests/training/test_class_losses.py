import pytest

from strokewise import Sketch
from strokewise.training.class_losses import ClassLoss, format_losses, measure_losses
from strokewise.training.data.splits import hash_strokes


@pytest.mark.parametrize(
    ("kept_count", "lost_count", "gained_count", "taken_by", "class_count", "is_serious"),
    [
        (4, 11, 0, "new", 345, True),
        (4, 11, 0, "1", 10, True),
        (4, 6, 0, "1", 345, False),  # not significant after the Bonferroni correction
        (0, 2, 0, "new", 10, False),
        (85, 15, 0, "new", 10, False),
        (0, 20, 12, "1", 10, False),
        (0, 3000, 1500, "1", 10, True),
    ],
)
def test_loss_is_serious_when_large_and_significant(
    kept_count, lost_count, gained_count, taken_by, class_count, is_serious
):
    labels = [str(index) for index in range(class_count)]
    rows = (
        [("0", "0", "0")] * kept_count
        + [("0", "0", taken_by)] * lost_count
        + [("0", "1", "0")] * gained_count
    )
    rows += [(label, label, label) for label in labels[1:]]
    assert measure_losses(*zip(*rows, strict=True), labels) == [
        ClassLoss("0", taken_by, is_serious, lost_count - gained_count, kept_count + lost_count)
    ]


def test_class_without_net_loss_is_not_listed():
    assert measure_losses("aa", "ab", "ba", "ab") == []


def test_long_loss_list_is_truncated():
    lines = format_losses([ClassLoss("a", "b", False)] * 13)
    assert (len(lines), lines[-1]) == (11, "and 3 more")


def test_stroke_hash_is_stable():
    assert hash_strokes(Sketch([[(-0.0, 0), (1, 2.5)], [(3, 4)]])) == "be948814"
