import numpy as np
import pytest

from strokewise import InputError, Sketch
from strokewise.sketches.batch import group_drawings


def test_groups_are_bounded_by_sketch_count_and_point_count():
    sketches = [Sketch([np.zeros((point_count, 2))]) for point_count in (1, 1, 1, 1, 9, 30, 2)]
    groups = group_drawings(sketches, max_sketches=3, max_points=10)
    assert [[len(s.points) for s in group] for group in groups] == [[1, 1, 1], [1, 9], [30], [2]]


def test_incomplete_group_is_yielded_before_an_error():
    def generate_then_raise():
        yield Sketch([[(0, 0)]])
        raise InputError("bad row")

    groups = group_drawings(generate_then_raise(), 10, 100)
    assert len(next(groups)) == 1
    with pytest.raises(InputError, match="bad row"):
        next(groups)
