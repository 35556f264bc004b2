import json
import shlex
import shutil

import numpy as np
import pytest

from strokewise import read_strokes
from tests.commands import run_cli
from tests.manual import read_code_blocks


@pytest.fixture(autouse=True)
def _use_copy_of_examples(examples, tmp_path, monkeypatch):
    shutil.copytree(examples, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def test_documented_commands_give_the_recognizers_embeddings(recognizer):
    (script,) = read_code_blocks("docs/embeddings.md", "sh")
    _, line = (run_cli(*shlex.split(line)[1:]).stdout for line in script.splitlines())
    sketches = list(read_strokes("examples"))
    with np.load("embeddings.npz") as arrays:
        np.testing.assert_allclose(arrays["embeddings"], recognizer.embed(sketches), atol=1e-6)
        assert arrays["labels"].tolist() == [sketch.label or "" for sketch in sketches]
        row = json.loads(line)
        index = arrays["sources"].tolist().index(row["source"])
        np.testing.assert_allclose(row["embedding"], arrays["embeddings"][index], atol=1e-6)


def test_documented_search_finds_the_house_and_only_the_copy(capsys):
    exec("".join(read_code_blocks("docs/embeddings.md", "python")), {})
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("examples/house.json ")
    assert lines[3:] == ["examples/bicycle.svg matches copy"]


def test_invalid_drawing_is_reported_and_the_others_keep_their_sources(examples, tmp_path):
    ladder = (examples / "ladder.ndjson").read_text().strip()
    (tmp_path / "a.ndjson").write_text(f"{ladder}\n{{oops\n{ladder}\n")
    lines = run_cli("embed", "a.ndjson", exit_code=1).stdout.splitlines()
    has_error = {row["source"]: "error" in row for row in map(json.loads, lines)}
    assert has_error == {"a.ndjson:1": False, "a.ndjson:2": True, "a.ndjson:3": False}
    assert "a.ndjson:2" in run_cli("embed", "a.ndjson", "--out", "a.npz", exit_code=1).stderr
    with np.load("a.npz") as arrays:
        assert arrays["sources"].tolist() == ["a.ndjson:1", "a.ndjson:3"]


def test_output_replaces_an_earlier_output_and_no_input(tmp_path):
    for _ in range(2):
        run_cli("embed", "examples", "--out", "examples/out.npz")
    np.savez(tmp_path / "examples" / "drawings.npz", train=np.zeros((1, 4, 3)))
    result = run_cli("embed", "examples", "--out", "examples/drawings.npz", exit_code=1)
    assert "is an input" in result.stderr
    assert ".npz" in run_cli("embed", "examples", "--out", "out.npy", exit_code=2).stderr
