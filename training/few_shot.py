"""Few-shot learning: new class heads from a few examples each. Imports no torch.

The heads are fitted by ridge regression on frozen embeddings. The target is 1 for a class's
examples and 0 for all others, so a drawing unlike every example favors no class. The regression's
output for a drawing and a class is called their similarity here. `added_classes` fits the heads
that keep a base model's classes.
"""

from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from strokewise.common.arrays import AnyArray, FloatArray, IndexArray
from strokewise.common.cpu import count_usable_cores
from strokewise.common.errors import InputError, LimitError
from strokewise.inference.cpu_model import CpuModel
from strokewise.inference.cpu_runner import OnnxSession
from strokewise.inference.device import check_device
from strokewise.inference.recognizer import Recognizer
from strokewise.models.config import BRANCHES, OUTLINE_WIDTH
from strokewise.models.model_file import check_model_output, read_model, write_model
from strokewise.sketches.batch import PackedBatch
from strokewise.sketches.labels import require_label
from strokewise.sketches.limits import MAX_EXAMPLE_POINTS, MAX_EXAMPLES
from strokewise.sketches.normalise import pack_sketches
from strokewise.sketches.picture import require_sketch
from strokewise.sketches.sketch import Sketch
from strokewise.training.added_classes import (
    Head,
    compute_rms_norm,
    compute_typical_logit,
    fit_extended_heads,
)
from strokewise.training.class_losses import ClassLoss, print_losses
from strokewise.training.data.augmentation import augment_batch
from strokewise.training.data.splits import hash_strokes
from strokewise.training.few_shot_record import (
    FEW_SHOT_RECORD_KEY,
    FewShotRecord,
    read_few_shot_record,
)
from strokewise.training.recipe import Augmentation

# These constants were tuned on validation drawings of classes that the base model had not seen.
RIDGE_PENALTY = 0.4  # relative to an embedding's squared norm
# The outline features help with symbols, which have a fixed orientation, and hurt with objects that
# do not. Leave-one-out error selects their weight. One example per class gets the last.
OUTLINE_WEIGHTS = (0.15, 0.4, 0.8)
ONE_SHOT_SIMILARITY_SCALE = 0.5  # a new drawing's assumed similarity, relative to the example's
MIN_ACCEPTED_MARGIN_FRACTION = 0.45  # of a typical drawing's margin
# Estimated fractions of a kept class's correct drawings. On validation drawings, classes that lost
# over a third mostly had estimates from 0.1.
MIN_LISTED_LOSS = 0.04
MIN_SERIOUS_LOSS = 0.1

# Each example is represented by the mean embedding of itself and a few augmented copies.
EXAMPLE_AUGMENTATION = Augmentation(
    distortion=1, shuffle=0.5, prefix=0, drop_stroke=0.05, scribbles=0
)
MAX_AUGMENTED_COPIES = 3
MAX_AUGMENTED_POINTS = 12_000  # in total: a large example set needs no copies, and they cost time


class RidgeFit(NamedTuple):
    """The ridge regression of one branch."""

    weights: AnyArray  # [classes, width]
    leave_one_out: AnyArray  # [examples, classes]: leave-one-out similarities


def fit_replacement_heads(
    base: CpuModel, embeddings: list[FloatArray], classes: IndexArray, class_count: int
) -> tuple[list[Head], float]:
    """Fit heads that replace the base model's classes.

    Args:
        base: The base model.
        embeddings: Each branch's embeddings [examples, width].
        classes: Each example's class index.
        class_count: The number of classes in the new model.

    Returns:
        The heads, and the rejection threshold.
    """
    fits, leave_one_out_rows = _fit_branches(embeddings, classes, class_count)
    similarities: AnyArray
    if len(leave_one_out_rows):
        similarities = np.mean([fit.leave_one_out[leave_one_out_rows] for fit in fits], axis=0)
        row_classes = classes[leave_one_out_rows]
    else:
        training_similarities = [
            branch_embeddings @ fit.weights.T
            for branch_embeddings, fit in zip(embeddings, fits, strict=True)
        ]
        similarities = ONE_SHOT_SIMILARITY_SCALE * np.mean(training_similarities, axis=0)
        row_classes = classes
    margins = (
        (similarities[np.arange(len(row_classes)), row_classes] - similarities.mean(1))
        * class_count
        / (class_count - 1)
    )
    typical_margin = max(float(np.median(margins)), 0.1)  # of the true class over the others
    typical_logit = compute_typical_logit(class_count)
    heads = [
        Head(
            fit.weights * np.float32(typical_logit / typical_margin),
            np.zeros(class_count, np.float32),
        )
        for fit in fits
    ]
    threshold_logits = np.eye(1, class_count, dtype=np.float32) * np.float32(
        MIN_ACCEPTED_MARGIN_FRACTION * typical_logit
    )
    feeds = {f"{branch}_logits": threshold_logits for branch in BRANCHES}
    (scores,) = OnnxSession(base.t_norm_graph)(
        feeds | {"calibration": base.model.weights["fusion.calibration"]}
    )
    return heads, float(scores.max())


def _list_losses(fractions: FloatArray, labels: Sequence[str]) -> list[ClassLoss]:
    """Return the base classes likely to lose drawings, worst first.

    `fractions` is the estimate of `fit_extended_heads`, and `labels` are the new model's.
    """
    totals = fractions.sum(1)
    return [
        ClassLoss(
            labels[index],
            labels[fractions[index].argmax()],
            bool(totals[index] >= MIN_SERIOUS_LOSS),
        )
        for index in np.argsort(-totals)
        if totals[index] >= MIN_LISTED_LOSS
    ]


def _fit_branches(
    embeddings: list[FloatArray], classes: IndexArray, class_count: int
) -> tuple[list[RidgeFit], IndexArray]:
    """Return each branch's fit, and the rows of the examples whose class has another example."""
    transformer, tcn = embeddings
    leave_one_out_rows = np.flatnonzero(np.bincount(classes)[classes] > 1)
    targets = (classes[:, None] == np.arange(class_count)).astype(np.float32)
    outline_weights = OUTLINE_WEIGHTS if len(leave_one_out_rows) else OUTLINE_WEIGHTS[-1:]
    candidates = (
        _fit_ridge(tcn, targets, np.full(OUTLINE_WIDTH, weight)) for weight in outline_weights
    )
    best = min(
        candidates, key=lambda fit: np.square(fit.leave_one_out - targets)[leave_one_out_rows].sum()
    )
    return [_fit_ridge(transformer, targets, np.empty(0)), best], leave_one_out_rows


def _fit_ridge(embeddings: FloatArray, targets: FloatArray, outline_scales: AnyArray) -> RidgeFit:
    width = embeddings.shape[1] - len(outline_scales)
    scales = np.append(
        np.full(width, 1 / compute_rms_norm(embeddings[:, :width])), outline_scales
    ).astype(np.float32)
    features = embeddings * scales
    inverse = np.linalg.inv(
        features @ features.T + RIDGE_PENALTY * np.eye(len(embeddings), dtype=np.float32)
    )
    dual_coefficients = inverse @ targets
    return RidgeFit(
        dual_coefficients.T @ features * scales,
        targets - dual_coefficients / inverse.diagonal()[:, None],
    )


def teach(
    examples: Iterable[Sketch],
    out: str | PathLike[str],
    base: str | PathLike[str] | None = None,
    add: bool = False,
    device: str = "auto",
    on_losses: Callable[[list[ClassLoss]], None] = print_losses,
) -> Recognizer:
    """Fit a model to a few labeled examples of each class, and write it to `out`.

    Args:
        examples: Labeled sketches. Those of a validation or test split are skipped.
        out: The model file to write.
        base: The base model's path, bundled name or hub name. The default is the shipped model.
        add: Whether to keep the base model's classes.
        device: The device of the returned recognizer. Fitting always runs on the CPU.
        on_losses: Receives the kept classes that are estimated to lose drawings. The default prints
            them to stderr.

    Returns:
        A recognizer for the new model.

    Raises:
        InputError: If there are no examples, one has no label, the model would have fewer than 2
            classes, or `out` is the base model.
        LimitError: If the examples exceed MAX_EXAMPLES or MAX_EXAMPLE_POINTS.
    """
    check_device(device)
    path = Path(out).absolute()  # a relative `shipped` would load as the bundled model
    check_model_output(Path(out))
    base_model = read_model(base)
    if path.exists() and path.samefile(base_model.path):
        raise InputError(f"{out} is the base model, and would be replaced: choose another output")
    cpu_model = CpuModel.from_model(base_model, count_usable_cores())
    model = fit_few_shot_model(cpu_model, examples, add).model
    write_model(path, model.card, model.weights)
    on_losses(list(read_few_shot_record(model.card).estimated_losses))
    return Recognizer(path, device=device)


def fit_few_shot_model(base: CpuModel, examples: Iterable[Sketch], add: bool) -> CpuModel:
    """Return `base` with heads fitted to `examples`. The arguments and errors are as in `teach`."""
    sketches = _validate_examples(examples)
    example_labels = [str(sketch.label) for sketch in sketches]
    hashes = tuple(map(hash_strokes, sketches))
    return fit_heads(base, pack_sketches(sketches), example_labels, add, hashes)


def fit_heads(
    base: CpuModel,
    batch: PackedBatch,
    example_labels: Sequence[str],
    add: bool,
    hashes: tuple[str, ...] = (),
) -> CpuModel:
    """Return `base` with heads fitted to the sketches of `batch`.

    Args:
        base: The base model.
        batch: The normalized examples.
        example_labels: Each example's label.
        add: Whether to keep the base model's classes.
        hashes: The examples' hashes, for the card to record if they may be held-out drawings.

    Raises:
        InputError: If the model would have fewer than 2 classes.
    """
    kept_labels = base.ranker.labels if add else ()
    labels = (*kept_labels, *sorted(set(example_labels) - set(kept_labels)))
    if len(labels) < 2:
        raise InputError(
            f"a model needs at least 2 classes, but the examples have only {labels[0]!r}: "
            "give examples of another class, or use --add to keep the base model's classes"
        )
    indices = {label: index for index, label in enumerate(labels)}
    classes = np.array([indices[name] for name in example_labels])
    embeddings, card = _embed_examples(base, batch), base.model.card
    threshold, losses = card.threshold, tuple[ClassLoss, ...]()
    if add:
        heads, loss_fractions = fit_extended_heads(base.model, embeddings, classes, len(labels))
        base_record = read_few_shot_record(card)
        hashes += base_record.example_hashes
        losses = (*_list_losses(loss_fractions, labels), *base_record.estimated_losses)
    else:
        heads, threshold = fit_replacement_heads(base, embeddings, classes, len(labels))

    weights: dict[str, AnyArray] = {}
    for branch, (matrix, bias) in zip(BRANCHES, heads, strict=True):
        weights[f"fusion.heads.{branch}.weight"] = np.ascontiguousarray(matrix, np.float16)
        weights[f"fusion.heads.{branch}.bias"] = bias.astype(np.float32)
    few_shot_record = FewShotRecord(
        card.version, len(example_labels), add, hashes, tuple(dict.fromkeys(losses))
    )
    record = card.training | {FEW_SHOT_RECORD_KEY: msgspec.to_builtins(few_shot_record)}
    return base.replace_heads(
        replace(card, labels=labels, threshold=threshold, training=record), weights
    )


def _validate_examples(examples: Iterable[Sketch]) -> list[Sketch]:
    sketches, point_count = [], 0
    for example in examples:
        sketch = require_sketch(example)
        if sketch.split not in (None, "train"):
            continue
        require_label(sketch)
        sketches.append(sketch)
        point_count += len(sketch.points)
        if len(sketches) > MAX_EXAMPLES or point_count > MAX_EXAMPLE_POINTS:
            raise LimitError(
                f"teaching exceeds its limit of {MAX_EXAMPLES:,} examples or "
                f"{MAX_EXAMPLE_POINTS:,} points at {len(sketches):,} examples and {point_count:,} "
                "points: use `strokewise train`, which has no limit"
            )
    if not sketches:
        raise InputError("no examples to teach with: give at least one labeled sketch")
    return sketches


def _embed_examples(base: CpuModel, batch: PackedBatch) -> list[FloatArray]:
    """Return each branch's embeddings [examples, width]. The TCN's include the outline features."""
    rng = np.random.default_rng(0)
    copy_count = min(MAX_AUGMENTED_COPIES, MAX_AUGMENTED_POINTS // len(batch.points))
    views = PackedBatch.concatenate(
        [batch, *(augment_batch(batch, EXAMPLE_AUGMENTATION, rng) for _ in range(copy_count))]
    )
    embeddings = base.runner.copy_with_outline().compute_embeddings(views)
    return [
        branch_embeddings.reshape(copy_count + 1, len(batch), -1).mean(0)
        for branch_embeddings in embeddings
    ]
