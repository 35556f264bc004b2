"""Fusion as one Triton kernel: two softmaxes, the T-norm, its power, normalization and top-k.

The arithmetic follows the reference in `fusion.py`, which explains it.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from strokewise.kernels import fusion_rules
from strokewise.kernels.launch import check_shape, launch_kernel, make_contiguous

_FRANK_K = tl.constexpr(math.log(fusion_rules.FRANK_R))
_FRANK_R = tl.constexpr(fusion_rules.FRANK_R)
_YAGER_R = tl.constexpr(fusion_rules.YAGER_R)
_YAGER_PRODUCT_WEIGHT = tl.constexpr(fusion_rules.YAGER_PRODUCT_WEIGHT)
_YAGER_FLOOR = tl.constexpr(fusion_rules.YAGER_FLOOR)
_NEXT_FLOAT_AFTER_ONE = tl.constexpr(fusion_rules.NEXT_FLOAT_AFTER_ONE)


@triton.jit
def _compute_log_factor(log_p: tl.tensor) -> tl.tensor:
    p = tl.exp(log_p)
    return log_p + p * (p * (_FRANK_K * _FRANK_K / 24) + _FRANK_K / 2)


@triton.jit
def _compute_power(base: tl.tensor, exponent: tl.constexpr) -> tl.tensor:
    return tl.exp(tl.log(tl.maximum(base, 1e-30)) * exponent)


@triton.jit
def _compute_log_norm(log_a: tl.tensor, log_b: tl.tensor, RULE: tl.constexpr) -> tl.tensor:
    low = tl.minimum(log_a, log_b, propagate_nan=tl.PropagateNan.ALL)
    high = tl.maximum(log_a, log_b, propagate_nan=tl.PropagateNan.ALL)
    if RULE == "frank":
        log_factors = _compute_log_factor(log_a) + _compute_log_factor(log_b)
        w = tl.exp(log_factors) * (_FRANK_K * _FRANK_K / (_FRANK_R - 1)) + _NEXT_FLOAT_AFTER_ONE
        log_norm = log_factors + tl.log(tl.log(w) / (w - 1))
    elif RULE == "yager":
        a, b = tl.exp(log_a), tl.exp(log_b)
        distance = _compute_power(
            _compute_power(1 - a, _YAGER_R) + _compute_power(1 - b, _YAGER_R), 1 / _YAGER_R
        )
        norm = tl.maximum(-distance + (1 - _YAGER_FLOOR), 0.0)
        norm_to_product = norm / tl.maximum(a * b, _YAGER_FLOOR / 4)
        log_norm = log_a + log_b + tl.log(norm_to_product + _YAGER_PRODUCT_WEIGHT)
    elif RULE == "einstein":
        log_norm = log_a + log_b - tl.log((1 - tl.exp(log_a)) * (1 - tl.exp(log_b)) + 1)
    elif RULE == "hamacher":
        log_norm = low - tl.log(tl.exp(low - high) - tl.exp(low) + 1)
    elif RULE == "min":
        log_norm = low
    elif RULE == "max":
        log_norm = high
    else:
        tl.static_assert(RULE == "average")
        log_norm = high + tl.log(tl.exp(low - high) + 1)
    return log_norm


@triton.jit
def _update_online_softmax(
    running_max: tl.tensor, running_sum: tl.tensor, logits: tl.tensor, mask: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Add a block of `logits`, and return the new maximum and the sum relative to it."""
    logits = tl.where(mask, logits, float("-inf"))
    new_max = tl.maximum(running_max, tl.max(logits, 0))
    return new_max, running_sum * tl.exp(running_max - new_max) + tl.sum(
        tl.exp(logits - new_max), 0
    )


@triton.jit
def _load_scaled_logits(logits_ptr: tl.tensor, mask: tl.tensor, scale: tl.tensor) -> tl.tensor:
    return tl.load(logits_ptr, mask, 0.0).to(scale.dtype) * scale


@triton.jit
def _compute_log_softmax(
    logits: tl.tensor, mask: tl.tensor, running_max: tl.tensor, running_sum: tl.tensor
) -> tl.tensor:
    return tl.where(mask, logits - running_max, 0.0) - tl.log(running_sum)


@triton.jit
def _store_top_k(
    probabilities: tl.tensor,
    mask: tl.tensor,
    scores_ptr: tl.tensor,
    classes_ptr: tl.tensor,
    TOP_K: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Selects from one whole row. Non-negative floats order as their bits do, with NaN highest."""
    lanes = tl.arange(0, BLOCK)
    keys = tl.where(mask, probabilities.to(tl.float32).to(tl.int32, bitcast=True) & 0x7FFFFFFF, -1)
    row = tl.program_id(0).to(tl.int64) * TOP_K
    for rank in range(TOP_K):
        best_key = tl.max(keys, 0)
        best_class = tl.min(tl.where(keys == best_key, lanes, BLOCK), 0)
        tl.store(scores_ptr + row + rank, best_key.to(tl.float32, bitcast=True))
        tl.store(classes_ptr + row + rank, best_class)
        keys = tl.where(lanes == best_class, -1, keys)


@triton.jit
def _fuse_kernel(
    logits_a_ptr: tl.tensor,
    logits_b_ptr: tl.tensor,
    calibration_ptr: tl.tensor,
    scores_ptr: tl.tensor,
    top_classes_ptr: tl.tensor,
    CLASSES: tl.constexpr,
    RULE: tl.constexpr,
    TOP_K: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One sketch's scores. With one block the loops unroll, and repeated work is merged."""
    FLOAT: tl.constexpr = tl.float64 if RULE == "yager" else tl.float32
    lanes = tl.arange(0, BLOCK)
    row = tl.program_id(0).to(tl.int64) * CLASSES + lanes
    scale_a = tl.load(calibration_ptr).to(FLOAT)
    scale_b = tl.load(calibration_ptr + 1).to(FLOAT)
    power = tl.load(calibration_ptr + 2).to(FLOAT)

    max_a, sum_a = tl.full((), float("-inf"), FLOAT), tl.full((), 0, FLOAT)
    max_b, sum_b = max_a, sum_a
    running_max, running_sum = max_a, sum_a
    # Sweep 0 sums each branch, sweep 1 sums their T-norm, and sweep 2 writes it out.
    for sweep in tl.static_range(3):
        for start in range(0, CLASSES, BLOCK):
            mask = start + lanes < CLASSES
            a = _load_scaled_logits(logits_a_ptr + row + start, mask, scale_a)
            b = _load_scaled_logits(logits_b_ptr + row + start, mask, scale_b)
            if sweep == 0:
                max_a, sum_a = _update_online_softmax(max_a, sum_a, a, mask)
                max_b, sum_b = _update_online_softmax(max_b, sum_b, b, mask)
            else:
                log_a = _compute_log_softmax(a, mask, max_a, sum_a)
                log_b = _compute_log_softmax(b, mask, max_b, sum_b)
                fused = _compute_log_norm(log_a, log_b, RULE) * power
                if sweep == 1:
                    running_max, running_sum = _update_online_softmax(
                        running_max, running_sum, fused, mask
                    )
                else:
                    probabilities = tl.exp(
                        _compute_log_softmax(fused, mask, running_max, running_sum)
                    )
                    if TOP_K is None:
                        tl.store(scores_ptr + row + start, probabilities, mask)
                    else:
                        _store_top_k(probabilities, mask, scores_ptr, top_classes_ptr, TOP_K, BLOCK)


def _launch_fuse(
    logits_a: Tensor,
    logits_b: Tensor,
    rule: str,
    calibration: Tensor,
    scores: Tensor,
    top_classes: Tensor | None = None,
) -> None:
    sketch_count, class_count = logits_a.shape
    block = min(triton.next_power_of_2(class_count), fusion_rules.MAX_BLOCK_CLASSES)
    launch_kernel(
        _fuse_kernel,
        (sketch_count,),
        *make_contiguous(logits_a, logits_b, calibration),
        *(scores, top_classes),
        CLASSES=class_count,
        RULE=rule,
        TOP_K=None if top_classes is None else top_classes.shape[1],
        BLOCK=block,
        # Four classes per thread, or 16 with top-k, whose many reductions are fastest in one warp.
        num_warps=max(1, block // (128 if top_classes is None or rule == "yager" else 512)),
        # A fused multiply-add would round `logit * scale - max` unlike the maximum itself, and
        # with huge logits that difference overflows the exponential.
        enable_fp_fusion=False,
    )


@torch.library.custom_op("strokewise::fuse", mutates_args=())
def fuse_op(logits_a: Tensor, logits_b: Tensor, rule: str, calibration: Tensor) -> Tensor:
    """Return the scores of `fuse`, from the Transformer's logits and the TCN's."""
    scores = _allocate_scores(logits_a, logits_b, rule, calibration)
    _launch_fuse(logits_a, logits_b, rule, calibration, scores)
    return scores


@torch.library.custom_op("strokewise::fuse_top_k", mutates_args=())
def fuse_top_k_op(
    logits_a: Tensor, logits_b: Tensor, rule: str, calibration: Tensor, top_k: int
) -> tuple[Tensor, Tensor]:
    """Return the scores and classes of `fuse_top_k`, for at most `MAX_BLOCK_CLASSES` classes."""
    outputs = _allocate_top_k(logits_a, logits_b, rule, calibration, top_k)
    _launch_fuse(logits_a, logits_b, rule, calibration, *outputs)
    return outputs


def _check_arguments(logits_a: Tensor, logits_b: Tensor, rule: str, calibration: Tensor) -> None:
    fusion_rules.check_rule(rule)
    check_shape("tcn_logits", logits_b, *logits_a.shape)
    check_shape("calibration", calibration, 3)


def _allocate_scores(logits_a: Tensor, logits_b: Tensor, rule: str, calibration: Tensor) -> Tensor:
    _check_arguments(logits_a, logits_b, rule, calibration)
    return logits_a.new_empty(logits_a.shape, dtype=torch.float32)


def _allocate_top_k(
    logits_a: Tensor, logits_b: Tensor, rule: str, calibration: Tensor, top_k: int
) -> tuple[Tensor, Tensor]:
    _check_arguments(logits_a, logits_b, rule, calibration)
    if not 1 <= top_k <= logits_a.shape[1] <= fusion_rules.MAX_BLOCK_CLASSES:
        raise ValueError(
            f"top_k is {top_k} with {logits_a.shape[1]} classes; "
            f"expected 1 <= top_k <= classes <= {fusion_rules.MAX_BLOCK_CLASSES}"
        )
    scores = logits_a.new_empty((logits_a.shape[0], top_k), dtype=torch.float32)
    return scores, torch.empty_like(scores, dtype=torch.int32)


fuse_op.register_fake(_allocate_scores)
fuse_top_k_op.register_fake(_allocate_top_k)
