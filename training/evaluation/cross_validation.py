"""k-fold cross-validation of stroke and picture recipes.

Each drawing is tested once, by a model that was not trained on it.
"""

import math
import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from strokewise.common.arrays import FloatArray, IndexArray
from strokewise.common.errors import InputError
from strokewise.kernels.fusion import fuse_reference
from strokewise.training.calibration import calibrate_fusion, compute_branch_logits
from strokewise.training.data.dataset import Dataset, load_dataset
from strokewise.training.data.memmap import MemmapDrawings
from strokewise.training.data.splits import DataSource
from strokewise.training.distributed import DistributedContext, init_distributed
from strokewise.training.evaluation.evaluator import Evaluation, compute_ablation_scores
from strokewise.training.evaluation.metrics import MetricsAccumulator, TopKAccuracy
from strokewise.training.pictures.dataset import LabeledImages, PictureDataset, load_picture_dataset
from strokewise.training.pictures.recipe import PictureRecipe
from strokewise.training.pictures.trainer import BackboneEnsemble, pin_backbones, train_backbones
from strokewise.training.recipe import Recipe
from strokewise.training.run import TrainingRun
from strokewise.training.trainer import build_network, train_network

VALIDATION_STRIDE = 8  # one in this many of a fold's non-test drawings is for validation


class _ScoredBatch(NamedTuple):
    """The arguments of `MetricsAccumulator.update`."""

    scores: FloatArray
    classes: IndexArray
    threshold: float
    ablation_scores: dict[str, dict[str, FloatArray]]


def split_fold_indices(
    classes: IndexArray, labels: Sequence[str], fold_count: int, seed: int
) -> Iterator[tuple[IndexArray, IndexArray, IndexArray]]:
    """Yield each fold's training, validation and test row indices, stratified by `classes`.

    Raises:
        InputError: If a class has fewer than `fold_count` drawings.
    """
    class_sizes = np.bincount(classes, minlength=len(labels))
    if class_sizes.min() < fold_count:
        name = labels[int(class_sizes.argmin())]
        raise InputError(
            f"{fold_count} folds need at least {fold_count} drawings per class, "
            f"but {name!r} has {class_sizes.min()}"
        )
    by_class = np.lexsort((np.random.default_rng(seed).random(len(classes)), classes))
    for fold in range(fold_count):
        remaining = np.delete(by_class, np.s_[fold::fold_count])
        validation_positions = np.arange(VALIDATION_STRIDE - 1, len(remaining), VALIDATION_STRIDE)
        # Keep each class's only remaining drawing in the training split.
        validation_positions = validation_positions[
            np.bincount(classes[remaining])[classes[remaining[validation_positions]]] > 1
        ]
        yield (
            np.delete(remaining, validation_positions),
            remaining[validation_positions],
            by_class[fold::fold_count],
        )


def split_stroke_folds(
    full_dataset: Dataset, fold_count: int, seed: int
) -> Iterator[tuple[Dataset, MemmapDrawings]]:
    """Yield each fold's dataset and test drawings, all taken from `full_dataset.train`."""
    for rows in split_fold_indices(
        full_dataset.train.read_classes(), full_dataset.labels, fold_count, seed
    ):
        train, validation, test = map(full_dataset.train.select_rows, rows)
        yield replace(full_dataset, train=train, validation=validation), test


def _cross_validate[Data, Test](
    labels: Sequence[str],
    folds: Iterable[tuple[Data, Test]],
    run_fold: Callable[[Data, Test, Path, DistributedContext, float], Iterator[_ScoredBatch]],
    fold_count: int,
    minutes: float | None,
    device: str,
) -> Evaluation:
    """Pool the scores of all folds.

    `run_fold` trains a model and scores its test split. Its other arguments are a temporary
    checkpoint directory, the distributed context, and the fold's time budget in seconds.
    """
    max_seconds = math.inf if minutes is None else 60 * minutes / fold_count
    accumulator, reports = MetricsAccumulator(labels), []
    with init_distributed(device) as distributed:
        for dataset, test in folds:
            accuracy = TopKAccuracy()
            with tempfile.TemporaryDirectory() as directory:
                for batch in run_fold(dataset, test, Path(directory), distributed, max_seconds):
                    accumulator.update(*batch)
                    accuracy.update(batch.scores, batch.classes)
            reports.append(accuracy.build_report())
    deviation = statistics.stdev(report["top1"] for report in reports)
    report = accumulator.build_report() | {"folds": reports, "top1_deviation": deviation}
    return Evaluation(report, accumulator, [])


def cross_validate_strokes(
    source: DataSource, recipe: Recipe, fold_count: int, minutes: float | None, device: str = "auto"
) -> Evaluation:
    """Train and calibrate a stroke model for each fold, and pool their test scores.

    `minutes` is the training budget of all folds together. No model is saved.
    """

    def run_fold(
        dataset: Dataset,
        test: MemmapDrawings,
        directory: Path,
        distributed: DistributedContext,
        max_seconds: float,
    ) -> Iterator[_ScoredBatch]:
        network = build_network(recipe, dataset)
        train_network(TrainingRun(dataset, recipe, directory, distributed), network, max_seconds)
        result = calibrate_fusion(network, dataset, recipe.accepted)
        for batch, classes in test.iter_batches(1024):
            logits = compute_branch_logits(network, batch)
            scores = fuse_reference(*logits, result.best.rule, result.best.parameters).numpy()
            ablation_scores = compute_ablation_scores(logits, result.by_rule)
            yield _ScoredBatch(scores, classes, result.threshold, ablation_scores)

    full_dataset = load_dataset(source)
    folds = split_stroke_folds(full_dataset, fold_count, recipe.seed)
    return _cross_validate(full_dataset.labels, folds, run_fold, fold_count, minutes, device)


def split_picture_folds(
    full_dataset: PictureDataset, fold_count: int, seed: int
) -> Iterator[tuple[PictureDataset, LabeledImages]]:
    """Yield each fold's dataset and test pictures. Photos are in every fold's training split."""
    for rows in split_fold_indices(
        full_dataset.sketches.classes, full_dataset.labels, fold_count, seed
    ):
        train, validation, test = map(full_dataset.sketches.select_rows, rows)
        yield replace(full_dataset, sketches=train, validation=validation), test


def cross_validate_pictures(
    source: DataSource,
    photo_directory: Path | None,
    recipe: PictureRecipe,
    fold_count: int,
    minutes: float | None,
    device: str = "auto",
) -> Evaluation:
    """Like `cross_validate_strokes`, and also report each backbone and photo variant alone."""
    recipe = pin_backbones(recipe)

    def run_fold(
        dataset: PictureDataset,
        test: LabeledImages,
        directory: Path,
        distributed: DistributedContext,
        max_seconds: float,
    ) -> Iterator[_ScoredBatch]:
        ensemble = train_backbones(dataset, recipe, directory, distributed, max_seconds)
        head = ensemble.fit_head(dataset.train, dataset, recipe.accepted)
        scores = head.compute_scores(ensemble.embed_images(test))
        ablation_scores = _score_picture_ablations(ensemble, dataset, test)
        yield _ScoredBatch(scores, test.classes, head.threshold, ablation_scores)

    full_dataset = load_picture_dataset(source, photo_directory, recipe.photos, recipe.seed)
    folds = split_picture_folds(full_dataset, fold_count, recipe.seed)
    return _cross_validate(full_dataset.labels, folds, run_fold, fold_count, minutes, device)


def _score_picture_ablations(
    ensemble: BackboneEnsemble, dataset: PictureDataset, test: LabeledImages
) -> dict[str, dict[str, FloatArray]]:
    """Return the test scores of heads fitted to one backbone, or to a subset of the photos."""

    def fit_and_score(ensemble: BackboneEnsemble, train: LabeledImages) -> FloatArray:
        return ensemble.fit_head(train, dataset, 1).compute_scores(ensemble.embed_images(test))

    heads = {}
    for member in ensemble.members if len(ensemble.members) > 1 else ():
        state = "fine-tuned" if member[0].tune else "frozen"
        heads[f"{member[0].name} alone, {state}"] = fit_and_score(
            BackboneEnsemble([member]), dataset.train
        )
    mixed_photos = dataset.photos if dataset.mix else {}
    if mixed_photos:
        heads["without photos"] = fit_and_score(ensemble, dataset.sketches)
    for variant, rows in mixed_photos.items() if len(mixed_photos) > 1 else ():
        heads[f"with {variant} photos only"] = fit_and_score(ensemble, dataset.sketches + rows)
    return {"heads": heads}
