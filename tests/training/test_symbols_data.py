"""Tests the preparation of the `symbols` model's training data, on generated data sets."""

import gzip
import json
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner

from strokewise import read_strokes
from strokewise.training.symbols.__main__ import main
from strokewise.training.symbols.classes import ARROWS, find_label
from strokewise.training.symbols.synthesis import synthesize_drawings

TEST_ROW_ID = 999


def make_row(word, row_id, **fields):
    """Return a row whose first x value is `row_id`."""
    return {"word": word, "drawing": [[[row_id, 2000], [0, 10]]], **fields}


@pytest.fixture
def ink_directory(tmp_path):
    def make_rows(word, split):
        return [make_row(word, index, writer=f"w{index}", split=split) for index in range(8)]

    def make_test_row(word, split):
        return make_row(word, TEST_ROW_ID, writer="t", split=split)

    rows_by_name = {
        "uji-penchars2": [
            *make_rows("A", "train"),
            *make_rows("ñ", "train"),
            make_test_row("A", "test"),
        ],
        "pendigits": [*make_rows("7", "train"), make_test_row("7", "test")],
        "detexify": [make_row(word, i) for word in (r"\sum", r"\Sigma") for i in range(8)],
        "omniglot": [
            *make_rows("Latin/character02", "background"),
            *make_rows("Korean/character01", "background"),
            *make_rows("Cyrillic/character01", "background"),
            make_test_row("Tengwar/character01", "evaluation"),
        ],
    }
    for name, rows in rows_by_name.items():
        content = "\n".join(map(json.dumps, rows)).encode()
        (tmp_path / f"{name}.ndjson.gz").write_bytes(gzip.compress(content))
    return tmp_path


def test_training_files_exclude_validation_and_test_writers(ink_directory):
    output_directory = ink_directory / "output"
    assert CliRunner().invoke(main, [str(ink_directory), str(output_directory)]).exit_code == 0
    symbol_counts = {"A": 4 * 7, "7": 7, "Σ": 14, "b": 7}
    for name, expected_counts, expected_ids in [
        ("symbols", symbol_counts, set(range(7))),
        ("pretraining", symbol_counts | {"Korean/character01": 7}, set(range(7))),
        ("validation", {"A": 1, "7": 1, "Σ": 2, "b": 1}, {7}),
    ]:
        sketches = list(read_strokes(output_directory / f"{name}.ndjson"))
        assert Counter(sketch.label for sketch in sketches) == expected_counts
        assert {sketch.points[0, 0] for sketch in sketches} == expected_ids


def test_missing_data_set_is_named(ink_directory):
    (ink_directory / "detexify.ndjson.gz").unlink()
    result = CliRunner().invoke(main, [str(ink_directory), str(ink_directory / "output")])
    assert result.exit_code == 1
    assert "detexify.ndjson.gz" in result.stderr
    assert not (ink_directory / "output").exists()


@pytest.mark.parametrize(
    ("source_label", "expected_label"),
    [(r"\prod", "Π"), (r"\Pi", "Π"), ("Greek/character24", "ω"), ("[", "["), (r"\nu", None)],
)
def test_source_labels_map_to_classes(source_label, expected_label):
    assert find_label(source_label) == expected_label


def test_rotated_arrows_point_in_the_direction_of_their_label():
    directions = {"→": 1, "←": -1, "↓": 1j, "↑": -1j}
    directions |= {"↘": 1 + 1j, "↙": -1 + 1j, "↖": -1 - 1j, "↗": 1 - 1j}
    arrows = [(label, [np.array([0, direction])]) for label, direction in directions.items()]
    drawings = list(synthesize_drawings(arrows * 5, np.random.default_rng(0)))
    assert {label for label, _ in drawings} == set(ARROWS)
    for label, (shaft,) in drawings:
        assert np.angle(shaft[1] / directions[label]) == pytest.approx(0, abs=1e-9)


def test_plus_and_equals_are_composed_from_horizontal_dashes():
    dashes = [("-", [np.array([10 + 5j, 90 + 5j])]), ("-", [np.array([0, 50 + 50j])])]
    (plus_label, plus), (equals_label, equals) = synthesize_drawings(
        dashes, np.random.default_rng(0)
    )
    assert (plus_label, equals_label) == ("+", "=")
    assert sorted(np.ptp(stroke.real) > np.ptp(stroke.imag) for stroke in plus) == [False, True]
    assert all(np.ptp(stroke.imag) == 0 for stroke in equals)
    assert equals[1].imag[0] - equals[0].imag[0] >= 0.2
