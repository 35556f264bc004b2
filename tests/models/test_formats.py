"""`formats/N.safetensors` is a tiny model of synthetic arrows, as written in format N."""

from pathlib import Path

import numpy as np
import pytest

from strokewise import Recognizer, teach
from strokewise.models.model_file import FORMAT_VERSION, read_model
from strokewise.training.recipe import build_recipe
from tests.synthetic_data import draw_sketch

FORMATS_DIRECTORY = Path(__file__).with_name("formats")
EXPECTED_SCORES = {
    1: {"down": 0.98, "left": 0.98, "right": 0.98, "ring": 0.98, "up": 0.98},
    2: {"left": 0.95, "right": 0.96, "ring": 0.95},
}


@pytest.mark.parametrize("format_version", range(1, FORMAT_VERSION))
def test_an_earlier_format_keeps_its_scores_and_can_be_a_base_model(format_version, tmp_path):
    path, rng = FORMATS_DIRECTORY / f"{format_version}.safetensors", np.random.default_rng(2)
    card, recognizer = read_model(path).card, Recognizer.load(path)
    assert card.format == format_version
    sketches = [draw_sketch(label, rng) for label in card.labels]
    top_scores = dict(answer[0] for answer in recognizer.classify_many(sketches))
    assert top_scores == pytest.approx(EXPECTED_SCORES[format_version], abs=0.02)

    assert build_recipe("default", card).network == card.config
    taught = teach(sketches, tmp_path / "taught", base=path)
    assert taught.classify(sketches[0])[0].label == sketches[0].label
    assert read_model(tmp_path / "taught").card.format == FORMAT_VERSION
