"""No command replaces one of its inputs, or writes a model over another kind of file."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save

from strokewise import InputError, PhotoIndex, read_sketches, read_strokes, teach
from strokewise.common.files import write_atomically
from strokewise.models.model_file import SHIPPED_MODEL_PATH, move_model, read_model
from strokewise.sketches.images.render import render_sketch
from tests.commands import run_cli
from tests.pictures import write_backbone_config


@pytest.fixture(autouse=True)
def _data_directory(examples, tmp_path, monkeypatch):
    """`data` has two classes, a scan, an SVG, and symlinks to a file and a directory outside it."""
    monkeypatch.chdir(tmp_path)
    for name in "data", "outside":
        Path(name).mkdir()
    star = next(read_sketches(examples / "star.json"))
    for name in "data/scan.png", "data/confusion.png", "outside/scan.png":
        render_sketch(star).save(name)
    shutil.copy(examples / "bicycle.svg", "data")
    shutil.copy(examples / "envelope.ndjson", "data")
    shutil.copy(examples / "ladder.ndjson", "ladder.ndjson")
    Path("data/ladder.ndjson").symlink_to("../ladder.ndjson")
    Path("data/linked").symlink_to("../outside")
    Path("data/mislabelled.ndjson").write_text('{"word": "cat", "drawing": [[[0, 9], [0, 0]]]}\n')


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("teach data --out data/envelope.ndjson", "data/envelope.ndjson"),
        ("teach --out data/envelope.ndjson data/ladder.ndjson --add", "data/envelope.ndjson"),
        ("evaluate data --mistakes data/envelope.ndjson", "data/envelope.ndjson"),
        ("evaluate data --mistakes ladder.ndjson", "ladder.ndjson"),
        ("evaluate data --plots data", "data/confusion.png"),
        ("show data --out data/scan.png", "data/scan.png"),
        ("show data --out outside/scan.png", "outside/scan.png"),
        ("explain data --out data/bicycle.svg", "data/bicycle.svg"),
        ("convert data --out ladder.ndjson", "ladder.ndjson"),
        ("search data --index absent --sheet data/scan.png", "data/scan.png"),
    ],
)
def test_input_is_not_replaced(command, path):
    content = Path(path).read_bytes()
    error = run_cli(*command.split(), exit_code=1).stderr
    assert "is an input" in error or "is not a strokewise model" in error
    assert Path(path).read_bytes() == content


def test_train_does_not_replace_its_data():
    run_cli("convert", "data/envelope.ndjson", "ladder.ndjson", "--out", "all.ndjson")
    content = Path("all.ndjson").read_bytes()
    result = run_cli("train", "all.ndjson", "--out", "all.ndjson", "--minutes", 0.01, exit_code=1)
    assert "is not a strokewise model" in result.stderr
    assert Path("all.ndjson").read_bytes() == content
    assert not Path("all.ndjson.run").exists()


def test_picture_training_does_not_replace_its_config(pictures, tiny_backbone):
    config = write_backbone_config(Path("config.toml"), tiny_backbone)
    result = run_cli("train", pictures, "--config", config, "--out", config, exit_code=1)
    assert "config.toml is an input" in result.stderr


def test_evaluate_does_not_replace_its_model():
    shutil.copy(SHIPPED_MODEL_PATH, "model")
    run_cli("evaluate", "data", "--model", "model", "--mistakes", "model", exit_code=1)
    assert read_model("model").card == read_model().card


def test_search_does_not_replace_an_indexed_photo(picture_model):
    PhotoIndex.update("outside", "index", picture_model)
    search = "search", "ladder.ndjson", "--index", "index", "--model", picture_model, "--sheet"
    assert "is an input" in run_cli(*search, "outside/scan.png", exit_code=1).stderr
    assert (
        run_cli(*search, "outside/sheet.png").stdout == run_cli(*search, "outside/sheet.png").stdout
    )


def test_redirected_standard_input_is_not_replaced():
    command = [sys.executable, "-m", "strokewise.cli", "convert", "-", "--out", "ladder.ndjson"]
    with Path("ladder.ndjson").open() as file:
        result = subprocess.run(command, stdin=file, capture_output=True, text=True)
    assert "is an input" in result.stderr


@pytest.mark.parametrize(
    "content", [b"notes", save({"weight": np.zeros(1)})], ids=["text", "other"]
)
def test_library_calls_write_a_model_only_over_a_model(content):
    Path("out").write_bytes(content)
    with pytest.raises(InputError, match="not a strokewise model"):
        teach(read_strokes("data"), "out")
    with pytest.raises(InputError, match="not a strokewise model"):
        move_model(Path(shutil.copy(SHIPPED_MODEL_PATH, "draft")), Path("out"))
    assert Path("out").read_bytes() == content


@pytest.mark.parametrize(
    "command",
    [
        "teach data --out data/model.safetensors",
        "evaluate data --json --mistakes data/mistakes.ndjson",
        "explain data --out data/heat.svg",
        "explain data --out data/heat.png",
        "show data --limit 1 --out data/a.png",
    ],
)
def test_rerun_ignores_earlier_output_and_keeps_its_mode_and_symlink(command):
    link, target = Path(command.split()[-1]), Path("target")
    link.symlink_to("../target")
    first_stdout = run_cli(*command.split()).stdout
    content, inode = target.read_bytes(), target.stat().st_ino
    target.chmod(0o640)
    assert run_cli(*command.split()).stdout == first_stdout
    assert link.is_symlink()
    assert target.stat().st_ino != inode
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (content, 0o640)


def test_plots_are_rewritten_inside_the_data():
    command = "evaluate", "data", "--json", "--plots", "data/plots"
    assert run_cli(*command).stdout == run_cli(*command).stdout


def test_pipe_is_written_and_not_replaced():
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with write_atomically(Path("pipe")) as file:
            file.write(b"rows")
        assert reader.read() == b"rows"
