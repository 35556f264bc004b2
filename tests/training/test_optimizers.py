import pytest
import torch

from strokewise.training.optimizers import Muon, compute_learning_rate
from strokewise.training.recipe import PRESETS


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_muon_matches_torch_implementation(dtype):
    torch.manual_seed(0)
    initial_weights = [torch.randn(shape) for shape in [(16, 48), (48, 16), (16, 48), (8, 8)]]
    parameters, reference_parameters = (
        [torch.nn.Parameter(weight.clone()) for weight in initial_weights] for _ in range(2)
    )
    optimizers = (
        Muon(parameters, 0.1, dtype),
        torch.optim.Muon(reference_parameters, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(4):
        for exponent, (actual, expected) in enumerate(
            zip(parameters, reference_parameters, strict=True)
        ):
            actual.grad = torch.randn_like(actual) * 10**exponent
            expected.grad = actual.grad.clone()
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = 0.1
            optimizer.step()
    for initial, actual, expected in zip(
        initial_weights, parameters, reference_parameters, strict=True
    ):
        assert (actual - expected).norm() < 0.04 * (expected - initial).norm()


def test_paper_learning_rate_follows_equation_10():
    rates = [compute_learning_rate(PRESETS["paper"].schedule, 0, epoch, 0) for epoch in (0, 1, 500)]
    assert rates == pytest.approx([1e-4, 9.1e-5, 1e-5])
