"""The ranking of labels, the search for duplicates, and a review's limits."""

from contextlib import closing

import numpy as np
import pytest

from benchmarks.embeddings import add_noise
from benchmarks.review import count_planted_labels, relabel_sketch, review_sketches
from strokewise import Sketch, read_strokes
from strokewise.common.errors import LimitError
from strokewise.services.review import reviewer
from strokewise.services.review.duplicates import find_duplicates
from strokewise.services.review.embeddings import EmbeddedDataset
from strokewise.services.review.label_scores import score_labels
from strokewise.services.store import datasets
from strokewise.services.store.database import Database
from strokewise.services.store.encoding import encode_row
from strokewise.services.store.migrate import migrate_database
from tests.synthetic_data import draw_sketches, make_shifted_copies


def make_dataset(vectors, labels, model_labels=("other",), scores=None):
    scores = np.ones((len(labels), 1)) if scores is None else scores
    embeddings = np.rint(vectors * 127 / abs(vectors).max(1, keepdims=True)).astype(np.int8)
    log_scores = np.log(scores).astype(np.float16)
    point_samples, sample_counts = np.zeros((len(labels), 1, 2)), np.ones(len(labels), int)
    return EmbeddedDataset(
        labels, embeddings, model_labels, log_scores, point_samples, sample_counts
    )


def draw_clusters(classes):
    rng = np.random.default_rng(0)
    return rng.normal(size=(max(classes) + 1, 256))[classes] + rng.normal(size=(len(classes), 256))


@pytest.mark.parametrize("prefix", ["", "unknown "])
def test_most_planted_labels_of_real_drawings_rank_first(real_data_directory, prefix):
    files = sorted((real_data_directory / "quickdraw" / "validation").iterdir())[::6]
    sketches = [relabel_sketch(s, prefix + s.label) for file in files for s in read_strokes(file)]
    planted_count, found_count, *_ = count_planted_labels(sketches, np.random.default_rng(0))
    assert found_count >= 0.8 * planted_count > 30


def test_rare_classes_do_not_outrank_wrong_labels():
    classes = [0] * 50 + [1] * 50 + list(range(2, 22))
    labels = ["1", *map(str, classes[1:])]
    scores = score_labels(make_dataset(draw_clusters(classes), labels))
    assert (scores.log_odds.argmax(), scores.suggested_labels[0]) == (0, "0")
    assert scores.confidences[0] > 0.9 > 0.1 > scores.confidences[1:].max()


def test_a_label_that_means_something_else_to_the_model_is_not_suspected():
    classes = [0] * 30 + [1] * 30
    model_labels = ["a", "b", *map(str, range(20))]
    scores = np.tile([0.9, 1e-9, *[0.005] * 20], (60, 1))  # it calls every drawing "a"
    dataset = make_dataset(draw_clusters(classes), ["ab"[i] for i in classes], model_labels, scores)
    assert score_labels(dataset).confidences.max() < 0.1


def test_renamed_classes_use_the_scores_of_the_model_only_if_they_fit_the_labels():
    classes = np.repeat(np.arange(4), 20)
    labels, model_labels = ["b", *("abcd"[i] for i in classes[1:])], [*map(str, range(20))]
    scores = np.eye(20)[classes] + 1e-4
    uninformative_vectors = draw_clusters([0] * 80)
    result = score_labels(make_dataset(uninformative_vectors, labels, model_labels, scores))
    assert (result.log_odds.argmax(), result.suggested_labels[0]) == (0, "a")
    assert result.confidences[0] > 0.9

    scores[1::3] = np.roll(scores[1::3], 1, axis=1)  # now it misreads a third of the drawings
    result = score_labels(make_dataset(draw_clusters(classes), labels, model_labels, scores))
    assert result.confidences[0] > 0.9 > 0.1 > result.confidences[1:].max()


def test_jittered_and_truncated_copies_are_found_by_their_points():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2, 400, 2)).cumsum(1).cumsum(1)
    jittered, dot = add_noise([first], rng)[0], np.ones((400, 2))
    strokes = first, second, dot, jittered, second[:340] * 1e300, first[:200]
    review, indices = review_sketches([Sketch([stroke], "a") for stroke in strokes])
    pairs = {indices[item.number]: indices[item.duplicate_of] for item in review.duplicates}
    assert pairs == {3: 0, 4: 1}
    assert all(item.similarity < 0.95 for item in review.duplicates)


def test_copies_are_found_across_leaves_and_no_original_is_a_copy():
    rng = np.random.default_rng(1)
    vectors = draw_clusters(rng.integers(0, 30, 3_000))
    vectors[2_000:2_200] = vectors[:200] + rng.normal(0, 0.2, (200, 256))
    vectors[2_200:] = vectors[200]
    originals = find_duplicates(make_dataset(vectors, ["a"] * 3_000), np.arange(3_000))
    expected = {2_000 + row: row for row in range(200)} | dict.fromkeys(range(2_200, 3_000), 200)
    found = {row: original for row, (original, _) in originals.items()}
    assert found.items() <= expected.items()
    assert len(found) >= 995


def test_of_two_copies_the_mislabelled_one_is_the_duplicate():
    sketches = draw_sketches(["ring", "up"], 10, seed=0)
    review, indices = review_sketches([relabel_sketch(sketches[0], "up"), *sketches])
    (finding,) = review.wrong_labels
    assert (indices[finding.number], indices[finding.duplicate_of]) == (0, 1)
    assert finding.suggested_label == "ring"


def test_a_class_is_not_listed_as_the_duplicate_of_a_similar_one():
    line = Sketch([[(0, 0), (100, 0)]])
    sketches = make_shifted_copies(line, "-", 3) + make_shifted_copies(line, "_", 3)
    review, _ = review_sketches(sketches)
    findings = review.wrong_labels + review.duplicates
    assert [finding.label for finding in findings if finding.duplicate_of] == ["-", "-"]


def test_tiny_and_oversized_datasets(tmp_path, monkeypatch):
    ring, arrow = draw_sketches(["ring", "up"], 1, seed=0)
    with closing(Database(None, tmp_path)) as database:
        migrate_database(database)

        def review_rows(name, sketches):
            datasets.add_drawings(database, name, [encode_row(sketch) for sketch in sketches])
            return reviewer.review_dataset(database, reviewer.ReviewOptions(name))

        review = review_rows("one-label", make_shifted_copies(ring, "ring", 3))
        assert (review.wrong_labels, [item.duplicate_of for item in review.duplicates]) == (
            [],
            [1, 1],
        )
        assert all(item.confidence < 0.5 for item in review_rows("two", [ring, arrow]).wrong_labels)
        datasets.delete_drawings(database, "one-label", {"label": "ring"})
        assert review_rows("one-label", []).drawing_count == 0
        monkeypatch.setattr(reviewer, "MAX_REVIEW_DRAWINGS", 1)
        with pytest.raises(LimitError, match=r"has 2 drawings .* limit of 1 drawings"):
            review_rows("two", [])
