"""One optimizer step: in eager microbatches, or with fixed shapes as a CUDA graph."""

import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from strokewise.common.arrays import IndexArray
from strokewise.common.cpu import count_usable_cores
from strokewise.models.device_layout import deserialize_layout
from strokewise.training.cuda_graph import GraphedStep
from strokewise.training.data.fixed_shape import FixedShapeBatchSource, choose_point_count
from strokewise.training.data.loader import (
    MAX_GPU_MICROBATCH_POINTS,
    BatchRequest,
    StrokeBatchSource,
    load_batches,
)
from strokewise.training.optimizers import apply_gradients
from strokewise.training.run import TrainingRun

# Forked loader processes. A GPU trains on a batch faster than one core augments it.
MAX_GPU_LOADER_COUNT = 12 if sys.platform == "linux" else 0


def make_train_step(
    run: TrainingRun[Any],
    objective: nn.Module,
    optimizers: list[torch.optim.Optimizer],
    batch_size: int,
    batch_requests: Iterator[BatchRequest],
) -> Callable[[float, float, int], float | Tensor]:
    """Return a function of the learning rate, progress and seed that trains on the next batch.

    The function returns the batch's mean loss. With fixed shapes on a GPU it replays one CUDA
    graph. `batch_requests` must yield one request for each call.
    """
    distributed, fixed_shape_source = run.distributed, _build_fixed_shape_source(run, batch_size)
    loader_count = min(
        MAX_GPU_LOADER_COUNT, max(count_usable_cores() // distributed.world_size - 2, 1)
    )
    is_replayed = fixed_shape_source is not None and run.replay_batch is not None
    loader = load_batches(
        fixed_shape_source or run.batch_source,
        batch_requests,
        loader_count * (distributed.is_cuda and not is_replayed),
    )
    module = distributed.wrap_ddp(objective)
    graphed_step = GraphedStep(
        partial(_train_on_fixed_shape_batch, run, module, optimizers), distributed.device
    )

    def train_step(learning_rate: float, progress: float, seed: int) -> float | Tensor:
        if fixed_shape_source is None:
            batch = next(loader)
            torch.manual_seed(seed)
            return train_on_batch(run, module, optimizers, learning_rate, *batch)
        if run.replay_batch is None:
            layout, targets = map(torch.from_numpy, next(loader))
        else:
            layout, targets = run.replay_batch(progress, seed)
        torch.manual_seed(seed)
        if not module.training:  # validation leaves it in evaluation mode
            module.train()
        loss, layout, targets = graphed_step(torch.tensor(learning_rate), layout, targets)
        if run.record_batch is not None:
            run.record_batch(progress, layout, targets)
        return loss

    return train_step


def _build_fixed_shape_source(
    run: TrainingRun[Any], batch_size: int
) -> FixedShapeBatchSource | None:
    """Return None unless fixed shapes are enabled and possible.

    They require a single rank, and a batch of strokes that fits in one microbatch.
    """
    batch_source, setting = run.batch_source, run.recipe.schedule.fixed_shapes
    is_enabled = run.distributed.is_cuda if setting is None else setting
    if (
        not is_enabled
        or run.distributed.world_size > 1
        or not isinstance(batch_source, StrokeBatchSource)
    ):
        return None
    point_count = choose_point_count(batch_source.dataset, batch_size, run.recipe.augmentation)
    return (
        FixedShapeBatchSource(batch_source.dataset, point_count)
        if point_count <= MAX_GPU_MICROBATCH_POINTS
        else None
    )


def _train_on_fixed_shape_batch(
    run: TrainingRun[Any],
    module: nn.Module,
    optimizers: list[torch.optim.Optimizer],
    learning_rate: Tensor,
    layout: Tensor,
    targets: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Run one step without host synchronization. Return the loss, `layout` and the targets."""
    inputs = deserialize_layout(layout, len(targets))
    if run.teacher is not None:
        targets = run.teacher(inputs, targets)
    with run.autocast():
        loss = module(inputs, targets)[0] / len(targets)
    loss.backward()
    apply_gradients(optimizers, learning_rate)
    return loss.detach(), layout, targets


def train_on_batch(
    run: TrainingRun[Any],
    module: nn.Module,
    optimizers: list[torch.optim.Optimizer],
    learning_rate: float,
    batch: Any,
    classes: IndexArray,
) -> float:
    """Run one optimizer step on this rank's shard. Return the mean loss of the whole `batch`."""
    distributed = run.distributed
    microbatches = list(
        run.batch_source.split_microbatches(
            batch, np.arange(distributed.rank, len(classes), distributed.world_size)
        )
    )
    total_loss = torch.zeros((), device=distributed.device)
    module.train()
    for rows in microbatches:
        defers_sync = isinstance(module, DistributedDataParallel) and rows is not microbatches[-1]
        with module.no_sync() if defers_sync else nullcontext():  # type: ignore[operator]
            loss, _ = forward_microbatch(run, module, batch, classes, rows, run.teacher)
            # DDP averages the ranks' gradients, and their shards may differ in size.
            torch.autograd.backward(loss * distributed.world_size / len(classes))
        total_loss += loss.detach()
    apply_gradients(optimizers, learning_rate)
    (mean_loss,) = distributed.all_reduce_sum(total_loss.item() / len(classes))
    return mean_loss


def forward_microbatch(
    run: TrainingRun[Any],
    module: nn.Module,
    batch: Any,
    classes: IndexArray,
    rows: IndexArray,
    teacher: Callable[[Any, Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Run `module` on `rows` of `batch`. Return the summed loss, and the correct count or None.

    A `teacher` replaces the class indices in `classes` with its target probabilities.
    """
    device = run.distributed.device
    inputs = run.batch_source.prepare_inputs(batch, rows, device)
    targets = torch.from_numpy(classes[rows]).to(device)
    # Compiled blocks would be recompiled for each new batch shape.
    with torch.compiler.set_stance("force_eager"):
        if teacher is not None:
            targets = teacher(inputs, targets)
        with run.autocast():
            loss, correct_count = module(inputs, targets)
    return loss, correct_count
