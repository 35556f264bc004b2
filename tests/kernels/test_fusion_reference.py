"""The reference fusion against the paper's formulas, evaluated with 400 digits."""

import mpmath
import onnxruntime
import pytest
import torch

from strokewise.kernels.fusion import fuse, fuse_reference
from strokewise.kernels.fusion_rules import RULES

FORMULAS = {
    "frank": lambda a, b, r=1.4: mpmath.log(1 + (r**a - 1) * (r**b - 1) / (r - 1), r),
    "yager": lambda a, b, r=1.6: (
        max(0, 1 - ((1 - a) ** r + (1 - b) ** r) ** (mpmath.mpf(1) / r) - 2**-24) + a * b / 100
    ),
    "einstein": lambda a, b: a * b / (2 - (a + b - a * b)),
    "hamacher": lambda a, b: a * b / (a + b - a * b),
    "min": min,
    "max": max,
    "average": lambda a, b: (a + b) / 2,
}
CALIBRATION = torch.tensor([0.9, 1.25, 0.6])


def compute_by_formula(first, second, rule, calibration):
    def normalize(values):
        total = sum(values)
        return [value / total for value in values]

    def softmax(logits, scale):
        return normalize([mpmath.exp(mpmath.mpf(logit) * scale) for logit in logits])

    first_scale, second_scale, power = calibration.tolist()
    scores = []
    with mpmath.workdps(400):
        for first_row, second_row in zip(first.tolist(), second.tolist(), strict=True):
            norms = map(
                FORMULAS[rule], softmax(first_row, first_scale), softmax(second_row, second_scale)
            )
            scores.append([float(score) for score in normalize([t**power for t in norms])])
    return torch.tensor(scores)


@pytest.fixture(scope="module")
def logits():
    """Rows from uniform to confident. The branches nearly agree only in the first half."""
    first, second = torch.randn(2, 16, 7, generator=torch.Generator().manual_seed(0))
    second[:8] = first[:8] + second[:8] / 4
    spread = torch.tensor([0, 0.3, 1, 2, 4, 8, 20, 60]).repeat(2)[:, None]
    return first * spread, second * spread


@pytest.mark.parametrize("rule", RULES)
def test_even_the_smallest_scores_follow_the_formula(rule, logits):
    expected = compute_by_formula(*logits, rule, CALIBRATION)
    scores = fuse_reference(*logits, rule, CALIBRATION)
    torch.testing.assert_close(scores, expected, rtol=1e-4, atol=1e-30)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("size", [100.0, 1e4, 1e30])
def test_branches_that_disagree_totally_share_the_score(rule, size):
    first, second = torch.tensor([[[size, 0, -size]], [[0, size, -size]]])
    calibration = torch.ones(3, requires_grad=True)
    scores = fuse(first, second, rule, calibration)
    torch.testing.assert_close(scores, torch.tensor([[0.5, 0.5, 0]]))
    scores[0, 0].log().backward()
    assert calibration.grad.isfinite().all()


def test_yager_falls_back_on_the_product_when_no_class_is_confident():
    first, second = torch.randn(2, 3, 50, generator=torch.Generator().manual_seed(1)) / 2
    scores = fuse(first, second, "yager", torch.ones(3))
    torch.testing.assert_close(scores, (first + second).softmax(1))


def test_yager_is_continuous_where_its_norm_leaves_zero():
    logits = torch.zeros(20_001, 10)
    logits[:, 0] = torch.linspace(1.5, 1.7, len(logits))  # the norm leaves 0 near 1.585
    top = fuse(logits, logits, "yager", torch.ones(3))[:, 0]
    assert top[0] < 0.75
    assert top[-1] > 0.98
    assert 0 <= top.diff().min() <= top.diff().max() < 1e-3


@pytest.mark.parametrize("rule", RULES)
def test_the_calibration_gradient_matches_finite_differences(rule, logits):
    def compute_loss(calibration):
        return -fuse(logits[0][:5], logits[1][:5], rule, calibration)[:, 0].log().mean()

    finite_differences = [
        (compute_loss(CALIBRATION + h) - compute_loss(CALIBRATION - h)) / 2e-3
        for h in torch.eye(3) * 1e-3
    ]
    gradient = torch.autograd.functional.jacobian(compute_loss, CALIBRATION)
    torch.testing.assert_close(gradient, torch.stack(finite_differences), rtol=1e-2, atol=2e-3)


def test_every_rule_exports_to_onnx_for_any_number_of_sketches_and_classes(logits):
    class EveryRule(torch.nn.Module):
        def forward(self, first, second, calibration):
            return [fuse(first, second, rule, calibration) for rule in RULES]

    dynamic_axes = {0: torch.export.Dim("sketches"), 1: torch.export.Dim("classes")}
    example = (torch.zeros(3, 5), torch.ones(3, 5), CALIBRATION)
    program = torch.onnx.export(
        EveryRule().eval(),
        example,
        dynamic_shapes=(dynamic_axes, dynamic_axes, None),
        dynamo=True,
        verbose=False,
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    feed = {"first": logits[0], "second": logits[1], "calibration": CALIBRATION}
    outputs = session.run(None, {name: tensor.numpy() for name, tensor in feed.items()})
    for rule, scores in zip(RULES, outputs, strict=True):
        expected = fuse_reference(*logits, rule, CALIBRATION)
        torch.testing.assert_close(torch.from_numpy(scores), expected, rtol=1e-4, atol=1e-12)


def test_an_unknown_rule_is_rejected_with_the_choices():
    with pytest.raises(ValueError, match=r"'product'.*frank, yager"):
        fuse(torch.zeros(1, 2), torch.zeros(1, 2), "product", torch.ones(3))
