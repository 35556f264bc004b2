"""A training run: the context that its stages share, and its locked directory."""

import re
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, cast

import msgspec
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from strokewise.common.errors import StrokewiseError
from strokewise.models.layout import Layout
from strokewise.models.model_file import check_model_output
from strokewise.training.data.dataset import Dataset
from strokewise.training.data.loader import (
    BatchSource,
    StrokeBatchSource,
)
from strokewise.training.distributed import DistributedContext
from strokewise.training.recipe import Recipe

MARKER_FILE_NAME = ".strokewise-run"
SETTINGS_FILE_NAME = "settings.json"
EVENT_FILE_GLOB = "*/events.out.tfevents.*"


@contextmanager
def open_run_directory(
    output_path: Path, settings: object, distributed: DistributedContext
) -> Iterator[Path]:
    """Lock and yield the directory `{output_path}.run`. Delete its checkpoints on success.

    Raises:
        InputError: If `output_path` must not be replaced with a model.
        StrokewiseError: As `lock_run_directory` does.
    """
    check_model_output(output_path)
    directory = output_path.with_name(f"{output_path.name}.run")
    with lock_run_directory(directory, settings, distributed):
        yield directory
        if distributed.is_rank_zero:
            for path in (*directory.glob("*.checkpoint"), *directory.glob(".*.part")):
                path.unlink()


@contextmanager
def lock_run_directory(
    directory: Path, settings: object, distributed: DistributedContext
) -> Iterator[None]:
    """Create and lock `directory` on rank 0, and check that its checkpoints match `settings`.

    Args:
        directory: The run directory. Without checkpoints, its old TensorBoard logs are deleted.
        settings: A JSON-serializable value that identifies the run's recipe and data.
        distributed: Other ranks than 0 do nothing.

    Raises:
        StrokewiseError: If another process holds the lock, the checkpoints have other settings, or
            the run would replace a user's file.
    """
    if not distributed.is_rank_zero:
        yield
        return
    directory.mkdir(parents=True, exist_ok=True)
    _mark_directory(directory)
    try:
        lock = FileLock(directory / ".strokewise.lock").acquire(blocking=False)
    except Timeout:
        raise StrokewiseError(
            f"{directory} is locked by another process that is training this model: "
            "wait for it, or choose another --out"
        ) from None
    with lock:
        settings_path = directory / SETTINGS_FILE_NAME
        encoded_settings = msgspec.json.encode(settings)
        if not any(directory.rglob("*.checkpoint")):
            for event_file in directory.glob(EVENT_FILE_GLOB):
                event_file.unlink()
            settings_path.write_bytes(encoded_settings)
        elif not settings_path.exists() or settings_path.read_bytes() != encoded_settings:
            raise StrokewiseError(
                f"{directory} holds an unfinished run with other data or settings: repeat its "
                "command to resume it, with the release that started it, or delete the directory "
                "to start again"
            )
        yield


def _mark_directory(directory: Path) -> None:
    """Mark `directory` as a run directory, unless a run would replace a user's file in it."""
    if not ((directory / MARKER_FILE_NAME).exists() or _has_run_settings(directory)):
        for pattern in (SETTINGS_FILE_NAME, EVENT_FILE_GLOB, "**/*.checkpoint"):
            if path := next(directory.glob(pattern), None):
                raise StrokewiseError(
                    f"{directory} holds {path.relative_to(directory)}, which strokewise did not "
                    "write and this run would replace: move it, or choose another --out"
                )
    (directory / MARKER_FILE_NAME).touch()


def _has_run_settings(directory: Path) -> bool:
    """Recognize a run directory of 0.3.0 or earlier, which has no marker file."""
    try:
        content = (directory / SETTINGS_FILE_NAME).read_bytes()
        _, fingerprint = msgspec.json.decode(content, type=tuple[dict[str, object], str])
    except (OSError, msgspec.DecodeError):
        return False
    return re.fullmatch("([0-9a-f]{16})+", fingerprint) is not None


class SplitDataset(Protocol):
    """A stroke `Dataset`, or any other dataset that implements `BatchSource` itself."""

    @property
    def train(self) -> Sized:
        """The training split."""

    @property
    def validation(self) -> Sized:
        """The validation split."""


@dataclass(frozen=True)
class TrainingRun[Data: SplitDataset]:
    """What the stages of one run share. `directory` holds checkpoints and TensorBoard logs."""

    dataset: Data
    recipe: Recipe
    directory: Path
    distributed: DistributedContext
    # Called after every step with the stage's name and its progress, from 0 to 1.
    on_step: Callable[[str, float], None] = lambda stage, progress: None
    # Replaces a training batch's class indices with target probabilities.
    teacher: Callable[[Layout[Tensor], Tensor], Tensor] | None = None
    # Both apply only with fixed shapes. `record_batch` receives each step's progress, layout array
    # and targets. `replay_batch` maps the progress and a seed to a layout array and targets, and
    # replaces the dataset.
    record_batch: Callable[[float, Tensor, Tensor], None] | None = None
    replay_batch: Callable[[float, int], tuple[Tensor, Tensor]] | None = None
    lr_scales: Mapping[Tensor, float] | None = None  # learning rate multipliers, by parameter

    @cached_property
    def batch_source(self) -> BatchSource:
        """The source of the dataset's training and validation batches."""
        if not isinstance(self.dataset, Dataset):
            return cast(BatchSource, self.dataset)
        dataset = replace(self.dataset, balance_classes=self.recipe.schedule.balance_classes)
        return StrokeBatchSource(dataset, self.distributed.is_cuda)

    def autocast(self) -> AbstractContextManager[Any]:
        """Return bfloat16 autocast, enabled if the precision is `auto` and the device has it."""
        is_enabled = self.recipe.schedule.precision == "auto" and self.distributed.has_bfloat16
        return torch.autocast(self.distributed.device.type, torch.bfloat16, is_enabled)
