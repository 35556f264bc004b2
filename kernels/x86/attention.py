"""Self-attention within each sketch, with a distance bias, in float32."""

import math

from strokewise.kernels.x86.elementary import compute_exp2
from strokewise.kernels.x86.language import (
    FLOAT32,
    LANE_COUNT,
    Floats,
    Indices,
    Value,
    Variable,
    call_math,
    loop,
    make_constant,
    maximum,
    minimum,
)

MIN_EXPONENT = -80  # a smaller weight times a value could be subnormal, which is slow


def attend(
    qkv: Floats,  # [points, 3, head_count, head_width]
    xs: Floats,  # [points + LANE_COUNT]
    ys: Floats,  # likewise
    offsets: Indices,
    sketch_count: Indices,  # [1]
    slopes: Floats,  # [head_count]
    head_count: Value,
    head_width: Value,  # a multiple of LANE_COUNT
    logits: Floats,  # scratch: [points of the longest sketch, LANE_COUNT]
    distances: Floats,  # scratch: likewise
    transposed: Floats,  # scratch: [LANE_COUNT, LANE_COUNT]
    y: Floats,  # out: [points, head_count, head_width]
) -> None:
    """Computes `packed_attention`. Each lane of a vector holds one query."""
    width, zeros = head_count * head_width, make_constant(FLOAT32, [0.0] * LANE_COUNT)
    log2_e = make_constant(FLOAT32, math.log2(math.e))  # the softmax is in base 2
    query_scale = log2_e / call_math("sqrt", head_width.convert(FLOAT32))

    def compute_logits(rows: Floats, length: Value, first: Value, head: Value) -> None:
        slope = slopes[head] * log2_e * -1
        for key in loop(0, length):
            logits[key * LANE_COUNT] = distances.load(key * LANE_COUNT) * slope
        for channel in loop(head * head_width, (head + 1) * head_width, LANE_COUNT):
            for lane in loop(0, LANE_COUNT):
                query = rows + minimum(first + lane, length - 1) * width * 3 + channel
                for index in range(LANE_COUNT):
                    transposed[lane + index * LANE_COUNT] = query[index]
            queries = [transposed.load(i * LANE_COUNT) * query_scale for i in range(LANE_COUNT)]
            for key in loop(0, length):
                logit, keys = logits.load(key * LANE_COUNT), rows + (key * 3 + 1) * width + channel
                for index, query_channel in enumerate(queries):
                    logit = call_math("fma", query_channel, keys[index], logit)
                logits[key * LANE_COUNT] = logit

    def exponentiate_logits(length: Value) -> Value:
        """Returns the inverse of the sum."""
        largest, total = Variable(logits.load(0)), Variable(zeros)
        for key in loop(0, length):
            largest.value = maximum(logits.load(key * LANE_COUNT), largest.value)
        for key in loop(0, length):
            weight = compute_exp2(logits.load(key * LANE_COUNT) - largest.value, MIN_EXPONENT)
            logits[key * LANE_COUNT] = weight
            total.value += weight
        return make_constant(FLOAT32, 1) / total.value

    for sketch in loop(0, sketch_count[0]):
        start = offsets[sketch]
        rows, length = qkv + start * width * 3, offsets[sketch + 1] - start
        for first in loop(0, length, LANE_COUNT):
            query_x, query_y = xs.load(start + first), ys.load(start + first)
            for key in loop(0, length):
                dx, dy = query_x - xs[start + key], query_y - ys[start + key]
                distances[key * LANE_COUNT] = call_math("sqrt", dx * dx + dy * dy)
            for head in loop(0, head_count):
                compute_logits(rows, length, first, head)
                inverse_sum = exponentiate_logits(length)
                for channel in loop(head * head_width, (head + 1) * head_width, LANE_COUNT):
                    sums = [Variable(zeros) for _ in range(LANE_COUNT)]
                    for key in loop(0, length):
                        weight = logits.load(key * LANE_COUNT)
                        values = rows + (key * 3 + 2) * width + channel
                        for index, total in enumerate(sums):
                            total.value = call_math("fma", weight, values[index], total.value)
                    for index, total in enumerate(sums):
                        transposed[index * LANE_COUNT] = total.value * inverse_sum
                    for lane in loop(0, minimum(length - first, LANE_COUNT)):
                        output = y + (start + first + lane) * width + channel
                        for index in range(LANE_COUNT):
                            output[index] = transposed[lane + index * LANE_COUNT]
