"""The records that the store keeps and `Client` returns, named as in the gRPC messages."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypedDict

from strokewise.sketches.sketch import Sketch

JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]
UNFINISHED_STATES: tuple[JobState, ...] = ("queued", "running")


@dataclass(frozen=True, slots=True)
class StoredDrawing:
    """A drawing in a data set. `number` identifies it, and `held_out` excludes it from training."""

    number: int
    sketch: Sketch
    held_out: bool


class Selection(TypedDict, total=False):
    """A filter that matches the drawings that meet every condition given."""

    numbers: Sequence[int]
    id: str
    writer: str
    label: str


@dataclass(frozen=True)
class Receipt:
    """The counts of ingested drawings so far, by outcome. Those added are durable."""

    added: int = 0
    duplicates: int = 0
    rejected: int = 0


@dataclass(frozen=True)
class Job:
    """A snapshot of a training job. training.proto documents the fields."""

    number: int
    dataset: str
    state: JobState
    drawings: int
    stage: str
    progress: float
    attempts: int
    model_version: str
    error: str
    create_time: datetime

    @property
    def is_finished(self) -> bool:
        """Whether the job has succeeded, failed or been cancelled."""
        return self.state not in UNFINISHED_STATES


@dataclass(frozen=True)
class StoredModel:
    """The metadata of a model in the store. training.proto documents the fields."""

    version: str
    label_count: int
    dataset: str
    held_out: int
    top1: float | None
    top5: float | None
    create_time: datetime
