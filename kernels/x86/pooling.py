"""The mean and maximum over each sketch's points, followed by a folded batch norm."""

from strokewise.kernels.x86.language import (
    FLOAT32,
    LANE_COUNT,
    Floats,
    Indices,
    Value,
    Variable,
    call_math,
    loop,
    maximum,
)


def pool(
    x: Floats,  # [points, width]
    offsets: Indices,
    sketch_count: Indices,  # [1]
    width: Value,  # a multiple of LANE_COUNT
    scale: Floats,  # [2 * width]
    bias: Floats,  # [2 * width]
    y: Floats,  # out: [sketches, 2 * width]
) -> None:
    """Computes `pool_sketches(x) * scale + bias`."""
    for sketch in loop(0, sketch_count[0]):
        start, end = offsets[sketch], offsets[sketch + 1]
        for channel in loop(0, width, LANE_COUNT):
            total, largest = (Variable(x.load(start * width + channel)) for _ in range(2))
            for row in loop(start + 1, end):
                value = x.load(row * width + channel)
                total.value += value
                largest.value = maximum(value, largest.value)
            mean = total.value / (end - start).convert(FLOAT32)
            for column, pooled in (channel, mean), (channel + width, largest.value):
                normalized = call_math("fma", pooled, scale.load(column), bias.load(column))
                y[sketch * width * 2 + column] = normalized
