"""`strokewise board`."""

import json
from xml.etree import ElementTree

import pytest
from PIL import Image

from tests.boards import DOODLE_LABELS, draw_figures, join_figures
from tests.commands import run_cli


@pytest.fixture
def board_file(examples, tmp_path):
    path = tmp_path / "board.ndjson"
    board, _ = join_figures(draw_figures(examples))
    path.write_text(json.dumps({"drawing": [[[], []], *(s.T.tolist() for s in board.strokes)]}))
    return path


def test_json_has_each_object_and_invalid_rows_are_reported(board_file, examples):
    board_file.write_text(board_file.read_text() + '\n{"drawing": []}\n')
    output = run_cli("board", board_file, "--json", "--top-k", 2, exit_code=1).stdout
    result, error = map(json.loads, output.splitlines())
    assert "no points" in error["error"]
    *doodles, rectangle = result["objects"]
    _, (_, *expected_strokes) = join_figures([[[]], *draw_figures(examples)])
    assert [item["strokes"] for item in result["objects"]] == expected_strokes
    assert [item["predictions"][0]["label"] for item in doodles] == DOODLE_LABELS
    assert all(item["accepted"] and item["shape"] is None for item in doodles)
    assert (rectangle["shape"]["kind"], len(rectangle["predictions"])) == ("rectangle", 2)
    assert rectangle["box"] == [89, 167, 315, 265]


def test_out_draws_labels_and_clean_shapes(board_file, tmp_path):
    output = run_cli("board", board_file, "--out", tmp_path / "clean.svg").stdout
    assert "4 objects" in output
    assert "[rectangle]" in output
    root = ElementTree.parse(tmp_path / "clean.svg").getroot()
    assert [text.text for text in root.findall("{*}text")] == DOODLE_LABELS
    assert len(root.findall("{*}polygon")) == 1
    run_cli("board", board_file, "--out", tmp_path / "clean.png")
    assert Image.open(tmp_path / "clean.png").convert("L").getextrema() == (0, 255)


def test_out_never_replaces_an_input(examples, tmp_path):
    path = tmp_path / "umbrella.svg"
    path.write_bytes(content := (examples / "umbrella.svg").read_bytes())
    run_cli("board", path, "--out", path, exit_code=1)
    assert path.read_bytes() == content


def test_classify_points_to_board(board_file):
    assert "strokewise board" in run_cli("classify", board_file).stdout
    result = json.loads(run_cli("classify", board_file, "--json").stdout)
    assert (result["scene"], result["accepted"]) == (True, False)
