"""Tests the bundled `symbols` model. The drawings in this file are model-made."""

import json
import tomllib
from string import digits

import numpy as np
import pytest

from benchmarks import symbols as benchmark
from strokewise import Recognizer, Sketch, teach
from strokewise.common.errors import ModelError
from strokewise.inference.cpu_model import CpuModel
from strokewise.models.model_file import BUNDLED_MODELS, read_card, read_model, read_picture_model
from strokewise.training.data.augmentation import generate_random_walks
from strokewise.training.symbols.classes import LABELS
from tests.commands import run_cli
from tests.manual import ROOT, read_code_blocks

DRAWINGS = {
    "7": [[(0, 3), (30, 1), (62, 0), (42, 45), (26, 100)]],
    "A": [[(0, 100), (35, 0), (70, 100)], [(12, 62), (58, 62)]],
    "Σ": [[(80, 0), (0, 0), (45, 50), (0, 100), (80, 100)]],
    "+": [[(0, 50), (100, 50)], [(50, 0), (50, 100)]],
    "=": [[(0, 0), (100, 0)], [(0, 40), (100, 40)]],
    "<": [[(80, 0), (0, 45), (80, 90)]],
    ">": [[(0, 0), (80, 45), (0, 90)]],
    "✓": [[(0, 65), (25, 100), (90, 0)]],
}


@pytest.fixture(scope="module")
def recognizer():
    return Recognizer.load("symbols")


@pytest.fixture(scope="module")
def cpu_model():
    return CpuModel.from_model(read_model("symbols"))


@pytest.mark.parametrize("label", DRAWINGS)
def test_symbol_is_recognized(recognizer, label):
    answer = recognizer.classify(Sketch(DRAWINGS[label]))
    assert (answer[0].label, answer.accepted) == (label, True)


@pytest.mark.parametrize(
    ("label", "strokes"),
    [
        ("7", [[(0, 0), (60, 0), (20, 100)]]),
        ("E", [[(60, 0), (0, 0), (0, 100), (60, 100)], [(0, 50), (50, 50)]]),
        ("T", [[(0, 0), (80, 0)], [(40, 0), (40, 100)]]),
    ],
)
def test_labels_separate_straight_characters_from_similar_signs(recognizer, label, strokes):
    answer = recognizer.classify(Sketch(strokes), labels=list(benchmark.ALPHANUMERICS))
    assert answer[0].label == label


@pytest.mark.parametrize("shaft_length", [100, 250])
def test_arrows_are_recognized_in_eight_directions(recognizer, shaft_length):
    arrow = np.array([-shaft_length, 0]), np.array([-30 - 22j, 0, -30 + 22j])
    rotations = np.exp(2j * np.pi * np.arange(8) / 8)
    sketches = [
        Sketch([(stroke * rotation).view(float).reshape(-1, 2) for stroke in arrow])
        for rotation in rotations
    ]
    assert "".join(answer[0].label for answer in recognizer.classify_many(sketches)) == "→↘↓↙←↖↑↗"


def test_most_random_walks_are_rejected(cpu_model):
    scores = cpu_model.runner.compute_scores(generate_random_walks(200, np.random.default_rng(1)))
    assert (scores.max(axis=1) < cpu_model.ranker.threshold).mean() > 0.8


def test_commands_take_the_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "seven.json").write_text(json.dumps({"strokes": DRAWINGS["7"]}))
    assert ": 7 " in run_cli("classify", "seven.json", "--model", "symbols").stdout
    assert run_cli("labels", "--model", "symbols").stdout.split() == sorted(LABELS)


def test_teaching_adds_a_class(tmp_path):
    hourglass = Sketch([[(0, 0), (80, 0), (0, 100), (80, 100), (0, 0)]], "hourglass")
    taught = teach([hourglass], tmp_path / "taught", base="symbols", add=True)
    answers = taught.classify_many([hourglass, Sketch(DRAWINGS["A"])])
    assert [answer[0].label for answer in answers] == ["hourglass", "A"]


def test_name_does_not_select_a_picture_model(recognizer):
    assert not recognizer.takes_pictures
    with pytest.raises(ModelError, match="this model takes strokes"):
        read_picture_model("symbols")


def test_card_has_the_committed_recipe_and_credit():
    settings = tomllib.loads(BUNDLED_MODELS["symbols"].with_suffix(".toml").read_text("utf-8"))
    recipe = read_card("symbols").training["recipe"]
    for table in "schedule", "augmentation":
        assert settings[table].items() <= recipe[table].items()
    assert recipe["credit"] == settings["credit"]
    assert "Open Database License" in recipe["credit"]


def test_model_card_lists_every_sign_and_its_example_runs(capsys):
    text = (ROOT / "docs/symbols.md").read_text("utf-8")
    listed = {word for span in text.split("`")[1::2] for word in span.split()}
    assert {label for label in LABELS if not (label.isascii() and label.isalnum())} <= listed
    exec(*read_code_blocks("docs/symbols.md", "python"), {})
    assert "label='7'" in capsys.readouterr().out


def test_benchmark_adds_the_scores_of_merged_labels():
    scores, labels = np.array([[0.2, 0.1, 0.25, 0.45]]), ("0", "O", "a", "α")
    assert benchmark.compute_accuracy(scores, labels, ["O"], "0Oa", benchmark.merge_case) == 100
    assert benchmark.compute_accuracy(scores, labels, ["O"], "0Oa") == 0
    assert benchmark.compute_accuracy(scores, labels, ["O"], merge=benchmark.merge_case) == 0


@pytest.mark.parametrize(
    ("name", "allowed_labels", "min_accuracy"),
    [("uji-penchars2", benchmark.ALPHANUMERICS, 93), ("pendigits", digits, 98.5)],
)
def test_accuracy_on_validation_writers(
    cpu_model, real_data_directory, name, allowed_labels, min_accuracy
):
    sketches = benchmark.read_split(real_data_directory / "ink", name, "validation")
    scored = benchmark.score_symbols(cpu_model, sketches, allowed_labels)
    assert benchmark.compute_accuracy(*scored, allowed_labels, benchmark.merge_case) > min_accuracy
