import json
import subprocess
import sys
import time

import pytest
from PIL import Image

from strokewise import read_sketches
from strokewise.kernels.fusion_rules import RULES
from strokewise.models.model_file import read_card
from tests.commands import run_cli
from tests.synthetic_data import LABELS, TINY_NETWORK, write_classes, write_config


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("training")
    write_classes(directory / "drawn", 30)
    write_classes(directory / "unseen", 20, seed=1)
    return directory


@pytest.fixture(scope="module")
def resumed_run(directory):
    """Trains with the default recipe, is killed after the first checkpoint, and resumes."""
    model = directory / "arrows.safetensors"
    command = [sys.executable, "-m", "strokewise.cli", "train", directory / "drawn", "--out", model]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not list(directory.glob("*.run/*.checkpoint")):
            time.sleep(0.05)
        process.kill()
    assert not model.exists()
    return model, subprocess.run(command, check=True, capture_output=True, text=True)


def test_training_resumes_after_a_kill_and_saves_its_recipe(resumed_run, directory):
    model, result = resumed_run
    assert "transformer: resuming after step" in result.stderr
    assert result.stdout == f"{model}\n"
    assert read_card(model).labels == tuple(LABELS)
    assert read_card(model).training["recipe"]["schedule"]["method"] == "muon"
    assert not list(directory.glob("*.run/*.checkpoint"))


def test_thirty_drawings_per_class_distinguish_four_arrows(resumed_run, directory):
    report = json.loads(
        run_cli("evaluate", directory / "unseen", "--model", resumed_run[0], "--json").stdout
    )
    assert report["count"] == 100
    assert report["top1"] >= 0.97
    assert report["top1_interval"][0] < report["top1"]
    assert report["accepted"] >= 0.85
    assert (set(report["branches"]), set(report["rules"])) == ({"transformer", "tcn"}, set(RULES))


def test_evaluation_finds_mislabelled_rows_and_reports_the_rest(resumed_run, directory, tmp_path):
    up_rows = (directory / "unseen" / "up.ndjson").read_text().splitlines()
    rows = [
        *up_rows[:5],
        up_rows[5].replace('"up"', '"left"'),
        up_rows[6].replace('"up"', '"$x^"'),
        "{oops",
    ]
    (tmp_path / "a.ndjson").write_text("\n".join(rows))
    outputs = "--mistakes", tmp_path / "mistakes.ndjson", "--plots", tmp_path / "plots"
    result = run_cli(
        "evaluate", tmp_path / "a.ndjson", "--model", resumed_run[0], *outputs, exit_code=1
    )
    assert "a.ndjson:8" in result.stderr
    assert "83.3%" in result.stdout
    assert "model lacks, not counted above: 1" in result.stdout
    assert [sketch.label for sketch in read_sketches(tmp_path / "mistakes.ndjson")] == ["left"]
    assert json.loads((tmp_path / "mistakes.ndjson").read_text())["guess"] == "up"
    for name in ("confusion", "calibration"):
        assert Image.open(tmp_path / "plots" / f"{name}.png").width > 300


def test_drawings_of_other_labels_only_are_an_error(directory, tmp_path):
    result = run_cli("evaluate", directory / "unseen" / "up.ndjson", exit_code=1)
    assert "none of the 20 drawings" in result.stderr


def test_cross_validation_counts_each_drawing_once(directory, tmp_path):
    config = write_config(tmp_path / "a.toml", network=TINY_NETWORK, schedule={"least_steps": 100})
    result = run_cli("evaluate", directory / "drawn", "--folds", 2, "--config", config, "--json")
    report = json.loads(result.stdout)
    assert [fold["count"] for fold in report["folds"]] == [75, 75]
    assert report["count"] == 150
    assert report["top1"] > 0.8


def test_reproduce_prints_every_row_of_the_papers_tables(directory, tmp_path):
    config = write_config(tmp_path / "a.toml", network=TINY_NETWORK, schedule={"epochs": 1})
    scope = "--fusion", 3, "--ablation", 2, "--folds", 1, "--config", config
    result = run_cli("reproduce", directory / "drawn", "--out", tmp_path / "run", *scope)
    names = [line.split("|")[1].strip() for line in result.stdout.splitlines() if "|" in line]
    assert {
        "transformer",
        "tcn",
        "concatenation",
        "rnn",
        *(f"fused by {rule}" for rule in RULES),
    } < set(names)
    assert sum("blocks" in name for name in set(names)) == 8
    assert "Fusion, 3 classes: 63 training and 18 test drawings" in result.stdout


def test_shipped_model_accuracy_and_calibration_on_validation_drawings(real_data_directory):
    report = json.loads(
        run_cli("evaluate", real_data_directory / "quickdraw" / "validation", "--json").stdout
    )
    assert report["count"] == 5119
    assert report["top1"] >= 0.755
    assert report["calibration_error"] <= 0.03
