"""The layout and the input features. `make_packed_layout` and `Geometry` are their references."""

import math

from strokewise.kernels.feature_constants import (
    CANVAS_SCALE,
    CANVAS_SIZE,
    DIRECTION_COUNT,
    INK_FEATURE_COUNT,
    LENGTH_UNITS,
    PATCH_SIZE,
    PEN_FEATURE_COUNT,
    RASTER_SAMPLE_COUNT,
    SPACINGS,
)
from strokewise.kernels.x86.elementary import evaluate_polynomial
from strokewise.kernels.x86.language import (
    FLOAT32,
    INT64,
    LANE_COUNT,
    Floats,
    Indices,
    Value,
    Variable,
    call_math,
    loop,
    make_constant,
    make_vector,
    maximum,
    minimum,
    select,
    when,
)

# The rows of features are padded to whole vectors.
PEN_STRIDE, INK_STRIDE = (
    math.ceil(count / LANE_COUNT) * LANE_COUNT for count in (PEN_FEATURE_COUNT, INK_FEATURE_COUNT)
)
_WAVE_COUNT = 16
_INCOMING_COUNT = (PEN_FEATURE_COUNT - _WAVE_COUNT) // 2
_DOUBLE_ANGLE_COLUMN = _WAVE_COUNT + 6

# A scale's blurred cells are [x, y, direction], with a margin around the canvas.
_MARGIN = PATCH_SIZE - 1
_CELLS_PER_SIDE = 2 * CANVAS_SIZE // min(SPACINGS) + 2 * _MARGIN
_CELL_STRIDE = _CELLS_PER_SIDE * DIRECTION_COUNT
_SCALE_STRIDE = _CELLS_PER_SIDE * _CELL_STRIDE
_BLUR_CELL_COUNT = LANE_COUNT // DIRECTION_COUNT  # a pixel reaches this many cells along an axis
CELL_FLOAT_COUNT = len(SPACINGS) * _SCALE_STRIDE


def compute_layout(
    points: Floats,  # [points, 3], as in `PackedBatch`
    offsets: Indices,
    sketch_count: Indices,  # [1]
    half_canvas: Floats,  # [1]
    xs: Floats,  # out: [points], centered and scaled to ±1
    ys: Floats,  # out: likewise
    position: Indices,  # out: [points]
    stroke_position: Indices,  # out: [points]
) -> None:
    """Computes the fields of a packed `Layout`."""
    for sketch in loop(0, sketch_count[0]):
        start, end = offsets[sketch], offsets[sketch + 1]
        for axis, coordinates in enumerate((xs, ys)):
            largest = Variable(points[start * 3 + axis])
            for row in loop(start, end):
                largest.value = maximum(points[row * 3 + axis], largest.value)
            for row in loop(start, end):
                coordinates[row] = (points[row * 3 + axis] - largest.value / 2) / half_canvas[0]
        stroke_start = Variable(start)
        for row in loop(start, end):
            stroke_start.value = select(points[row * 3 + 2] > 0, stroke_start.value, row)
            position[row], stroke_position[row] = row - start, row - stroke_start.value


def compute_features(
    points: Floats,
    offsets: Indices,
    sketch_count: Indices,  # [1]
    xs: Floats,
    ys: Floats,
    cells: Floats,  # scratch: [CELL_FLOAT_COUNT]
    pen_features: Floats,  # out: [points, PEN_STRIDE]
    ink_features: Floats,  # out: [points, INK_STRIDE]
) -> None:
    """Computes the pen features and the ink features."""
    for sketch in loop(0, sketch_count[0]):
        start, end = offsets[sketch], offsets[sketch + 1]
        drawing = _Sketch(points + start * 3, xs + start, ys + start, end - start)
        _write_pen_features(drawing, pen_features + start * PEN_STRIDE)
        _rasterize(drawing, pen_features + start * PEN_STRIDE, cells)
        _sample_patches(drawing, cells, ink_features + start * INK_STRIDE)


class _Sketch:
    def __init__(self, points: Floats, xs: Floats, ys: Floats, length: Value) -> None:
        self.points, self.axes, self.length = points, (xs, ys), length

    def get_step(self, row: Value) -> list[Value]:
        return [axis[row] - axis[maximum(row - 1, 0)] for axis in self.axes]

    def get_segment(self, row: Value) -> list[Value]:
        """Returns the step into `row`, or zeros if the pen was up."""
        return [step * self.points[row * 3 + 2] for step in self.get_step(row)]

    def get_pixel(self, row: Value) -> list[Value]:
        return [_clamp(axis[row], -1, 1) * CANVAS_SCALE + CANVAS_SIZE / 2 for axis in self.axes]

    def count_units(self, row: Value) -> Value:
        """Returns the length of the segment into `row`, as an integer."""
        x, y = self.get_segment(row)
        units = _clamp(call_math("sqrt", x * x + y * y), 0, 3) * LENGTH_UNITS
        return select(row > 0, units.convert(INT64), 1)


def _write_pen_features(sketch: _Sketch, features: Floats) -> None:
    zero = make_constant(FLOAT32, 0)
    previous_x, previous_y = Variable(zero), Variable(zero)
    turns_per_unit = make_constant(FLOAT32, [0.25, 0.5, 1, 2] * 4)
    phases = make_constant(FLOAT32, [0] * 8 + [0.25] * 8)
    for row in loop(0, sketch.length):
        xy = make_vector([axis[row] for axis in sketch.axes]).shuffle(([0] * 4 + [1] * 4) * 2)
        output = features + row * PEN_STRIDE
        output[0] = _compute_sine(xy * turns_per_unit + phases)
        (step_x, step_y), (dx, dy) = sketch.get_step(row), sketch.get_segment(row)
        length = call_math("sqrt", maximum(dx * dx + dy * dy, 1e-12))
        x, y, last_x, last_y = dx / length, dy / length, previous_x.value, previous_y.value
        previous_x.value, previous_y.value = x, y
        incoming = make_vector(
            [
                *(dx * 3, dy * 3, step_x - dx, step_y - dy, x, y),
                *(x * x - y * y, x * y * 2, last_x * x + last_y * y, last_x * y - last_y * x),
                *(call_math("sqrt", length) * 2, sketch.points[row * 3 + 2]),
            ]
        )
        output[_WAVE_COUNT] = incoming
        output[_WAVE_COUNT + _INCOMING_COUNT] = make_constant(FLOAT32, [0] * _INCOMING_COUNT)
        with when(row > 0):  # they are the previous point's outgoing features
            output[_WAVE_COUNT + _INCOMING_COUNT - PEN_STRIDE] = incoming


def _rasterize(sketch: _Sketch, pen_features: Floats, cells: Floats) -> None:
    """Adds the blurred ink of each of `RASTER_SAMPLE_COUNT` samples to the cells of each scale."""
    for index in loop(0, CELL_FLOAT_COUNT, LANE_COUNT):
        cells[index] = make_constant(FLOAT32, [0] * LANE_COUNT)
    total_units, end_units, next_sample = (Variable(make_constant(INT64, 0)) for _ in range(3))
    for row in loop(0, sketch.length):
        total_units.value += sketch.count_units(row)
    units_per_sample = total_units.value.convert(FLOAT32) / RASTER_SAMPLE_COUNT

    def count_samples(units: Value) -> Value:
        return units.convert(FLOAT32) / units_per_sample

    for row in loop(0, sketch.length):
        units = sketch.count_units(row)
        end_units.value += units
        # A sample belongs to the last line that starts before it.
        next_units = sketch.count_units(minimum(row + 1, sketch.length - 1))
        next_start = count_samples(end_units.value + next_units) - count_samples(next_units)
        end_sample = minimum((next_start + 0.5).convert(INT64), RASTER_SAMPLE_COUNT)
        duration = maximum(count_samples(units), 1e-3)
        velocity = [step * CANVAS_SCALE / duration for step in sketch.get_segment(row)]
        origin = [
            end - speed * count_samples(end_units.value)
            for end, speed in zip(sketch.get_pixel(row), velocity, strict=True)
        ]
        double_angle = pen_features.load(row * PEN_STRIDE + _DOUBLE_ANGLE_COLUMN, 2)
        signs = make_constant(FLOAT32, [1, 1, -1, -1] * _BLUR_CELL_COUNT)
        ink = maximum(double_angle.shuffle([0, 1] * 2 * _BLUR_CELL_COUNT) * signs, 0)
        ink *= units_per_sample * (CANVAS_SCALE / LENGTH_UNITS)
        for sample in loop(next_sample.value, end_sample):
            time = sample.convert(FLOAT32) + 0.5
            x, y = (
                call_math("floor", _clamp(start + speed * time, 0, CANVAS_SIZE - 1)) + 0.5
                for start, speed in zip(origin, velocity, strict=True)
            )
            for scale, spacing in enumerate(SPACINGS):
                (x_cell, x_weights), (y_cell, y_weights) = (_blur(z, spacing) for z in (x, y))
                corner = cells + x_cell * _CELL_STRIDE + y_cell * DIRECTION_COUNT
                for x_step in range(_BLUR_CELL_COUNT):
                    offset = scale * _SCALE_STRIDE + x_step * _CELL_STRIDE
                    x_weight = x_weights.shuffle([x_step * DIRECTION_COUNT] * LANE_COUNT)
                    corner[offset] = corner.load(offset) + ink * y_weights * x_weight
        next_sample.value = maximum(end_sample, next_sample.value)


def _blur(center: Value, spacing: int) -> tuple[Value, Value]:
    """Returns the first cell that a pixel's `center` reaches, and each cell's weight, per lane."""
    position = center * (2 / spacing) + (_MARGIN - 0.5)
    first_cell = call_math("floor", position) - 1
    lane_cells = make_constant(FLOAT32, [lane // DIRECTION_COUNT for lane in range(LANE_COUNT)])
    distances = call_math("fabs", lane_cells + (first_cell - position))
    return first_cell.convert(INT64), (distances * -0.5 + 1) * spacing**-0.5


def _sample_patches(sketch: _Sketch, cells: Floats, features: Floats) -> None:
    for row in loop(0, sketch.length):
        for scale, spacing in enumerate(SPACINGS):
            x, y = ((z * (2 / spacing)).convert(INT64) for z in sketch.get_pixel(row))
            corner = cells + x * _CELL_STRIDE + y * DIRECTION_COUNT + scale * _SCALE_STRIDE
            output = features + row * INK_STRIDE + scale * PATCH_SIZE**2 * DIRECTION_COUNT
            for i in loop(0, PATCH_SIZE):
                for j in range(PATCH_SIZE):
                    cell = corner.load(
                        i * 2 * _CELL_STRIDE + 2 * j * DIRECTION_COUNT, DIRECTION_COUNT
                    )
                    output[(i * PATCH_SIZE + j) * DIRECTION_COUNT] = call_math("sqrt", cell)


def _compute_sine(turns: Value) -> Value:
    """Returns sin(2π turns), with an error under 1e-6."""
    angle = (turns - call_math("rint", turns)) * (2 * math.pi)
    taylor_series = [(-1) ** term / math.factorial(2 * term + 1) for term in range(9)]
    return evaluate_polynomial(angle * angle, taylor_series) * angle


def _clamp(x: Value, low: float, high: float) -> Value:
    """Maps NaN to `low`, so that no input can give an index outside an array."""
    return minimum(maximum(x, low), high)
