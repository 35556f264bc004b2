"""The two-teacher recipe: from labeled strokes to a large, a default and a small model."""

import math
import multiprocessing
import sys
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from strokewise.common.arrays import AnyArray
from strokewise.common.errors import InputError
from strokewise.models.device_layout import make_device_layout
from strokewise.models.hub import pin_revision
from strokewise.models.model_file import Backbone, check_model_output, move_model
from strokewise.models.network import Network
from strokewise.training import calibration, objectives
from strokewise.training.calibration import calibrate_and_export
from strokewise.training.data.dataset import Dataset, load_dataset
from strokewise.training.data.splits import DataSource
from strokewise.training.distillation.sketch_embedder import SketchEmbedder
from strokewise.training.distillation.stages import (
    STAGE_TIME_FRACTIONS,
    STUDENTS,
    build_stage_recipes,
)
from strokewise.training.distillation.teachers import Teacher, TeacherEnsemble, make_stroke_teacher
from strokewise.training.distillation.transfer_set import TransferSet
from strokewise.training.distributed import init_distributed
from strokewise.training.loop import VALIDATION_BATCH_SIZE, recompute_batch_norm_stats, train_stage
from strokewise.training.recipe import Recipe
from strokewise.training.run import TrainingRun, open_run_directory
from strokewise.training.trainer import build_network, estimate_export_seconds

# The backbone's learning rate, relative to the new head's, at its first and its last layer.
BACKBONE_LR_SCALES = (0.01, 0.125)
BACKBONE_LR_LEVEL_COUNT = 12
EXPORT_THREAD_COUNT = 4


def run_distillation(
    source: DataSource,
    output_directory: Path,
    backbone: Backbone,
    config: Path | None = None,
    minutes: float | None = None,
    device: str = "auto",
) -> list[Path]:
    """Train a picture teacher and a stroke teacher, and distill each of STUDENTS from both.

    Args:
        source: The labeled strokes.
        output_directory: Receives a model file for each student, and the checkpoints.
        backbone: The pretrained network that the picture teacher is fine-tuned from.
        config: A TOML file whose settings override those of every stage.
        minutes: The time budget. Each stage is shortened to fit its fraction of what remains.
        device: `auto`, `cpu` or `cuda[:N]`.

    Returns:
        The paths of the model files.

    Raises:
        InputError: If the data or `config` is invalid, or torchrun started several processes.
    """
    deadline = time.monotonic() + (math.inf if minutes is None else 60 * minutes)
    recipes, backbone = build_stage_recipes(config), pin_revision(backbone)
    paths = {name: output_directory / f"{name}.safetensors" for name in STUDENTS}
    for path in paths.values():
        check_model_output(path)
    with init_distributed(device) as distributed:
        if distributed.world_size > 1:
            raise InputError(
                f"distill runs in 1 process, not {distributed.world_size}: use train --teacher"
            )
        dataset = load_dataset(source)
        if minutes is not None:
            deadline -= min(estimate_export_seconds(dataset), 30 * minutes)
        settings = [recipes, backbone, dataset.fingerprint]
        with (
            open_run_directory(
                output_directory / "distill", settings, distributed
            ) as run_directory,
            # Calibration uses only the CPU, so it overlaps the next student's training.
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor,
        ):
            pipeline = _Pipeline(
                TrainingRun(dataset, Recipe(), run_directory, distributed), recipes, deadline
            )
            pipeline.train_teachers(backbone)
            futures = []
            for name, path in paths.items():
                weights = pipeline.train_student(name).export_weights()
                record = {
                    "recipe": recipes[name],
                    "teachers": {"backbone": backbone, "validation_top1": pipeline.teacher_top1},
                    "drawings_seen": pipeline.drawings_seen,
                    "minutes": minutes,
                }
                arguments = source, recipes[name], weights, msgspec.to_builtins(record)
                futures.append(executor.submit(_export_student, *arguments, run_directory, path))
            for future in futures:
                future.result()
    return list(paths.values())


class _Pipeline:
    """The stages of one run, and what each passes to the next."""

    def __init__(
        self, run: TrainingRun[Dataset], recipes: Mapping[str, Recipe], deadline: float
    ) -> None:
        self._run, self._recipes, self._deadline = run, recipes, deadline
        self._transfer_set = TransferSet()
        self.drawings_seen: dict[str, int] = {}
        self.teacher_top1: dict[str, float] = {}

    def train_teachers(self, backbone: Backbone) -> None:
        """Train the picture teacher and the stroke teacher, and record their validation top-1."""
        picture_teacher = self._train_picture_teacher(backbone)
        network = build_network(self._recipes["stroke-teacher"], self._run.dataset)
        self._train_network("stroke-teacher", network, self._run)
        self._stroke_weights = {
            name: tensor.clone() for name, tensor in network.state_dict().items()
        }
        network.fusion.calibration[2] = 0.5  # the T-norm is near a product: take its square root
        stroke_teacher = make_stroke_teacher(network, self._run.distributed.device)
        settings = self._recipes[STUDENTS[0]].distillation
        self._ensemble = TeacherEnsemble([picture_teacher, stroke_teacher], settings)
        for name, ensemble in {
            "picture": TeacherEnsemble([picture_teacher], settings),
            "stroke": TeacherEnsemble([stroke_teacher], settings),
            "both": self._ensemble,
        }.items():
            if len(self._run.dataset.validation):
                self.teacher_top1[name] = _measure_top1(ensemble, self._run)
                print(f"{name}: validation top1 {self.teacher_top1[name]:.4f}", file=sys.stderr)

    def train_student(self, name: str) -> Network:
        """Train the student `name`, and return its network.

        The first student is initialized from the stroke teacher. Later ones replay its batches.
        """
        network = build_network(self._recipes[name], self._run.dataset)
        if name == STUDENTS[0]:
            network.load_state_dict(self._stroke_weights)
        if self._transfer_set.is_complete:
            run = replace(self._run, replay_batch=self._transfer_set.sample_batch)
        else:
            teacher, record_batch = self._ensemble.compute_targets, self._transfer_set.add_batch
            run = replace(self._run, teacher=teacher, record_batch=record_batch)
        self._train_network(name, network, run)
        return network

    def _train_picture_teacher(self, backbone: Backbone) -> Teacher:
        dataset, recipe = self._run.dataset, self._recipes["picture-teacher"]
        torch.manual_seed(recipe.seed)
        embedder = SketchEmbedder(backbone)
        with torch.no_grad():
            width = embedder(make_device_layout(dataset.train.take(np.arange(1))[0])).shape[1]
        head = nn.Linear(width, len(dataset.labels))
        nn.init.zeros_(head.weight)  # so that the first gradients do not disturb the backbone
        embed = nn.Sequential(embedder, nn.BatchNorm1d(width, eps=1e-7, affine=False))
        objective = objectives.ClassificationObjective(embed, head, recipe)
        if self._run.distributed.is_cuda:
            embedder.compile_blocks()
        run = replace(self._run, lr_scales=_compute_lr_scales(embedder))
        self._train_stage("picture-teacher", objective, run)
        return objective.requires_grad_(False).compute_logits

    def _train_network(self, stage: str, network: Network, run: TrainingRun[Dataset]) -> None:
        self._train_stage(
            stage, objectives.build_objective(network, "joint", self._recipes[stage]), run
        )

    def _train_stage(self, stage: str, objective: nn.Module, run: TrainingRun[Dataset]) -> None:
        fractions = list(STAGE_TIME_FRACTIONS.values())[list(STAGE_TIME_FRACTIONS).index(stage) :]
        seconds = (self._deadline - time.monotonic()) * fractions[0] / sum(fractions)
        run = replace(run, recipe=self._recipes[stage])
        self.drawings_seen[stage] = train_stage(run, stage, objective, max(seconds, 1e-3)).drawings
        recompute_batch_norm_stats(run, objective)


def _compute_lr_scales(backbone: nn.Module) -> dict[Tensor, float]:
    """Layer-wise decay, by each parameter's depth in the backbone's list of parameters."""
    parameters = list(backbone.parameters())
    sizes = np.cumsum([parameter.numel() for parameter in parameters])
    levels = np.geomspace(*BACKBONE_LR_SCALES, BACKBONE_LR_LEVEL_COUNT)
    scales = levels[(sizes - 1) * BACKBONE_LR_LEVEL_COUNT // sizes[-1]]
    return dict(zip(parameters, scales.tolist(), strict=True))


def _measure_top1(ensemble: TeacherEnsemble, run: TrainingRun[Dataset]) -> float:
    batch, classes = calibration.sample_drawings(
        run.dataset.validation, calibration.MAX_CALIBRATION_ROWS
    )
    groups = np.array_split(np.arange(len(batch)), math.ceil(len(batch) / VALIDATION_BATCH_SIZE))
    with torch.compiler.set_stance("force_eager"):
        logits = [
            ensemble.compute_logits(make_device_layout(batch.take(group), run.distributed.device))
            for group in groups
        ]
    return float(np.mean(torch.cat(logits).argmax(1).numpy(force=True) == classes))


def _export_student(
    source: DataSource,
    recipe: Recipe,
    weights: dict[str, AnyArray],
    record: dict[str, Any],
    run_directory: Path,
    path: Path,
) -> None:
    torch.set_num_threads(min(torch.get_num_threads(), EXPORT_THREAD_COUNT))
    dataset = load_dataset(source)
    network = build_network(recipe, dataset)
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    calibrate_and_export(network, dataset, run_directory / path.name, recipe.accepted, record)
    move_model(run_directory / path.name, path)
