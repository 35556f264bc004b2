import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from strokewise.inference.chunking import (
    MIN_POINTS_PER_SKETCH,
    group_by_length,
    split_by_point_count,
)
from strokewise.inference.sample_inputs import make_probe_batch


@given(st.lists(st.integers(1, 1024), min_size=1, max_size=80))
def test_chunks_partition_the_batch_within_the_point_limit(lengths):
    lengths = np.array(lengths)
    chunks = group_by_length(lengths)
    assert sorted(np.concatenate(chunks)) == list(range(len(lengths)))
    assert all(0 < lengths[chunk].sum() <= 1024 for chunk in chunks)


def test_short_sketches_count_as_the_minimum_point_count():
    batch = make_probe_batch(1000)
    chunks = list(split_by_point_count(batch, 20 * MIN_POINTS_PER_SKETCH))
    assert {len(chunk) for chunk, _ in chunks} == {20}
    assert np.array_equal(np.concatenate([batch.points[rows] for _, rows in chunks]), batch.points)
    assert max(map(len, group_by_length(batch.lengths))) < 100
