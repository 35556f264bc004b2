"""Elementary functions of float32 vectors, and reductions over a vector's lanes."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from strokewise.common.arrays import AnyArray
from strokewise.kernels.x86.language import (
    FLOAT32,
    INT32,
    LANE_COUNT,
    Value,
    call_math,
    make_constant,
    maximum,
)

MIN_NORMAL_EXPONENT = -125
MANTISSA_LEVELS, EXPONENT_BIAS = 1 << 23, 127


def evaluate_polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluates the polynomial of `coefficients`, lowest degree first, by Horner's rule."""
    result = make_constant(FLOAT32, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = call_math("fma", result, x, coefficient)
    return result


def approximate_function(
    function: Callable[[AnyArray], AnyArray], x: Value, domain: tuple[float, float], degree: int
) -> Value:
    """Evaluates the polynomial of `degree` that interpolates `function` at Chebyshev points."""
    interpolant = np.polynomial.Chebyshev.interpolate(function, degree, domain)
    return evaluate_polynomial(x, interpolant.convert(kind=np.polynomial.Polynomial).coef.tolist())


def compute_exp2(x: Value, min_exponent: int = MIN_NORMAL_EXPONENT) -> Value:
    """Returns 2 ** max(x, min_exponent) for x ≤ 0, with a relative error under 3e-7."""
    x = maximum(x, min_exponent)
    exponent = call_math("rint", x)
    mantissa = approximate_function(np.exp2, x - exponent, (-0.5, 0.5), 5)
    bits = mantissa.reinterpret(INT32, LANE_COUNT) + exponent.convert(INT32) * MANTISSA_LEVELS
    return bits.reinterpret(FLOAT32, LANE_COUNT)


def compute_log2(x: Value) -> Value:
    """Returns the base-2 logarithm of a positive, normal `x`."""
    bits = x.reinterpret(INT32, LANE_COUNT)
    exponent = call_math("rint", bits.convert(FLOAT32) * (1 / MANTISSA_LEVELS) - EXPONENT_BIAS)
    mantissa = (bits - exponent.convert(INT32) * MANTISSA_LEVELS).reinterpret(FLOAT32, LANE_COUNT)
    return exponent + approximate_function(
        lambda offset: np.log1p(offset) / math.log(2), mantissa - 1, (-0.26, 0.51), 8
    )


def reduce_lanes(x: Value, operation: Callable[[Value, Value], Value]) -> Value:
    """Returns a vector that has the reduction of all lanes of `x` in each lane."""
    for bit in range(LANE_COUNT.bit_length() - 1):
        x = operation(x, x.shuffle([lane ^ (1 << bit) for lane in range(LANE_COUNT)]))
    return x
