import torch

from strokewise.kernels.fusion import fuse_reference
from strokewise.training.calibration import calibrate_rules
from strokewise.training.evaluation.metrics import (
    MetricsAccumulator,
)


def test_calibration_corrects_overconfident_branches():
    torch.manual_seed(0)
    true_logits = 2 * torch.randn(3000, 10)
    classes = torch.multinomial(true_logits.softmax(1), 1)[:, 0].numpy()
    logits = 2 * true_logits, 3 * true_logits
    for calibration in calibrate_rules(logits, classes, len(classes)):
        if calibration.rule == "frank":
            accumulator = MetricsAccumulator("0123456789")
            accumulator.update(
                fuse_reference(*logits, calibration.rule, calibration.parameters).numpy(),
                classes,
                0,
                {},
            )
    assert accumulator.build_report()["calibration_error"] < 0.04
