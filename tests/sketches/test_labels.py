"""Labels are validated wherever they define a class, and escaped before they are printed."""

import json

import pytest
from msgspec.structs import replace

from strokewise import InputError, Recognizer, Sketch, read_sketches, teach
from strokewise.models.model_file import read_model, write_model
from tests.commands import run_cli

CLEAR_SCREEN = "\x1b[2J"
INVALID_LABELS = {CLEAR_SCREEN: "control character", "a\nb": "control", "x" * 201: "limit of 200"}


@pytest.mark.parametrize(
    ("label", "reason"), INVALID_LABELS.items(), ids=["escape", "line", "long"]
)
def test_invalid_label_cannot_become_a_class(label, reason, tmp_path):
    with pytest.raises(InputError, match=reason):
        teach([Sketch([[(0, 0)]], "a"), Sketch([[(0, 0)]], label)], tmp_path / "model")
    rows = (json.dumps({"word": word, "drawing": [[[0, 1], [0, 1]]]}) for word in ("a", label))
    data = tmp_path / "data.ndjson"
    data.write_text("\n".join(rows))
    for command in ["teach"], ["train", "--minutes=0.01"]:
        (line,) = run_cli(
            *command, data, "--out", tmp_path / "model", exit_code=1
        ).stderr.splitlines()
        assert "data.ndjson:2: " in line
        assert reason in line
    assert not (tmp_path / "model").exists()


def test_stored_model_keeps_every_class_with_control_characters_escaped(examples, tmp_path):
    _, card, weights = read_model()
    renamed = {"star": CLEAR_SCREEN, "cat": "a\nb", "dog": r"a\nb", "sun": "x" * 300}
    labels = tuple(renamed.get(label, label) for label in card.labels)
    write_model(tmp_path / "model", replace(card, labels=labels), weights)

    printed_labels = run_cli(
        "labels", "--model", tmp_path / "model", color=True
    ).stdout.splitlines()
    assert len(set(printed_labels)) == 345
    assert set(printed_labels) - set(card.labels) == {r"\x1b[2J", "a\\nb\\", r"a\nb", "x" * 300}
    star = next(read_sketches(examples / "star.json"))
    answer = Recognizer.load(tmp_path / "model").classify(star, target=CLEAR_SCREEN)
    assert answer[0] == (r"\x1b[2J", answer.target_score)
