"""Fits heads that add classes to a model, without drawings of its own classes. Imports no torch.

The rows of the classes that have examples are fitted by softmax regression, and the others are
frozen. Synthetic embeddings, derived from the base's weight rows, stand in for the drawings of its
classes. The added classes' biases then shift together, until the base's estimated loss of accuracy
equals a budget.

Embeddings are scaled here to an RMS norm of 1. The constants were tuned on training rows and
Quick, Draw! validation drawings, with 1 to 100 classes added from 1 to 150 examples each.
"""

import math
from bisect import bisect
from typing import NamedTuple

import numpy as np

from strokewise.common.arrays import FloatArray, IndexArray
from strokewise.models.config import BRANCHES
from strokewise.models.model_file import Model

# Each class's examples have a total weight of 1, as have its synthetic embeddings.
L2_PENALTY = 0.012
BIAS_FEATURE = 0.25  # a constant input, whose weight is not penalized
STEP_COUNT = 24  # of gradient descent with Nesterov momentum
STEP_SIZE = 1.0
MOMENTUM = 0.8
MAX_LOGIT = 60.0  # keeps a sum of exponentials within float32

MIN_SYNTHETIC_COUNT = 1_400
TYPICAL_LOGIT_OFFSET = 1.5
LOSS_BUDGET = 0.005  # the fraction of the base's drawings that added classes are estimated to take
# A base class loses about this fraction of its drawings times log(1 + odds). A sigmoid would
# overstate the loss to a similar added class, which would then use up the whole budget.
LOSS_PER_NAT = 0.05
# Scales `log_odds_per_logit` for a class that was itself added to a trained base. The row of such a
# class resembles those of all similar classes, so the full slope would suppress every new one.
ADDED_ROW_SLOPE_SCALE = 0.4
BIAS_SHIFTS = np.linspace(-12, 2, 281)


class Hyperparameters(NamedTuple):
    """The constants that depend on how the base's heads were fitted."""

    is_centered: bool  # whether logits are relative to the mean row, rather than to 0
    outline_scale: float
    whitening: float  # how far a class's mean is decorrelated from the other weight rows
    row_noise_norm: float  # the RMS norm of a synthetic embedding's noise along the weight rows
    example_noise_scale: float  # of the random example that is added to a synthetic embedding
    base_class_weight: float  # in the loss, where a class's examples have a total weight of 1
    # A regression of the log odds of an added class against a base class
    log_odds_intercept: float
    log_odds_per_logit: float  # the added class's, at the base class's mean
    log_odds_per_log_base_count: float
    log_odds_per_log_added_count: float  # negative, as added classes take the same drawings
    log_odds_per_inverse_example_count: float


# The rows of a trained model span most of the variation of its drawings.
SOFTMAX_HYPERPARAMETERS = Hyperparameters(
    is_centered=True,
    outline_scale=1.0,
    whitening=0.0,
    row_noise_norm=0.85,
    example_noise_scale=0.0,
    base_class_weight=1.0,
    log_odds_intercept=-0.63,
    log_odds_per_logit=5.0,
    log_odds_per_log_base_count=-0.82,
    log_odds_per_log_added_count=-0.58,
    log_odds_per_inverse_example_count=-0.8,
)
# The rows of a taught model span little of it, so the examples supply the noise.
RIDGE_HYPERPARAMETERS = Hyperparameters(
    is_centered=False,
    outline_scale=2.5,
    whitening=20.0,
    row_noise_norm=0.1,
    example_noise_scale=0.4,
    base_class_weight=3.0,
    log_odds_intercept=-0.65,
    log_odds_per_logit=1.25,
    log_odds_per_log_base_count=-0.39,
    log_odds_per_log_added_count=-0.45,
    log_odds_per_inverse_example_count=-1.25,
)


class Head(NamedTuple):
    """A branch's linear classifier: `weights` [classes, width] and `bias` [classes]."""

    weights: FloatArray
    bias: FloatArray


class Samples(NamedTuple):
    """Scaled embeddings [samples, width], and each one's class index."""

    features: FloatArray
    classes: IndexArray


def fit_extended_heads(
    base: Model, embeddings: list[FloatArray], classes: IndexArray, class_count: int
) -> tuple[list[Head], FloatArray]:
    """Fit heads that keep the base model's classes, which have the lowest indices.

    A base class is extended to cover its examples, unless the base is already right on most of
    them. It then keeps its weights, and its examples only limit what other classes take from it.

    Args:
        base: The base model.
        embeddings: Each branch's embeddings [examples, width]. The TCN's include the outline.
        classes: Each example's class index.
        class_count: The number of classes in the new model.

    Returns:
        Each branch's head, and [base's classes, class_count]: the estimated fraction of each base
        class's correct drawings that each class takes.
    """
    width, base_count = base.card.config.embedding_width, len(base.card.labels)
    base_logits, counts = _compute_mean_logits(base, embeddings), np.bincount(classes)
    is_wrong = base_logits.argmax(1) != classes
    fitted = np.flatnonzero((counts > 0) & (2 * np.bincount(classes, is_wrong) >= counts))
    parameters, slopes = _select_hyperparameters(Head(*base.get_head("tcn")), width)
    heads, log_odds = [], []
    for branch, branch_embeddings in zip(BRANCHES, embeddings, strict=True):
        scale = compute_rms_norm(branch_embeddings[:, :width])
        scales = np.full(branch_embeddings.shape[1], scale, np.float32)
        scales[width:] /= parameters.outline_scale
        weights, bias = base.get_head(branch)
        weights = np.pad(weights, ((0, 0), (0, len(scales) - weights.shape[1]))) * scales
        # Centering changes no score, and makes a row of zeros that of an average class.
        center = Head(*(x.mean(0) * parameters.is_centered for x in (weights, bias)))
        base_head = Head(weights - center.weights, bias - center.bias)
        features, means = branch_embeddings / scales, _estimate_class_means(base_head, parameters)
        synthetic = _sample_embeddings(base_head, means, features, width, parameters)
        head = _fit_head(
            base_head, Samples(features, classes), synthetic, fitted, class_count, parameters
        )
        log_odds.append(slopes * (means @ head.weights[base_count:].T) + head.bias[base_count:])
        heads.append(Head((head.weights + center.weights) / scales, head.bias + center.bias))

    odds = _estimate_odds(np.mean(log_odds, axis=0), counts[base_count:], parameters)
    total_odds = odds.sum(1)
    shift = _choose_bias_shift(total_odds)
    for head in heads:
        head.bias[base_count:] += shift
    losses = np.zeros((base_count, class_count), np.float32)
    losses[:, base_count:] = (
        odds / total_odds[:, None] * _estimate_losses(total_odds, shift)[:, None]
    )
    # An extended class takes from those of which its examples look like typical drawings.
    is_typical = base_logits.max(1) >= compute_typical_logit(base_count)
    is_taken = is_typical & is_wrong & (classes < base_count) & np.isin(classes, fitted)
    taken = classes[is_taken]
    np.add.at(losses, (base_logits.argmax(1)[is_taken], taken), 1 / counts[taken])
    return heads, losses


def compute_rms_norm(matrix: FloatArray) -> float:
    """Return the root mean square of the norms of the rows, which is never 0."""
    return float(np.sqrt(np.square(matrix).sum(1).mean())) + 1e-6


def compute_typical_logit(class_count: int) -> float:
    """Return a class's logit on its typical drawing, in a model of `class_count` classes."""
    return math.log(class_count) + TYPICAL_LOGIT_OFFSET


def _select_hyperparameters(tcn_head: Head, width: int) -> tuple[Hyperparameters, FloatArray]:
    """Return a base's hyperparameters, and `log_odds_per_logit` for each class [classes, 1]."""
    # Ridge regression fits no bias, and the classes that it fitted have the lowest indices.
    parameters = SOFTMAX_HYPERPARAMETERS if tcn_head.bias[:2].any() else RIDGE_HYPERPARAMETERS
    slopes = np.full((len(tcn_head.bias), 1), parameters.log_odds_per_logit, np.float32)
    has_outline = tcn_head.weights[:, width:].any(1)
    if not has_outline.all():  # the base was trained without the outline
        slopes[has_outline] *= ADDED_ROW_SLOPE_SCALE
    return parameters, slopes


def _compute_mean_logits(base: Model, embeddings: list[FloatArray]) -> FloatArray:
    """Return the mean of the branches' logits [examples, base's classes], centered in each row."""
    by_branch = [
        base.compute_logits(branch, features[:, : base.get_head(branch)[0].shape[1]])
        for branch, features in zip(BRANCHES, embeddings, strict=True)
    ]
    logits: FloatArray = np.mean(by_branch, axis=0)
    logits -= logits.mean(1, keepdims=True)
    return logits


def _fit_head(
    base: Head,
    examples: Samples,
    synthetic: Samples,
    fitted: IndexArray,
    class_count: int,
    parameters: Hyperparameters,
) -> Head:
    """Minimize the cross-entropy on the examples and on synthetic embeddings of every base class.

    Only the rows of the classes `fitted` change, and the L2 penalty is on their change.
    """
    inputs = np.vstack([examples.features, synthetic.features])
    targets = np.append(examples.classes, synthetic.classes)[:, None] == fitted
    sample_weights = np.concatenate(
        [
            weight / np.bincount(samples.classes)[samples.classes]
            for samples, weight in ((examples, 1), (synthetic, parameters.base_class_weight))
        ],
        dtype=np.float32,
    )
    added_count = class_count - len(base.bias)
    weights = np.pad(base.weights, ((0, added_count), (0, 0)))
    bias = np.pad(base.bias, (0, added_count))
    logits = inputs @ weights.T + bias
    exponentials = np.exp((logits - logits.max(1, keepdims=True)).clip(-MAX_LOGIT))
    frozen_sums = np.delete(exponentials, fitted, axis=1).sum(1, keepdims=True)
    initial_logits = np.log(exponentials[:, fitted])

    inputs = np.pad(inputs, ((0, 0), (0, 1)), constant_values=BIAS_FEATURE)
    change = velocity = np.zeros((inputs.shape[1], len(fitted)), np.float32)
    for _ in range(STEP_COUNT):
        lookahead = change + MOMENTUM * velocity
        scores = np.exp((initial_logits + inputs @ lookahead).clip(-MAX_LOGIT, MAX_LOGIT))
        scores /= frozen_sums + scores.sum(1, keepdims=True)
        gradient = inputs.T @ ((scores - targets) * sample_weights[:, None])
        gradient[:-1] += L2_PENALTY * lookahead[:-1]
        gradient[-1] *= fitted >= len(base.bias)  # a lower bias would harm an extended class
        velocity = MOMENTUM * velocity - STEP_SIZE * gradient
        change = change + velocity
    weights[fitted] += change[:-1].T
    bias[fitted] += BIAS_FEATURE * change[-1]
    return Head(weights, bias)


def _estimate_class_means(base: Head, parameters: Hyperparameters) -> FloatArray:
    """Return an embedding along each weight row, at which its class has a typical logit."""
    directions = base.weights
    if parameters.whitening:
        gram = base.weights @ base.weights.T
        gram *= parameters.whitening / compute_rms_norm(base.weights) ** 2
        directions = np.linalg.solve(gram + np.eye(len(gram), dtype=np.float32), directions)
    gains = (directions * base.weights).sum(1) + 1e-9
    means: FloatArray = (
        directions * ((compute_typical_logit(len(base.bias)) - base.bias) / gains)[:, None]
    )
    return means


def _sample_embeddings(
    base: Head, means: FloatArray, features: FloatArray, width: int, parameters: Hyperparameters
) -> Samples:
    """Return synthetic embeddings around `means`, given the examples' `features`."""
    rng, base_count = np.random.default_rng(0), len(means)
    classes = np.arange(base_count).repeat(math.ceil(MIN_SYNTHETIC_COUNT / base_count))

    def sample_examples() -> FloatArray:
        return features[rng.integers(len(features), size=len(classes))]

    noise = rng.standard_normal((len(classes), base_count), np.float32) @ base.weights
    noise *= parameters.row_noise_norm / compute_rms_norm(noise)
    noise += parameters.example_noise_scale * sample_examples()
    # The base's outlines are unknown, so they vary as the examples' do.
    noise[:, width:] = sample_examples()[:, width:]
    return Samples(means[classes] + noise, classes)


def _estimate_odds(
    log_odds: FloatArray, example_counts: IndexArray, parameters: Hyperparameters
) -> FloatArray:
    """Return [base's, added classes]: the odds of the latter against the former.

    `log_odds` has the terms that depend on the heads, and `example_counts` is by added class.
    """
    base_count, added_count = log_odds.shape
    offsets = (
        parameters.log_odds_intercept
        + parameters.log_odds_per_log_base_count * math.log(base_count)
        + parameters.log_odds_per_log_added_count * math.log(max(added_count, 1))
        + parameters.log_odds_per_inverse_example_count / example_counts
    )
    odds: FloatArray = np.exp((log_odds + offsets).clip(-MAX_LOGIT, MAX_LOGIT))
    return odds


def _estimate_losses(total_odds: FloatArray, shift: float) -> FloatArray:
    """Return the fraction of its drawings that each base class loses, at a bias `shift`."""
    return (LOSS_PER_NAT * np.log1p(total_odds * math.exp(shift))).astype(np.float32)


def _choose_bias_shift(total_odds: FloatArray) -> float:
    """Return the highest of BIAS_SHIFTS within LOSS_BUDGET, given each base class's odds."""
    index = bisect(
        BIAS_SHIFTS,
        LOSS_BUDGET,
        key=lambda shift: float(_estimate_losses(total_odds, shift).mean()),
    )
    return float(BIAS_SHIFTS[max(index - 1, 0)])
