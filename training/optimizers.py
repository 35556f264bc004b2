"""Optimizers, including Muon, and the schedules of the learning rate and augmentation."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from strokewise.models.projection import Projection
from strokewise.training.recipe import Augmentation, Schedule

LR_DECAY_FRACTION = 0.6  # the final fraction of a run, over which the rate decays to 0
AUGMENTATION_ANNEAL_FRACTION = 0.25  # the final fraction of a run, over which augmentation anneals

# The paper's learning rate schedule (eq. 10) and early stopping
PAPER_LR_DECAY_PER_EPOCH = 0.9
PAPER_MIN_LR_SCALE = 0.1  # relative to the initial learning rate
EARLY_STOPPING_EPOCHS = 10
EARLY_STOPPING_MIN_DELTA = 1e-5

MUON_MOMENTUM = 0.95
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # of the quintic iteration
NEWTON_SCHULZ_STEP_COUNT = 5
ADAMW_UPDATE_RMS = 0.2  # Muon's updates match it, so that both share a learning rate


@dataclass(frozen=True)
class StepPlan:
    """A stage's batch size over all ranks, its length, and its intervals in steps."""

    batch_size: int
    step_count: int
    steps_per_epoch: int
    steps_per_validation: int


def plan_steps(schedule: Schedule, drawing_count: int, world_size: int) -> StepPlan:
    """Return the batch size and step counts of `schedule` on `drawing_count` training drawings."""
    # A small dataset gets small batches, but batch norm needs two sketches on each rank.
    batch_size = max(min(schedule.batch_size, max(32, drawing_count // 32)), 2 * world_size)
    steps_per_epoch = math.ceil(drawing_count / batch_size)
    step_count = max(math.ceil(schedule.epochs * steps_per_epoch), schedule.least_steps)
    return StepPlan(
        batch_size,
        step_count,
        steps_per_epoch,
        steps_per_epoch if schedule.method == "paper" else max(step_count // 10, 1),
    )


def build_optimizers(
    module: nn.Module,
    schedule: Schedule,
    has_bfloat16: bool,
    lr_scales: Mapping[Tensor, float] | None = None,
) -> list[torch.optim.Optimizer]:
    """Return the optimizers of `schedule.method` for the trainable parameters of `module`.

    Args:
        module: With the method `muon`, Muon takes its `Projection` weights and AdamW the rest.
        schedule: Gives the method and the weight decay.
        has_bfloat16: Whether Muon orthogonalizes in bfloat16.
        lr_scales: Multiplies AdamW's learning rate for the parameters that it contains.
    """
    trainable = [parameter for parameter in module.parameters() if parameter.requires_grad]
    if schedule.method == "paper":
        return [torch.optim.Adam(trainable, weight_decay=schedule.weight_decay, fused=True)]
    muon_parameters = {layer.weight for layer in module.modules() if isinstance(layer, Projection)}
    muon_parameters = muon_parameters if schedule.method == "muon" else set()
    decay = schedule.weight_decay
    by_setting = defaultdict(list)
    for parameter in trainable:
        if parameter not in muon_parameters:
            by_setting[(lr_scales or {}).get(parameter, 1), decay * (parameter.ndim > 1)].append(
                parameter
            )
    groups: list[dict[str, Any]] = [
        {"params": parameters, "lr_scale": lr_scale, "weight_decay": weight_decay}
        for (lr_scale, weight_decay), parameters in by_setting.items()
    ]
    adamw = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    if not muon_parameters:
        return [adamw]
    matrices = [parameter for parameter in trainable if parameter in muon_parameters]
    return [Muon(matrices, decay, torch.bfloat16 if has_bfloat16 else torch.float32), adamw]


def apply_gradients(
    optimizers: Sequence[torch.optim.Optimizer], learning_rate: float | Tensor
) -> None:
    """Step each optimizer and clear its gradients. A CUDA graph needs a tensor `learning_rate`."""
    is_cuda = isinstance(learning_rate, Tensor) and learning_rate.is_cuda
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = learning_rate * group.get("lr_scale", 1)
            group["capturable"] = is_cuda and torch.cuda.is_current_stream_capturing()
        optimizer.step()
        optimizer.zero_grad()


def compute_learning_rate(schedule: Schedule, step: int, epoch: int, progress: float) -> float:
    """Return the learning rate: eq. 10 for the method `paper`, else warmup, plateau, linear decay.

    `progress` is the completed fraction of the stage, from 0 to 1.
    """
    if schedule.method == "paper":
        return schedule.rate * (
            (1 - PAPER_MIN_LR_SCALE) * PAPER_LR_DECAY_PER_EPOCH**epoch + PAPER_MIN_LR_SCALE
        )
    return schedule.rate * min(
        (step + 1) / schedule.warmup_steps, 1, (1 - progress) / LR_DECAY_FRACTION
    )


def anneal_augmentation(augmentation: Augmentation, progress: float) -> Augmentation:
    """Weaken `augmentation` as `progress` nears 1, so that batches resemble real inputs.

    Distortion falls to half, and flipping and mixing fall to 0.
    """
    strength = min((1 - progress) / AUGMENTATION_ANNEAL_FRACTION, 1)
    distortion = augmentation.distortion * (1 + strength) / 2
    return replace(
        augmentation,
        distortion=distortion,
        flip=augmentation.flip * strength,
        mix=augmentation.mix * strength,
    )


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al., 2024): momentum whose singular values are all brought near 1.

    `torch.optim.Muon` updates one matrix at a time, which is launch-bound on a GPU. It also
    requires bfloat16, which is over ten times slower than float32 on a CPU without it.

    Args:
        matrices: The 2-D parameters. Those of one shape are updated as a batch.
        weight_decay: Decoupled weight decay, as in AdamW.
        dtype: The precision of the Newton-Schulz iteration.
    """

    def __init__(self, matrices: Sequence[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        groups = [{"params": same_shape} for same_shape in by_shape.values()]
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update the matrices from their gradients. `closure` is ignored."""
        for group in self.param_groups:
            matrices, learning_rate = group["params"], group["lr"]
            gradients = torch.stack([matrix.grad for matrix in matrices])
            state = self.state[matrices[0]]  # holds the whole group's momentum
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            nesterov_momentum = gradients.lerp_(
                state["momentum"].lerp_(gradients, 1 - MUON_MOMENTUM), MUON_MOMENTUM
            )
            updates = _orthogonalize(nesterov_momentum.to(self._dtype)).float().contiguous()
            scale = ADAMW_UPDATE_RMS * math.sqrt(max(matrices[0].shape))
            torch._foreach_mul_(matrices, 1 - learning_rate * group["weight_decay"])
            # `alpha` cannot be used: under a CUDA graph the learning rate is a tensor.
            torch._foreach_sub_(matrices, (updates * (learning_rate * scale)).unbind())


def _orthogonalize(x: Tensor) -> Tensor:
    """Approximately orthogonalize each matrix of `x` [matrices, rows, columns]."""
    if x.shape[1] > x.shape[2]:
        return _orthogonalize(x.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(NEWTON_SCHULZ_STEP_COUNT):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear
        )
    return x
