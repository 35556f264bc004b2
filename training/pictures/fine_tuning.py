"""Fine-tunes one picture backbone, in the training loop of the stroke networks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from strokewise.common.arrays import AnyArray, IndexArray
from strokewise.inference.preprocessing import open_image, resize_to_square
from strokewise.models.backbone import Embedder
from strokewise.models.model_file import Backbone
from strokewise.training.data.loader import compute_step_indices
from strokewise.training.distributed import DistributedContext
from strokewise.training.loop import train_stage
from strokewise.training.objectives import ClassificationObjective
from strokewise.training.pictures.dataset import LabeledImages, PictureDataset
from strokewise.training.pictures.recipe import PictureRecipe
from strokewise.training.recipe import Augmentation, Recipe
from strokewise.training.run import TrainingRun

MAX_MICROBATCH_PIXELS = 32 * 224 * 224
AFFINE_STD = 0.06  # the standard deviation of each entry of a random affine transform


@dataclass(frozen=True)
class PictureBatchSource:
    """The `BatchSource` of pictures. A batch is its images, and an affine transform [2, 3] each."""

    train: LabeledImages
    validation: LabeledImages
    image_size: int

    def sample_training_batch(
        self, batch_size: int, step: int, seed: tuple[int, int], augmentation: Augmentation
    ) -> tuple[tuple[LabeledImages, AnyArray], IndexArray]:
        rng = np.random.default_rng([*seed, step])
        transforms = np.eye(2, 3) + rng.normal(
            0, augmentation.distortion * AFFINE_STD, (batch_size, 2, 3)
        )
        transforms[rng.random(batch_size) < augmentation.flip, 0] *= -1
        rows = self.train.select_rows(compute_step_indices(len(self.train), batch_size, step, seed))
        return (rows, transforms), rows.classes

    def load_validation_batch(
        self, rows: IndexArray
    ) -> tuple[tuple[LabeledImages, AnyArray], IndexArray]:
        images = self.validation.select_rows(rows)
        return (images, np.tile(np.eye(2, 3), (len(rows), 1, 1))), images.classes

    def split_microbatches(
        self, batch: tuple[LabeledImages, AnyArray], rows: IndexArray
    ) -> Iterator[IndexArray]:
        # Batch norm needs at least two pictures in each microbatch.
        microbatch_count = min(
            math.ceil(len(rows) * self.image_size**2 / MAX_MICROBATCH_PIXELS),
            max(len(rows) // 2, 1),
        )
        return (rows[start::microbatch_count] for start in range(microbatch_count))

    def prepare_inputs(
        self, batch: tuple[LabeledImages, AnyArray], rows: IndexArray, device: torch.device
    ) -> Tensor:
        pictures, transforms = batch
        pixels = np.stack(
            [resize_to_square(open_image(pictures.files[row]), self.image_size) for row in rows]
        )
        inverted = 255.0 - torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2)
        grid = F.affine_grid(
            torch.from_numpy(transforms[rows]).to(inverted), list(inverted.shape), False
        )
        warped = F.grid_sample(inverted, grid, align_corners=False)
        return (255 - warped).permute(0, 2, 3, 1).contiguous()


def fine_tune_backbone(
    backbone: Backbone,
    initial_weights: dict[str, AnyArray],
    dataset: PictureDataset,
    recipe: PictureRecipe,
    stage_path: Path,
    distributed: DistributedContext,
    max_seconds: float,
) -> dict[str, AnyArray]:
    """Fine-tune `backbone` under a temporary linear head, and return its new weights.

    Args:
        backbone: The pretrained network.
        initial_weights: Replace its pretrained weights before training. May be empty.
        dataset: The pictures.
        recipe: Gives the schedule, the flip probability and the seed.
        stage_path: Its parent is the run directory, and its name is the stage's.
        distributed: This process's device and rank.
        max_seconds: The time budget.
    """
    torch.manual_seed(recipe.seed)
    embedder = Embedder(backbone, initial_weights).to(memory_format=torch.channels_last)
    with torch.no_grad():
        width = embedder(torch.zeros(1, backbone.size, backbone.size, 3)).shape[1]
    loop_recipe = Recipe(
        schedule=recipe.schedule, augmentation=Augmentation(flip=recipe.flip), seed=recipe.seed
    )
    embed = nn.Sequential(embedder, nn.BatchNorm1d(width, eps=1e-7, affine=False))
    objective = ClassificationObjective(embed, nn.Linear(width, len(dataset.labels)), loop_recipe)
    _freeze_unused_parameters(objective, backbone.size)
    batch_source = PictureBatchSource(dataset.train, dataset.validation, backbone.size)
    train_stage(
        TrainingRun(batch_source, loop_recipe, stage_path.parent, distributed),
        stage_path.name,
        objective,
        max_seconds,
    )
    return embedder.export_weights()


def _freeze_unused_parameters(objective: ClassificationObjective, image_size: int) -> None:
    """Freeze parameters with no gradient, such as VGG's dense layers. DDP would wait for them."""
    loss, _ = objective.eval()(
        torch.zeros(1, image_size, image_size, 3), torch.zeros(1, dtype=torch.int64)
    )
    loss.backward()
    for parameter in objective.parameters():
        parameter.requires_grad, parameter.grad = parameter.grad is not None, None
