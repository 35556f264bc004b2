import re
import shlex
import shutil
from pathlib import Path

from click.testing import CliRunner

from strokewise.cli.main import main

INPUTS_PAGE = (Path(__file__).parents[2] / "docs/inputs.md").read_text(encoding="utf-8")


def test_documented_json_layouts_are_parsed(read_stroke_lists):
    layouts = re.findall(r"`([\[{].*?)`", INPUTS_PAGE)
    assert [read_stroke_lists("a.json", layout)[0][0] for layout in layouts] == [[0, 2]] * 9


def test_documented_code_and_commands_run(examples, tmp_path, monkeypatch, capsys):
    shutil.copytree(examples, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    blocks = dict(re.findall(r"(?s)```(\w+)\n(.*?)```", INPUTS_PAGE))
    exec(blocks["python"], {})
    assert "examples/star.json 1\n" in capsys.readouterr().out
    for line in blocks["sh"].splitlines():
        assert CliRunner().invoke(main, shlex.split(line, comments=True)[1:]).exit_code == 0, line
    created_names = {path.name for path in tmp_path.iterdir()}
    assert created_names == {"examples", "sheet.png", "all.ndjson.gz", "star.png", "svgs"}
