import numpy as np
import pytest

from strokewise import InputError, Sketch
from strokewise.common.errors import LimitError
from strokewise.sketches.limits import MAX_POINTS, MAX_STROKES


def test_empty_strokes_are_dropped():
    from_strokes = Sketch([[], [(1, 2), (3, 4)], [], [(5, 6)]])
    from_arrays = Sketch.from_arrays([(1, 2), (3, 4), (5, 6)], [0, 0, 2, 2, 3])
    for sketch in (from_strokes, from_arrays):
        assert [stroke.tolist() for stroke in sketch.strokes] == [[[1, 2], [3, 4]], [[5, 6]]]


@pytest.mark.parametrize(
    ("strokes", "reason"),
    [
        ([], "no points"),
        ([[]], "no points"),
        ([[(0, float("nan"))]], "NaN"),
        ([[(float("inf"), 0)]], "infinite"),
        ([[(0, 1), (2,)]], r"\(x, y\)"),
        ([[(0, 1, 2), (3, 4, 5)]], r"\(x, y\)"),
        ([(0, 1), (2, 3)], r"\(x, y\)"),
        ([[(10**400, 0)]], r"\(x, y\)"),
        (None, r"\(x, y\)"),
    ],
)
def test_invalid_strokes_raise_error_with_source(strokes, reason):
    with pytest.raises(InputError, match=f"^here: .*{reason}"):
        Sketch(strokes, source="here")


@pytest.mark.parametrize("offsets", [[], [0], [1, 3], [0, 2], [0, 4], [0, 2, 1, 3], [0, -1, 3]])
def test_offsets_must_cover_the_points_in_order(offsets):
    with pytest.raises(InputError, match="do not add up"):
        Sketch.from_arrays(np.zeros((3, 2)), offsets)


def test_size_limits_are_inclusive():
    assert len(Sketch([np.zeros((MAX_POINTS, 2))]).points) == MAX_POINTS
    assert len(Sketch([[(0, 0)]] * MAX_STROKES).strokes) == MAX_STROKES
    with pytest.raises(LimitError, match="100,000 points"):
        Sketch([np.zeros((MAX_POINTS + 1, 2))])
    with pytest.raises(LimitError, match="5,000 strokes"):
        Sketch([[(0, 0)]] * (MAX_STROKES + 1))
