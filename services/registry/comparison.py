"""Measures and compares models, on stored drawings that they were not fitted to."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from strokewise.common.errors import DeviceError, ModelError
from strokewise.models.model_file import ModelCard, read_card
from strokewise.services.errors import PreconditionError
from strokewise.services.records import Selection
from strokewise.services.registry.backends import LiveModel
from strokewise.services.registry.model_manager import ModelManager
from strokewise.services.store import datasets, jobs, models
from strokewise.services.store.database import Database
from strokewise.sketches.batch import group_drawings
from strokewise.sketches.normalise import pack_sketches
from strokewise.sketches.sketch import Sketch
from strokewise.training.class_losses import ClassLoss, measure_losses
from strokewise.training.data.splits import hash_strokes, is_for_calibration
from strokewise.training.evaluation.metrics import AccuracyMetrics
from strokewise.training.few_shot_record import read_few_shot_record
from strokewise.training.model_comparison import ModelComparison, Predictions, compare_predictions

# A larger data set is subsampled to this many drawings.
MAX_COMPARED_DRAWINGS = 20_000
MAX_SAMPLE_DRAWINGS = 256_000  # of which MAX_COMPARED_DRAWINGS are held out and calibrate nothing
# With this many drawings that the live model gets right, a class's measured loss replaces the
# estimate from teaching.
MIN_DRAWINGS_TO_MEASURE = 5


@dataclass(frozen=True)
class Comparison:
    """The correct counts of two models on the same drawings, and the candidate's class losses."""

    drawing_count: int
    candidate_correct_count: int
    live_correct_count: int
    losses: list[ClassLoss]  # the serious ones first


def compare_models(
    database: Database,
    dataset: str,
    candidate: LiveModel,
    candidate_card: ModelCard,
    live: LiveModel,
    live_card: ModelCard,
) -> Comparison:
    """Runs `candidate` and `live` on the held-out drawings of `dataset`, for a promotion.

    Drawings that calibrated or taught either model are excluded. A class with under
    `MIN_DRAWINGS_TO_MEASURE` correct drawings also gets the candidate's estimated loss, if any.

    Raises:
        NotFoundError: `dataset` does not exist.
    """
    after = _find_last_calibration_row(database, dataset, candidate_card)
    sketches = _read_drawings(database, dataset, [candidate_card, live_card], after)
    expected, predictions = _predict_labels(sketches, [candidate, live])
    candidate_predictions, live_predictions = (model.list_best_labels() for model in predictions)
    candidate_correct, live_correct = (
        Counter(
            label
            for label, prediction in zip(expected, best_labels, strict=True)
            if label == prediction
        )
        for best_labels in (candidate_predictions, live_predictions)
    )
    live_labels = set(live_card.labels)
    losses = measure_losses(expected, live_predictions, candidate_predictions, live_labels)
    live_losses = read_few_shot_record(live_card).estimated_losses
    losses += (
        loss
        for loss in read_few_shot_record(candidate_card).estimated_losses
        if loss not in live_losses
        and loss.label in live_labels
        and live_correct[loss.label] < MIN_DRAWINGS_TO_MEASURE
    )
    losses.sort(key=lambda loss: not loss.is_serious)
    return Comparison(len(expected), candidate_correct.total(), live_correct.total(), losses)


def compare_stored_models(
    manager: ModelManager, first: str, second: str, dataset: str, all_drawings: bool = False
) -> ModelComparison:
    """Implements `CompareModels`, which training.proto documents with its arguments.

    Raises:
        NotFoundError: A model or the data set does not exist.
        PreconditionError: A model does not load, or there is no drawing to compare on.
    """
    database, names = manager.registry.database, (first, second)
    versions = list(map(manager.registry.resolve_stored_version, names))
    expected, predictions = _run_stored_models(manager, versions, dataset, all_drawings)
    comparison = compare_predictions(expected, *predictions)
    for name, accuracy in zip(names, (comparison.first, comparison.second), strict=True):
        if name == accuracy.version and not all_drawings:
            metrics = AccuracyMetrics(len(expected), accuracy.top1.value, accuracy.top5.value)
            models.record_metrics(database, name, dataset, metrics)
    return comparison


def load_or_refuse(manager: ModelManager, version: str) -> LiveModel:
    """Returns the model `version`, or raises `PreconditionError` if it does not load."""
    try:
        return manager.load_model(version)
    except (ModelError, DeviceError) as error:
        raise PreconditionError(f"model {version} does not load: {error}") from None


def describe_missing_drawings(dataset: str) -> str:
    """Returns the start of the error message for a data set with nothing to compare on."""
    return (
        f"{dataset!r} has no held-out drawing to compare the models on, other than those that "
        "may have calibrated or taught them: ingest more"
    )


def _run_stored_models(
    manager: ModelManager, versions: Sequence[str], dataset: str, all_drawings: bool
) -> tuple[list[str], list[Predictions]]:
    database = manager.registry.database
    cards = [read_card(manager.registry.get_file(version)) for version in versions]
    after = max(_find_last_calibration_row(database, dataset, card) for card in cards)
    sketches = _read_drawings(database, dataset, cards, after, all_drawings)
    expected, predictions = _predict_labels(
        sketches, [load_or_refuse(manager, version) for version in versions]
    )
    if not expected:
        raise PreconditionError(
            f"{dataset!r} has no drawing other than the models' taught examples: ingest more"
            if all_drawings
            else f"{describe_missing_drawings(dataset)}, or use `models compare --all`"
        )
    return expected, [
        replace(model, external_ancestor=models.find_external_ancestor(database, model.version))
        for model in predictions
    ]


def _predict_labels(
    sketches: Iterator[Sketch], loaded_models: Sequence[LiveModel]
) -> tuple[list[str], list[Predictions]]:
    """Returns each sketch's label, and each model's predictions. A repeated model runs once."""
    expected: list[str] = []
    top_labels: dict[LiveModel, list[list[str]]] = {model: [] for model in loaded_models}
    for group in group_drawings(sketches, 32, 100_000):  # small batches keep clients' latency low
        batch = pack_sketches(group)
        expected += (str(sketch.label) for sketch in group)
        for model, rows in top_labels.items():
            answers = model.ranker.rank_scores(
                model.compute_scores(batch), model.ranker.build_query(5)
            )
            rows += ([prediction.label for prediction in answer] for answer in answers)
    return expected, [
        Predictions(model.version, model.ranker.labels, top_labels[model])
        for model in loaded_models
    ]


def _read_drawings(
    database: Database,
    dataset: str,
    cards: Sequence[ModelCard],
    after: int,
    all_drawings: bool = False,
) -> Iterator[Sketch]:
    """Returns a sample of the drawings that taught none of the models of `cards`.

    Without `all_drawings`, they are held out, calibrate no job, and have numbers above `after`.
    """
    drawing_count = sum(datasets.count_by_label(database, dataset).values())
    if all_drawings:
        step = drawing_count // MAX_COMPARED_DRAWINGS + 1
        pages = partial(datasets.list_drawings, database, dataset, Selection())
        drawings = (row for row in datasets.iterate_drawings(pages) if row.number % step == 0)
    else:
        step = drawing_count // MAX_SAMPLE_DRAWINGS + 1
        pages = partial(datasets.list_held_out_drawings, database, dataset, step)
        drawings = (
            row
            for row in datasets.iterate_drawings(pages, after)
            if not is_for_calibration(row.sketch)
        )
    example_hashes = {key for card in cards for key in read_few_shot_record(card).example_hashes}
    return (row.sketch for row in drawings if hash_strokes(row.sketch) not in example_hashes)


def _find_last_calibration_row(database: Database, dataset: str, card: ModelCard) -> int:
    """Returns the last drawing number that a job of release 0.3.0 calibrated on, or else 0.

    Those jobs calibrated on every held-out drawing of their snapshot. Numbers only increase, so the
    remaining ones come first in the data set.
    """
    spec = jobs.find_job_spec(database, card.version)
    if spec and spec.recipe and spec.dataset == dataset:
        held_out_count = models.get_model(database, card.version).held_out
        if held_out_count == card.training.get("validation_drawings"):
            return datasets.find_held_out_number(database, dataset, held_out_count)
    return 0
