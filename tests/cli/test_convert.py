import json
import shutil

import pytest
from click.testing import CliRunner
from PIL import Image

from strokewise import read_sketches
from strokewise.cli.main import main
from strokewise.sketches.io.label_directories import create_label_directory


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_convert(*arguments, input=None):
    return CliRunner().invoke(main, ["convert", *map(str, arguments)], input=input)


def make_row(label="cat", **fields):
    return json.dumps({"word": label, **fields, "drawing": [[[0, 1, 2], [0, 0, 0]]]}) + "\n"


def test_valid_rows_are_written_and_an_invalid_one_sets_the_exit_code():
    result = run_convert("-", "--normalise", input=make_row() + "oops\n" + make_row())
    assert result.stdout == '{"word":"cat","drawing":[[[0,255],[0,0]]]}\n' * 2
    assert result.stderr.startswith("error: <stdin>:2: not valid JSON")
    assert result.exit_code == 1


@pytest.mark.parametrize("out", [["all.ndjson.gz"], ["all", "--to", "svg"]])
def test_many_drawings_keep_their_points_and_labels(examples, out):
    def read_contents(path):
        return sorted((sketch.label, sketch.points.tolist()) for sketch in read_sketches(path))

    assert run_convert(examples, "--out", *out).exit_code == 0
    assert read_contents(out[0]) == read_contents(examples)


def test_a_picture_takes_one_drawing(examples, tmp_path):
    assert "--to png --out DIRECTORY" in run_convert(examples, "--out", "a.png").stderr
    assert not (tmp_path / "a.png").exists()
    run_convert(examples / "star.json", "--out", "a.png")
    assert Image.open("a.png").size == (256, 256)


def test_labels_and_ids_cannot_escape_the_output_directory(tmp_path):
    rows = make_row("..", key_id="../../x") * 2 + make_row("/a\0b")
    assert run_convert("-", "--to", "svg", "--out", "deep/out", input=rows).exit_code == 0
    written = list(tmp_path.rglob("*.svg"))
    assert [path.parents[1] for path in written] == [tmp_path / "deep/out"] * 3


def test_inputs_and_nonempty_directories_are_not_overwritten(tmp_path):
    (tmp_path / "a.ndjson").write_text(make_row(countrycode="NZ"))
    assert "among the inputs" in run_convert("a.ndjson", "--out", "./a.ndjson").stderr
    assert "among the inputs" in run_convert(".", "--out", "a.ndjson").stderr
    assert "not empty" in run_convert("a.ndjson", "--to", "svg", "--out", ".").stderr
    assert "No such file" in run_convert("gone.json", "--out", "a.ndjson").stderr
    assert (tmp_path / "a.ndjson").read_text() == make_row(countrycode="NZ")


def test_output_directory_is_not_read_as_input(tmp_path):
    (tmp_path / "a.ndjson").write_text(make_row())
    (tmp_path / "out").mkdir()
    assert run_convert(".", "--to", "svg", "--out", "out").exit_code == 0
    assert len(list(tmp_path.rglob("*.svg"))) == 1


@pytest.mark.parametrize("output_format", ["svg", "png"])
def test_every_label_survives_the_round_trip(output_format, tmp_path):
    labels = ["<", ">", "?", "_", "..", "a/b", "a", "A", "hot dog", "__MACOSX", "a\tb"]
    labels += [prefix + end for prefix in ("x" * 50, "猫" * 199) for end in "12"]
    assert (
        run_convert(
            "-", "--to", output_format, "--out", "out", input="".join(map(make_row, labels))
        ).exit_code
        == 0
    )
    assert (tmp_path / "out/hot dog").is_dir()
    for path in "out", shutil.make_archive("archive", "zip", "out"):
        assert sorted(drawing.label for drawing in read_sketches(path)) == sorted(labels)


def test_moving_a_file_relabels_it(tmp_path):
    run_convert("-", "--to", "svg", "--out", "out", input=make_row("<") + make_row(">"))
    first, second = sorted(tmp_path.glob("out/*/*.svg"), key=lambda path: path.name)
    first.rename(second.with_name(first.name))
    assert [sketch.label for sketch in read_sketches("out")] == [">", ">"]


def test_existing_directory_is_not_shared_with_another_label(tmp_path):
    (tmp_path / "A").mkdir()  # as `a` would appear on a case-insensitive file system
    directory = create_label_directory(tmp_path, "A")
    assert directory != tmp_path / "A"
    run_convert("-", "--out", directory / "1.svg", input=make_row())
    assert next(read_sketches(directory)).label == "A"
