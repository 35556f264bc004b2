import numpy as np

from strokewise.inference.ranking import Ranker


def test_renormalizing_does_not_change_accepted():
    ranker = Ranker(["a", "b", "c"], threshold=0.5, model="m")
    (answer,) = ranker.rank_scores(
        np.float32([[0.4, 0.6 / 2, 0.6 / 2]]), ranker.build_query(labels=["a"])
    )
    assert answer == [("a", 1)]
    assert not answer.accepted


def test_underflowed_scores_renormalize_to_uniform():
    ranker = Ranker(["a", "b", "c"], threshold=0.5, model="m")
    assert ranker.rank_scores(np.float32([[1, 0, 0]]), ranker.build_query(exclude="a")) == [
        [("b", 0.5), ("c", 0.5)]
    ]


def test_stored_label_with_a_decomposed_accent_is_found_by_either_form():
    ranker = Ranker(["a", "cafe\u0301"], threshold=0.5, model="m")
    assert [ranker.build_query(target=name).target for name in ("caf\xe9", "cafe\u0301")] == [1, 1]
