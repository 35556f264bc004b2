import pytest
import torch

from strokewise.kernels.fusion import fuse, fuse_reference, fuse_top_k, top_k_reference
from strokewise.kernels.fusion_rules import RULES
from strokewise.kernels.fusion_triton import fuse_op, fuse_top_k_op


@pytest.fixture
def calibration(device):
    return torch.tensor([0.9, 1.25, 0.6], device=device)


def make_logits(device, class_count):
    """Rows from uniform to confident. The branches nearly agree only in the first half."""
    first, second = torch.randn(2, 6, class_count)
    second[:3] = first[:3] + second[:3] / 4
    spread = torch.tensor([0.5, 4, 20]).repeat(2)[:, None]
    return (first * spread).to(device), (second * spread).to(device)


def assert_matches_reference(first, second, rule, calibration):
    expected = fuse_reference(first, second, rule, calibration)
    scores = fuse(first, second, rule, calibration)
    torch.testing.assert_close(scores, expected, rtol=1e-4, atol=1e-30)


@pytest.mark.parametrize("rule", RULES)
def test_every_rule_matches_the_reference_in_one_launch(device, calibration, launches, rule):
    assert_matches_reference(*make_logits(device, 345), rule, calibration)
    assert launches == ["_fuse_kernel"]


@pytest.mark.parametrize("rule", ["frank", "yager"])
@pytest.mark.parametrize("class_count", [1, 2, 1024, 2500])
def test_any_number_of_classes_matches_the_reference(device, calibration, rule, class_count):
    assert_matches_reference(*make_logits(device, class_count), rule, calibration)


def test_strided_logits_of_any_precision_give_float32_scores(device, calibration, dtype):
    first, second = (logits.to(dtype)[:, ::2] for logits in make_logits(device, 50))
    assert_matches_reference(first, second, "frank", calibration)


@pytest.mark.parametrize("rule", RULES)
def test_extreme_logits_match_the_reference(device, calibration, rule):
    sizes = torch.tensor([100, 1e4, 1e30], device=device)[:, None]
    first, second = torch.tensor([[1, 0, -1], [0, 1, -1]], device=device)[:, None] * sizes
    assert_matches_reference(first, second, rule, calibration)
    assert_matches_reference(first - 2 * sizes, first, rule, calibration)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("rule", RULES)
def test_a_nan_affects_only_its_sketch(device, calibration, rule):
    first, second = make_logits(device, 345)
    first[1, 7] = torch.nan
    scores = fuse(first[:3], second[:3], rule, calibration)
    assert scores[1].isnan().all()
    assert scores[[0, 2]].isfinite().all()


@pytest.mark.parametrize(
    ("rule", "class_count"), [("frank", 345), ("yager", 345), ("frank", 3), ("frank", 1100)]
)
def test_top_k_matches_the_reference(device, calibration, launches, rule, class_count):
    arguments = (*make_logits(device, class_count), rule, calibration)
    scores, classes = fuse_top_k(*arguments, 5)
    assert launches == ["_fuse_kernel"]
    all_scores = fuse_reference(*arguments)
    for expected in (top_k_reference(all_scores, 5)[0], all_scores.gather(1, classes.long())):
        torch.testing.assert_close(scores, expected, rtol=1e-4, atol=1e-30)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_top_k_breaks_ties_by_class_and_keeps_a_nan(device, calibration):
    tied = torch.tensor([[0, 1, 0, 1, 0], [0, torch.nan, 0, 0, 0]], device=device)
    scores, classes = fuse_top_k(tied, tied, "frank", calibration, 3)
    assert classes.tolist() == [[1, 3, 0], [0, 1, 2]]
    assert scores[1].isnan().all()


def test_the_gradient_of_calibration_matches_the_reference(device, calibration):
    arguments = (*make_logits(device, 5), "frank", calibration.requires_grad_())
    fuse(*arguments)[0, 0].backward()
    (expected,) = torch.autograd.grad(fuse_reference(*arguments)[0, 0], calibration)
    assert (expected != 0).all()
    torch.testing.assert_close(calibration.grad, expected)


def test_branches_of_different_shapes_are_rejected(device, calibration):
    first, second = make_logits(device, 5)
    with pytest.raises(ValueError, match=r"tcn_logits has shape \[6, 4\]"):
        fuse(first, second[:, :4], "frank", calibration)


def test_the_operator_passes_opcheck(device, calibration):
    first, second = make_logits(device, 5)
    torch.library.opcheck(fuse_op, (first[:2], second[:2], "frank", calibration))
    torch.library.opcheck(fuse_top_k_op, (first[:1], second[:1], "frank", calibration, 2))
