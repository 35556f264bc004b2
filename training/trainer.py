"""Trains a stroke model, from labeled files or a job's drawings to a model file."""

import math
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import torch

from strokewise.common.errors import InputError, StrokewiseError
from strokewise.common.files import write_atomically
from strokewise.inference.device import resolve_device
from strokewise.models.config import Config
from strokewise.models.model_file import Model, PictureModel, move_model, read_model
from strokewise.models.network import Network
from strokewise.sketches.sketch import Sketch
from strokewise.training import objectives
from strokewise.training.calibration import MAX_CALIBRATION_ROWS, calibrate_and_export
from strokewise.training.data.dataset import Dataset, load_dataset, write_dataset
from strokewise.training.data.splits import DataSource, is_for_calibration
from strokewise.training.distillation.teachers import TeacherEnsemble, load_teacher
from strokewise.training.distributed import init_distributed
from strokewise.training.evaluation import metrics
from strokewise.training.loop import recompute_batch_norm_stats, train_stage
from strokewise.training.recipe import Recipe
from strokewise.training.run import TrainingRun, open_run_directory

# Relative time budgets. A Transformer step takes longer than a TCN step.
STAGE_TIME_WEIGHTS = {"augmenter": 1.0, "transformer": 7.0, "tcn": 5.0, "joint": 12.0}

MIN_STEPS_PER_STAGE = 10


def train_stroke_model(
    source: DataSource,
    output_path: Path,
    recipe: Recipe,
    init: Model | None = None,
    minutes: float | None = None,
    teachers: Sequence[Model | PictureModel] = (),
    device: str = "auto",
) -> None:
    """Train every stage, calibrate, and write the model to `output_path`.

    Checkpoints and TensorBoard logs go to `{output_path}.run`, and a repeated call resumes from
    them. Under torchrun every process calls this, and rank 0 writes.

    Args:
        source: The labeled strokes.
        output_path: The model file to write.
        recipe: The training settings.
        init: A model to fine-tune.
        minutes: The time budget, or None for the full schedule.
        teachers: Models to distill from.
        device: `auto`, `cpu` or `cuda[:N]`.

    Raises:
        InputError: If the data is invalid, or `teachers` are given without `schedule.joint`.
        StrokewiseError: If the run directory is unusable, or training diverges.
    """
    start_time = time.monotonic()
    if teachers and not recipe.schedule.joint:
        raise InputError(
            "--teacher requires schedule.joint = true, but the config sets it to false"
        )
    with init_distributed(device) as distributed:
        dataset = load_dataset(source)
        ensemble = TeacherEnsemble(
            [load_teacher(model, dataset.labels, distributed.device) for model in teachers],
            recipe.distillation,
        )
        settings = [_build_training_record(recipe, init, teachers), dataset.fingerprint]
        with open_run_directory(output_path, settings, distributed) as directory:
            if distributed.is_rank_zero:
                sizes_text = (
                    f"{len(dataset.train):,} drawings, {len(dataset.validation):,} to validate"
                )
                print(
                    f"{len(dataset.labels)} classes, {sizes_text}, on {distributed.device}",
                    file=sys.stderr,
                )
            run = TrainingRun(dataset, recipe, directory, distributed)
            if teachers:
                run = replace(run, teacher=ensemble.compute_targets)
            train_and_export(run, output_path, init, minutes, start_time, teachers)


def train_and_export(
    run: TrainingRun[Dataset],
    output_path: Path,
    init: Model | None,
    minutes: float | None,
    start_time: float,
    teachers: Sequence[Model | PictureModel] = (),
) -> None:
    """Train from the run's checkpoints, if any, then calibrate and write `output_path`.

    The budget `minutes` counts from `start_time`, a `time.monotonic()` value. `teachers` are only
    recorded in the model card; `run.teacher` supplies the targets.
    """
    seconds = math.inf if minutes is None else 60 * minutes - (time.monotonic() - start_time)
    seconds -= min(estimate_export_seconds(run.dataset), seconds / 2)
    network = build_network(run.recipe, run.dataset, init)
    train_network(run, network, run.distributed.broadcast_from_rank_zero(seconds))
    if run.distributed.is_rank_zero:
        staging_path = run.directory / "model.safetensors"
        record = _build_training_record(run.recipe, init, teachers) | {"minutes": minutes}
        calibrate_and_export(network, run.dataset, staging_path, run.recipe.accepted, record)
        move_model(staging_path, output_path)


def _build_training_record(
    recipe: Recipe, init: Model | None, teachers: Sequence[Model | PictureModel]
) -> dict[str, object]:
    return {
        "recipe": msgspec.to_builtins(recipe),
        "init": init and init.card.version,
        "teachers": [model.card.version for model in teachers],
    }


def build_network(recipe: Recipe, dataset: Dataset, init: Model | None = None) -> Network:
    """Return a seeded network for the dataset's classes.

    With `init`, copy its weights, including the head rows of the classes that have the same label.
    """
    torch.manual_seed(recipe.seed)
    network = Network(recipe.network, len(dataset.labels))
    if init is None:
        return network
    weights, initial_weights = Network.from_model(init).state_dict(), network.state_dict()
    old_indices = {label: index for index, label in enumerate(init.card.labels)}
    for name in [name for name in weights if name.startswith("fusion.heads.")]:
        if weights[name].ndim > 1:  # drop the outline columns of a few-shot head
            weights[name] = weights[name][:, : recipe.network.embedding_width]
        for index, label in enumerate(dataset.labels):
            if label in old_indices:
                initial_weights[name][index] = weights[name][old_indices[label]]
        weights[name] = initial_weights[name]
    network.load_state_dict(weights)
    return network


def train_network(
    run: TrainingRun[Dataset], network: Network, max_seconds: float = math.inf
) -> None:
    """Train the stages in order, within `max_seconds`. A stage's unused time goes to later ones."""
    network.to(run.distributed.device)
    stages = objectives.list_stages(network.config, run.recipe.schedule.joint)
    for index, stage in enumerate(stages):
        fraction = STAGE_TIME_WEIGHTS[stage] / sum(
            STAGE_TIME_WEIGHTS[name] for name in stages[index:]
        )
        objective = objectives.build_objective(network, stage, run.recipe)
        max_seconds -= train_stage(run, stage, objective, max(max_seconds * fraction, 1e-3)).seconds
        recompute_batch_norm_stats(run, objective)


def compute_total_progress(config: Config, stage: str, stage_progress: float) -> float:
    """Convert the progress within `stage` to the progress over all stages. Both are 0 to 1."""
    stages = objectives.list_stages(config, joint=stage == "joint")
    completed_weight = sum(STAGE_TIME_WEIGHTS[name] for name in stages[: stages.index(stage)])
    return (completed_weight + stage_progress * STAGE_TIME_WEIGHTS[stage]) / sum(
        STAGE_TIME_WEIGHTS[name] for name in stages
    )


def estimate_export_seconds(dataset: Dataset) -> float:
    """Estimate the time that one core takes to calibrate the model and build its engine."""
    return 25 + min(len(dataset.validation), MAX_CALIBRATION_ROWS) / 150


class StepCounter:
    """Fails a job whose time limit ends a stage before `min_steps` optimizer steps.

    The counts are saved in `directory`.
    """

    def __init__(self, directory: Path, min_steps: int) -> None:
        # The suffix makes it a checkpoint, which the job's next attempt restores.
        self._path = directory / "step_counts.checkpoint"
        self._min_steps = min_steps
        content = self._path.read_bytes() if self._path.exists() else b"{}"
        self._counts = Counter(msgspec.json.decode(content, type=dict[str, int]))

    def record_step(self, stage: str, is_last: bool) -> None:
        """Count one step of `stage`.

        Raises:
            StrokewiseError: If `is_last` is true and the stage has had fewer than `min_steps`.
        """
        if self._counts[stage] < self._min_steps:
            self._counts[stage] += 1
            with write_atomically(self._path, durable=False) as file:
                file.write(msgspec.json.encode(dict(self._counts)))
        if is_last and self._counts[stage] < self._min_steps:
            raise StrokewiseError(
                f"--minutes ran out after {self._counts[stage]} of at least {self._min_steps} "
                f"steps of stage {stage}: raise --minutes, or use a worker with more free CPU"
            )


def run_training_job(
    read_drawings: Callable[[], Iterable[tuple[Sketch, bool]]],
    output_path: Path,
    recipe: Recipe,
    init_path: Path | None,
    minutes: float | None,
    start_time: float,
    on_progress: Callable[[str, float], None],
    device: str = "auto",
) -> metrics.AccuracyMetrics:
    """Train on drawings that are already split, and evaluate the model on the held-out ones.

    Args:
        read_drawings: Returns `(sketch, is_held_out)` pairs. It is called twice.
        output_path: The model file to write. Its directory takes the dataset and checkpoints.
        recipe: The training settings.
        init_path: A model file to fine-tune.
        minutes: The time budget, or None for the full schedule.
        start_time: The `time.monotonic()` value that the budget counts from.
        on_progress: Receives the stage's name and the total progress, from 0 to 1.
        device: `auto`, `cpu` or `cuda[:N]`.

    Returns:
        The accuracy on all held-out drawings.

    Raises:
        StrokewiseError: If `minutes` ends a stage too early, or training diverges.
    """
    training_drawings = (
        (sketch, is_held_out)
        for sketch, is_held_out in read_drawings()
        if not is_held_out or is_for_calibration(sketch)
    )
    dataset = write_dataset(output_path.parent, training_drawings)
    step_counter = StepCounter(
        output_path.parent, min(MIN_STEPS_PER_STAGE, recipe.schedule.least_steps)
    )

    def handle_step(stage: str, stage_progress: float) -> None:
        if minutes is not None:
            step_counter.record_step(stage, is_last=stage_progress == 1)
        progress = compute_total_progress(recipe.network, stage, stage_progress)
        on_progress("calibrating" if progress == 1 else stage, progress)

    with init_distributed(resolve_device(device)) as distributed:
        run = TrainingRun(dataset, recipe, output_path.parent, distributed, handle_step)
        train_and_export(
            run, output_path, read_model(init_path) if init_path else None, minutes, start_time
        )
    on_progress("measuring", 1)
    return metrics.measure_held_out_accuracy(output_path, read_drawings(), device)
