import io
import os
import pickle
import zipfile
from collections import Counter

import numpy as np
import pytest

from strokewise import read_sketches
from strokewise.sketches.io.formats import sketch_rnn

ROWS = np.array([[5, 5, 0], [10, 0, 1], [0, 20, 0], [-30, 0, 0], [1, 1, 1]], np.int16)
STROKES = [[[5, 5], [15, 5]], [[15, 25], [-15, 25], [-14, 26]]]


def make_object_array(*items):
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    return array


def make_npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def make_npz_from_pickle(data):
    member, buffer = io.BytesIO(), io.BytesIO()
    header = {"descr": "|O", "fortran_order": False, "shape": (1,)}
    np.lib.format.write_array_header_1_0(member, header)
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("train.npy", member.getvalue() + data)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        make_npz(train=make_object_array(ROWS)),
        make_npz(train=make_object_array(np.asfortranarray(ROWS, ">f4"))),
        make_npz(train=make_object_array(ROWS.tolist())),
        make_npz(train=ROWS[None]),
        make_npz(train=np.array([ROWS], object)),
        make_npz_from_pickle(pickle.dumps(make_object_array(ROWS), protocol=2)),
    ],
    ids=["objects", "fortran", "lists", "plain", "stacked", "protocol 2"],
)
def test_stroke_ends_after_a_pen_up_point(read_stroke_lists, content):
    assert read_stroke_lists("cat.npz", content) == STROKES


def make_npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


STROKE_5 = np.array([[dx, dy, 1 - pen, pen, 0] for dx, dy, pen in ROWS] + [[0, 0, 0, 0, 1]] * 4)


@pytest.mark.parametrize("rows", [ROWS, np.pad(ROWS, ((0, 4), (0, 0))), STROKE_5])
def test_padded_rows_are_read_from_npy_and_npz(read_stroke_lists, rows):
    for array in rows, rows[None], np.asfortranarray(rows), make_object_array(rows):
        assert read_stroke_lists("cat.npy", make_npy(array)) == STROKES
        assert read_stroke_lists("cat.npz", make_npz(train=array)) == STROKES


def test_npy_of_positions_is_rejected_as_ambiguous(read_error_message):
    assert "positions or" in read_error_message("cat.npy", make_npy(abs(ROWS)))


def test_npy_is_rejected_before_its_declared_size_is_allocated(read_error_message):
    file = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6, 3)}
    np.lib.format.write_array_header_1_0(file, header)
    assert "over the limit" in read_error_message("cat.npy", file.getvalue())


def test_splits_are_preserved_and_invalid_drawing_is_skipped(write_and_read):
    content = make_npz(
        train=make_object_array(ROWS * 2, ROWS),
        valid=make_object_array(ROWS),
        other=make_object_array(ROWS[:-1]),
    )
    sketches, (error,) = write_and_read("cat.full.npz", content)
    assert [(s.label, s.split) for s in sketches] == [("cat", k) for k in ("train", "valid", None)]
    assert error.startswith("cat.full.npz:train:1: not sketch-rnn strokes")


def test_pickle_cannot_run_code(read_error_message, tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    assert "mkdir" in read_error_message(
        "cat.npz", make_npz(train=make_object_array(DirectoryCreator()))
    )
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "data",
    [b"\x80\x02Nr\xff\xff\xff\x7f.", b"\x80\x05\x96" + (2**36).to_bytes(8, "little"), b"\x80\x02("],
    ids=["far memo", "huge bytearray", "cut off"],
)
def test_corrupt_pickle_does_not_allocate_its_declared_size(read_error_message, data):
    error = read_error_message("cat.npz", make_npz_from_pickle(data))
    assert "damaged" in error
    assert "MemoryError" not in error


def test_checksum_detects_corrupt_bytes(read_error_message):
    content = make_npz(train=make_object_array(ROWS))
    assert "damaged" in read_error_message(
        "cat.npz", content.replace(ROWS.tobytes(), ROWS[::-1].tobytes())
    )


def test_oversized_member_is_not_opened(read_error_message, monkeypatch):
    monkeypatch.setattr(sketch_rnn, "MAX_NPZ_MEMBER_BYTES", 100)
    assert "over the limit" in read_error_message(
        "cat.npz", make_npz(train=make_object_array(ROWS))
    )


def test_python_2_file_matches_numpy_load(real_data_directory):
    path = real_data_directory / "sketch-rnn/omniglot.npz"
    sketches = list(read_sketches(path))
    with np.load(path, allow_pickle=True, encoding="latin1") as arrays:
        assert Counter(s.split for s in sketches) == {key: len(arrays[key]) for key in arrays}
        for sketch, rows in zip(sketches, arrays["valid"], strict=False):
            assert np.array_equal(sketch.points, rows[:, :2].cumsum(axis=0))
