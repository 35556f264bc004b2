"""The input features in two launches: rasterize each sketch, then describe each point.

Pixel indices and integer lengths are discontinuous in the coordinates. They are computed with the
reference's operations, in its order and with IEEE rounding, so that they equal it exactly.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from strokewise.kernels import feature_constants
from strokewise.kernels.launch import (
    check_shape,
    get_dot_precision,
    launch_kernel,
    load_sketch_range,
)

_CANVAS_SIZE = tl.constexpr(feature_constants.CANVAS_SIZE)
_CANVAS_SCALE = tl.constexpr(feature_constants.CANVAS_SCALE)
_SAMPLE_COUNT = tl.constexpr(feature_constants.RASTER_SAMPLE_COUNT)
_LENGTH_UNITS = tl.constexpr(feature_constants.LENGTH_UNITS)
_PATCH_SIZE = tl.constexpr(feature_constants.PATCH_SIZE)
_PEN_FEATURE_COUNT = tl.constexpr(feature_constants.PEN_FEATURE_COUNT)
_INK_FEATURE_COUNT = tl.constexpr(feature_constants.INK_FEATURE_COUNT)
_HALF_PI = tl.constexpr(math.pi / 2)

# A sketch's blurred cells are [x, y, direction]. Along x and y, the 40 cells of the fine scale come
# before the 24 of the coarse scale, and only the two diagonal blocks are written.
_FINE_CELL_COUNT = tl.constexpr(40)
_CELL_COUNT = tl.constexpr(64)
_COLUMN_COUNT = tl.constexpr(_CELL_COUNT.value * feature_constants.DIRECTION_COUNT)

_HALF_RASTER_TILE = {"BLOCK_SAMPLES": 64, "BLOCK_Y": 64, "num_warps": 8}
_FLOAT_RASTER_TILE = {"BLOCK_SAMPLES": 32, "BLOCK_Y": 32, "num_warps": 8}
_BLOCK_POINTS = 16
_PROGRAMS_PER_SKETCH = 4


@triton.jit
def _load_step(
    points_ptr: tl.tensor, point_count: tl.tensor, indices: tl.tensor, length: tl.tensor
) -> tuple[tl.tensor, ...]:
    """The pen bit and the (dx, dy) into the points at `indices` of a sketch; zeros outside it."""
    mask = (indices > 0) & (indices < length)
    x_ptr, y_ptr = points_ptr + indices, points_ptr + point_count + indices
    dx = tl.load(x_ptr, mask, 0.0) - tl.load(x_ptr - 1, mask, 0.0)
    dy = tl.load(y_ptr, mask, 0.0) - tl.load(y_ptr - 1, mask, 0.0)
    return tl.load(y_ptr + point_count, mask, 0.0), dx, dy


@triton.jit
def _compute_heading(pen: tl.tensor, dx: tl.tensor, dy: tl.tensor) -> tuple[tl.tensor, ...]:
    """The unit vector and the length of a step's line. A step with `pen` 0 has no line."""
    dx, dy = dx * pen, dy * pen
    norm = tl.sqrt_rn(tl.maximum(dx * dx + dy * dy, 1e-12))
    return tl.div_rn(dx, norm), tl.div_rn(dy, norm), norm


@triton.jit
def _load_length_units(
    points_ptr: tl.tensor, point_count: tl.tensor, indices: tl.tensor, length: tl.tensor
) -> tl.tensor:
    """The integer length of the line into each point. The first point counts 1."""
    pen, dx, dy = _load_step(points_ptr, point_count, indices, length)
    units = (tl.sqrt_rn(dx * dx + dy * dy) * pen * _LENGTH_UNITS).to(tl.int32)
    return units + (indices == 0).to(tl.int32)


@triton.jit
def _load_canvas_coordinate(coordinate_ptr: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """In pixels, and inside the canvas for any input, NaN included."""
    coordinate = tl.load(coordinate_ptr, mask, 0.0)
    coordinate = tl.where(coordinate > -1.0, tl.minimum(coordinate, 1.0), -1.0)
    return coordinate * _CANVAS_SCALE + _CANVAS_SIZE / 2


@triton.jit
def _find_lines(
    points_ptr: tl.tensor,
    point_count: tl.tensor,
    length: tl.tensor,
    samples: tl.tensor,
    units_per_sample: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """For each sample, the last line that starts before it, and the total length to its end."""
    lines, line_ends = tl.zeros_like(samples) - 1, tl.zeros_like(samples)
    units_before, first = 0, 0
    while first < length:
        indices = first + tl.arange(0, 32)
        units = _load_length_units(points_ptr, point_count, indices, length)
        ends = tl.div_rn((units_before + tl.cumsum(units, 0)).to(tl.float32), units_per_sample)
        starts = (ends - tl.div_rn(units.to(tl.float32), units_per_sample) + 0.5).to(tl.int32)
        has_started = tl.where(indices < length, starts, _SAMPLE_COUNT)[None, :] <= samples[:, None]
        lines += tl.sum(has_started.to(tl.int32), 1)
        line_ends += tl.sum(tl.where(has_started, units[None, :], 0), 1)
        units_before += tl.sum(units, 0)
        first += 32
    return tl.maximum(lines, 0), line_ends


@triton.jit
def _find_pixels(
    line_end: tl.tensor, step: tl.tensor, span: tl.tensor, end_time: tl.tensor, time: tl.tensor
) -> tl.tensor:
    """Along one axis, each sample's pixel. Its line takes `span` samples, up to `end_time`."""
    velocity = tl.div_rn(step * _CANVAS_SCALE, span)
    coordinate = line_end - velocity * end_time + velocity * time
    return tl.floor(tl.minimum(tl.maximum(coordinate, 0.0), _CANVAS_SIZE - 1.0))


@triton.jit
def _compute_blur(pixels: tl.tensor, cells: tl.tensor) -> tl.tensor:
    """The triangular weight of each pixel in each cell. Every value is exact in float16."""
    is_fine = cells < _FINE_CELL_COUNT
    inverse_spacing = tl.where(is_fine, 0.5, 0.25).to(pixels.dtype)
    centers = tl.where(is_fine, cells - 4.0, (cells - _FINE_CELL_COUNT) * 2.0 - 7.5)
    weights = 1 - tl.abs(pixels - centers.to(pixels.dtype)) * inverse_spacing
    return tl.maximum(weights, 0.0).to(pixels.dtype)


@triton.jit
def _store_samples(
    points_ptr: tl.tensor, point_count: tl.tensor, length: tl.tensor, samples_ptr: tl.tensor
) -> None:
    """Writes one sketch's [4, samples]: pixel x and y, and ink along twice the line's angle."""
    total_units, first = 0, 0
    while first < length:
        indices = first + tl.arange(0, _SAMPLE_COUNT)
        total_units += tl.sum(_load_length_units(points_ptr, point_count, indices, length), 0)
        first += _SAMPLE_COUNT
    units_per_sample = tl.cast(total_units, tl.float32) * (1 / _SAMPLE_COUNT)

    samples = tl.arange(0, _SAMPLE_COUNT)
    lines, line_ends = _find_lines(points_ptr, point_count, length, samples, units_per_sample)
    pen, dx, dy = _load_step(points_ptr, point_count, lines, length)
    units = _load_length_units(points_ptr, point_count, lines, length)
    span = tl.maximum(tl.div_rn(units.to(tl.float32), units_per_sample), 1e-3)
    end_time = tl.div_rn(line_ends.to(tl.float32), units_per_sample)
    end_x = _load_canvas_coordinate(points_ptr + lines, lines < length)
    end_y = _load_canvas_coordinate(points_ptr + point_count + lines, lines < length)
    x, y, _ = _compute_heading(pen, dx, dy)
    sample_length = units_per_sample * (_CANVAS_SCALE / _LENGTH_UNITS)
    samples_ptr += samples
    times = samples + 0.5
    tl.store(samples_ptr, _find_pixels(end_x, dx * pen, span, end_time, times))
    tl.store(samples_ptr + _SAMPLE_COUNT, _find_pixels(end_y, dy * pen, span, end_time, times))
    tl.store(samples_ptr + 2 * _SAMPLE_COUNT, (x * x - y * y) * sample_length)
    tl.store(samples_ptr + 3 * _SAMPLE_COUNT, 2 * x * y * sample_length)


@triton.jit(do_not_specialize=["points_ptr", "offsets_ptr", "point_count"])
def _ink_cells_kernel(
    points_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    samples_ptr: tl.tensor,
    cells_ptr: tl.tensor,
    point_count: tl.tensor,
    PRECISION: tl.constexpr,
    BLOCK_SAMPLES: tl.constexpr,
    BLOCK_Y: tl.constexpr,
) -> None:
    """One sketch's cells. A matmul both splats and blurs: blur_x @ (blur_y * ink)."""
    DTYPE: tl.constexpr = samples_ptr.dtype.element_ty
    sketch = tl.program_id(0).to(tl.int64)
    start, length = load_sketch_range(offsets_ptr, sketch, point_count)
    if length <= 0:
        return
    # The samples pass through memory. Otherwise Triton recomputes each of them in every thread
    # that holds a part of its row of the matmul.
    samples_ptr += sketch * 4 * _SAMPLE_COUNT
    _store_samples(points_ptr + start, point_count, length, samples_ptr)
    tl.debug_barrier()

    rows = tl.arange(0, _CELL_COUNT)[:, None]
    direction = tl.arange(0, 4)[None, :]
    for first_y in range(0, _CELL_COUNT, BLOCK_Y):
        cells = tl.zeros((_CELL_COUNT, 4 * BLOCK_Y), tl.float32)
        for first_sample in range(0, _SAMPLE_COUNT, BLOCK_SAMPLES):
            sample_ptr = samples_ptr + first_sample + tl.arange(0, BLOCK_SAMPLES)
            blur_x = _compute_blur(tl.load(sample_ptr)[None, :], rows)
            pixel_y = tl.load(sample_ptr + _SAMPLE_COUNT)[:, None]
            blur_y = _compute_blur(pixel_y, first_y + tl.arange(0, BLOCK_Y)[None, :])
            # The directions are the positive parts of the cosine, the sine and their negations.
            cosine = tl.load(sample_ptr + 2 * _SAMPLE_COUNT)[:, None]
            sine = tl.load(sample_ptr + 3 * _SAMPLE_COUNT)[:, None]
            ink = tl.where(direction % 2 == 0, cosine, sine)
            ink = tl.maximum(tl.where(direction < 2, ink, -ink), 0.0).to(DTYPE)
            ink = tl.reshape(blur_y[:, :, None] * ink[:, None, :], (BLOCK_SAMPLES, 4 * BLOCK_Y))
            cells = tl.dot(blur_x, ink, cells, input_precision=PRECISION)

        is_fine = rows < _FINE_CELL_COUNT
        cells = tl.sqrt(tl.maximum(cells, 0.0) * tl.where(is_fine, 0.5, 0.25))
        columns = 4 * first_y + tl.arange(0, 4 * BLOCK_Y)[None, :]
        tile_ptr = cells_ptr + (sketch * _CELL_COUNT + rows) * _COLUMN_COUNT + columns
        tl.store(tile_ptr, cells, is_fine == (columns < 4 * _FINE_CELL_COUNT))


@triton.jit
def _compute_sine(quarter_turns: tl.tensor) -> tl.tensor:
    """sin(quarter_turns * π / 2) within 2e-7. `tl.sin` needs a stack frame for huge arguments."""
    half_turns = tl.floor(quarter_turns * 0.5 + 0.5)
    angle = (quarter_turns - 2 * half_turns) * _HALF_PI
    series = tl.full(angle.shape, 1.0, tl.float32)
    for order in tl.static_range(13, 1, -2):
        series = 1 - series * (angle * angle) * (1 / (order * (order - 1)))
    return tl.where(half_turns.to(tl.int32) % 2 == 0, angle, -angle) * series


@triton.jit
def _compute_step_features(
    points_ptr: tl.tensor,
    point_count: tl.tensor,
    indices: tl.tensor,
    length: tl.tensor,
    feature: tl.tensor,
) -> tl.tensor:
    """Feature number `feature`, of 12, of the step into each point. They come in pairs."""
    pen, dx, dy = _load_step(points_ptr, point_count, indices, length)
    x, y, norm = _compute_heading(pen, dx, dy)
    last_pen, last_dx, last_dy = _load_step(points_ptr, point_count, indices - 1, length)
    last_x, last_y, _ = _compute_heading(last_pen, last_dx, last_dy)
    is_even = feature % 2 == 0
    turn = tl.where(is_even, last_x * x + last_y * y, last_x * y - last_y * x)
    value = tl.where(feature < 10, turn, tl.where(is_even, 2 * tl.sqrt(norm), pen))
    value = tl.where(feature < 8, tl.where(is_even, x * x - y * y, 2 * x * y), value)
    value = tl.where(feature < 6, tl.where(is_even, x, y), value)
    step = tl.where(is_even, dx, dy) * tl.where(feature < 2, 3 * pen, 1 - pen)
    return tl.where(feature < 4, step, value)


@triton.jit(do_not_specialize=["points_ptr", "offsets_ptr", "point_count"])
def _point_features_kernel(
    points_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    cells_ptr: tl.tensor,
    pen_features_ptr: tl.tensor,
    ink_features_ptr: tl.tensor,
    point_count: tl.tensor,
    BLOCK_POINTS: tl.constexpr,
) -> None:
    """The features of one sketch's points, which the programs along grid axis 1 divide up."""
    sketch = tl.program_id(0).to(tl.int64)
    start, length = load_sketch_range(offsets_ptr, sketch, point_count)
    points_ptr += start
    first = tl.program_id(1) * BLOCK_POINTS
    while first < length:
        indices = first + tl.arange(0, BLOCK_POINTS)[:, None]
        mask = indices < length
        x_ptr, y_ptr = points_ptr + indices, points_ptr + point_count + indices
        row_ptr = pen_features_ptr + (start + indices) * _PEN_FEATURE_COUNT

        wave = tl.arange(0, 16)[None, :]  # [sine or cosine, x or y, octave]
        coordinate = tl.where(wave % 8 < 4, tl.load(x_ptr, mask, 0.0), tl.load(y_ptr, mask, 0.0))
        tl.store(row_ptr + wave, _compute_sine(coordinate * (1 << wave % 4) + wave // 8), mask)

        feature = tl.arange(0, 16)[None, :]
        for ahead in tl.static_range(2):  # the step into the point, then the step out of it
            values = _compute_step_features(
                points_ptr, point_count, indices + ahead, length, feature
            )
            tl.store(row_ptr + 16 + 12 * ahead + feature, values, mask & (feature < 12))

        if cells_ptr is not None:
            PATCH_AREA: tl.constexpr = _PATCH_SIZE * _PATCH_SIZE
            reading = tl.arange(0, 64)[None, :]  # [scale, x, y]
            scale = tl.where(reading < PATCH_AREA, 1.0, 0.5)
            first_cell = tl.where(reading < PATCH_AREA, 0, _FINE_CELL_COUNT)
            cell_x = (_load_canvas_coordinate(x_ptr, mask) * scale).to(tl.int32) + first_cell
            cell_y = (_load_canvas_coordinate(y_ptr, mask) * scale).to(tl.int32) + first_cell
            cell_x += reading % PATCH_AREA // _PATCH_SIZE * 2
            cell_y += reading % _PATCH_SIZE * 2
            source = (sketch * _CELL_COUNT + cell_x) * _COLUMN_COUNT + cell_y * 4
            target = (start + indices) * _INK_FEATURE_COUNT + reading * 4
            is_read = (mask & (reading < 2 * PATCH_AREA))[:, :, None]
            direction = tl.arange(0, 4)[None, None, :]
            ink = tl.load(cells_ptr + source[:, :, None] + direction, is_read)
            tl.store(ink_features_ptr + target[:, :, None] + direction, ink, is_read)
        first += tl.num_programs(1) * BLOCK_POINTS


@torch.library.custom_op("strokewise::features", mutates_args=())
def features_op(
    points: Tensor, offsets: Tensor, with_ink: bool, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The pen features and the ink features. The latter have no rows unless `with_ink`."""
    pen_features, ink_features = _allocate_outputs(points, offsets, with_ink, dtype)
    points, offsets = points.float().contiguous(), offsets.contiguous()
    sketch_count, point_count = len(offsets) - 1, points.shape[1]
    cells = None
    if with_ink:
        cells = pen_features.new_empty((sketch_count, _CELL_COUNT.value, _COLUMN_COUNT.value))
        is_float = dtype == torch.float32  # bfloat16 has too few digits for the matmul
        samples = points.new_empty(
            (sketch_count, 4, _SAMPLE_COUNT.value), dtype=dtype if is_float else torch.float16
        )
        launch_kernel(
            _ink_cells_kernel,
            (sketch_count,),
            *(points, offsets, samples, cells, point_count),
            PRECISION=get_dot_precision(dtype),
            enable_fp_fusion=False,
            num_stages=1,
            **_FLOAT_RASTER_TILE if is_float else _HALF_RASTER_TILE,
        )
    launch_kernel(
        _point_features_kernel,
        (sketch_count, _PROGRAMS_PER_SKETCH),
        *(points, offsets, cells, pen_features, ink_features, point_count),
        BLOCK_POINTS=_BLOCK_POINTS,
        enable_fp_fusion=False,
    )
    return pen_features, ink_features


def _allocate_outputs(
    points: Tensor, offsets: Tensor, with_ink: bool, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    point_count = points.shape[-1]
    check_shape("points", points, 3, point_count)
    return (
        points.new_empty((point_count, feature_constants.PEN_FEATURE_COUNT), dtype=dtype),
        points.new_empty(
            (point_count if with_ink else 0, feature_constants.INK_FEATURE_COUNT), dtype=dtype
        ),
    )


features_op.register_fake(_allocate_outputs)
