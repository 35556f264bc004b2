import gzip
import io
import json
import os
import subprocess
import sys
import tracemalloc
import zipfile
from urllib.parse import quote

import pytest

from strokewise import InputError, read_sketches, read_strokes
from strokewise.sketches.io.readers import read_uploaded_sketches

DRAWING = [[[0, 10, 20], [5, 6, 9]]]
ROW = json.dumps({"drawing": DRAWING}) + "\n"
SVG = '<svg><path stroke="red" d="M0 5 10 6 20 9"/></svg>'
CSV = f'drawing\n"{DRAWING}"\n'
BIN = b"\1" * 8 + b"US\1" + b"\0" * 4 + b"\1\0\3\0" + bytes([0, 10, 20, 5, 6, 9])
POINTS = [[0, 5], [10, 6], [20, 9]]


def make_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "label"),
    [
        ("pets/cat.ndjson", json.dumps({"word": "dog", "drawing": DRAWING}), "dog"),
        ("pets/hot dog.ndjson", ROW, "hot dog"),
        ("pets/St. Bernard.full.NDJSON.GZ", gzip.compress(ROW.encode()), "St. Bernard"),
        ("pets/cat.json", f"[{ROW}]", "cat"),
        ("pets/cat.bin", BIN, "cat"),
        ("full_binary_cat.bin", BIN, "cat"),
        ("full_simplified_hot dog (1).ndjson", ROW, "hot dog"),
        ("full_moon (1).ndjson", ROW, "full_moon (1)"),
        ("cat/1.txt", f"data:image/svg+xml,{quote(SVG)}", "cat"),
        ("cat/1.json", ROW, "cat"),
        ("cat/1.SVG", SVG, "cat"),
        ("cat/1.svgz", gzip.compress(SVG.encode()), "cat"),
        ("pets.ZIP", make_zip({"svg/cat/1.svg": SVG}), "cat"),
        ("cat.zip", make_zip({"1.svg": SVG}), "cat"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_label_comes_from_row_then_file_name_then_directory(write_and_read, name, content, label):
    (sketch,), _ = write_and_read(name, content)
    assert (sketch.label, sketch.points.tolist()) == (label, POINTS)


def test_directory_is_read_in_order_skipping_unsupported_and_hidden_files(tmp_path):
    names = ["b/2.svg", "b/1.svg", "a.svg", "._a.svg", ".git/x.svg", "notes.txt", "a.png", "a.npy"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(SVG)
    (tmp_path / "b/loop").symlink_to(tmp_path)
    (tmp_path / "c").symlink_to(tmp_path / "b")
    (tmp_path / "pictures.zip").write_bytes(make_zip({"1.png": ""}))
    os.mkfifo(tmp_path / "pipe.ndjson")
    sources = [os.path.relpath(sketch.source, tmp_path) for sketch in read_strokes(tmp_path)]
    assert sources == ["a.svg", "b/1.svg", "b/2.svg", "c/1.svg", "c/2.svg"]


def test_command_reports_the_number_of_skipped_files(tmp_path):
    files = {
        "a.svg": SVG,
        "b.xml": SVG,
        "c.pdf": "",
        "d.txt": "drawing",
        "e.xml": "<html/>",
        ".f": "",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    (tmp_path / "g.zip").write_bytes(make_zip({"1.png": "", "2/": "", "2/label.txt": "?"}))
    command = [sys.executable, "-m", "strokewise.cli", "convert", "."]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert len(result.stdout.splitlines()) == 2
    assert result.stderr == ".: passed over 4 files without strokes, such as 'c.pdf'\n"


def test_upload_is_decompressed_within_its_limit():
    (sketch,) = read_uploaded_sketches("a.svgz", gzip.compress(SVG.encode()))
    assert sketch.points.tolist() == POINTS
    large_content = b" " * (3 << 20)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as writer:
        writer.writestr("train.npy", large_content)
    for content in (
        gzip.compress(large_content),
        archive.getvalue(),
        gzip.compress(archive.getvalue()),
    ):
        with pytest.raises(InputError, match=r"^a\.npz: .* 2 MB, decompressed"):
            read_uploaded_sketches("a.npz", content)


def test_archive_is_not_extracted_and_invalid_member_is_skipped(write_and_read, tmp_path):
    members = {"../up.svg": SVG, "a.svg": "<svg", "__MACOSX/._b.svg": "", "b.ndjson": ROW * 2}
    sketches, (error,) = write_and_read("in/all.zip", make_zip(members))
    assert len(sketches) == 3
    assert error.startswith("in/all.zip/a.svg: not valid XML")
    assert [path.name for path in tmp_path.rglob("*")] == ["in", "all.zip"]


@pytest.mark.parametrize(
    "content",
    [ROW, json.dumps({"drawing": DRAWING}, indent=2), SVG, CSV, BIN, gzip.compress(SVG.encode())],
    ids=["ndjson", "json", "svg", "csv", "bin", "gzip"],
)
def test_standard_input_format_is_detected_from_content(content, monkeypatch):
    data = content.encode() if isinstance(content, str) else content
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert [sketch.points.tolist() for sketch in read_sketches("-")] == [POINTS]
    assert not sys.stdin.closed


def test_pipe_yields_each_row_as_it_arrives(monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor) as stdin, os.fdopen(write_descriptor, "w") as pipe_writer:
        monkeypatch.setattr(sys, "stdin", stdin)
        sketches = read_sketches("-")
        for number in (1, 2):
            print(ROW, end="", file=pipe_writer, flush=True)
            assert next(sketches).source == f"<stdin>:{number}"


def test_truncated_gzip_yields_its_rows_and_reports_the_last_one(write_and_read):
    rows = "".join(json.dumps({"key_id": n**5, "drawing": DRAWING}) + "\n" for n in range(300))
    sketches, (error,) = write_and_read("cat.ndjson.gz", gzip.compress(rows.encode())[:-200])
    assert 200 < len(sketches) < 300
    assert error.startswith(f"cat.ndjson.gz: cut off or damaged after row {len(sketches)}")


def test_reported_error_does_not_retain_its_row(tmp_path):
    (tmp_path / "a.ndjson").write_text(json.dumps({"drawing": [[[0.5] * 30_000, []]]}))
    errors = []
    list(read_sketches(tmp_path / "a.ndjson", errors.append))
    assert [(error.__traceback__, error.__context__) for error in errors] == [(None, None)]


def test_first_invalid_row_raises_without_an_error_handler(tmp_path):
    (tmp_path / "a.ndjson").write_text(ROW + "oops\n" + ROW)
    sketches = read_sketches(tmp_path / "a.ndjson")
    assert next(sketches).points.tolist() == POINTS
    with pytest.raises(InputError, match=r"a\.ndjson:2: not valid JSON"):
        next(sketches)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.ndjson", "", "holds no drawings"),
        ("a.png", b"\x89PNG", "not a PNG"),
        ("a.svg", b"\xff\xd8\xff\xe0", "not a PNG"),
        ("a.npy", b"\x93NUMPY", "not a NumPy array"),
        ("a.txt", "hello", "not a known format"),
        ("a.pdf", "%PDF-1.7", "this is a PDF"),
        ("a.txt", "data:,", "the data URL is empty"),
        ("a.zip", b"PK\3\4", "cut off or damaged"),
        ("a.zip", make_zip({"1.txt": ""}), "holds no drawings"),
        ("a.xlsx", make_zip({"1.xml": ""}), "ends in .zip or .npz"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_file_without_drawings_reports_one_error(read_error_message, name, content, reason):
    error = read_error_message(name, content)
    assert error.startswith(f"{name}: ")
    assert reason in error


def test_missing_file_or_empty_directory_raises(tmp_path):
    with pytest.raises(InputError, match=r"gone\.json: No such file"):
        list(read_sketches(tmp_path / "gone.json"))
    with pytest.raises(InputError, match="holds no drawings"):
        list(read_sketches(tmp_path))


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("a.ndjson", b"", ROW.encode()),
        ("a.csv", b"drawing\n", CSV[8:].encode()),
        ("a.bin", b"", BIN),
    ],
    ids=["ndjson", "csv", "bin"],
)
def test_memory_does_not_grow_with_file_size(tmp_path, name, header, row):
    def measure_peak_memory(row_count):
        (tmp_path / name).write_bytes(header + row * row_count)
        tracemalloc.start()
        try:
            assert sum(1 for _ in read_sketches(tmp_path / name)) == row_count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_memory(2500) + 40_000 > measure_peak_memory(7500)


def test_example_files_are_readable(examples):
    assert len(list(read_sketches(examples))) == 6


@pytest.mark.parametrize("name", ["cafe\u0301/1.json", "cafe\u0301.ndjson"])
def test_label_from_a_decomposed_name_is_composed(write_and_read, name):
    (sketch,), _ = write_and_read(name, [[[0, 2], [5, 7], [9, 2]]])
    assert sketch.label == "caf\u00e9"
