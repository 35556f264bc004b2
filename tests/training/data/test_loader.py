import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from strokewise.training.data.dataset import load_dataset
from strokewise.training.data.loader import (
    NO_CLASS,
    load_batches,
    permute_indices,
    sample_training_batch,
)
from strokewise.training.data.splits import DataSource
from strokewise.training.recipe import Augmentation
from tests.synthetic_data import write_classes

NO_AUGMENTATION = dict.fromkeys(
    ["distortion", "shuffle", "prefix", "drop_stroke", "straighten", "scribbles"], 0
)
seeds = st.integers(0, 2**32)


@given(st.integers(1, 3000), seeds)
def test_permute_indices_is_a_bijection(count, seed):
    assert sorted(permute_indices(np.arange(count), count, (seed,))) == list(range(count))


def test_batch_is_sampled_across_fifty_million_rows():
    rows = permute_indices(np.arange(256), 50_000_000, (0,))
    assert np.bincount(rows // 5_000_000).min() > 10


def test_epoch_contains_every_drawing_once_in_shuffled_order(arrow_directory):
    dataset = load_dataset(DataSource(arrow_directory))
    augmentation = Augmentation(**NO_AUGMENTATION)
    classes = [
        sample_training_batch(dataset, 30, step, (0, 0), augmentation)[1] for step in range(8)
    ]
    assert np.bincount(np.concatenate(classes[:4])).tolist() == [24] * 5
    assert all(len(set(batch)) == 5 for batch in classes)
    assert not np.array_equal(classes[0], classes[4])


def test_excluded_classes_are_sampled_as_no_class(arrow_directory):
    dataset = load_dataset(DataSource(arrow_directory, classes=["left", "right", "up", "down"]))
    batch, classes = sample_training_batch(dataset, 80, 0, (0, 0), Augmentation(**NO_AUGMENTATION))
    stroke_counts = np.add.reduceat(batch.points[:, 2] == 0, batch.offsets[:-1])
    assert 10 < (classes == NO_CLASS).sum() < 30
    assert np.array_equal(classes == NO_CLASS, stroke_counts == 1)  # only a ring is one stroke


def test_balanced_sampling_is_uniform_over_classes(tmp_path):
    write_classes(tmp_path / "data", 100, labels=["left"])
    write_classes(tmp_path / "data", 4, labels=["ring"])
    dataset = replace(load_dataset(DataSource(tmp_path / "data")), balance_classes=True)
    batch, classes = sample_training_batch(dataset, 400, 0, (0, 0), Augmentation(**NO_AUGMENTATION))
    assert 170 < classes.sum() < 230
    stroke_counts = np.add.reduceat(batch.points[:, 2] == 0, batch.offsets[:-1])
    assert np.array_equal(classes == 1, stroke_counts == 1)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no loader workers")
def test_loader_workers_yield_same_batches_in_order(make_run):
    run = make_run()
    requests = [(8, index, (0, 0), run.recipe.augmentation) for index in range(7)]
    in_process, from_workers = (
        [
            (batch.points.tobytes(), classes.tolist())
            for batch, classes in load_batches(run.batch_source, iter(requests), worker_count)
        ]
        for worker_count in (0, 2)
    )
    assert in_process == from_workers
    assert len({points for points, _ in from_workers}) == 7
