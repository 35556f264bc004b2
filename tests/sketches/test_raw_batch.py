import numpy as np
import pytest

from strokewise import InputError, Sketch
from strokewise.sketches.batch import PackedBatch
from strokewise.sketches.normalise import pack_arrays, pack_raw_batch, pack_sketches
from strokewise.sketches.raw_batch import RawBatch

XY = np.arange(12.0).reshape(6, 2)


@pytest.fixture(scope="module")
def sketches():
    rng = np.random.default_rng(0)
    stroke_lengths = [[1], [5, 1, 30], [2, 2], [1500, 3], [9], [1, 1, 1]]
    return [Sketch(rng.integers(999, size=(n, 2)) for n in lengths) for lengths in stroke_lengths]


def assert_batches_equal(actual, expected):
    np.testing.assert_array_equal(actual.points, expected.points)
    np.testing.assert_array_equal(actual.offsets, expected.offsets)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.uint16])
def test_arrays_normalize_like_single_sketches_and_are_not_modified(sketches, dtype):
    raw = RawBatch.from_sketches(sketches)
    xy = raw.xy.astype(dtype)
    xy.flags.writeable = False
    expected = PackedBatch.concatenate([pack_sketches([sketch]) for sketch in sketches])
    batch = pack_arrays(xy, raw.stroke_offsets.astype(np.uint32), raw.sketch_offsets.tolist())
    assert_batches_equal(batch, expected)


def test_empty_strokes_are_dropped():
    assert_batches_equal(
        pack_arrays(XY, [0, 0, 2, 2, 2, 3, 6, 6], [0, 3, 7]),
        pack_arrays(XY, [0, 2, 3, 6], [0, 1, 3]),
    )


@pytest.mark.parametrize(("limits", "sizes"), [((4, 10**6), [4, 2]), ((99, 40), [3, 1, 2])])
def test_split_keeps_every_sketch_in_order(sketches, limits, sizes):
    groups = RawBatch.from_sketches(sketches).split(*limits)
    assert [len(group) for group in groups] == sizes
    packed = PackedBatch.concatenate([pack_raw_batch(group) for group in groups])
    assert_batches_equal(packed, pack_sketches(sketches))


@pytest.mark.parametrize(
    ("xy", "stroke_offsets", "sketch_offsets", "message"),
    [
        (XY.T, [0, 6], [0, 1], r"xy must be numbers of shape \[points, 2\], not float64 \[2, 6\]"),
        (XY.astype(str), [0, 6], [0, 1], "xy must be numbers"),
        ([[0, 1], [2]], [0, 2], [0, 1], "xy is not an array"),
        (XY, [0.0, 6.0], [0, 1], "stroke_offsets must be integers"),
        (XY, [0, 7], [0, 1], "stroke_offsets .* end at the number of points, 6"),
        (XY, [0, 4, 2, 6], [0, 3], "stroke_offsets .* never decrease"),
        (XY, [0, 2, 6], [0, 6], "sketch_offsets .* number of strokes, 2"),
        (XY, [0, 2, 6], [1, 2], "sketch_offsets must start at 0"),
        (XY, [0, 2, 2, 6], [0, 1, 2, 3], "sketch 1: the drawing has no points"),
        (np.where(XY == 4, np.nan, XY), [0, 2, 6], [0, 1, 2], "sketch 1: a coordinate is NaN"),
        (np.zeros((100_002, 2)), [0, 1, 100_002], [0, 1, 2], "sketch 1: .* 100,000 points"),
        (np.zeros((5001, 2)), range(5002), [0, 5001], "sketch 0: .* 5,000 strokes"),
    ],
)
def test_invalid_arrays_name_their_cause(xy, stroke_offsets, sketch_offsets, message):
    with pytest.raises(InputError, match=message):
        pack_arrays(xy, stroke_offsets, sketch_offsets)
