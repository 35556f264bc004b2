"""Random, label-preserving transformations, vectorized over a packed batch."""

import numpy as np
from numpy.random import Generator

from strokewise.common.arrays import AnyArray, FloatArray, IndexArray
from strokewise.sketches.batch import PackedBatch, compute_offsets, gather_rows, select_rows
from strokewise.sketches.limits import MAX_NETWORK_POINTS
from strokewise.sketches.normalise import pack_sketches
from strokewise.sketches.simplify import CANVAS_SIZE
from strokewise.sketches.sketch import Sketch
from strokewise.training.recipe import Augmentation

# Standard deviations at distortion 1. Lengths are in half canvases and angles in radians.
ROTATION_STD = 0.09
SHEAR_STD = 0.09
LOG_ASPECT_STD = 0.12
WARP_STD = 0.05
STROKE_SHIFT_STD = 0.015
POINT_SHIFT_STD = 0.004

PREFIX_FRACTION_RANGE = (0.25, 0.8)
STRAIGHTEN_TOLERANCE_RANGE = (3, 10)  # canvas pixels; a circle keeps over 8 corners
MAX_DROPPED_STROKE_FRACTION = 0.25  # of the sketch's points
DETAIL_CURVATURE = 1 / 16  # the four-point subdivision scheme's
DETAIL_LIFT_PROBABILITY = 0.06  # of the pen being lifted at each new point


def augment_batch(batch: PackedBatch, augmentation: Augmentation, rng: Generator) -> PackedBatch:
    """Return the sketches of `batch` in the same order, augmented and normalized again."""
    strengths = (
        augmentation.distortion,
        augmentation.shuffle,
        augmentation.prefix,
        augmentation.drop_stroke,
        augmentation.flip,
        augmentation.straighten,
    )
    if not any((*strengths, augmentation.detail)):
        return batch
    is_truncated = rng.random(len(batch)) < augmentation.prefix
    batch = truncate_sketches(
        batch, np.where(is_truncated, rng.uniform(*PREFIX_FRACTION_RANGE, len(batch)), 1)
    )
    is_straightened = rng.random(len(batch)) < augmentation.straighten
    batch = _straighten_strokes(
        batch, is_straightened * rng.uniform(*STRAIGHTEN_TOLERANCE_RANGE, len(batch))
    )
    if augmentation.detail:
        batch = _add_detail(batch, rng.random(len(batch)) < augmentation.detail, rng)
    batch = _drop_and_shuffle_strokes(batch, augmentation, rng)
    return _fit_to_canvas(_distort(batch, augmentation, rng), batch)


def truncate_sketches(batch: PackedBatch, fractions: AnyArray) -> PackedBatch:
    """Keep the first `fractions[i]` of the points of sketch `i`, without rescaling."""
    lengths = np.ceil(batch.lengths * fractions).astype(np.int64)
    rows, offsets = gather_rows(batch.offsets[:-1], lengths)
    return PackedBatch(batch.points[rows], offsets)


def generate_random_walks(count: int, rng: Generator) -> PackedBatch:
    """Return `count` normalized random walks of varying smoothness, some with pen lifts."""
    sketches = []
    for _ in range(count):
        length = int(np.exp(rng.uniform(np.log(12), np.log(250))))
        headings = rng.uniform(0, 2 * np.pi) + rng.normal(0, rng.uniform(0.6, 3), length).cumsum()
        steps = np.stack([np.cos(headings), np.sin(headings)], 1) * rng.rayleigh(1, (length, 1))
        pen_lifts = np.flatnonzero(rng.random(length) < rng.choice([0, 0.03, 0.1]))
        steps[pen_lifts] *= rng.uniform(1, 6)
        sketches.append(Sketch(np.split(steps.cumsum(0), pen_lifts)))
    return pack_sketches(sketches)


def mix_strokes(first: PackedBatch, second: PackedBatch, rng: Generator) -> PackedBatch:
    """Replace each sketch's strokes on one side of a random line with those of its partner.

    A sketch of `first` is unchanged if either part is empty, or if together they are too long.
    """
    count = len(first)
    combined = PackedBatch.concatenate([first, second])
    sketch_index = np.arange(2 * count).repeat(combined.lengths)
    pair_index, is_first = sketch_index % count, sketch_index < count
    extents = np.maximum(np.maximum.reduceat(combined.points[:, :2], combined.offsets[:-1]), 1)
    unit_xy = combined.points[:, :2] / extents[sketch_index]
    angles = rng.uniform(0, 2 * np.pi, count)
    normals = np.stack([np.cos(angles), np.sin(angles)], 1)[pair_index]
    stroke_index = np.cumsum(combined.points[:, 2] == 0) - 1
    is_beyond = np.bincount(stroke_index, ((unit_xy - 0.5) * normals).sum(1)) > 0
    mask = is_beyond[stroke_index] != is_first
    kept_counts = np.bincount(sketch_index, mask).reshape(2, count)
    is_mixed = (kept_counts.min(0) > 0) & (kept_counts.sum(0) <= MAX_NETWORK_POINTS)
    rows = np.flatnonzero(np.where(is_mixed[pair_index], mask, is_first))
    rows = rows[np.argsort(pair_index[rows], kind="stable")]
    mixed = PackedBatch(combined.points[rows], compute_offsets(np.bincount(pair_index[rows])))
    return _fit_to_canvas((unit_xy * extents[pair_index])[rows].T, mixed)


def subdivide_segments(batch: PackedBatch, rows: IndexArray, curvature: float) -> PackedBatch:
    """Insert a point halfway along the segment into each of `rows`, which must be sorted.

    A stroke's first point is repeated. With a `curvature` above 0, a new point leaves its segment
    to follow the bends at both ends, except at corners sharper than a right angle.
    """
    points = batch.points
    steps = np.diff(points[:, :2], axis=0, prepend=0) * points[:, 2:]
    step, before, after = (steps.take(rows + shift, 0, mode="wrap") for shift in (0, -1, 1))
    inserted = points[rows]
    inserted[:, :2] -= step / 2
    for sign, neighbor in ((1, before), (-1, after)) if curvature else ():
        is_smooth = (neighbor * step).sum(1, keepdims=True) > 0
        norms = (np.linalg.norm(x, axis=1, keepdims=True) for x in (step, neighbor))
        ratio = next(norms) / np.maximum(next(norms), 1e-6)
        inserted[:, :2] += sign * curvature * is_smooth * (neighbor * ratio - step)
    points = np.insert(points, rows, inserted, axis=0)
    points[rows + np.arange(1, len(rows) + 1), 2] = 1
    return PackedBatch(points, batch.offsets + np.searchsorted(rows, batch.offsets))


def _add_detail(batch: PackedBatch, mask: AnyArray, rng: Generator) -> PackedBatch:
    """Give the sketches in `mask` twice the points, rounder curves and more strokes."""
    mask = mask & (batch.lengths <= MAX_NETWORK_POINTS // 2)
    rows = np.flatnonzero(mask.repeat(batch.lengths) & (batch.points[:, 2] == 1))
    batch = subdivide_segments(batch, rows, DETAIL_CURVATURE)
    inserted = rows + np.arange(len(rows))
    pen_lifts = inserted[rng.random(len(rows)) < DETAIL_LIFT_PROBABILITY]
    batch.points[pen_lifts] = batch.points[pen_lifts - 1] * (
        1,
        1,
        0,
    )  # the next stroke starts there
    return batch


def _straighten_strokes(batch: PackedBatch, tolerances: AnyArray) -> PackedBatch:
    """Drop each point that is within its sketch's tolerance of the chord of its neighbors."""
    for iteration in range(
        3 if tolerances.any() else 0
    ):  # alternate, so that no neighbors drop together
        points = batch.points
        xy = points[:, 0] + 1j * points[:, 1]
        offset, chord = xy - np.roll(xy, 1), np.roll(xy, -1) - np.roll(xy, 1)
        projection = np.clip(
            (offset * chord.conj()).real / np.maximum(np.abs(chord) ** 2, 1e-9), 0, 1
        )
        is_dropped = np.abs(offset - projection * chord) < tolerances.repeat(batch.lengths)
        is_dropped &= (points[:, 2] * np.roll(points[:, 2], -1) == 1) & (
            np.arange(len(xy)) % 2 == iteration % 2
        )
        batch = PackedBatch(points[~is_dropped], compute_offsets(~is_dropped)[batch.offsets])
    return batch


def _drop_and_shuffle_strokes(
    batch: PackedBatch, augmentation: Augmentation, rng: Generator
) -> PackedBatch:
    """Drop, reorder and reverse whole strokes."""
    starts = np.flatnonzero(batch.points[:, 2] == 0)
    stroke_offsets = np.append(starts, len(batch.points))
    sizes = np.diff(stroke_offsets)
    sketch_index = np.searchsorted(batch.offsets, starts, side="right") - 1

    is_droppable = (sizes < MAX_DROPPED_STROKE_FRACTION * batch.lengths[sketch_index]) & (
        starts != batch.offsets[sketch_index]
    )
    kept_strokes = np.flatnonzero(
        ~(is_droppable & (rng.random(len(starts)) < augmentation.drop_stroke))
    )
    is_shuffled = (rng.random(len(batch)) < augmentation.shuffle)[sketch_index[kept_strokes]]
    order = np.lexsort((rng.random(len(kept_strokes)) * is_shuffled, sketch_index[kept_strokes]))
    kept_strokes, is_reversed = (
        kept_strokes[order],
        is_shuffled & (rng.random(len(kept_strokes)) < 0.5),
    )

    rows, new_starts = select_rows(stroke_offsets, kept_strokes)
    reversed_rows = (2 * starts[kept_strokes] + sizes[kept_strokes] - 1).repeat(
        sizes[kept_strokes]
    ) - rows
    points = batch.points[np.where(is_reversed.repeat(sizes[kept_strokes]), reversed_rows, rows)]
    points[:, 2] = 1
    points[new_starts[:-1], 2] = 0
    lengths: IndexArray = np.bincount(sketch_index[kept_strokes], sizes[kept_strokes]).astype(
        np.int64
    )
    return PackedBatch(points, compute_offsets(lengths))


def _distort(batch: PackedBatch, augmentation: Augmentation, rng: Generator) -> AnyArray:
    """Return distorted coordinates [2, points], which are not normalized."""

    def sample_per_sketch(deviation: float, row_count: int = 1) -> AnyArray:
        return rng.normal(0, deviation, (row_count, len(batch))).repeat(batch.lengths, axis=1)

    strength = augmentation.distortion
    xy: AnyArray = _scale_to_unit_square(batch.points[:, :2].T, batch) * 2
    stroke_index = np.cumsum(batch.points[:, 2] == 0) - 1
    xy += rng.normal(0, strength * STROKE_SHIFT_STD, (2, stroke_index[-1] + 1))[:, stroke_index]
    xy += rng.normal(0, strength * POINT_SHIFT_STD, xy.shape)
    wave = (
        sample_per_sketch(2, 2) * xy[0] + sample_per_sketch(2, 2) * xy[1] + sample_per_sketch(3, 2)
    )
    x, y = xy + sample_per_sketch(strength * WARP_STD, 2) * np.sin(wave)
    mirror = np.where(rng.random(len(batch)) < augmentation.flip, -1, 1).repeat(batch.lengths)
    x = x * mirror * np.exp(sample_per_sketch(strength * LOG_ASPECT_STD)) + y * sample_per_sketch(
        strength * SHEAR_STD
    )
    angle = sample_per_sketch(strength * ROTATION_STD)
    cos, sin = np.cos(angle), np.sin(angle)
    return np.concatenate([cos * x - sin * y, sin * x + cos * y])


def _fit_to_canvas(xy: AnyArray, batch: PackedBatch) -> PackedBatch:
    points: FloatArray = batch.points.copy()
    points[:, :2] = np.rint(_scale_to_unit_square(xy, batch) * CANVAS_SIZE).T
    return PackedBatch(points, batch.offsets)


def _scale_to_unit_square(xy: AnyArray, batch: PackedBatch) -> AnyArray:
    starts, lengths = batch.offsets[:-1], batch.lengths
    xy = xy - np.minimum.reduceat(xy, starts, axis=1).repeat(lengths, axis=1)
    extents = np.maximum.reduceat(xy, starts, axis=1).max(axis=0)
    scaled: AnyArray = xy / np.maximum(extents, 1e-9).repeat(lengths)
    return scaled
