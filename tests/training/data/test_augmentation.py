from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from strokewise import Sketch
from strokewise.inference.sample_inputs import make_sample_batch
from strokewise.sketches.normalise import pack_sketches
from strokewise.training.data.augmentation import augment_batch, mix_strokes
from strokewise.training.recipe import Augmentation

NO_AUGMENTATION = dict.fromkeys(
    ["distortion", "shuffle", "prefix", "drop_stroke", "straighten", "scribbles"], 0
)
seeds = st.integers(0, 2**32)


def list_segments(batch, index):
    points = batch.take(np.array([index])).points.tolist()
    return sorted(sorted([start[:2], end[:2]]) for start, end in pairwise(points) if end[2])


@given(seeds)
def test_augmented_sketches_are_normalized(seed):
    augmentation = Augmentation(distortion=2, shuffle=0.5, prefix=0.5, drop_stroke=0.5, flip=0.5)
    batch = augment_batch(make_sample_batch(), augmentation, np.random.default_rng(seed))
    assert len(batch) == len(make_sample_batch())
    assert (batch.points[batch.offsets[:-1], 2] == 0).all()
    assert (np.minimum.reduceat(batch.points[:, :2], batch.offsets[:-1]) == 0).all()
    assert set(np.maximum.reduceat(batch.points[:, :2], batch.offsets[:-1]).max(1)) <= {0, 255}


@given(seeds)
def test_stroke_shuffle_preserves_segments(seed):
    before = make_sample_batch()
    after = augment_batch(
        before, Augmentation(**NO_AUGMENTATION | {"shuffle": 1}), np.random.default_rng(seed)
    )
    assert not np.array_equal(before.points, after.points)
    assert all(
        list_segments(before, index) == list_segments(after, index) for index in range(len(before))
    )


@given(seeds)
def test_straightening_drops_slight_bends_and_keeps_corners_and_endpoints(seed):
    noisy_stroke = [(0, 0), (120, 3), (255, 0), (255, 255)]
    before = pack_sketches([Sketch([noisy_stroke, [(9, 9)], [(20, 9), (21, 9)]])] * 2)
    after = augment_batch(
        before, Augmentation(**NO_AUGMENTATION | {"straighten": 1}), np.random.default_rng(seed)
    )
    assert after.points.tolist() == [point for point in before.points.tolist() if point[0] != 120]
    assert len(after.points) == len(before.points) - 2


def test_flip_is_disabled_by_default():
    hook = pack_sketches([Sketch([[(0, 0), (0, 100), (60, 100)]])] * 200)
    points = augment_batch(hook, Augmentation(shuffle=0, prefix=0), np.random.default_rng(0)).points
    assert (points[2::3, 0] > points[1::3, 0]).all()


@given(seeds)
def test_mixing_keeps_whole_strokes_from_each_side_of_a_line(seed):
    corners = np.array([(0, 0), (230, 0), (0, 230), (230, 230)])[:, None]
    first = pack_sketches([Sketch(corners + np.array([(0, 0), (25, 25)]))] * 8)
    second = pack_sketches([Sketch(corners + np.array([(0, 0), (25, 0), (25, 25), (0, 25)]))] * 8)
    mixed = mix_strokes(first, second, np.random.default_rng(seed))
    assert mixed.lengths.tolist() == [2 * 2 + 2 * 4] * 8
    assert (mixed.points[:, 2] == 0).sum() == 4 * 8


def test_detail_doubles_points_rounds_curves_and_keeps_straight_sides():
    angles = np.linspace(0, 2 * np.pi, 9)
    octagon = Sketch([np.stack([np.cos(angles), np.sin(angles)], 1)])
    square = Sketch([[(0, 0), (9, 0), (9, 9), (0, 9), (0, 0)]])
    settings = Augmentation(**NO_AUGMENTATION, detail=1)
    batch = augment_batch(pack_sketches([octagon, square]), settings, np.random.default_rng(0))
    assert batch.lengths.tolist() == [17, 9]
    radii = np.linalg.norm(batch.points[2:15, :2] - 127.5, axis=1)
    assert radii.min() > 0.97 * radii.max()  # a midpoint lies at 0.92
    assert np.isin(batch.points[17:, :2], (0, 255)).any(1).all()
