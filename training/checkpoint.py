"""Saves and restores the state of a training stage."""

import io
import math
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from strokewise.common.files import write_atomically
from strokewise.training.distributed import DistributedContext


@dataclass
class TrainState:
    """The progress of one stage. Its field names are checkpoint keys."""

    step: int = 0
    drawings: int = 0  # processed so far
    seconds: float = 0  # elapsed, including the time before a resume
    finished: bool = False
    # Early stopping
    best_loss: float = math.inf
    best_weights: dict[str, Tensor] | None = None
    epochs_without_gain: int = 0


def save_checkpoint(
    path: Path, objective: nn.Module, optimizers: list[torch.optim.Optimizer], state: TrainState
) -> None:
    """Write the weights, the optimizer states and `state` to `path` atomically."""
    checkpoint = {
        "weights": objective.state_dict(),
        "optimisers": [optimizer.state_dict() for optimizer in optimizers],
        "state": asdict(state),
    }
    buffer = io.BytesIO()  # torch.save to a file obscures the OSError of a full disk
    torch.save(checkpoint, buffer)
    with write_atomically(path) as file:
        file.write(buffer.getbuffer())


def load_checkpoint(
    path: Path,
    objective: nn.Module,
    optimizers: list[torch.optim.Optimizer],
    distributed: DistributedContext,
) -> TrainState:
    """Restore `objective` and `optimizers` on every rank from rank 0's file at `path`.

    Returns:
        The saved state, or the initial state if the file does not exist.
    """
    # Only rank 0's machine has the file.
    has_checkpoint = distributed.is_rank_zero and path.exists()
    checkpoint = distributed.broadcast_from_rank_zero(
        torch.load(path, "cpu", weights_only=True) if has_checkpoint else None
    )
    if checkpoint is None:
        return TrainState()
    objective.load_state_dict(checkpoint["weights"])
    state = TrainState(**checkpoint["state"])
    if not state.finished:
        for optimizer, optimizer_state in zip(optimizers, checkpoint["optimisers"], strict=True):
            optimizer.load_state_dict(optimizer_state)
    if distributed.is_rank_zero:
        print(f"{path.stem}: resuming after step {state.step}", file=sys.stderr)
    return state
