"""The fusion stage: a classifier head with int8 weights, and the T-norms of the bundled models."""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from strokewise.kernels.fusion_rules import FRANK_R, YAGER_FLOOR, YAGER_PRODUCT_WEIGHT, YAGER_R
from strokewise.kernels.x86.convolution import iterate_tiles
from strokewise.kernels.x86.elementary import (
    approximate_function,
    compute_exp2,
    compute_log2,
    reduce_lanes,
)
from strokewise.kernels.x86.language import (
    FLOAT32,
    LANE_COUNT,
    Bytes,
    Floats,
    Indices,
    Value,
    Variable,
    call_math,
    loop,
    make_constant,
    maximum,
    minimum,
    select,
)
from strokewise.kernels.x86.target import Target

# A smaller probability changes no rule's ratio, and a product of two could be subnormal.
MIN_PROBABILITY_EXPONENT = -48


class Probability(NamedTuple):
    """A vector of classes' probabilities p. `complement` is 1 - p, accurate even if p is near 1."""

    value: Value
    complement: Value
    log2: Value


type Ratio = Callable[[Probability, Probability], Value]  # T(a, b) / ab, up to a constant factor


def define_head(target: Target) -> Callable[..., None]:
    """Returns the head kernel for `target`. Its inputs have large outliers, so stay float32."""
    panel_width = target.head_panel_width
    lane_starts = range(0, panel_width, LANE_COUNT)

    def apply_head(
        x: Floats,  # [rows + 1, width]
        row_count: Indices,  # [1]
        block_count: Value,
        block_size: Value,  # the weights of one class that share a scale
        class_count: Value,  # a multiple of the panel width
        levels: Bytes,  # [panels, width, panel width]
        scales: Floats,  # [panels, block_count, panel width]
        bias: Floats,  # [class_count]
        logits: Floats,  # out: [rows + 1, class_count]
    ) -> None:
        """Computes `x @ (levels * scales) + bias`."""
        width = block_count * block_size
        for column in loop(0, class_count, panel_width):
            for rows in iterate_tiles(row_count[0]):
                sums = [[Variable(bias.load(column + lane)) for lane in lane_starts] for _ in rows]
                inputs = [x + row * width for row in rows]
                for block in loop(0, block_count):
                    block_scales = scales + column * block_count + block * panel_width
                    factors = [block_scales.load(lane) for lane in lane_starts]
                    for channel in loop(block * block_size, (block + 1) * block_size):
                        panel_row = levels + column * width + channel * panel_width
                        for index, lane in enumerate(lane_starts):
                            weight = panel_row.load(lane).convert(FLOAT32) * factors[index]
                            for row_inputs, row_sums in zip(inputs, sums, strict=True):
                                total = row_sums[index]
                                total.value = call_math(
                                    "fma", weight, row_inputs[channel], total.value
                                )
                for row, row_sums in zip(rows, sums, strict=True):
                    for lane, total in zip(lane_starts, row_sums, strict=True):
                        logits[row * class_count + column + lane] = total.value

    return apply_head


def compute_frank_ratio(a: Probability, b: Probability) -> Value:
    """T = log_r(1 + u), where u = (r^a - 1)(r^b - 1) / (r - 1)."""
    factor_a, factor_b = (
        approximate_function(lambda p: np.expm1(p * math.log(FRANK_R)) / p, x.value, (0, 1), 4)
        for x in (a, b)
    )
    factor = factor_a * factor_b * (1 / (FRANK_R - 1))
    u = factor * a.value * b.value
    return factor * approximate_function(lambda u: np.log1p(u) / u, u, (0, FRANK_R - 1), 5)


def compute_yager_ratio(a: Probability, b: Probability) -> Value:
    """The reference needs float64 for the norm's difference from 1. This form has no such term.

    With p the lesser probability, and q the ratio of the complements raised to r, the norm is
    p - (1 - p)((1 + q)^(1/r) - 1).
    """
    larger, smaller = maximum(a.complement, b.complement), minimum(a.complement, b.complement)
    q = compute_exp2(compute_log2(smaller / larger) * YAGER_R, MIN_PROBABILITY_EXPONENT)
    growth = q * approximate_function(lambda q: ((1 + q) ** (1 / YAGER_R) - 1) / q, q, (0, 1), 7)
    norm = maximum(minimum(a.value, b.value) - larger * growth - YAGER_FLOOR, 0)
    return norm / (a.value * b.value) + YAGER_PRODUCT_WEIGHT


def define_fuse(compute_ratio: Ratio) -> Callable[..., None]:
    """Returns the kernel that computes `fuse` for one rule."""

    def fuse(
        transformer_logits: Floats,  # [rows, class_count]
        tcn_logits: Floats,  # likewise
        row_count: Indices,  # [1]
        class_count: Value,  # a multiple of LANE_COUNT
        calibration: Floats,  # [3]
        scores: Floats,  # out: [rows, class_count]; a row is NaN if a logit is not finite
    ) -> None:
        for row in loop(0, row_count[0] * class_count, class_count):
            first, second = (
                _Softmax(logits + row, class_count, calibration[index] * math.log2(math.e))
                for index, logits in enumerate((transformer_logits, tcn_logits))
            )
            for column in loop(0, class_count, LANE_COUNT):
                a, b = first.compute_probability(column), second.compute_probability(column)
                scores[row + column] = a.log2 + b.log2 + compute_log2(compute_ratio(a, b))
            fused = _Softmax(scores + row, class_count, calibration[2])
            zero_or_nan = first.zero_or_nan + second.zero_or_nan
            for column in loop(0, class_count, LANE_COUNT):
                scores[row + column] = compute_exp2(fused.compute_log2(column)) + zero_or_nan

    return fuse


class _Softmax:
    """The base-2 softmax of `logits * scale`, for one row."""

    def __init__(self, logits: Floats, class_count: Value, scale: Value) -> None:
        self._logits, self._scale = logits, scale
        zeros = make_constant(FLOAT32, [0.0] * LANE_COUNT)
        largest, zero_or_nan = Variable(logits.load(0)), Variable(zeros)
        for column in loop(0, class_count, LANE_COUNT):
            largest.value = maximum(logits.load(column), largest.value)
            zero_or_nan.value += logits.load(column) * 0
        self._largest = reduce_lanes(largest.value, maximum)
        self.zero_or_nan = reduce_lanes(zero_or_nan.value, operator.add)

        # The largest terms are exactly 1. They are counted apart, so that the rest is not rounded.
        rest, one_count = Variable(zeros), Variable(zeros)
        for column in loop(0, class_count, LANE_COUNT):
            exponent = self._compute_exponent(column)
            rest.value += select(exponent < 0, compute_exp2(exponent, MIN_PROBABILITY_EXPONENT), 0)
            one_count.value += select(exponent < 0, zeros, 1)
        others = reduce_lanes(rest.value, operator.add) + (
            reduce_lanes(one_count.value, operator.add) - 1
        )
        self._log2_total = compute_log2(others + 1)
        self._top_complement = maximum(others / (others + 1), 2.0**MIN_PROBABILITY_EXPONENT)

    def compute_log2(self, column: Value) -> Value:
        return self._compute_exponent(column) - self._log2_total

    def compute_probability(self, column: Value) -> Probability:
        log2 = self.compute_log2(column)
        value = compute_exp2(log2, MIN_PROBABILITY_EXPONENT)
        is_below_top = self._compute_exponent(column) < 0
        return Probability(value, select(is_below_top, value * -1 + 1, self._top_complement), log2)

    def _compute_exponent(self, column: Value) -> Value:
        return (self._logits.load(column) - self._largest) * self._scale
