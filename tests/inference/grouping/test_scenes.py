"""Plain classification does not accept a scene as one thing."""

import numpy as np
import pytest
from msgspec.structs import replace
from safetensors.numpy import save_file

from strokewise import Recognizer, Sketch
from strokewise.common.errors import ModelError
from strokewise.inference.grouping.bands import MIN_SIDE_POINTS, find_bands
from strokewise.inference.grouping.model import read_grouping_model
from strokewise.models.model_file import read_model, write_model
from strokewise.sketches.normalise import normalize_sketch, pack_sketches
from tests.boards import draw_figures, join_figures


@pytest.fixture(scope="module")
def scene(examples):
    return join_figures(draw_figures(examples)[:3])[0]


@pytest.mark.parametrize("options", [{}, {"labels": ["cat", "garden"]}, {"target": "cat"}])
def test_only_the_scene_in_a_batch_is_rejected(recognizer, drawings, scene, options):
    answers = list(recognizer.classify_many([drawings[0], scene, *drawings[1:]], **options))
    assert [index for index, answer in enumerate(answers) if answer.scene] == [1]
    assert [index for index, answer in enumerate(answers) if not answer.accepted] == [1]


def test_explanation_reports_a_scene(recognizer, scene):
    assert recognizer.explain(scene).answer.scene


def test_classes_that_the_grouping_model_never_saw_may_have_separate_parts(scene, tmp_path):
    _, card, weights = read_model()
    path = tmp_path / "renamed.safetensors"
    write_model(path, replace(card, labels=tuple(f"my {label}" for label in card.labels)), weights)
    assert not Recognizer.load(path).classify(scene).scene


def test_band_search_equals_a_search_of_every_coordinate():
    def has_band(sketch):
        strokes = normalize_sketch(sketch).strokes
        for axis, position in np.ndindex(2, 255):
            before = sum(len(s) for s in strokes if s[:, axis].max() <= position)
            after = sum(len(s) for s in strokes if s[:, axis].min() > position)
            if before + after == sum(map(len, strokes)) and min(before, after) >= MIN_SIDE_POINTS:
                return True
        return False

    random = np.random.default_rng(0)
    sketches = [
        Sketch(random.uniform(0, 60, (count, 1, 2)) + random.normal(0, 8, (count, 7, 2)))
        for count in random.integers(1, 8, 60)
    ]
    expected = [has_band(sketch) for sketch in sketches]
    assert 5 < sum(expected) < 55
    indices, features = find_bands(pack_sketches(sketches))
    assert [index in indices for index in range(len(sketches))] == expected
    for index, sketch in enumerate(sketches):  # features do not depend on the batch
        np.testing.assert_array_equal(
            find_bands(pack_sketches([sketch]))[1], features[indices == index]
        )


def test_grouping_model_of_another_format_is_rejected(tmp_path):
    save_file({}, tmp_path / "grouping", {"strokewise-grouping": '{"format": 99}'})
    with pytest.raises(ModelError, match="grouping format 99"):
        read_grouping_model(tmp_path / "grouping")
