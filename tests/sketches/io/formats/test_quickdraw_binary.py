import struct

import pytest


def make_record(*strokes, key=2**63 + 1, recognized=1):
    parts = [struct.pack("<H", len(xs)) + bytes(xs) + bytes(ys) for xs, ys in strokes]
    return struct.pack("<Q2sbIH", key, b"US", recognized, 1489, len(strokes)) + b"".join(parts)


VALID_RECORD = make_record(([0, 255, 3], [4, 5, 6]), ([7], [8]))


def test_record_yields_strokes_id_and_recognized_flag(write_and_read):
    (first, second), _ = write_and_read(
        "cat.bin", VALID_RECORD + make_record(([1], [2]), key=7, recognized=0)
    )
    assert [s.tolist() for s in first.strokes] == [[[0, 4], [255, 5], [3, 6]], [[7, 8]]]
    assert (first.id, first.recognized) == (str(2**63 + 1), True)
    assert (second.id, second.recognized) == ("7", False)


def test_truncation_at_any_byte_of_a_record_is_reported(write_and_read):
    for size in range(1, len(VALID_RECORD)):
        sketches, errors = write_and_read("cat.bin", VALID_RECORD + VALID_RECORD[:size])
        assert len(sketches) == 1
        assert errors == ["cat.bin:2: the file is cut off in the drawing that starts at byte 29"]


@pytest.mark.parametrize(
    ("invalid_record", "reason"),
    [(make_record(), "no points"), (make_record(*[([0] * 60_000,) * 2] * 2), "100,000 points")],
    ids=["empty", "long"],
)
def test_invalid_record_does_not_affect_other_records(write_and_read, invalid_record, reason):
    sketches, (error,) = write_and_read("cat.bin", invalid_record + VALID_RECORD)
    assert len(sketches) == 1
    assert reason in error


def test_unrelated_binary_file_is_rejected(read_error_message):
    assert "not a Quick, Draw! drawing at byte 0" in read_error_message(
        "weights.bin", b"some text " * 999
    )
