"""The training loop of one stage, with validation, early stopping and TensorBoard logging."""

import math
import sys
import time
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from tensorboardX import SummaryWriter
from torch import nn
from tqdm import tqdm

from strokewise.common.errors import StrokewiseError
from strokewise.training.checkpoint import TrainState, load_checkpoint, save_checkpoint
from strokewise.training.data.loader import (
    derive_stage_seed,
)
from strokewise.training.optimizers import (
    EARLY_STOPPING_EPOCHS,
    EARLY_STOPPING_MIN_DELTA,
    anneal_augmentation,
    build_optimizers,
    compute_learning_rate,
    plan_steps,
)
from strokewise.training.run import TrainingRun
from strokewise.training.step import forward_microbatch, make_train_step

CHECKPOINT_INTERVAL_SECONDS = 20
FAST_SAVE_SECONDS = 0.2  # a slower save lengthens the checkpoint interval in proportion
GPU_LOG_INTERVAL_STEPS = 16  # reading the loss synchronizes with the device
VALIDATION_BATCH_SIZE = 256
BATCH_NORM_STEP_COUNT = 20


PROGRESS_BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"


def train_stage(
    run: TrainingRun[Any], stage: str, objective: nn.Module, max_seconds: float = math.inf
) -> TrainState:
    """Train `objective` to the end of the schedule, resuming from its checkpoint if one exists.

    Args:
        run: The dataset, recipe, directory and distributed context.
        stage: Names the checkpoint and the TensorBoard log, and seeds the batch order.
        objective: Maps `(inputs, targets)` to the summed loss and the correct count or None.
        max_seconds: The time budget. A schedule that would take longer is compressed to fit.

    Returns:
        The final state.

    Raises:
        StrokewiseError: If the loss is not finite.
    """
    schedule, distributed = run.recipe.schedule, run.distributed
    plan = plan_steps(schedule, len(run.dataset.train), distributed.world_size)
    objective.to(distributed.device)
    optimizers = build_optimizers(objective, schedule, distributed.has_bfloat16, run.lr_scales)
    checkpoint_path = run.directory / f"{stage}.checkpoint"
    state = load_checkpoint(checkpoint_path, objective, optimizers, distributed)
    if state.finished:
        return state

    seed = derive_stage_seed(run.recipe.seed, stage)
    start_time = time.monotonic() - state.seconds
    next_checkpoint_seconds = state.seconds + CHECKPOINT_INTERVAL_SECONDS
    summary_writer = (
        SummaryWriter(str(run.directory / stage), purge_step=state.step)
        if distributed.is_rank_zero
        else None
    )
    progress_bar = tqdm(
        desc=stage,
        total=1.0,
        bar_format=PROGRESS_BAR_FORMAT,
        disable=None if distributed.is_rank_zero else True,
    )

    def compute_progress(step: int) -> float:
        return min(max(step / plan.step_count, state.seconds / max_seconds), 1)

    augmentation = run.recipe.augmentation
    batch_requests = (
        (plan.batch_size, step, seed, anneal_augmentation(augmentation, compute_progress(step)))
        for step in range(state.step, plan.step_count)
    )
    train_step = make_train_step(run, objective, optimizers, plan.batch_size, batch_requests)
    with summary_writer or nullcontext(), progress_bar:
        while not state.finished:
            progress = compute_progress(state.step)
            learning_rate = compute_learning_rate(
                schedule, state.step, state.step // plan.steps_per_epoch, progress
            )
            loss = train_step(learning_rate, progress, hash((seed, state.step, distributed.rank)))

            state.step += 1
            state.drawings = state.step * plan.batch_size
            state.seconds = distributed.broadcast_from_rank_zero(time.monotonic() - start_time)
            state.finished = state.step >= plan.step_count or state.seconds >= max_seconds
            is_validation_step = state.finished or state.step % plan.steps_per_validation == 0
            if (
                distributed.is_cuda
                and state.step % GPU_LOG_INTERVAL_STEPS
                and not is_validation_step
            ):
                run.on_step(stage, progress)
                continue
            scalars = {"train/loss": float(loss), "train/rate": learning_rate}
            if not math.isfinite(scalars["train/loss"]):
                raise StrokewiseError(
                    f"training diverged: the loss is {scalars['train/loss']} at step {state.step} "
                    f"of stage {stage}; lower schedule.rate ({schedule.rate:g}) in the config file"
                )
            if len(run.dataset.validation) and is_validation_step:
                validation_metrics = compute_validation_metrics(run, objective)
                scalars |= {
                    f"validation/{name}": value for name, value in validation_metrics.items()
                }
                if schedule.method == "paper":
                    _update_early_stopping(state, objective, validation_metrics["loss"])
                if distributed.is_rank_zero:
                    metrics_text = ", ".join(
                        f"{name} {value:.4f}" for name, value in validation_metrics.items()
                    )
                    throughput_text = f"{state.drawings / state.seconds:,.0f} drawings/s"
                    progress_bar.write(
                        f"{stage}: step {state.step}, {throughput_text}, validation {metrics_text}",
                        sys.stderr,
                    )

            progress_bar.update(progress - progress_bar.n)
            run.on_step(stage, 1.0 if state.finished else progress)
            if summary_writer is not None:
                for name, value in scalars.items():
                    summary_writer.add_scalar(name, value, state.step)
                if state.finished or state.seconds > next_checkpoint_seconds:
                    save_start = time.monotonic()
                    save_checkpoint(
                        checkpoint_path, objective, [] if state.finished else optimizers, state
                    )
                    slowdown = max((time.monotonic() - save_start) / FAST_SAVE_SECONDS, 1)
                    next_checkpoint_seconds = state.seconds + CHECKPOINT_INTERVAL_SECONDS * slowdown
    return state


@torch.no_grad()
def compute_validation_metrics(run: TrainingRun[Any], objective: nn.Module) -> dict[str, float]:
    """Return the mean validation `loss`, and `top1` if `objective` is a classifier.

    Each drawing is evaluated by exactly one rank, and every rank gets the result.
    """
    distributed, drawings = run.distributed, run.dataset.validation
    objective.eval()
    rank_indices = np.arange(distributed.rank, len(drawings), distributed.world_size)
    total_loss, correct_count, scored_count = 0.0, 0, 0
    for start in range(0, len(rank_indices), VALIDATION_BATCH_SIZE):
        batch, classes = run.batch_source.load_validation_batch(
            rank_indices[start : start + VALIDATION_BATCH_SIZE]
        )
        for rows in run.batch_source.split_microbatches(batch, np.arange(len(classes))):
            loss, batch_correct_count = forward_microbatch(run, objective, batch, classes, rows)
            total_loss += loss.item()
            if batch_correct_count is not None:
                correct_count = correct_count + int(batch_correct_count)
                scored_count = scored_count + len(rows)
    total_loss, total_correct, total_scored = distributed.all_reduce_sum(
        total_loss, correct_count, scored_count
    )
    return {"loss": total_loss / len(drawings)} | (
        {"top1": total_correct / total_scored} if total_scored else {}
    )


@torch.no_grad()
def recompute_batch_norm_stats(run: TrainingRun[Any], objective: nn.Module) -> None:
    """Recompute the batch norms' running statistics, which lag behind the final weights.

    Leaves `objective` in evaluation mode.
    """
    norms = [module for module in objective.modules() if isinstance(module, nn.BatchNorm1d)]
    augmentation = anneal_augmentation(run.recipe.augmentation, 1)
    batch_size = plan_steps(run.recipe.schedule, len(run.dataset.train), 1).batch_size
    objective.train()
    for norm in norms:
        norm.reset_running_stats()
        norm.momentum = None  # selects a cumulative average
    for step in range(BATCH_NORM_STEP_COUNT if norms else 0):
        batch, classes = run.batch_source.sample_training_batch(
            batch_size, step, (run.recipe.seed, 0), augmentation
        )
        for rows in run.batch_source.split_microbatches(batch, np.arange(batch_size)):
            forward_microbatch(run, objective, batch, classes, rows)
    objective.eval()


def _update_early_stopping(state: TrainState, objective: nn.Module, loss: float) -> None:
    """Record an epoch's validation `loss`. Restore the best weights when the stage ends."""
    state.epochs_without_gain += 1
    if loss < state.best_loss - EARLY_STOPPING_MIN_DELTA:
        state.best_loss, state.epochs_without_gain = loss, 0
        state.best_weights = {
            name: tensor.clone() for name, tensor in objective.state_dict().items()
        }
    state.finished |= state.epochs_without_gain >= EARLY_STOPPING_EPOCHS
    if state.finished and state.best_weights is not None:
        objective.load_state_dict(state.best_weights)
