import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from strokewise import Sketch, read_sketches
from strokewise.common.errors import InputError
from strokewise.services.triton.batch_validation import MAX_MARGIN, check_normalised
from strokewise.sketches.normalise import pack_sketches

COORDINATES = st.floats(allow_nan=False, allow_infinity=False) | st.integers(0, 300)
STROKES = st.lists(st.tuples(COORDINATES, COORDINATES), min_size=1, max_size=12)
DIAGONAL = [(0, 0, 0), (255, 255, 1)]


def check_sketches(sketches):
    batch = pack_sketches(sketches)
    check_normalised(batch.points, batch.offsets)
    return batch


@given(st.lists(st.lists(STROKES, min_size=1, max_size=4).map(Sketch), min_size=1, max_size=3))
def test_every_normalised_sketch_passes(sketches):
    assert len(check_sketches(sketches)) == len(sketches)


@pytest.mark.parametrize("point_counts", [[5_000], [700, 700], [900, 600], [300] * 5])
def test_a_sketch_that_lost_strokes_and_its_bounding_box_passes(point_counts):
    rng = np.random.default_rng(0)
    strokes = [100 + 100 * rng.random((count, 2)) for count in point_counts]
    batch = check_sketches([Sketch([*strokes, [(0, 0)], [(255, 255)]])])
    assert batch.points[:, :2].min() > MAX_MARGIN


def test_real_drawings_pass_only_when_normalised(real_data_directory):
    sketches = list(read_sketches(real_data_directory / "quickdraw" / "validation"))
    check_sketches(sketches)
    for sketch in sketches[::50]:
        pen = np.ones(len(sketch.points))
        pen[sketch.offsets[:-1]] = 0
        points = np.column_stack([sketch.points + 20, pen]).astype(np.float32)
        with pytest.raises(InputError):
            check_normalised(points, np.array([0, len(points)]))


@pytest.mark.parametrize(
    ("points", "reason"),
    [
        ([(0, 0, 0), (256, 255, 1)], "integers from 0 to 255"),
        ([(-1, 0, 0), (255, 255, 1)], "integers from 0 to 255"),
        ([(0, 0, 0), (1, 0.5, 1)], "integers from 0 to 255"),
        ([(0, 0, 0), (255, np.nan, 1)], "integers from 0 to 255"),
        ([(0, 0, 1), (255, 255, 0)], "pen must be"),
        ([(0, 0, 0), (255, 255, 2)], "pen must be"),
        ([(0, 0, 0), (100, 100, 1)], "sketch 1 must touch"),
        ([(0, 50, 0), (255, 100, 1)], "sketch 1 must touch"),
    ],
)
def test_points_that_are_not_normalised_are_rejected(points, reason):
    with pytest.raises(InputError, match=f"not normalised: .*{reason}"):
        check_normalised(np.float32([*DIAGONAL, *points]), np.array([0, 2, 4]))


@pytest.mark.parametrize("offsets", [[], [0], [1, 4], [0, 2], [0, 5], [0, 2, 2, 4], [0, 3, 2, 4]])
def test_invalid_offsets_are_rejected(offsets):
    with pytest.raises(InputError, match="offsets must go from 0 to the point count, 4"):
        check_normalised(np.float32(DIAGONAL * 2), np.array(offsets, np.int64))
