"""Prints the test vectors of javascript/test as JSON: inputs, with Python's results for them."""

import os
import sys
from pathlib import Path

import numpy as np
import orjson

from strokewise import InputError, Recognizer, Sketch, read_sketches
from strokewise.inference.ranking import Ranker
from strokewise.models.model_file import read_card
from strokewise.sketches.limits import MAX_POINTS, MAX_STROKES
from strokewise.sketches.normalise import pack_sketches
from tests.manual import ROOT

RANKING_OPTIONS = [
    {},
    {"top_k": 1},
    {"top_k": 1000},
    {"labels": ["star", "sun", "hot dog", "star"]},
    {"labels": "cat"},
    {"exclude": ["star", "house"], "top_k": 3},
    {"exclude": []},
    {"labels": ["star", "sun", "cat"], "exclude": "star", "target": "star"},
    {"target": "The Eiffel Tower"},
    {"top_k": 0},
    {"labels": []},
    {"labels": ["cat"], "exclude": ["cat"]},
    {"labels": ["Cat"]},
    {"exclude": ["hotdog"]},
    {"target": "eiffel tower"},
    {"target": "bal"},
    {"target": "q" * 200},
]


def make_edge_case_drawings():
    """Return drawings that reach every branch of normalisation, as lists of strokes."""
    rng = np.random.default_rng(0)
    angles = np.linspace(0, 2 * np.pi, 400)
    circle = np.stack([np.cos(angles), np.sin(angles)], 1)
    index = np.arange(3000)
    return [
        [[(3, 4)]],
        [[(3, 4)] * 3, [(3, 4)]],
        [[(0, 0), (0, 5)], [(1, 2)]],
        [circle],
        [circle * 1e-300],
        [circle * 1.7e308],  # its extent overflows
        [circle * 40 + 1e9],
        [np.round(circle * 20)],  # exact ties, and the noise of pixel steps
        [circle] * 40,  # a coarser tolerance
        [np.stack([index[:600], index[:600] % 2 * index[:600]], 1)],  # over MAX_DEPTH
        [np.stack([index, index % 2 * 3000], 1)],  # one stroke, which is subsampled
        list(rng.integers(0, 255, (900, 2, 2))),  # the shortest strokes are dropped
        [[point] for point in rng.random((700, 2))],  # all strokes are equally short
        *([rng.normal(size=(4000, 2)).cumsum(0) + rng.normal(size=(4000, 2)) * noise]
          for noise in (0.5, 1, 2)),  # long and noisy
        *([rng.normal(size=(length, 2)).cumsum(0) for length in rng.integers(1, 80, 5)]
          for _ in range(30)),
    ]  # fmt: skip


def read_real_sketches():
    """Return simplified drawings and raw ones, or none without `STROKEWISE_DATA`."""
    if not (directory := os.environ.get("STROKEWISE_DATA")):
        return []
    # Only agreement with Python is measured, and only `test` has raw strokes.
    paths = (Path(directory, "quickdraw", split) for split in ("validation", "test"))
    return [sketch for path in paths for sketch in list(read_sketches(path))[::13]]


def encode_answer(answer):
    fields = {
        "predictions": [prediction._asdict() for prediction in answer],
        "accepted": answer.accepted,
        "modelVersion": answer.model,
    }
    return fields | ({} if answer.target_score is None else {"targetScore": answer.target_score})


def encode_error(error):
    return {"name": type(error).__name__, "message": str(error)}


def make_drawing_vectors(sketches, recognizer):
    return [
        {
            "sketch": sketch.strokes,
            "points": pack_sketches([sketch]).points.ravel(),
            "answer": encode_answer(answer),
        }
        for sketch, answer in zip(sketches, recognizer.classify_many(sketches), strict=True)
    ]


def make_invalid_drawing_vectors():
    def make_vector(strokes):
        try:
            Sketch(strokes)
        except InputError as error:
            return {"sketch": strokes, "error": encode_error(error)}
        raise AssertionError("the drawing is valid")

    malformed = None, 5, "cat", [[0, 0]], [[[0, 0, 0]]], [[[0, 0], [1]]], [[["a", "b"]]]
    oversized = [[[0, 0]] * (MAX_POINTS + 1)], [[[0, 0]]] * (MAX_STROKES + 1)
    return [make_vector(strokes) for strokes in ([], [[]], *malformed, *oversized)]


def make_ranking_vectors(card):
    ranker, class_count = Ranker.from_card(card), len(card.labels)
    scores = np.zeros((5, class_count), np.float32)
    scores[0] = np.random.default_rng(0).dirichlet(np.full(class_count, 0.01))
    scores[1] = 1 / class_count  # ties
    scores[2, 0] = 1  # every chosen class has underflowed
    scores[3:, 0] = card.threshold, np.nextafter(np.float32(card.threshold), np.float32(0))
    cases = []
    for options in RANKING_OPTIONS:
        case = {"options": {key.replace("_k", "K"): value for key, value in options.items()}}
        try:
            answers = ranker.rank_scores(scores, ranker.build_query(**options))
            cases.append(case | {"answers": [encode_answer(answer) for answer in answers]})
        except InputError as error:
            cases.append(case | {"error": encode_error(error)})
    fields = {name: getattr(card, name) for name in ("version", "threshold", "labels")}
    return {"card": fields, "scores": scores, "cases": cases}


if __name__ == "__main__":
    recognizer = Recognizer.load("small", threads=1, device="cpu")
    sketches_by_group = {
        "examples": list(read_sketches(ROOT / "examples")),
        "edgeCases": [Sketch(strokes) for strokes in make_edge_case_drawings()],
        "realDrawings": read_real_sketches(),
    }
    vectors = {
        group: make_drawing_vectors(sketches, recognizer)
        for group, sketches in sketches_by_group.items()
    }
    vectors["invalidDrawings"] = make_invalid_drawing_vectors()
    vectors["ranking"] = make_ranking_vectors(read_card("small"))
    sys.stdout.buffer.write(orjson.dumps(vectors, option=orjson.OPT_SERIALIZE_NUMPY))
