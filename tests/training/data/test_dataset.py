import io
from pathlib import Path

import numpy as np
import pytest

from strokewise import InputError, read_sketches, read_strokes
from strokewise.sketches.normalise import pack_sketches
from strokewise.training.data import dataset as dataset_module
from strokewise.training.data.dataset import load_dataset
from strokewise.training.data.splits import DataSource
from strokewise.training.evaluation.cross_validation import split_stroke_folds
from strokewise.training.evaluation.evaluator import read_evaluation_drawings
from tests.synthetic_data import LABELS, write_classes


def read_rows(drawings):
    batch, classes = drawings.take(np.arange(len(drawings)))
    sketches = np.split(batch.points, batch.offsets[1:-1])
    return [(points.tobytes(), int(index)) for points, index in zip(sketches, classes, strict=True)]


def test_every_drawing_is_normalized_and_in_exactly_one_split(arrow_directory):
    dataset = load_dataset(DataSource(arrow_directory))
    expected = [
        (pack_sketches([sketch]).points.tobytes(), LABELS.index(sketch.label))
        for sketch in read_sketches(arrow_directory)
    ]
    assert dataset.labels == tuple(LABELS)
    assert sorted(read_rows(dataset.train) + read_rows(dataset.validation)) == sorted(expected)
    assert np.bincount(dataset.validation.read_classes()).tolist() == [6] * 5


def test_class_indices_do_not_depend_on_row_order(arrow_directory, tmp_path):
    files = sorted(arrow_directory.iterdir(), reverse=True)
    (tmp_path / "all.ndjson").write_bytes(b"".join(file.read_bytes() for file in files))
    forwards, backwards = (
        load_dataset(DataSource(path)) for path in (arrow_directory, tmp_path / "all.ndjson")
    )
    assert sorted(read_rows(forwards.train)) == sorted(read_rows(backwards.train))


def test_cache_is_reused_until_files_change(arrow_directory, monkeypatch):
    first = load_dataset(DataSource(arrow_directory))
    before = read_rows(first.train)
    with monkeypatch.context() as patch:
        patch.delattr(dataset_module, "read_strokes")
        assert load_dataset(DataSource(arrow_directory)).fingerprint == first.fingerprint
    write_classes(arrow_directory, 35, seed=1, labels=["up"])
    second = load_dataset(DataSource(arrow_directory))
    assert len(second.train) == len(first.train) + 4
    assert second.fingerprint != first.fingerprint
    assert read_rows(first.train) == before


def test_truncated_cache_is_rebuilt(arrow_directory, isolated_cache):
    before = read_rows(load_dataset(DataSource(arrow_directory)).train)
    next(isolated_cache.rglob("train.points")).write_bytes(b"\0" * 30)
    assert read_rows(load_dataset(DataSource(arrow_directory)).train) == before


def test_test_split_directory_is_excluded_from_training(tmp_path):
    for seed, (split, per_class) in enumerate({"train": 7, "validation": 2, "test": 3}.items()):
        write_classes(tmp_path / "data" / split, per_class, seed)
    dataset = load_dataset(DataSource(tmp_path / "data"))
    assert (len(dataset.train), len(dataset.validation)) == (35, 10)
    assert len(list(read_evaluation_drawings(tmp_path / "data", read_strokes, pytest.fail))) == 15


def test_class_may_be_named_train(tmp_path):
    for name in ("train", "car"):
        (tmp_path / "data" / name).mkdir(parents=True)
        (tmp_path / "data" / name / "a.json").write_text("[[[0, 0], [5, 9], [7, 1], [2, 2]]]")
    assert load_dataset(DataSource(tmp_path / "data")).labels == ("car", "train")


def test_npz_splits_are_preserved(tmp_path):
    def make_split(count):
        drawings = np.empty(count, object)
        drawings[:] = [
            np.array([[5, 0, 0], [0, 9 + index, 0], [4, 4, 1]], np.int16) for index in range(count)
        ]
        return drawings

    (tmp_path / "data").mkdir()
    for name in "ab":
        np.savez(
            tmp_path / "data" / name, train=make_split(10), valid=make_split(2), test=make_split(4)
        )
    dataset = load_dataset(DataSource(tmp_path / "data"))
    assert (len(dataset.train), len(dataset.validation)) == (20, 4)
    assert len(list(read_evaluation_drawings(tmp_path / "data", read_strokes, pytest.fail))) == 8


def test_classes_and_per_class_filter_drawings(arrow_directory):
    dataset = load_dataset(DataSource(arrow_directory, classes=["up", "left"], per_class=10))
    assert dataset.labels == ("left", "up")
    assert len(dataset.train) + len(dataset.validation) == 20


@pytest.mark.parametrize(
    ("classes", "message"),
    [(["up", "lefft"], "'lefft'.*did you mean 'left'"), (["up"], "at least 2 classes")],
)
def test_invalid_class_selection_is_reported(arrow_directory, classes, message):
    with pytest.raises(InputError, match=message):
        load_dataset(DataSource(arrow_directory, classes=classes))


def test_empty_class_is_reported(arrow_directory):
    (arrow_directory / "diamond").mkdir()
    with pytest.raises(InputError, match="diamond"):
        load_dataset(DataSource(arrow_directory))
    (arrow_directory / "diamond").rmdir()
    (arrow_directory / "heart.ndjson").touch()
    with pytest.raises(InputError, match="heart"):
        load_dataset(DataSource(arrow_directory))


def test_empty_class_is_reported_despite_cache(arrow_directory):
    load_dataset(DataSource(arrow_directory))
    (arrow_directory / "diamond").mkdir()
    with pytest.raises(InputError, match="diamond"):
        load_dataset(DataSource(arrow_directory))


def test_unlabeled_and_invalid_rows_are_reported_together(monkeypatch):
    # In a file, a row without a label would take the file's name.
    rows = b'{"drawing": [[[1, 2], [3, 4]]]}\n{"word": "up", "drawing": []}\n'
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(rows)))
    with pytest.raises(InputError, match=r">:1: .*no label.*>:2: .*no points"):
        load_dataset(DataSource(Path("-")))


def test_folds_are_disjoint_and_test_each_drawing_once(arrow_directory):
    full_dataset = load_dataset(DataSource(arrow_directory, hold_out=False))
    tested_rows = []
    for dataset, test in split_stroke_folds(full_dataset, 3, seed=0):
        fitted_rows = read_rows(dataset.train) + read_rows(dataset.validation)
        assert sorted(fitted_rows + read_rows(test)) == sorted(read_rows(full_dataset.train))
        assert np.bincount(test.read_classes()).tolist() == [10] * 5
        tested_rows += read_rows(test)
    assert sorted(tested_rows) == sorted(read_rows(full_dataset.train))
