"""Scores how likely each label of a data set is to be wrong, in time linear in its size.

A drawing is compared with every class's mean embedding, and is left out of its own class's mean,
so the method needs no class of the model. Among the classes that the model does recognize, under
their own names or others, its scores decide.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from strokewise.common.arrays import FloatArray, IndexArray
from strokewise.services.review.embeddings import BLOCK_ROWS, EmbeddedDataset, normalize_rows

NOISE_RATE = 0.05  # the prior probability of a wrong label
MAX_CONFIDENCE = 0.99  # the model of the noise is too rough for certainty
# Logits are cosine similarities times a scale. Ranking uses a softer one than calibration finds,
# as a drawing that is merely unusual would otherwise outrank one that fits another class.
RANKING_SCALE = 12.0
CALIBRATION_SCALES = (8.0, 12.0, 16.0, 24.0, 32.0, 48.0)
# A label may name one of the model's classes and mean something else. The model's scores are used
# only if it ranks the label this high for at least half of the label's drawings.
MAX_TRUSTED_RANK = 10
MIN_ALIAS_DRAWINGS = 3  # recognized ones; fewer would match some class by their own votes alone


@dataclass(frozen=True)
class LabelScores:
    """One item per drawing."""

    log_odds: FloatArray  # of a wrong label; for ranking only
    suggested_labels: list[str]  # the most probable other label
    confidences: FloatArray  # the estimated probability that the suggested label is the true one


def score_labels(dataset: EmbeddedDataset) -> LabelScores:
    """Scores every drawing of `dataset`, which must have at least two labels."""
    classifier = _LeaveOneOutClassifier(dataset)
    scale, model_classes = classifier.calibrate_parameters()
    log_odds, confidences = np.empty((2, len(dataset)), np.float32)
    suggested_labels: list[str] = []
    for rows in dataset.iterate_blocks():
        given = np.arange(len(rows)), classifier.classes[rows]
        similarities = classifier.compute_similarities(rows)
        joint = classifier.compute_log_joint(rows, similarities, RANKING_SCALE, model_classes)
        given_joint, joint[given] = joint[given], -np.inf
        log_odds[rows] = _log_sum_exp(joint)[:, 0] - given_joint
        joint = classifier.compute_log_joint(rows, similarities, scale, model_classes)
        posterior = joint - _log_sum_exp(joint)
        posterior[given] = -np.inf
        confidences[rows] = np.exp(posterior.max(1)).clip(max=MAX_CONFIDENCE)
        suggested_labels += (classifier.labels[index] for index in posterior.argmax(1))
    return LabelScores(log_odds, suggested_labels, confidences)


class _LeaveOneOutClassifier:
    """A nearest-centroid classifier of the data set's own drawings."""

    def __init__(self, dataset: EmbeddedDataset) -> None:
        self._dataset = dataset
        self.labels = sorted(set(dataset.labels))
        index_by_label = {label: index for index, label in enumerate(self.labels)}
        self.classes = np.array([index_by_label[label] for label in dataset.labels])
        self._counts = np.bincount(self.classes)
        self._frequencies = (self._counts / len(dataset)).astype(np.float32)
        self._sample = np.random.default_rng(0).permutation(len(dataset))[: 2 * BLOCK_ROWS]
        self._mean = dataset.get_unit_vectors(self._sample).mean(0)
        self._sums = np.zeros((len(self.labels), len(self._mean)), np.float32)
        for rows in dataset.iterate_blocks():
            for index, vector in zip(self.classes[rows], self._center_vectors(rows), strict=True):
                self._sums[index] += vector
        self._centroids = normalize_rows(self._sums)
        paired = self._sample[self._counts[self.classes[self._sample]] > 1]
        similarities = self._compute_leave_one_out_similarities(
            paired, self._center_vectors(paired)
        )
        self._typical_similarity = float(np.median(similarities)) if len(paired) else 1.0

    def compute_similarities(self, rows: IndexArray) -> FloatArray:
        """Returns the cosine similarities [rows, classes] to the centroids."""
        vectors, classes = self._center_vectors(rows), self.classes[rows]
        similarities: FloatArray = vectors @ self._centroids.T
        # Few other drawings say little about a class, so a rare one would otherwise rank first.
        # It is given one more, of typical similarity.
        counts = self._counts[classes]
        similarities[np.arange(len(rows)), classes] = (
            (counts - 1) * self._compute_leave_one_out_similarities(rows, vectors)
            + self._typical_similarity
        ) / counts
        return similarities

    def compute_log_joint(
        self, rows: IndexArray, similarities: FloatArray, scale: float, model_classes: IndexArray
    ) -> FloatArray:
        """Returns log P(true class, given label | drawing), [rows, classes].

        `model_classes` has each class's index in the model, or -1 if the model does not know it.
        """
        frequencies, trusted = self._frequencies, np.flatnonzero(model_classes >= 0)
        logits = scale * similarities + np.log(frequencies)
        if len(trusted):  # the model divides their total probability among them
            log_scores = self._dataset.log_scores[rows][:, model_classes[trusted]].astype(
                np.float32
            )
            model_logits = log_scores + np.log(frequencies[trusted])
            logits[:, trusted] = (
                _log_sum_exp(logits[:, trusted]) + model_logits - _log_sum_exp(model_logits)
            )
        # A wrong label is that of a random drawing of another class.
        classes = self.classes[rows]
        transition = NOISE_RATE * frequencies[classes, None] / (1 - frequencies)
        transition[np.arange(len(rows)), classes] = 1 - NOISE_RATE
        joint: FloatArray = logits - _log_sum_exp(logits) + np.log(transition)
        return joint

    def calibrate_parameters(self) -> tuple[float, IndexArray]:
        """Returns the `scale` and `model_classes` under which a sample's labels are most likely."""
        similarities = self.compute_similarities(self._sample)
        return max(
            product(CALIBRATION_SCALES, self._match_model_classes()),
            key=lambda parameters: float(
                _log_sum_exp(self.compute_log_joint(self._sample, similarities, *parameters)).sum()
            ),
        )

    def _center_vectors(self, rows: IndexArray) -> FloatArray:
        return normalize_rows(self._dataset.get_unit_vectors(rows) - self._mean)

    def _compute_leave_one_out_similarities(
        self, rows: IndexArray, vectors: FloatArray
    ) -> FloatArray:
        others = normalize_rows(self._sums[self.classes[rows]] - vectors)
        similarities: FloatArray = (vectors * others).sum(1)
        return similarities

    def _match_model_classes(self) -> list[IndexArray]:
        """Returns two candidates for `model_classes`: by name only, and with aliases too.

        An alias is a label, such as a translation, whose drawings the model mostly assigns to one
        class, and no other label's. A letter that only resembles that class fails calibration.
        """
        dataset = self._dataset
        index_by_label = {label: index for index, label in enumerate(dataset.model_labels)}
        by_name = np.array([index_by_label.get(label, -1) for label in self.labels])
        by_name = self._drop_unrecognized_classes(by_name, min_count=1)
        votes = np.zeros((len(self.labels), len(dataset.model_labels)), np.int64)
        np.add.at(votes, (self.classes, dataset.log_scores.argmax(1)), 1)
        by_vote = np.where(by_name >= 0, by_name, votes.argmax(1))
        by_vote[np.bincount(by_vote)[by_vote] > 1] = -1
        by_vote = self._drop_unrecognized_classes(by_vote, MIN_ALIAS_DRAWINGS)
        return [by_name, np.maximum(by_name, by_vote)]

    def _drop_unrecognized_classes(self, model_classes: IndexArray, min_count: int) -> IndexArray:
        """Sets -1 where the model recognizes under half, or under `min_count`, of the drawings."""
        dataset, recognized_counts = self._dataset, np.zeros(len(self.labels))
        for rows in dataset.iterate_blocks():
            scores, classes = dataset.log_scores[rows].astype(np.float32), self.classes[rows]
            given_scores = scores[np.arange(len(rows)), model_classes[classes]]
            ranks = (scores >= given_scores[:, None]).sum(1)
            np.add.at(recognized_counts, classes, ranks <= MAX_TRUSTED_RANK)
        is_recognized = recognized_counts >= np.maximum(self._counts / 2, min_count)
        return np.where(is_recognized, model_classes, -1)


def _log_sum_exp(logits: FloatArray) -> FloatArray:
    """Reduces each row, to shape [rows, 1]."""
    maxima = logits.max(1, keepdims=True)
    result: FloatArray = maxima + np.log(np.exp(logits - maxima).sum(1, keepdims=True))
    return result
