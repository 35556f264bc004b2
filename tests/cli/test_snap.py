import json
import shutil

import pytest

from strokewise import read_sketches
from tests.commands import run_cli
from tests.manual import ROOT, read_code_blocks, run_shell

RECTANGLE = [[[10, 20], [310, 20], [310, 120], [10, 120], [10, 20]]]


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    (tmp_path / "box.json").write_text(json.dumps(RECTANGLE))
    monkeypatch.chdir(tmp_path)


def test_text_output_describes_each_drawing(examples):
    lines = run_cli("snap", "box.json", examples / "star.json").stdout.splitlines()
    assert lines == [
        "box.json: rectangle 300 x 100 at (160, 70)",
        f"{examples / 'star.json'}: no shape",
    ]


def test_json_output_has_a_line_for_each_drawing_or_error(examples):
    result = run_cli("snap", "--json", "box.json", "no.json", examples / "star.json", exit_code=1)
    rectangle, error, star = map(json.loads, result.stdout.splitlines())
    assert (rectangle["source"], rectangle["shape"]["kind"]) == ("box.json", "rectangle")
    assert rectangle["shape"]["points"][0] == pytest.approx([10, 20], abs=0.01)
    assert (error["source"], "error" in error, star["shape"]) == ("no.json", True, None)


def test_output_keeps_the_strokes_that_do_not_snap(examples):
    (house,) = read_sketches(examples / "house.json")
    run_cli("snap", "box.json", examples / "house.json", "--out", "out.svg")
    (output,) = read_sketches("out.svg")
    assert len(output.points) >= 5 + len(house.points)


def test_earlier_output_in_an_input_directory_is_replaced_and_not_read():
    first, second = (run_cli("snap", ".", "--out", "out.svg").stdout for _ in range(2))
    assert first == second


def test_input_is_not_overwritten(examples, tmp_path):
    shutil.copy(examples / "umbrella.svg", tmp_path)
    assert "is an input" in run_cli("snap", ".", "--out", "umbrella.svg", exit_code=1).stderr
    assert (tmp_path / "umbrella.svg").read_bytes() == (examples / "umbrella.svg").read_bytes()


def test_unknown_suffix_is_rejected_before_reading():
    result = run_cli("snap", "box.json", "--out", "out.pdf", exit_code=1)
    assert (result.stdout, "must end in .svg or .png" in result.stderr) == ("", True)


def test_documented_examples_run(tmp_path, capsys):
    page = (ROOT / "docs/shapes.md").read_text(encoding="utf-8")
    output = run_shell(read_code_blocks("docs/shapes.md", "sh")[0], tmp_path)
    assert f"# {output.splitlines()[0]}\n" in page
    assert (tmp_path / "box.svg").exists()
    exec(read_code_blocks("docs/shapes.md", "python")[0], {})
    assert f"# {capsys.readouterr().out}" in page
