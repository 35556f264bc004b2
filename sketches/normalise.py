"""Converts sketches into the network's input, identically for training and serving.

This is Quick, Draw!'s procedure: translate to the top-left corner, scale the longer side to 255,
simplify with Ramer-Douglas-Peucker, and round last. A noisy drawing is simplified more coarsely.
"""

import threading
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from strokewise.common.arrays import FloatArray, IndexArray
from strokewise.sketches import simplify
from strokewise.sketches.batch import PackedBatch, compute_offsets
from strokewise.sketches.limits import MAX_NETWORK_POINTS, MAX_POINTS
from strokewise.sketches.raw_batch import RawBatch
from strokewise.sketches.sketch import Sketch

TOLERANCE = 2.0  # canvas pixels
# Tried in order on a sketch that is too long. A larger tolerance would distort the shape more than
# dropping short strokes does.
COARSER_TOLERANCES = (3.0, 4.0, 6.0, simplify.NOISE_TOLERANCE)
# Interpreted code simplifies about this many points in the time that numba takes to load.
JIT_THRESHOLD_POINTS = 30_000

_compiled_simplify: Callable[..., int] | None = None
_compile_lock = threading.Lock()
_processed_point_count = 0


def pack_sketches(sketches: Sequence[Sketch]) -> PackedBatch:
    """Normalises and concatenates `sketches`. Each has at most `MAX_NETWORK_POINTS` points."""
    return pack_raw_batch(RawBatch.from_sketches(sketches))


def pack_arrays(xy: ArrayLike, stroke_offsets: ArrayLike, sketch_offsets: ArrayLike) -> PackedBatch:
    """Validates and normalises sketches that are given as the arrays of a `RawBatch`."""
    return pack_raw_batch(RawBatch.from_arrays(xy, stroke_offsets, sketch_offsets))


def pack_raw_batch(raw: RawBatch) -> PackedBatch:
    """Normalises `raw`. Once the simplifier is compiled, it releases the GIL."""
    batch, max_length, _ = _simplify_batch(raw, TOLERANCE)
    if max_length <= MAX_NETWORK_POINTS:
        return batch
    sketch_points = np.split(batch.points, batch.offsets[1:-1])
    for index in np.flatnonzero(batch.lengths > MAX_NETWORK_POINTS).tolist():
        sketch_points[index] = _simplify_to_fit(raw.slice(index, index + 1))[0].points
    return PackedBatch(
        np.concatenate(sketch_points),
        compute_offsets(np.array([len(points) for points in sketch_points])),
    )


def normalize_sketch(sketch: Sketch) -> Sketch:
    """Returns a sketch with the network's input points and the same metadata."""
    points = pack_sketches([sketch]).points
    offsets = np.append(np.flatnonzero(points[:, 2] == 0), len(points))
    return Sketch.from_arrays(
        points[:, :2],
        offsets,
        sketch.label,
        sketch.id,
        sketch.source,
        sketch.recognized,
        sketch.split,
        sketch.writer,
    )


def warm_up() -> None:
    """Compiles the simplifier now, so that no later call incurs the compilation latency."""
    global _compiled_simplify
    with _compile_lock:
        if _compiled_simplify is None:
            _compiled_simplify = _compile_simplifier()


def _compile_simplifier() -> Callable[..., int]:
    import numba
    from numba.extending import register_jitable

    options = {"error_model": "numpy"}  # a check for division by zero prevents vectorization
    for helper in (
        simplify.fit_to_canvas,
        simplify.find_farthest_point,
        simplify.compute_point_weights,
    ):
        register_jitable(forceinline=True, **options)(helper)
    f8, i8 = numba.float64[::1], numba.int64[::1]
    inputs = [array.copy(readonly=True) for array in (f8, i8, i8)]
    signature = numba.int64(*inputs, numba.float64, f8, f8, f8, i8, numba.float32[::1], i8, i8)
    jit = partial(numba.njit, signature, nogil=True, **options)
    compiled: Callable[..., int]
    try:
        compiled = jit(cache=True)(simplify.simplify_sketches)
    except Exception:  # the cache is read-only or corrupt; any other error recurs below
        compiled = jit()(simplify.simplify_sketches)
    return compiled


def _simplify_batch(raw: RawBatch, tolerance: float) -> tuple[PackedBatch, int, IndexArray]:
    """Returns the batch, its maximum sketch length, and each point's index in its raw sketch."""
    global _processed_point_count
    point_count = len(raw.xy)
    max_output_count = point_count + len(raw.stroke_offsets)
    packed = np.empty(3 * max_output_count, np.float32)
    offsets = np.empty(len(raw) + 1, np.int64)
    source_indices = np.empty(max_output_count, np.int64)
    inputs = (
        np.ascontiguousarray(raw.xy, np.float64).ravel(),
        raw.stroke_offsets,
        raw.sketch_offsets,
    )
    scratch_rows = np.zeros((3, min(point_count, MAX_POINTS) + simplify.LANE_COUNT))
    scratch = *scratch_rows, np.empty(simplify.STACK_SIZE, np.int64)
    buffers = *scratch, packed, offsets, source_indices

    _processed_point_count += point_count
    if _compiled_simplify is None and _processed_point_count > JIT_THRESHOLD_POINTS:
        warm_up()
    if _compiled_simplify is not None:
        max_length = _compiled_simplify(*inputs, tolerance, *buffers)
    else:  # a memoryview yields Python numbers, which are much faster than NumPy's scalars
        views = [array.data for array in (*inputs, *buffers)]
        max_length = simplify.simplify_sketches(*views[:3], tolerance, *views[3:])  # type: ignore
    batch = PackedBatch(packed[: 3 * offsets[-1]].reshape(-1, 3).copy(), offsets)
    return batch, max_length, source_indices[: offsets[-1]]


def pack_with_source_indices(sketch: Sketch) -> tuple[PackedBatch, IndexArray]:
    """Normalises one sketch, and maps the resulting points back to its own.

    Returns:
        A batch of one sketch, and the index in `sketch.points` of each of its points.
    """
    return _simplify_to_fit(RawBatch.from_sketches([sketch]))


def _simplify_to_fit(raw: RawBatch) -> tuple[PackedBatch, IndexArray]:
    """Normalises a batch of one sketch, and returns it with its source indices.

    A sketch over `MAX_NETWORK_POINTS` is simplified at coarser tolerances, then loses its shortest
    strokes, and then is subsampled.
    """
    for tolerance in (TOLERANCE, *COARSER_TOLERANCES):
        batch, length, source_indices = _simplify_batch(raw, tolerance)
        if length <= MAX_NETWORK_POINTS:
            return batch, source_indices
    points: FloatArray = batch.points
    stroke_indices = np.cumsum(points[:, 2] == 0) - 1
    segment_lengths = np.hypot(*np.diff(points[:, :2], axis=0).T) * points[1:, 2]
    longest_first = np.argsort(-np.bincount(stroke_indices[1:], segment_lengths), kind="stable")
    fits = np.cumsum(np.bincount(stroke_indices)[longest_first]) <= MAX_NETWORK_POINTS
    rows = np.flatnonzero(np.isin(stroke_indices, longest_first[: max(int(fits.sum()), 1)]))
    # A single stroke may still be too long: subsample it uniformly.
    point_count = min(len(rows), MAX_NETWORK_POINTS)
    rows = rows[np.linspace(0, len(rows) - 1, point_count).round().astype(np.int64)]
    return PackedBatch(points[rows], np.array([0, point_count])), source_indices[rows]
