"""The inner loops of normalisation.

They are scalar code over flat buffers, so that they run either interpreted or compiled by numba,
with bit-identical results. The `normalise` module selects between the two.
"""

import math
from typing import Any

Buffer = Any  # a one-dimensional array when compiled, a memoryview of it otherwise

CANVAS_SIZE = 255.0
# Drawings on a pixel grid have many exact ties. Without an epsilon, the rounding error of
# translating or scaling a drawing would break them differently. In canvas pixels.
EPSILON = 1e-4
# Squared distances are compared as integers with this many levels per square pixel, as only an
# integer maximum vectorizes. The offset keeps a grid's simple fractions off the levels' boundaries.
DISTANCE_LEVELS = 8192
LEVEL_OFFSET = 1 / math.pi
INDEX_BITS = 24
# Masking an index, or `max(index, 0)`, also lets the compiler drop its negative indexing.
INDEX_MASK = (1 << INDEX_BITS) - 1
# A search covers a multiple of this many points, so that it has no scalar remainder.
LANE_COUNT = 4
# Splitting at the farthest point is quadratic on a long zigzag, so deeper spans are bisected.
MAX_DEPTH = 64
# Two entries per level: MAX_DEPTH levels, plus the bisections of the longest stroke.
STACK_SIZE = 2 * (MAX_DEPTH + 32)
# Google rounded its drawings after simplifying them, which moved some corners to just inside the
# tolerance. A second pass would drop those, and leave the drawings sparser than raw ones. So if the
# tolerance keeps at least MIN_SIMPLIFIED_FRACTION of the points that the finer tolerance keeps, the
# drawing counts as already simplified, and the finer tolerance applies.
FINE_TOLERANCE_RATIO = 0.375
MIN_SIMPLIFIED_FRACTION = 0.8
# A shaky pen, or the pixel steps of a small drawing, would survive as many false corners. A smooth
# curve's point count only halves as the tolerance goes from 2 to 8, so a drawing that has over
# MAX_POINT_RATIO times as many points, plus MAX_EXTRA_POINTS, gets NOISE_TOLERANCE.
NOISE_TOLERANCE = 8.0
MAX_POINT_RATIO = 2
MAX_EXTRA_POINTS = 10


def fit_to_canvas(xy: Buffer, xs: Buffer, ys: Buffer) -> None:
    """Translates the points `xy` to the origin, and scales the longer side to CANVAS_SIZE.

    The coordinates are written to the start of `xs` and `ys`.
    """
    point_count = len(xy) // 2
    left = right = xy[0]
    top = bottom = xy[1]
    for i in range(point_count):
        x, y = xy[2 * i], xy[2 * i + 1]
        left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
    # Halve the coordinates, because the difference of two finite numbers can overflow.
    left, top = left / 2, top / 2
    extent = max(right / 2 - left, bottom / 2 - top)
    if extent == 0:
        extent = 1.0
    for i in range(point_count):
        xs[i] = (xy[2 * i] / 2 - left) / extent * CANVAS_SIZE
        ys[i] = (xy[2 * i + 1] / 2 - top) / extent * CANVAS_SIZE


def find_farthest_point(xs: Buffer, ys: Buffer, first: int, last: int) -> tuple[int, float]:
    """Returns the point farthest from the segment `first` to `last`, and its squared distance.

    Only the points between those two indices are searched. The lowest index wins a tie. `xs` and
    `ys` must hold LANE_COUNT more canvas coordinates after `last`.
    """
    x0, y0 = xs[first], ys[first]
    dx, dy = xs[last] - x0, ys[last] - y0
    length_squared = dx * dx + dy * dy
    inverse_length_squared = 1 / length_squared if length_squared > EPSILON * EPSILON else 0.0
    start, max_key = (first & INDEX_MASK) + 1, 0
    for step in range((last - start + LANE_COUNT - 1) & -LANE_COUNT):
        i = start + step
        x, y = xs[i] - x0, ys[i] - y0
        projection = min(max((x * dx + y * dy) * inverse_length_squared, 0.0), 1.0)
        x, y = x - projection * dx, y - projection * dy
        level = int((x * x + y * y) * DISTANCE_LEVELS + LEVEL_OFFSET)
        max_key = max(max_key, ((level << INDEX_BITS) + (last - i)) * (i < last))
    return last - (max_key & INDEX_MASK), (max_key >> INDEX_BITS) / DISTANCE_LEVELS


def compute_point_weights(
    xs: Buffer, ys: Buffer, first: int, last: int, tolerance: float, weights: Buffer, stack: Buffer
) -> int:
    """Runs Ramer-Douglas-Peucker on the stroke from index `first` to `last`, inclusive.

    For each point that `tolerance` keeps, `weights` receives the square of the largest tolerance
    that would keep it. `stack` is scratch space.

    The point of a polyline that is farthest from a segment is always a vertex, so resampling the
    stroke first would find no new point, and points added along it have no effect.

    Returns:
        The number of resulting segments that the finer tolerance would split.
    """
    weights[first] = weights[last] = math.inf
    stack[0], stack[1] = last, 0  # the end index and the depth of each pending span
    top = bent_count = 0
    while top >= 0:
        end, depth = stack[top] & INDEX_MASK, stack[top + 1]
        split, distance_squared = find_farthest_point(xs, ys, first, end)
        if distance_squared > (tolerance + EPSILON) ** 2:
            if depth >= MAX_DEPTH:
                split = (first + end) // 2
            weights[split] = min(distance_squared, weights[first], weights[end])
            stack[top + 1] = stack[top + 3] = depth + 1
            stack[top + 2] = split
            top += 2
        else:
            bent_count += distance_squared > (FINE_TOLERANCE_RATIO * tolerance + EPSILON) ** 2
            first = end
            top -= 2
    return bent_count


def simplify_sketches(
    xy: Buffer,  # [2 * points]
    stroke_offsets: Buffer,  # [strokes + 1], into the points; no stroke is empty
    sketch_offsets: Buffer,  # [sketches + 1], into the strokes
    tolerance: float,
    xs: Buffer,  # scratch: [points of the longest sketch + LANE_COUNT], zeros
    ys: Buffer,  # likewise
    weights: Buffer,  # likewise
    stack: Buffer,  # scratch: [STACK_SIZE]
    packed: Buffer,  # out: [3 * (points + strokes)]
    packed_offsets: Buffer,  # out: [sketches + 1]
    source_indices: Buffer,  # out: [points + strokes], each packed point's index in its sketch
) -> int:
    """Normalises the sketches into the output buffers, and returns the maximum sketch length."""
    output_count = max_length = 0
    packed_offsets[0] = 0
    for sketch_index in range(len(sketch_offsets) - 1):
        stroke_indices = range(sketch_offsets[sketch_index], sketch_offsets[sketch_index + 1])
        start, end = stroke_offsets[stroke_indices.start], stroke_offsets[stroke_indices.stop]
        fit_to_canvas(xy[2 * start : 2 * end], xs, ys)
        for i in range(end - start):
            weights[i] = 0.0

        # The first pass gives a lower bound on `fine_count`, which suffices for most raw drawings.
        min_weight, noise_weight = (tolerance + EPSILON) ** 2, (NOISE_TOLERANCE + EPSILON) ** 2
        for is_fine_pass in (False, True):
            pass_tolerance = FINE_TOLERANCE_RATIO * tolerance if is_fine_pass else tolerance
            bent_count = fine_count = coarse_count = kept_count = denoised_count = 0
            for stroke_index in stroke_indices:
                first = stroke_offsets[stroke_index] - start
                last = stroke_offsets[stroke_index + 1] - start - 1
                bent_count += compute_point_weights(
                    xs, ys, first, last, pass_tolerance, weights, stack
                )
            for i in range(end - start):
                is_interior = weights[i] < math.inf
                fine_count += is_interior & (weights[i] > 0)
                coarse_count += is_interior & (weights[i] > min_weight)
                kept_count += weights[i] > min_weight
                denoised_count += weights[i] > noise_weight
            if kept_count > MAX_POINT_RATIO * denoised_count + MAX_EXTRA_POINTS:
                min_weight = noise_weight
                break
            fine_count += 0 if is_fine_pass else bent_count
            if coarse_count < MIN_SIMPLIFIED_FRACTION * fine_count:
                break
        else:
            min_weight = 0.0

        for stroke_index in stroke_indices:
            first = stroke_offsets[stroke_index] - start
            last = stroke_offsets[stroke_index + 1] - start - 1
            first_output = output_count
            for i in range(first & INDEX_MASK, last):  # branchless: a dropped point is overwritten
                source_indices[max(output_count, 0)] = i
                output_count += weights[i] > min_weight
            # A single-point stroke gets two points, as if the pen had reported it twice.
            source_indices[output_count] = last
            output_count += first == last
            source_indices[output_count] = last
            output_count += 1
            for row in range(max(first_output, 0), output_count):
                i = source_indices[row] & INDEX_MASK
                packed[3 * row] = int(xs[i] + (0.5 + EPSILON))
                packed[3 * row + 1] = int(ys[i] + (0.5 + EPSILON))
                packed[3 * row + 2] = 0.0 if row == first_output else 1.0
        packed_offsets[sketch_index + 1] = output_count
        max_length = max(max_length, output_count - packed_offsets[sketch_index])
    return max_length
