import numpy as np
import pytest

from strokewise import InputError, Recognizer, Sketch, read_sketches
from strokewise.inference import recognizer as recognizer_module
from strokewise.inference.ranking import select_top_k
from strokewise.sketches.images.render import convert_to_picture
from strokewise.sketches.raw_batch import RawBatch


@pytest.fixture(scope="module")
def recognizer():
    return Recognizer.load("small", threads=2)


@pytest.fixture(scope="module")
def sketches(examples):
    return list(read_sketches(examples))


def test_classify_arrays_matches_classify_across_groups(recognizer, sketches, monkeypatch):
    monkeypatch.setattr(recognizer_module, "MAX_GROUP_SKETCHES", 4)
    raw = RawBatch.from_sketches(sketches * 3)
    classes, scores = recognizer.classify_arrays(raw.xy, raw.stroke_offsets, raw.sketch_offsets, 3)
    answers = [recognizer.classify(sketch, 3) for sketch in sketches] * 3
    assert np.take(recognizer.labels, classes).tolist() == [[p.label for p in a] for a in answers]
    np.testing.assert_allclose(scores, [[p.score for p in a] for a in answers], atol=1e-3)
    assert (scores[:, 0] >= recognizer.threshold).tolist() == [a.accepted for a in answers]


def test_classify_arrays_takes_no_sketches_and_refuses_top_k_0(recognizer):
    classes, scores = recognizer.classify_arrays(np.empty((0, 2)), [0], [0])
    assert classes.shape == scores.shape == (0, 5)
    with pytest.raises(InputError, match="top_k must be at least 1"):
        recognizer.classify_arrays([(0, 0)], [0, 1], [0, 1], top_k=0)


@pytest.mark.parametrize("shape", [(3, 20), (40, 20), (40, 3)])
@pytest.mark.parametrize("top_k", [1, 5, 15])
def test_top_k_is_a_stable_sort(shape, top_k):
    scores = np.random.default_rng(0).integers(4, size=shape).astype(np.float32) / 4
    top_scores, columns = select_top_k(scores, top_k)
    np.testing.assert_array_equal(columns, np.argsort(-scores, kind="stable")[:, :top_k])
    np.testing.assert_array_equal(top_scores, np.take_along_axis(scores, columns, 1))


def test_embeddings_have_unit_length_and_match_a_distorted_copy(recognizer, sketches):
    embeddings = recognizer.embed(iter(sketches))
    assert embeddings.dtype == np.float32
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-5)
    copies = [Sketch(stroke * (1.2, 0.9) for stroke in sketch.strokes) for sketch in sketches]
    assert (recognizer.embed(copies) @ embeddings.T).argmax(1).tolist() == list(range(len(copies)))
    assert recognizer.embed([]).shape == (0, embeddings.shape[1])


def test_embed_refuses_pictures_and_a_bare_sketch(recognizer, sketches):
    with pytest.raises(InputError, match="picture"):
        recognizer.embed([convert_to_picture(sketches[0])])
    with pytest.raises(InputError, match=r"pass \[sketch\]"):
        recognizer.embed(sketches[0])
