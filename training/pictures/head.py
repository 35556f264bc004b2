"""A picture model's softmax head, fitted in closed form by linear discriminant analysis."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from strokewise.common.arrays import AnyArray, FloatArray, IndexArray
from strokewise.inference.ranking import softmax

# Candidate weights of the isotropic covariance against the pooled one. Validation loss selects one.
SHRINKAGES = (0.1, 0.4, 0.8)

LabeledEmbeddings = tuple[FloatArray, IndexArray]


class LinearHead(NamedTuple):
    """A linear classifier over the concatenated embedding, and its rejection threshold."""

    weights: FloatArray  # [classes, width]
    bias: FloatArray
    threshold: float

    def compute_scores(self, embeddings: FloatArray) -> FloatArray:
        """Return probabilities [pictures, classes]."""
        return softmax(embeddings @ self.weights.T + self.bias)


def fit_head(
    train: LabeledEmbeddings,
    validation: LabeledEmbeddings,
    class_count: int,
    acceptance_rate: float,
) -> LinearHead:
    """Calibrate on `validation`, then fit to both splits, with a uniform class prior.

    `acceptance_rate` is the fraction of validation rows that reach the rejection threshold. If
    `validation` is empty, `train` is used for calibration.
    """
    embeddings, targets = validation if len(validation[1]) else train
    means, covariance = compute_class_moments(*train, class_count)
    candidates = []
    for shrinkage in SHRINKAGES:
        weights, bias = _fit_discriminant(means, covariance, shrinkage)
        logits = embeddings @ weights.T + bias
        loss, scale = _fit_logit_scale(logits, targets)
        candidates.append((loss, scale, shrinkage, softmax(scale * logits).max(1)))
    _, scale, shrinkage, top_scores = min(candidates, key=lambda candidate: candidate[0])
    embeddings = np.concatenate([train[0], validation[0]])
    targets = np.append(train[1], validation[1])
    weights, bias = _fit_discriminant(
        *compute_class_moments(embeddings, targets, class_count), shrinkage
    )
    threshold = float(np.quantile(top_scores, 1 - acceptance_rate))
    return LinearHead(
        (scale * weights).astype(np.float32), (scale * bias).astype(np.float32), threshold
    )


def compute_class_moments(
    embeddings: FloatArray, targets: IndexArray, class_count: int
) -> tuple[AnyArray, AnyArray]:
    """Return the class means [classes, width] and the pooled within-class covariance."""
    means = np.stack([embeddings[targets == index].mean(0) for index in range(class_count)])
    residuals = embeddings - means[targets]
    return means, residuals.T @ residuals / len(embeddings)


def _fit_discriminant(
    means: AnyArray, covariance: AnyArray, shrinkage: float
) -> tuple[AnyArray, AnyArray]:
    shrunk = (1 - shrinkage) * covariance
    shrunk[np.diag_indices_from(shrunk)] += shrinkage * covariance.diagonal().mean() + 1e-7
    center = means.mean(0)
    weights = solve(shrunk, (means - center).T, assume_a="pos").T
    return weights, -(weights * (means + center)).sum(1) / 2


def _fit_logit_scale(logits: AnyArray, targets: IndexArray) -> tuple[float, float]:
    """Return the minimum log loss over scales of `logits`, and the scale that attains it."""
    # Platt's smoothing, which bounds the confidence when no row is misclassified.
    label_smoothing = 1 / (len(targets) + 2)

    def compute_loss(exponent: float) -> float:
        log_scores = log_softmax(np.exp(exponent) * logits, axis=1)
        return -float(
            (1 - label_smoothing) * log_scores[np.arange(len(targets)), targets].mean()
            + label_smoothing * log_scores.mean()
        )

    result = minimize_scalar(compute_loss, bounds=(-18, 2), options={"xatol": 0.01})
    return result.fun, float(np.exp(result.x))
