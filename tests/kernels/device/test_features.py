import numpy as np
import pytest
import torch

from strokewise.inference.sample_inputs import make_sample_batch
from strokewise.kernels.features import compute_features
from strokewise.kernels.features_triton import features_op
from strokewise.models.augmenter import Geometry
from strokewise.models.config import PRESETS
from strokewise.models.device_layout import convert_to_tensors, make_device_layout
from strokewise.models.layout import make_packed_layout
from strokewise.sketches.batch import PackedBatch


def make_random_sketch(length, side=255):
    rng = np.random.default_rng(length)
    pen = np.r_[0, rng.random(length - 1) > 0.2]
    points = np.c_[rng.uniform(0, side, (length, 2)), pen].astype(np.float32)
    return PackedBatch(points, np.array([0, length]))


@pytest.fixture
def batch():
    """A house, a zigzag, a dot, a sketch of several tiles, and one that is not normalized."""
    samples = make_sample_batch().take(np.array([2, 5, 6]))
    return PackedBatch.concatenate(
        [samples, make_random_sketch(140), make_random_sketch(5, side=3000)]
    )


def compute_expected(batch):
    """A sketch is appended, since the reference's last row lacks its floor on a step's length."""
    layout = convert_to_tensors(
        make_packed_layout(PackedBatch.concatenate([batch, make_random_sketch(1)]))
    )
    geometry = Geometry(PRESETS["default"], across_strokes=True)
    return [part[:-1] for part in geometry.compute_reference_features(layout)]


def test_features_match_the_reference_in_two_launches(
    device, batch, dtype, launches, assert_close_for_dtype
):
    with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
        actual = Geometry(PRESETS["default"], True).compute_features(
            make_device_layout(batch, device)
        )
    assert launches == ["_ink_cells_kernel", "_point_features_kernel"]
    lengths = batch.lengths.tolist()
    # An ink feature is a square root, which magnifies rounding near 0, so its square is compared.
    for part, expected, power in zip(actual, compute_expected(batch), (1, 2), strict=True):
        assert part.dtype == dtype
        pair = ((values.cpu().float() ** power).split(lengths) for values in (part, expected))
        for sketch, expected_sketch in zip(*pair, strict=True):
            assert_close_for_dtype(sketch, expected_sketch, dtype)


def test_pen_features_alone_take_one_launch(device, batch, launches, assert_close_for_dtype):
    layout = make_device_layout(batch, device)
    pen_features, ink_features = compute_features(layout.points, layout.offsets, with_ink=False)
    assert ink_features is None
    assert launches == ["_point_features_kernel"]
    assert_close_for_dtype(pen_features.cpu(), compute_expected(batch)[0])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_nan_changes_no_other_sketch(device):
    layout = make_device_layout(make_sample_batch().take(np.array([1, 5])), device)
    expected = compute_features(layout.points, layout.offsets, with_ink=True)
    layout.points[:2, 5] = torch.nan  # the first sketch's last point
    actual = compute_features(layout.points, layout.offsets, with_ink=True)
    assert layout.offsets[1] == 6
    assert all(torch.equal(a[6:], b[6:]) for a, b in zip(actual, expected, strict=True))


def test_the_operator_passes_opcheck(device):
    layout = make_device_layout(make_random_sketch(4), device)
    torch.library.opcheck(features_op, (layout.points, layout.offsets, False, torch.float32))
