"""A runner that takes no time."""

from functools import cache

import numpy as np


class ZeroCostRunner:
    """Has a GPU runner's methods, and returns the same random scores for any batch of a size."""

    device = "cpu"
    max_top_k = 16

    def __init__(self, model, *_):
        self._class_count = len(model.card.labels)

    def compute_scores(self, batch):
        return make_scores(len(batch), self._class_count)[0]

    def select_top_k(self, batch):
        return make_scores(len(batch), self._class_count)[1:]


@cache
def make_scores(sketch_count, class_count):
    scores = np.random.default_rng(0).dirichlet(np.ones(class_count), sketch_count)
    scores = scores.astype(np.float32)
    classes = np.argsort(-scores)[:, : ZeroCostRunner.max_top_k]
    return scores, np.take_along_axis(scores, classes, 1), classes
