"""Fuses the two branches' logits into scores with a T-norm.

Every rule is computed in log space. If two confident branches disagree, every class's product
underflows, and the scores must still be ordered and sum to 1.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from strokewise.kernels.arguments import check_shapes
from strokewise.kernels.dispatch import needs_gradient, uses_kernels
from strokewise.kernels.fusion_rules import (
    FRANK_R,
    MAX_BLOCK_CLASSES,
    NEXT_FLOAT_AFTER_ONE,
    YAGER_FLOOR,
    YAGER_PRODUCT_WEIGHT,
    YAGER_R,
    check_rule,
)


def fuse(transformer_logits: Tensor, tcn_logits: Tensor, rule: str, calibration: Tensor) -> Tensor:
    """Return float32 scores [sketches, classes], each row summing to 1, from finite logits.

    `calibration` holds the scale of each branch's logits, then the power to which the T-norm is
    raised before it is normalized. The kernel is forward only, so a call that needs a gradient
    uses the reference.

    Raises:
        ValueError: If `rule` is not one of `RULES`, or the shapes do not match.
    """
    _check_logits("fuse", transformer_logits, tcn_logits, calibration)
    if uses_kernels(tcn_logits) and not needs_gradient(transformer_logits, tcn_logits, calibration):
        from strokewise.kernels.fusion_triton import fuse_op

        scores: Tensor = fuse_op(transformer_logits, tcn_logits, rule, calibration)
        return scores
    return fuse_reference(transformer_logits, tcn_logits, rule, calibration)


def fuse_top_k(
    transformer_logits: Tensor, tcn_logits: Tensor, rule: str, calibration: Tensor, top_k: int
) -> tuple[Tensor, Tensor]:
    """Return the `top_k` best scores of `fuse` and their int32 classes, best first.

    The lower class wins a tie. With fewer than `top_k` classes, all are returned. It is one launch
    for up to `MAX_BLOCK_CLASSES` classes, and `fuse` and a sort for more.
    """
    _check_logits("fuse_top_k", transformer_logits, tcn_logits, calibration)
    arguments = (transformer_logits, tcn_logits, rule, calibration)
    class_count = tcn_logits.shape[1]
    has_gradient = needs_gradient(transformer_logits, tcn_logits, calibration)
    if uses_kernels(tcn_logits) and not has_gradient and class_count <= MAX_BLOCK_CLASSES:
        from strokewise.kernels.fusion_triton import fuse_top_k_op

        scores, classes = fuse_top_k_op(*arguments, min(top_k, class_count))
        return scores, classes
    return top_k_reference(fuse(*arguments), top_k)


def _check_logits(
    operator: str, transformer_logits: Tensor, tcn_logits: Tensor, calibration: Tensor
) -> None:
    check_shapes(
        operator,
        transformer_logits=(transformer_logits, "sketches, classes"),
        tcn_logits=(tcn_logits, "sketches, classes"),
        calibration=(calibration, "3"),
    )


def top_k_reference(scores: Tensor, top_k: int) -> tuple[Tensor, Tensor]:
    """Select from `scores` as `fuse_top_k` does, in plain PyTorch."""
    ranked, classes = scores.sort(dim=1, descending=True, stable=True)
    return ranked[:, :top_k].contiguous(), classes[:, :top_k].int()


def fuse_reference(
    transformer_logits: Tensor, tcn_logits: Tensor, rule: str, calibration: Tensor
) -> Tensor:
    """Compute `fuse` in plain PyTorch. It is differentiable, and exports to ONNX."""
    check_rule(rule)
    logits_a, logits_b = transformer_logits.float(), tcn_logits.float()
    if rule == "yager":
        logits_a, logits_b = logits_a.double(), logits_b.double()
    log_a = (logits_a * calibration[0]).log_softmax(1)
    log_b = (logits_b * calibration[1]).log_softmax(1)
    return (_LOG_NORMS[rule](log_a, log_b) * calibration[2]).softmax(1).float()


# Each rule gives log T(a, b), up to a constant that normalization removes.


def _compute_log_frank(log_a: Tensor, log_b: Tensor) -> Tensor:
    """T = log_r(1 + u), where u = (r^a - 1)(r^b - 1) / (r - 1)."""
    k = math.log(FRANK_R)

    def compute_log_factor(log_p: Tensor) -> Tensor:
        """log((r^p - 1) / k) by its series, whose next term is under 5e-6."""
        p = log_p.exp()
        return log_p + p * (p * (k * k / 24) + k / 2)

    log_factors = compute_log_factor(log_a) + compute_log_factor(log_b)
    w = log_factors.exp() * (k * k / (FRANK_R - 1)) + NEXT_FLOAT_AFTER_ONE
    # This is log1p(u) / u: the rounding of w = 1 + u cancels between the two sides.
    return log_factors + (w.log() / (w - 1)).log()


def _compute_log_yager(log_a: Tensor, log_b: Tensor) -> Tensor:
    """T = max(0, 1 - ((1 - a)^r + (1 - b)^r)^(1/r)) + YAGER_PRODUCT_WEIGHT * ab."""
    a, b = log_a.exp(), log_b.exp()
    distance = _compute_power(
        _compute_power(1 - a, YAGER_R) + _compute_power(1 - b, YAGER_R), 1 / YAGER_R
    )
    norm = ((1 - YAGER_FLOOR) - distance).clamp(min=0)
    # Wherever the norm is over its floor, ab is over a third of it, so this clamp only avoids 0/0.
    norm_to_product = norm / (a * b).clamp(min=YAGER_FLOOR / 4)
    return log_a + log_b + (norm_to_product + YAGER_PRODUCT_WEIGHT).log()


def _compute_power(base: Tensor, exponent: float) -> Tensor:
    return (base.clamp(min=1e-30).log() * exponent).exp()


def _compute_log_einstein(log_a: Tensor, log_b: Tensor) -> Tensor:
    """T = ab / (2 - (a + b - ab))."""
    return log_a + log_b - ((1 - log_a.exp()) * (1 - log_b.exp()) + 1).log()


def _compute_log_hamacher(log_a: Tensor, log_b: Tensor) -> Tensor:
    """T = ab / (a + b - ab), divided through by the larger, which leaves a divisor in [1, 2]."""
    low, high = torch.minimum(log_a, log_b), torch.maximum(log_a, log_b)
    return low - ((low - high).exp() - low.exp() + 1).log()


def _compute_log_average(log_a: Tensor, log_b: Tensor) -> Tensor:
    low, high = torch.minimum(log_a, log_b), torch.maximum(log_a, log_b)
    return high + ((low - high).exp() + 1).log()


_LOG_NORMS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "frank": _compute_log_frank,
    "yager": _compute_log_yager,
    "einstein": _compute_log_einstein,
    "hamacher": _compute_log_hamacher,
    "min": torch.minimum,
    "max": torch.maximum,
    "average": _compute_log_average,
}
