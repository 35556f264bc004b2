import csv
import io
import json

import pytest

DRAWING = json.dumps([[[0, 2, 4], [1, 3, 9]]])
HEADER = ["countrycode", "drawing", "key_id", "recognized", "timestamp", "word"]
ROW = ["US", DRAWING, "0530223378674483", "True", "2017-03-15 18:42:58", "café"]


def make_csv(*rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        make_csv(HEADER, ROW, lineterminator="\n"),
        make_csv(HEADER, ROW, delimiter=";").encode("utf-8-sig"),
        make_csv(HEADER, ROW, delimiter="\t").encode("utf-16"),
        "sep=;\n" + make_csv(HEADER, ROW, delimiter=";"),
        make_csv(["My drawings"], [], HEADER, [""] * 6, ROW, []),
        make_csv([f" {name.upper()} " for name in HEADER[::-1]], ROW[::-1], quoting=csv.QUOTE_ALL),
        make_csv(["", *HEADER, "", ""], ["0", *ROW]),
        make_csv([*HEADER, "notes"], [*ROW, 'two\r\n"lines"']),
        make_csv(HEADER, HEADER, ROW),
        make_csv([name.replace("_", " ").title() for name in HEADER], ROW),
    ],
    ids=range(10),
)
def test_spreadsheet_dialects_parse_to_the_same_sketch(write_and_read, content):
    (sketch,), errors = write_and_read("a.csv", content)
    assert errors == []
    assert (sketch.label, sketch.id, sketch.recognized) == ("café", "0530223378674483", True)
    assert sketch.points.tolist() == [[0, 1], [2, 3], [4, 9]]


def test_cell_may_exceed_the_default_csv_field_limit(write_and_read):
    (sketch,), _ = write_and_read(
        "a.csv", make_csv(["drawing"], [json.dumps([[list(range(30_000))] * 2])])
    )
    assert len(sketch.points) == 30_000


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'US,"[[[0, 2', "not valid CSV, or cut off"),
        (b"US,[[[0],[1]]],1,True,now,cat", "7 cells"),
        (b'US,"[[[0],[1]]]",1', "3 cells"),
        (b'US,"[[[0],[1",1,True,now,cat', "not valid JSON"),
        (make_csv(ROW).strip().encode("cp1252"), "UTF-8"),
    ],
)
def test_invalid_row_does_not_affect_other_rows(write_and_read, line, reason):
    valid_row = make_csv(ROW).encode()
    sketches, errors = write_and_read(
        "a.csv", make_csv(HEADER).encode() + line + b"\n" + valid_row * 2 + line
    )
    assert [sketch.source[-2:] for sketch in sketches] == [":3", ":4"]
    assert [error[:8] for error in errors] == ["a.csv:2:", "a.csv:5:"]
    assert reason in errors[0]


def test_header_requires_exactly_one_drawing_column(read_error_message):
    assert 'no column is named "drawing"' in read_error_message("a.csv", make_csv(ROW))
    assert "two columns" in read_error_message("a.csv", make_csv(["drawing"] * 2, [DRAWING] * 2))


def test_decomposed_accents_and_integers_written_as_floats_are_normalized(write_and_read):
    header = ["drawing", "key_id", "writer", "recognized", "word"]
    content = make_csv(header, [DRAWING, "12.0", "3.0", "0.0", "cafe\u0301"])
    (sketch,), _ = write_and_read("a.csv", content)
    assert (sketch.id, sketch.writer, sketch.recognized) == ("12", "3", False)
    assert sketch.label == "caf\u00e9"
