import numpy as np
import pytest
import torch

from strokewise import Sketch
from strokewise.inference.sample_inputs import make_sample_batch
from strokewise.models.augmenter import Geometry
from strokewise.models.config import PRESETS
from strokewise.models.device_layout import make_device_layout
from strokewise.sketches.batch import PackedBatch
from strokewise.sketches.normalise import pack_sketches


def compute_ink_features(batch):
    return Geometry(PRESETS["default"], across_strokes=True).compute_features(
        make_device_layout(batch)
    )[1]


def compute_patches(*strokes):
    """[points, scale, x, y, direction]"""
    return compute_ink_features(pack_sketches([Sketch(strokes)])).view(-1, 2, 5, 5, 4)


@pytest.mark.parametrize(
    ("end", "direction"), [((9, 0), 0), ((9, 9), 1), ((0, 9), 2), ((-9, 9), 3)]
)
def test_a_line_fills_only_the_channel_of_its_direction(end, direction):
    has_ink = compute_patches([(0, 0), end]).amax((0, 1, 2, 3)) > 0.01
    assert has_ink.tolist() == [index == direction for index in range(4)]


def test_a_patch_shows_another_stroke_on_the_correct_side():
    wall, dot_on_its_left, far_dot = compute_patches([(50, 0), (50, 100)], [(25, 50)], [(150, 50)])[
        ::2
    ]
    by_x = dot_on_its_left[1, :, 2, 2]
    assert by_x.argmax() == 3
    assert not by_x[:2].any()
    assert wall.any()
    assert not far_dot.any()


def test_features_are_nearly_invariant_to_stroke_order_and_direction():
    roof, walls = [(0, 40), (50, 0), (100, 40)], [(10, 40), (10, 90), (90, 90), (90, 40)]
    forwards, backwards = (
        compute_patches(roof, walls),
        compute_patches(walls[::-1], roof[::-1]).flip(0),
    )
    assert (forwards - backwards).norm() < 0.1 * forwards.norm()


def test_features_are_bit_identical_in_any_batch():
    batch = make_sample_batch()
    unbatched = [compute_ink_features(batch.take(np.array([index]))) for index in range(len(batch))]
    assert torch.equal(compute_ink_features(batch), torch.cat(unbatched))
    assert not unbatched[-1].any()  # a dot has no line


def test_unnormalized_points_stay_on_their_canvas():
    unnormalized = PackedBatch(np.float32([[0, 0, 0], [3000, 10, 1]]), np.array([0, 2]))
    assert torch.equal(
        compute_ink_features(PackedBatch.concatenate([unnormalized, make_sample_batch()]))[:2],
        compute_ink_features(unnormalized),
    )
