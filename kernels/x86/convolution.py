"""The causal convolution of `Projection` in int8. With one tap, it is a linear layer."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce

from strokewise.kernels.x86.language import (
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INT64,
    LANE_COUNT,
    Bytes,
    Floats,
    Indices,
    Value,
    Variable,
    call_intrinsic,
    call_math,
    loop,
    make_constant,
    maximum,
    minimum,
    select,
)
from strokewise.kernels.x86.target import GROUP_BYTES, Target

# Rows per tile, and per tile of the remainder. The last tile may write one row past the end.
TILE_ROW_COUNTS = (6, 2)


def quantize(
    x: Floats,  # [rows, width]
    row_count: Indices,  # [1]
    width: Value,  # a multiple of LANE_COUNT
    quantization: Floats,  # the inverse of the scale, and the zero point
    levels: Bytes,  # out: [1 + rows, width]
) -> None:
    """Quantizes `x` to uint8, after a row of zeros that stands for the points before a sketch."""
    parameters = quantization[0], quantization[1]
    for index in loop(0, width, LANE_COUNT):
        levels[index] = _truncate_level(quantization[1]).shuffle([0] * LANE_COUNT)
    for index in loop(0, row_count[0] * width, LANE_COUNT):
        level = _scale_to_level(x.load(index), *parameters)
        levels[index + width] = _truncate_level(maximum(level, 0))


def define_convolve(target: Target, quantizes_output: bool) -> Callable[..., None]:
    """Returns a convolution kernel for `target`, whose output is float32 or else uint8."""
    lane_count, panel_width = target.vector_bits // 32, target.panel_width
    lane_starts = range(0, panel_width, lane_count)

    def convolve(
        levels: Bytes,  # from `quantize`
        row_count: Indices,  # [1]
        input_width: Value,  # a multiple of GROUP_BYTES
        output_width: Value,  # a multiple of the panel width
        taps: Value,
        dilation: Value,
        position: Indices,  # [rows]: each row's index in its sketch
        weights: Bytes,  # [panels, taps, input_width / 4, panel width, 4]
        scale_and_bias: Floats,  # [3, output_width]: scales, biases, and lower bounds for a ReLU
        operand: Floats,  # a residual [rows, output_width], which may be `y`; or a quantization
        residual_stride: Value,  # `output_width`, or 0 to repeat one row
        y: Floats,  # out: [rows, output_width]; or levels, whose row of zeros is not written
    ) -> None:
        """Computes `max(conv(levels) * scale + bias, lower_bound)`, and adds or quantizes it."""

        def compute_tile(column: Value, rows: Sequence[Value]) -> None:
            zeros = make_constant(INT32, [0] * lane_count)
            sums = [[Variable(zeros) for _ in lane_starts] for _ in rows]
            for tap in loop(0, taps):
                shift = tap * dilation
                inputs = [
                    levels + select(position[row] > shift - 1, row + 1 - shift, 0) * input_width
                    for row in rows
                ]
                panel = weights + (column * taps + tap * panel_width) * input_width
                for channel in loop(0, input_width, GROUP_BYTES):
                    steps, group = range(0, GROUP_BYTES, 4), panel + channel * panel_width
                    filters = [
                        [
                            group.load(step * panel_width + 4 * lane, 4 * lane_count)
                            for step in steps
                        ]
                        for lane in lane_starts
                    ]
                    for row_inputs, row_sums in zip(inputs, sums, strict=True):
                        quads = [
                            (row_inputs + channel).load(step, 4).reinterpret(INT32, 1)
                            for step in steps
                        ]
                        quads = [quad.shuffle([0] * lane_count) for quad in quads]
                        for total, vectors in zip(row_sums, filters, strict=True):
                            total.value = _accumulate_products(target, total.value, quads, vectors)
            for index, lane in enumerate(lane_starts):
                scale, bias, lower_bound = (
                    scale_and_bias.load(output_width * part + column + lane, lane_count)
                    for part in range(3)
                )
                if quantizes_output:  # as an affine map, this commutes with the maximum
                    scale *= operand[0]
                    bias = _scale_to_level(bias, operand[0], operand[1])
                    lower_bound = maximum(_scale_to_level(lower_bound, operand[0], operand[1]), 0)
                for row, row_sums in zip(rows, sums, strict=True):
                    result = call_math("fma", row_sums[index].value.convert(FLOAT32), scale, bias)
                    result, start = maximum(result, lower_bound), row * output_width + column + lane
                    if quantizes_output:
                        Bytes(y.node)[start + output_width] = _truncate_level(result)
                    else:
                        residual = operand.load(row * residual_stride + column + lane, lane_count)
                        y[start] = result + residual

        for column in loop(0, output_width, panel_width):  # a panel's weights stay in the L1 cache
            for rows in iterate_tiles(row_count[0]):
                compute_tile(column, rows)

    return convolve


def iterate_tiles(row_count: Value) -> Iterator[list[Value]]:
    """Emits a loop for each of `TILE_ROW_COUNTS`, and yields the indices of its tile's rows."""
    first_row = Variable(make_constant(INT64, 0))
    for tile_row_count in TILE_ROW_COUNTS:
        stop = row_count - (tile_row_count - TILE_ROW_COUNTS[-1])
        for row in loop(first_row.value, stop, tile_row_count):
            yield [row + index for index in range(tile_row_count)]
            first_row.value = row + tile_row_count


def _scale_to_level(x: Value, inverse_scale: Value, zero_point: Value) -> Value:
    """The added half makes `_truncate_level` round to the nearest level."""
    return call_math("fma", x, inverse_scale, zero_point + 0.5)


def _truncate_level(level: Value) -> Value:
    return minimum(level, 255).convert(INT32).convert(INT8)


def _accumulate_products(
    target: Target, total: Value, inputs: Sequence[Value], weights: Sequence[Value]
) -> Value:
    """Adds to each int32 lane of `total` the products of its 4 uint8 inputs and int8 weights."""
    bits, lane_count = target.vector_bits, total.lane_count
    if target.has_vnni:
        for x, weight in zip(inputs, weights, strict=True):
            operands = total, x, weight.reinterpret(INT32, lane_count)
            total = call_intrinsic(f"llvm.x86.avx512.vpdpbusd.{bits}", total.node.type, *operands)
        return total
    multiply_bytes, multiply_words = (
        ("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512")
        if bits == 512
        else ("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd")
    )
    ones = make_constant(INT16, [1] * 2 * lane_count)
    pair_sums = (
        call_intrinsic(multiply_bytes, ones.node.type, x.reinterpret(INT8, 4 * lane_count), weight)
        for x, weight in zip(inputs, weights, strict=True)
    )
    # Widening once per group saves a quarter of the instructions. The weights are quantized so
    # that these int16 sums cannot overflow.
    group_sums = reduce(operator.add, pair_sums)
    return total + call_intrinsic(multiply_words, total.node.type, group_sums, ones)
