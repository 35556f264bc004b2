"""Batches with their teachers' targets, so that later students need not run the teachers."""

import random

from torch import Tensor

from strokewise.training.optimizers import AUGMENTATION_ANNEAL_FRACTION

MAX_PHASE_BYTES = 10 << 30  # on the device
ANNEALING_PHASE_COUNT = 2


class TransferSet:
    """Holds fixed-shape batches by phase of the schedule, since the augmentation anneals."""

    def __init__(self) -> None:
        self._phases: list[list[tuple[Tensor, Tensor]]] = [
            [] for _ in range(1 + ANNEALING_PHASE_COUNT)
        ]

    @property
    def is_complete(self) -> bool:
        """Whether every phase has a batch. After a resume, earlier phases may be empty."""
        return all(self._phases)

    def add_batch(self, progress: float, layout: Tensor, targets: Tensor) -> None:
        """Store copies of a batch from `progress`, unless its phase holds MAX_PHASE_BYTES."""
        batches = self._get_phase(progress)
        if len(batches) * (layout.nbytes + targets.nbytes) < MAX_PHASE_BYTES:
            batches.append((layout.clone(), targets.clone()))

    def sample_batch(self, progress: float, seed: int) -> tuple[Tensor, Tensor]:
        """Return the layout and targets of a random batch from the phase of `progress`."""
        return random.Random(seed).choice(self._get_phase(progress))

    def _get_phase(self, progress: float) -> list[tuple[Tensor, Tensor]]:
        phases_left = int((1 - progress) / AUGMENTATION_ANNEAL_FRACTION * ANNEALING_PHASE_COUNT)
        return self._phases[min(phases_left, ANNEALING_PHASE_COUNT)]
