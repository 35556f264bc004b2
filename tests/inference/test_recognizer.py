from concurrent.futures import ThreadPoolExecutor
from itertools import islice, repeat
from pathlib import Path

import numpy as np
import pytest

from benchmarks.accuracy import SCRIBBLE_LIKE_LABELS, draw_random_walk
from strokewise import InputError, Recognizer, Sketch, read_sketches


@pytest.fixture(scope="module")
def recognizer():
    return Recognizer.load()


@pytest.fixture(scope="module")
def star(examples):
    return next(read_sketches(examples / "star.json"))


def test_examples_are_classified_as_their_file_names(recognizer, examples):
    sketches = list(read_sketches(examples))
    answers = list(recognizer.classify_many(sketches))
    assert [a[0].label for a in answers] == [Path(s.source).stem for s in sketches]
    assert all(answer.accepted for answer in answers)


def test_scores_sum_to_one_in_descending_order(recognizer, star):
    scores = [score for _, score in recognizer.classify(star, top_k=1000)]
    assert len(scores) == len(recognizer.labels)
    assert scores == sorted(scores, reverse=True)
    assert sum(scores) == pytest.approx(1, abs=1e-4)


def test_labels_and_exclude_renormalize_but_keep_accepted_and_target_score(recognizer, star):
    all_scores = dict(recognizer.classify(star, top_k=345))
    answer = recognizer.classify(
        star, labels=["cat", "sun", "star"], exclude=["star"], target="star"
    )
    remaining_score = all_scores["cat"] + all_scores["sun"]
    assert dict(answer) == pytest.approx(
        {"cat": all_scores["cat"] / remaining_score, "sun": all_scores["sun"] / remaining_score}
    )
    assert answer.target_score == pytest.approx(all_scores["star"])
    assert answer.accepted


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": ["the eifel tower"]}, "did you mean 'The Eiffel Tower'"),
        ({"target": "bicycel"}, "did you mean 'bicycle'"),
        ({"exclude": ["zzzzzz"]}, "no label 'zzzzzz'"),
        ({"labels": []}, "no class"),
        ({"top_k": 0}, "at least 1"),
    ],
)
def test_invalid_option_is_rejected_before_any_sketch_is_read(recognizer, options, message):
    with pytest.raises(InputError, match=message):
        recognizer.classify_many(None, **options)


def test_raw_strokes_raise_input_error_with_a_hint(recognizer):
    with pytest.raises(InputError, match=r"Sketch\(strokes\)"):
        recognizer.classify([[(0, 0), (1, 1)]])


def test_classify_many_accepts_an_infinite_iterator(recognizer):
    assert len(list(islice(recognizer.classify_many(repeat(Sketch([[(0, 0)]]))), 3))) == 3


def test_answers_before_an_invalid_row_are_yielded(recognizer, star):
    def iterate_rows():
        yield star
        raise InputError("bad row")

    answers = recognizer.classify_many(iterate_rows())
    assert next(answers)[0].label == "star"
    with pytest.raises(InputError, match="bad row"):
        next(answers)


def test_threads_can_share_a_recognizer(recognizer, examples):
    sketches = list(read_sketches(examples)) * 5
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(recognizer.classify, sketches)) == list(
            map(recognizer.classify, sketches)
        )


def test_random_walks_rarely_get_a_confident_label(recognizer):
    rng = np.random.default_rng(1)
    top_predictions = [
        answer[0] for answer in recognizer.classify_many(draw_random_walk(rng) for _ in range(200))
    ]
    assert (
        sum(score > 0.5 and label not in SCRIBBLE_LIKE_LABELS for label, score in top_predictions)
        < 10
    )


@pytest.mark.parametrize("names", [[], ["star"], ["star", "sun"]])
def test_exclude_may_be_an_array(recognizer, star, names):
    expected = recognizer.classify(star, exclude=names)
    assert recognizer.classify(star, exclude=np.array(names)) == expected
