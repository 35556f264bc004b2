"""Samples, augments and loads training batches.

A step's batch depends only on the seed and the step. So a run resumes exactly, all ranks agree on
the batch, and no permutation is held in memory.
"""

import gc
import math
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from strokewise.common.arrays import IndexArray
from strokewise.inference.chunking import MIN_POINTS_PER_SKETCH
from strokewise.models.device_layout import make_device_layout
from strokewise.models.layout import Layout
from strokewise.sketches.batch import PackedBatch
from strokewise.training.data.augmentation import augment_batch, generate_random_walks, mix_strokes
from strokewise.training.data.dataset import Dataset
from strokewise.training.recipe import Augmentation

# Microbatch limits, which bound activation memory. A batch of long sketches takes several passes.
MAX_MICROBATCH_POINTS = 32_000
MAX_MICROBATCH_ATTENTION_PAIRS = 8_000_000
MAX_GPU_MICROBATCH_POINTS = 128_000  # the GPU kernels do not materialize attention pairs

NO_CLASS = -1
FEISTEL_ROUND_COUNT = 4
SAME_CLASS_PROBABILITY = 0.8  # that a mixing partner has the sketch's class


class TrainingBatchSource(Protocol):
    """Samples training batches, whose type is opaque to the training loop."""

    def sample_training_batch(
        self, batch_size: int, step: int, seed: tuple[int, int], augmentation: Augmentation
    ) -> tuple[Any, IndexArray]:
        """Return the augmented batch of `step` and its class indices, deterministically."""


class BatchSource(TrainingBatchSource, Protocol):
    """Also loads validation batches, and converts batches to model inputs."""

    def load_validation_batch(self, rows: IndexArray) -> tuple[Any, IndexArray]:
        """Return the validation drawings at `rows`, unaugmented, and their class indices."""

    def split_microbatches(self, batch: Any, rows: IndexArray) -> Iterator[IndexArray]:
        """Partition `rows` of `batch` into microbatches that each fit in memory."""

    def prepare_inputs(self, batch: Any, rows: IndexArray, device: torch.device) -> Any:
        """Return the model input for `rows` of `batch`, on `device`."""


BatchRequest = tuple[int, int, tuple[int, int], Augmentation]  # `sample_training_batch`'s arguments


def load_batches(
    source: TrainingBatchSource, requests: Iterable[BatchRequest], worker_count: int
) -> Iterator[tuple[Any, IndexArray]]:
    """Return an iterator of each request's batch and class indices, in order.

    `worker_count` forked processes prefetch them. With 0, the caller's process makes each on
    demand.
    """
    if worker_count:
        gc.collect()  # a forked process aborts if it collects its parent's unreachable CUDA objects
    return iter(
        data.DataLoader(
            _RequestDataset(source),
            None,
            sampler=requests,
            num_workers=worker_count,
            collate_fn=_collate_identity,
            # Other start methods would copy the memory-mapped drawings into each worker.
            multiprocessing_context="fork" if worker_count else None,
        )
    )


@dataclass(frozen=True)
class _RequestDataset(data.Dataset[tuple[Any, IndexArray]]):
    batch_source: TrainingBatchSource

    def __getitem__(self, request: BatchRequest) -> tuple[Any, IndexArray]:
        return self.batch_source.sample_training_batch(*request)


def _collate_identity(batch: Any) -> Any:
    return batch


@dataclass(frozen=True)
class StrokeBatchSource:
    """The `BatchSource` of a stroke dataset. `is_cuda` selects the GPU's microbatch limit."""

    dataset: Dataset
    is_cuda: bool = False

    def sample_training_batch(
        self, batch_size: int, step: int, seed: tuple[int, int], augmentation: Augmentation
    ) -> tuple[PackedBatch, IndexArray]:
        return sample_training_batch(self.dataset, batch_size, step, seed, augmentation)

    def load_validation_batch(self, rows: IndexArray) -> tuple[PackedBatch, IndexArray]:
        return self.dataset.validation.take(rows)

    def split_microbatches(self, batch: PackedBatch, rows: IndexArray) -> Iterator[IndexArray]:
        lengths = np.maximum(batch.lengths[rows], MIN_POINTS_PER_SKETCH)
        attention_pair_count = np.square(lengths).sum()
        cpu_load = max(
            lengths.sum() / MAX_MICROBATCH_POINTS,
            attention_pair_count / MAX_MICROBATCH_ATTENTION_PAIRS,
        )
        microbatch_count = math.ceil(
            lengths.sum() / MAX_GPU_MICROBATCH_POINTS if self.is_cuda else cpu_load
        )
        return (rows[start::microbatch_count] for start in range(microbatch_count))

    def prepare_inputs(
        self, batch: PackedBatch, rows: IndexArray, device: torch.device
    ) -> Layout[Tensor]:
        return make_device_layout(batch.take(rows), device)


def derive_stage_seed(seed: int, stage: str) -> tuple[int, int]:
    """Return a seed for `stage`, so that each branch sees the drawings in a different order."""
    return seed, zlib.crc32(stage.encode())


def sample_training_batch(
    dataset: Dataset, batch_size: int, step: int, seed: tuple[int, int], augmentation: Augmentation
) -> tuple[PackedBatch, IndexArray]:
    """Return the augmented batch of `step` and its class indices.

    The batch ends with any drawings of excluded classes and random walks, whose class is NO_CLASS.
    """
    drawings, excluded = dataset.train, dataset.excluded
    rng = np.random.default_rng([*seed, step])
    if dataset.balance_classes:
        present_classes = np.flatnonzero(np.diff(dataset.rows_by_class[1]))
        rows = _sample_rows(dataset, rng.choice(present_classes, batch_size), rng)
    else:
        rows = compute_step_indices(len(drawings), batch_size, step, seed)
    random_walk_count = min(rng.binomial(batch_size, augmentation.scribbles), batch_size - 1)
    excluded_count = (
        min(rng.binomial(batch_size, augmentation.strangers), batch_size - 1 - random_walk_count)
        if len(excluded)
        else 0
    )
    batch, classes = drawings.take(rows[: batch_size - random_walk_count - excluded_count])
    if augmentation.mix:
        batch = _mix_with_partners(dataset, batch, classes, augmentation.mix, rng)
    if excluded_count:
        batch = PackedBatch.concatenate(
            [batch, excluded.take(rng.integers(len(excluded), size=excluded_count))[0]]
        )
    batch = PackedBatch.concatenate(
        [augment_batch(batch, augmentation, rng), generate_random_walks(random_walk_count, rng)]
    )
    return batch, np.append(classes, np.full(excluded_count + random_walk_count, NO_CLASS))


def _sample_rows(dataset: Dataset, classes: IndexArray, rng: np.random.Generator) -> IndexArray:
    """Return a random training row of each of `classes`."""
    rows, offsets = dataset.rows_by_class
    return rows[rng.integers(offsets[classes], offsets[classes + 1])]


def _mix_with_partners(
    dataset: Dataset,
    batch: PackedBatch,
    classes: IndexArray,
    probability: float,
    rng: np.random.Generator,
) -> PackedBatch:
    indices = np.flatnonzero(rng.random(len(batch)) < probability)
    if not len(indices):
        return batch
    is_same_class = rng.random(len(indices)) < SAME_CLASS_PROBABILITY
    partner_classes = np.where(is_same_class, classes[indices], rng.choice(classes, len(indices)))
    partners, _ = dataset.train.take(_sample_rows(dataset, partner_classes, rng))
    order = np.arange(len(batch))
    order[indices] = len(batch) + np.arange(len(indices))
    return PackedBatch.concatenate([batch, mix_strokes(batch.take(indices), partners, rng)]).take(
        order
    )


def compute_step_indices(
    row_count: int, batch_size: int, step: int, seed: tuple[int, int]
) -> IndexArray:
    """Return the row indices of `step`. Each epoch is a new permutation of `row_count` rows."""
    epochs, indices = np.divmod(np.arange(step * batch_size, (step + 1) * batch_size), row_count)
    return np.concatenate(
        [
            permute_indices(indices[epochs == epoch], row_count, (*seed, epoch, 1))
            for epoch in np.unique(epochs)
        ]
    )


def permute_indices(indices: IndexArray, count: int, seed: tuple[int, ...]) -> IndexArray:
    """Map `indices` through a seeded permutation of `range(count)`, without materializing it.

    A Feistel network permutes the next power of 4. Values of `count` or more are permuted again
    (cycle walking).
    """
    half_bit_count = np.uint64(max((count - 1).bit_length() + 1, 2) // 2)
    mask = np.uint64((1 << int(half_bit_count)) - 1)
    keys = np.random.SeedSequence(seed).generate_state(FEISTEL_ROUND_COUNT, np.uint64)
    values = indices.astype(np.uint64)
    pending = np.arange(len(values))
    while len(pending):
        left, right = values[pending] >> half_bit_count, values[pending] & mask
        for key in keys:
            mixed = (right + key) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
            left, right = right, left ^ ((mixed >> np.uint64(32)) & mask)
        values[pending] = (left << half_bit_count) | right
        pending = pending[values[pending] >= count]
    return values.astype(np.int64)
