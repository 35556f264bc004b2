"""Runs the examples of the pages that no other test covers."""

import json
import re
import shlex
import shutil
from itertools import takewhile

import pytest

from strokewise import read_sketches
from strokewise.cli.main import COMMANDS, main
from strokewise.models.model_file import read_card, read_picture_model
from strokewise.training.pictures.recipe import build_picture_recipe
from strokewise.training.recipe import build_recipe
from tests.commands import run_cli
from tests.manual import ROOT, read_code_blocks
from tests.pictures import require_backbone

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


@pytest.fixture(autouse=True)
def _use_copy_of_examples(examples, tmp_path, monkeypatch):
    shutil.copytree(examples, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("page", "expected_output"),
    [("README.md", "[Prediction(label='triangle'"), ("docs/classifying.md", "label='umbrella'")],
)
def test_the_python_examples_run(page, expected_output, capsys):
    exec("\n".join(read_code_blocks(page, "python")), {})
    assert expected_output in capsys.readouterr().out


@pytest.mark.parametrize(
    ("page", "expected_output"),
    [
        ("README.md", "mine.safetensors"),
        ("docs/boards.md", " star True"),
        ("docs/explaining.md", "house 1"),
        ("docs/teaching.md", "label='left'"),
        ("docs/pictures.md", "label='umbrella'"),
        ("docs/search.md", "photos/umbrella.png\n"),
    ],
)
def test_page_examples_run_in_order(page, expected_output, tmp_path, capsys):
    if page in ("docs/pictures.md", "docs/search.md"):
        require_backbone(read_picture_model().card.backbones[0])
    (tmp_path / "photos").mkdir()
    for name in "umbrella", "bicycle":
        run_cli("convert", f"examples/{name}.svg", "--out", f"photos/{name}.png")
    scripts = read_code_blocks(page, "sh")
    for line in (scripts[-1] if page == "README.md" else scripts[0]).splitlines():
        if not line.startswith("strokewise serve"):
            print(run_cli(*shlex.split(line, comments=True)[1:]).stdout)
    exec(read_code_blocks(page, "python")[0], {})
    assert expected_output in capsys.readouterr().out


def test_the_classify_commands_print_their_results(examples):
    (commands,) = read_code_blocks("docs/classifying.md", "sh")
    text, json_line, labels = (
        run_cli(*shlex.split(line, comments=True)[1:]).stdout for line in commands.splitlines()
    )

    # Each example's file is named for its class.
    rows = [re.fullmatch(r"examples/(\w+)\.\S+: (.*)", line) for line in text.splitlines()]
    assert len(rows) == len(list(read_sketches(examples)))
    for name, predictions in (row.groups() for row in rows):
        predicted_labels = re.findall(r"(\w[^,]*) [\d.]+%", predictions)
        assert (predicted_labels[0], len(predicted_labels)) == (name, 3)

    result = json.loads(json_line)
    predicted_labels = [prediction["label"] for prediction in result["predictions"]]
    assert (predicted_labels[0], set(predicted_labels)) == ("star", {"star", "sun", "hot dog"})
    assert result["accepted"]
    assert result["target_score"] > 0.5

    assert labels.splitlines() == list(read_card().labels)


def test_every_command_in_the_manual_parses():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES).replace("\\\n", "")
    lines = re.findall(rf"(?m)^strokewise ((?:{'|'.join(COMMANDS)}).*)$", text)
    assert len(lines) > 15
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        command = main.get_command(None, name)
        if hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        command.make_context(name, list(takewhile(lambda word: word not in "|>", arguments)))


def test_the_example_config_is_read(tmp_path):
    (tmp_path / "a.toml").write_text(*read_code_blocks("docs/training.md", "toml"))
    assert build_recipe("default", file=tmp_path / "a.toml").network.width == 192
    (tmp_path / "b.toml").write_text(*read_code_blocks("docs/pictures.md", "toml"))
    assert build_picture_recipe("default", file=tmp_path / "b.toml").backbones[0].tune


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [
                re.sub("[,.]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
