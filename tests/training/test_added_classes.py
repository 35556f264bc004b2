from collections import Counter
from itertools import islice

import numpy as np
import pytest

from benchmarks.review import read_ink
from strokewise import Sketch, read_sketches
from strokewise.inference.cpu_model import CpuModel
from strokewise.models.model_file import read_model
from strokewise.sketches.normalise import pack_sketches
from strokewise.training.few_shot import fit_few_shot_model
from strokewise.training.few_shot_job import sample_evenly
from strokewise.training.few_shot_record import read_few_shot_record
from tests.synthetic_data import draw_circle, draw_sketches


@pytest.fixture
def isolated_cache():
    """Disable cache isolation, so that these tests share engines."""


@pytest.fixture(scope="module")
def base():
    return CpuModel.from_model(read_model("small"))


def measure_top1(model, batch, sketches):
    predictions = np.array(model.ranker.labels)[model.runner.compute_scores(batch).argmax(1)]
    return np.mean(predictions == [sketch.label for sketch in sketches])


def read_training_letters(data_directory):
    """Return UJI's lowercase letters of the training writers, in the order of the writers."""
    sketches = read_ink(data_directory / "ink" / "uji-penchars2.ndjson.gz", "train")
    return [sketch for sketch in sketches if "a" <= sketch.label <= "z"]


def test_real_letters_cost_the_base_classes_under_one_point(base, real_data_directory):
    letters = read_training_letters(real_data_directory)
    model = fit_few_shot_model(base, letters[:1040], add=True)
    assert measure_top1(model, pack_sketches(letters[-260:]), letters[-260:]) > 0.8
    doodles = list(islice(read_sketches(real_data_directory / "quickdraw/validation"), 0, None, 2))
    batch = pack_sketches(doodles)
    assert measure_top1(base, batch, doodles) - measure_top1(model, batch, doodles) < 0.01


@pytest.mark.parametrize(("keeps_trained_classes", "min_top1"), [(False, 0.4), (True, 0.6)])
def test_real_letters_are_added_to_similar_taught_ones(
    base, real_data_directory, keeps_trained_classes, min_top1
):
    letters = read_training_letters(real_data_directory)
    examples, queries = letters[:156], letters[-520:]
    first = fit_few_shot_model(base, [s for s in examples if s.label < "n"], keeps_trained_classes)
    second = fit_few_shot_model(first, [s for s in examples if s.label >= "n"], add=True)
    kept, added = ([s for s in queries if (s.label < "n") == is_kept] for is_kept in (True, False))
    assert measure_top1(second, pack_sketches(added), added) > min_top1
    before, after = (measure_top1(model, pack_sketches(kept), kept) for model in (first, second))
    assert (before - after) * 13 / len(first.ranker.labels) < 0.01  # a mean over the base's classes


def test_a_class_that_the_base_already_recognizes_keeps_its_weights(base):
    circles = [draw_circle(start, "circle") for start in range(5)]
    for examples in circles, circles + draw_sketches(["up"], 5, 0):
        model = fit_few_shot_model(base, examples, add=True).model
        expected_weights, expected_bias = base.model.get_head("transformer")
        weights, bias = model.get_head("transformer")
        np.testing.assert_allclose(weights[:345], expected_weights, atol=1e-6)
        np.testing.assert_allclose(bias[:345], expected_bias, atol=1e-6)


def test_an_extended_class_is_reported_to_take_from_the_class_that_it_resembles(base):
    model = fit_few_shot_model(base, [draw_circle(start, "cat") for start in range(5)], add=True)
    (loss,) = read_few_shot_record(model.model.card).estimated_losses
    assert (loss.label, loss.taken_by, loss.is_serious) == ("circle", "cat", True)


def test_a_large_class_is_sampled_evenly_and_a_small_one_is_kept():
    labels = ["large"] * 10 + ["small"] * 2
    sketches = [Sketch([[(0, 0)]], label, id=str(index)) for index, label in enumerate(labels)]
    sample = sample_evenly(sketches, Counter(labels), quota=3)
    assert [int(sketch.id) for sketch in sample] == [0, 4, 7, 10, 11]
