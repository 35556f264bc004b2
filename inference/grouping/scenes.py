"""Detects sketches that are scenes of separate objects, which no single label describes."""

from collections.abc import Sequence

import numpy as np

from strokewise.common.arrays import FloatArray, IndexArray
from strokewise.inference.grouping.bands import find_bands
from strokewise.inference.grouping.model import GroupingModel
from strokewise.sketches.batch import PackedBatch

LABEL_PRIORS = "bands.label_priors"  # a weight [labels]: the log odds that a band separates objects


class SceneDetector:
    """Checks the answers of a classifier whose classes are `labels`.

    Only a class that `model` was trained with can be overruled: a symbol or a taught class may well
    consist of separate parts.
    """

    def __init__(self, model: GroupingModel, labels: Sequence[str]) -> None:
        prior_by_label = dict(zip(model.labels, model.weights[LABEL_PRIORS], strict=True))
        self._model = model
        self._priors = np.array([prior_by_label.get(label, 0) for label in labels], np.float32)
        self._is_known = np.array([label in prior_by_label for label in labels])

    def find_scenes(self, batch: PackedBatch, scores: FloatArray, classes: IndexArray) -> list[int]:
        """Returns the indices of the scenes, given each sketch's best score and class."""
        logits = self.compute_logits(batch, scores, classes)
        indices: list[int] = (logits > self._model.scene_threshold).nonzero()[0].tolist()
        return indices

    def compute_logits(
        self, batch: PackedBatch, scores: FloatArray, classes: IndexArray
    ) -> FloatArray:
        """Returns each sketch's highest logit that a band separates objects, or -inf for none."""
        logits = np.full(len(batch), -np.inf, np.float32)
        is_known = self._is_known[classes]
        if not np.count_nonzero(is_known):
            return logits
        rows, geometry = find_bands(batch)
        if len(rows):
            features = append_answer_features(geometry, scores[rows], self._priors[classes[rows]])
            np.maximum.at(logits, rows, self._model.score_rows("bands", features))
            logits[~is_known] = -np.inf
        return logits


def append_answer_features(
    geometry: FloatArray, scores: FloatArray, priors: FloatArray
) -> FloatArray:
    """Returns the band network's input: `geometry`, and the best class's score and prior."""
    return np.column_stack([geometry, scores, np.log(scores), priors])
