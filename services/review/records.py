"""A review's findings and the decisions on them. ingestion.proto documents the fields."""

from dataclasses import dataclass
from typing import Literal

Action = Literal["keep", "relabel", "delete"]

MAX_FINDINGS = 10_000  # of each kind
MAX_DECISIONS = 2 * MAX_FINDINGS


@dataclass(frozen=True, slots=True)
class Finding:
    """A drawing that may have a wrong label, be a near-duplicate, or both."""

    number: int
    key: str
    label: str
    suggested_label: str = ""
    confidence: float = 0.0
    duplicate_of: int = 0
    similarity: float = 0.0


@dataclass(frozen=True)
class Review:
    """The likely wrong labels, most likely first, and the other near-duplicates, closest first."""

    drawing_count: int
    wrong_labels: list[Finding]
    duplicates: list[Finding]


@dataclass(frozen=True, slots=True)
class Decision:
    """What to do with the drawing of a `Finding`. `label` is the new label of a `relabel`."""

    number: int
    key: str
    action: Action
    label: str = ""
    duplicate_of: int = 0


@dataclass(frozen=True)
class DecisionCounts:
    """The number of decisions with each outcome."""

    kept: int = 0
    relabelled: int = 0
    merged: int = 0
    deleted: int = 0
    unchanged: int = 0
