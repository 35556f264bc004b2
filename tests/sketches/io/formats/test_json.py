import gzip
import json

import numpy as np
import pytest

from strokewise.sketches.io.formats import json_document
from strokewise.sketches.limits import MAX_POINTS, MAX_ROW_BYTES

STROKES = [[[0, 1], [2, 3], [4, 5], [6, 7]], [[8, 9], [10, 12]]]
COLUMNS = [[[0, 2, 4, 6], [1, 3, 5, 7]], [[8, 10], [9, 12]]]
TIMED_COLUMNS = [[*stroke, list(range(len(stroke[0])))] for stroke in COLUMNS]
POINT_OBJECTS = [[{"x": x, "y": y, "time": 3} for x, y in stroke] for stroke in STROKES]
ROW = {"word": "café", "key_id": 5302233786744833, "recognized": False, "drawing": COLUMNS}
LINE = json.dumps(ROW, ensure_ascii=False)


@pytest.mark.parametrize("name", ["a.json", "a.ndjson"])
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "value",
    [
        ROW,
        [ROW],
        {"drawing": TIMED_COLUMNS},
        {"drawing": json.dumps(COLUMNS)},
        {"strokes": STROKES},
        STROKES,
        COLUMNS,
        TIMED_COLUMNS,
        POINT_OBJECTS,
        [[[x, y, 0.5] for x, y in stroke] for stroke in STROKES],
        [{"x": xs, "y": ys} for xs, ys in COLUMNS],
        [{"penColor": "black", "points": points} for points in POINT_OBJECTS],
        [[], *STROKES],
        [[[x, y, 1] for x, y in stroke] for stroke in STROKES],
        {"drawing": {"x": [xs for xs, _ in COLUMNS], "y": [ys for _, ys in COLUMNS]}},
        {"drawing": [{"x": xs, "y": ys, "t": ts} for xs, ys, ts in TIMED_COLUMNS]},
        [{"drawMode": True, "strokeColor": "red", "paths": points} for points in POINT_OBJECTS],
        {"lines": [{"brushColor": "#444", "points": points} for points in POINT_OBJECTS]},
        [{"tool": "pen", "points": np.ravel(stroke).tolist()} for stroke in STROKES],
    ],
)
def test_every_layout_parses_to_the_same_strokes(read_stroke_lists, name, indent, value):
    assert read_stroke_lists(name, json.dumps(value, indent=indent)) == STROKES


@pytest.mark.parametrize("stroke", [STROKES[0], COLUMNS[0], POINT_OBJECTS[0]])
def test_single_stroke_needs_no_enclosing_list(read_stroke_lists, stroke):
    assert read_stroke_lists("a.json", stroke) == STROKES[:1]


@pytest.mark.parametrize("stroke", [[[0, 1], [5, 9]], [[0, 1, 2], [5, 9, 7], [3, 4, 8]]])
def test_ambiguous_layout_is_rejected(read_error_message, read_stroke_lists, stroke):
    assert "could be" in read_error_message("a.json", [stroke])
    assert read_stroke_lists("a.json", {"drawing": [stroke]})[0][:2] == [[0, 5], [1, 9]]


@pytest.mark.parametrize(
    "third_values", [[0.5] * 4, [0.2, 0.7, 0.4, 1], [*range(10**12, 10**12 + 4)]]
)
def test_two_points_with_a_pressure_or_time_are_not_columns(read_stroke_lists, third_values):
    strokes = [[[0, 9], [50, 7]], [[40, 30], [8, 20]]]
    rows = np.dstack([strokes, np.reshape(third_values, (2, 2))]).tolist()
    assert read_stroke_lists("a.json", rows) == strokes
    assert read_stroke_lists("a.json", [[[0, 9, 20], [50, 7, 3]]]) == [[[0, 50], [9, 7], [20, 3]]]


STROKE_3 = [[5, 5, 0], [10, 0, 1], [0, 20, 0], [-30, 0, 0], [1, 1, 1]]
STROKE_5 = [[dx, dy, 1 - pen, pen, 0] for dx, dy, pen in STROKE_3] + [[0, 0, 0, 0, 1]] * 3
OFFSET_STROKES = [[[5, 5], [15, 5]], [[15, 25], [-15, 25], [-14, 26]]]


@pytest.mark.parametrize("rows", [STROKE_3, STROKE_5])
def test_pen_rows_are_offsets(read_stroke_lists, write_and_read, rows):
    for value in rows, [rows], {"strokes": rows}, {"drawing": rows}:
        assert read_stroke_lists("a.json", value) == OFFSET_STROKES
    sketches, _ = write_and_read("cat.json", [rows, rows])
    assert [(s.label, [x.tolist() for x in s.strokes]) for s in sketches] == [
        ("cat", OFFSET_STROKES)
    ] * 2


@pytest.mark.parametrize("name", ["a.ndjson", "a.json"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", " \n\n"])
def test_rows_parse_with_any_encoding_and_newline(write_and_read, name, encoding, newline):
    sketches, errors = write_and_read(name, f"{newline}{LINE}{newline}{LINE}".encode(encoding))
    assert errors == []
    assert [(s.label, s.id, s.recognized) for s in sketches] == [
        ("café", "5302233786744833", False)
    ] * 2


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"drawing": [', "not valid JSON"),
        (b'{"drawing": []}', "no points"),
        (b'{"drawing": null}', "each stroke"),
        (b'{"drawing": [[[1, NaN], [2, 3]]]}', "NaN"),
        (b'{"drawing": [[[1e999], [2]]]}', "infinite"),
        (b'{"drawing": [[[1, 2, 3], [4, 5]]]}', "unequal length (3 and 2)"),
        (b'{"drawing": [[["1"], [2]]]}', "not a number"),
        (b'{"drawing": [[[null], [2]]]}', "not a number"),
        (b'{"drawing": [[[1, 2], [3, 4], [5, 6], [7, 8]]]}', "each stroke"),
        (b"[[1, 2, 0], [3, 4, 1], [5, 6, 0]]", "positions or sketch-rnn's offsets"),
        (b'{"drawing": [' + b"[], " * 500_000, "over the limit"),
        (b'{"word": "cat"}', "not a drawing"),
        (b"[" * 100_000, "not a drawing"),
        (LINE.encode("cp1252"), "save the file as UTF-8"),
        (json.dumps([[[0] * (MAX_POINTS + 1)] * 2]).encode(), "100,000 points"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_row_does_not_affect_other_rows(write_and_read, line, reason):
    sketches, errors = write_and_read(
        "a.ndjson", b"\n".join([line, LINE.encode(), b"", line, LINE.encode()])
    )
    assert [sketch.source[-2:] for sketch in sketches] == [":2", ":5"]
    assert [error[:11] for error in errors] == ["a.ndjson:1:", "a.ndjson:4:"]
    assert reason in errors[0]


def test_oversized_row_is_skipped(write_and_read):
    compressed = gzip.compress(b"0" * (MAX_ROW_BYTES + 99) + b"\n" + LINE.encode(), 1)
    (sketch,), errors = write_and_read("a.ndjson.gz", compressed)
    assert errors == ["a.ndjson.gz:1: the drawing is over the limit of 16 MB"]
    assert sketch.source.endswith(":2")


def test_truncated_list_yields_its_complete_rows(write_and_read):
    text = json.dumps([ROW, {"drawing": []}, ROW, ROW], indent=1)[:-40]
    sketches, errors = write_and_read("a.json", text)
    assert len(sketches) == 2
    assert errors[0] == "a.json:2: the drawing has no points"
    assert errors[1].endswith(f"line {text.count(chr(10)) + 1}")


def test_document_is_parsed_incrementally_within_limits(
    write_and_read, read_error_message, monkeypatch
):
    monkeypatch.setattr(json_document, "MEGABYTE", 100)
    monkeypatch.setattr(json_document, "MAX_ROW_BYTES", 1000)
    monkeypatch.setattr(json_document, "MAX_JSON_BYTES", 100_000)
    text = json.dumps([ROW] * 200, indent=1)
    sketches, errors = write_and_read("a.json", text + "\n?")
    assert [sketch.points.sum() for sketch in sketches] == [67] * 200
    assert errors[0].endswith(f"line {text.count(chr(10)) + 2}")
    assert "the drawing is over the limit" in read_error_message("a.json", [STROKES[0] * 500])
    assert "save it as .ndjson" in read_error_message("a.json", [ROW] * 1000)
