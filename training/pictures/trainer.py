"""Trains a picture model: each backbone separately, then one head over all of them."""

import math
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from strokewise.common.arrays import AnyArray, FloatArray
from strokewise.inference.picture_engine import concatenate_embeddings
from strokewise.models.hub import pin_revision
from strokewise.models.model_file import (
    Backbone,
    PictureCard,
    PictureModel,
    get_tuned_prefix,
    write_model,
)
from strokewise.training.data.splits import DataSource
from strokewise.training.distributed import DistributedContext, init_distributed
from strokewise.training.pictures.dataset import LabeledImages, PictureDataset, load_picture_dataset
from strokewise.training.pictures.embedding import embed_with_cache
from strokewise.training.pictures.head import LabeledEmbeddings, LinearHead, fit_head
from strokewise.training.pictures.recipe import PictureRecipe
from strokewise.training.pictures.search_weights import compute_search_weights
from strokewise.training.run import open_run_directory


@dataclass(frozen=True)
class BackboneEnsemble:
    """Backbones, each with the fine-tuned weights that replace its pretrained ones."""

    members: Sequence[tuple[Backbone, dict[str, AnyArray]]]
    device: str = "auto"

    def embed_images(self, rows: LabeledImages) -> FloatArray:
        """Return the concatenated embeddings of all backbones [images, total width]."""
        return concatenate_embeddings(
            [embed_with_cache(*member, rows.files, self.device) for member in self.members]
        )

    def fit_head(
        self, train: LabeledImages, dataset: PictureDataset, acceptance_rate: float
    ) -> LinearHead:
        """Fit a head to `train`, and calibrate it on `dataset.validation`."""
        embeddings, train_count = self.embed_images(train + dataset.validation), len(train)
        validation: LabeledEmbeddings = embeddings[train_count:], dataset.validation.classes
        return fit_head(
            (embeddings[:train_count], train.classes),
            validation,
            len(dataset.labels),
            acceptance_rate,
        )


def train_picture_model(
    source: DataSource,
    photo_directory: Path | None,
    output_path: Path,
    recipe: PictureRecipe,
    init: PictureModel | None = None,
    minutes: float | None = None,
    device: str = "auto",
) -> None:
    """Train a picture model on `source` and any photos, and write it to `output_path`.

    `minutes` limits only the fine-tuning: every picture is embedded regardless. Resuming and the
    other arguments are as in `train_stroke_model`.
    """
    start_time = time.monotonic()
    recipe = pin_backbones(recipe)
    record = {"recipe": msgspec.to_builtins(recipe), "init": init and init.card.version}
    with init_distributed(device) as distributed:
        dataset = load_picture_dataset(source, photo_directory, recipe.photos, recipe.seed)
        with open_run_directory(
            output_path, [record, dataset.fingerprint], distributed
        ) as directory:
            if distributed.is_rank_zero:
                sizes_text = (
                    f"{len(dataset.train):,} pictures, {len(dataset.validation):,} to validate"
                )
                print(
                    f"{len(dataset.labels)} classes, {sizes_text}, on {distributed.device}",
                    file=sys.stderr,
                )
            max_seconds = (
                math.inf if minutes is None else 60 * minutes - (time.monotonic() - start_time)
            )
            ensemble = train_backbones(
                dataset,
                recipe,
                directory,
                distributed,
                distributed.broadcast_from_rank_zero(max_seconds),
                init,
            )
            if distributed.is_rank_zero:
                write_picture_model(output_path, ensemble, dataset, recipe.accepted, record)


def pin_backbones(recipe: PictureRecipe) -> PictureRecipe:
    """Return `recipe` with each backbone pinned to its revision or content hash."""
    return msgspec.structs.replace(recipe, backbones=tuple(map(pin_revision, recipe.backbones)))


def train_backbones(
    dataset: PictureDataset,
    recipe: PictureRecipe,
    directory: Path,
    distributed: DistributedContext,
    max_seconds: float,
    init: PictureModel | None = None,
) -> BackboneEnsemble:
    """Fine-tune each backbone that has `tune` set, in an equal part of `max_seconds`.

    Checkpoints go to `directory`. Each backbone starts from its weights in `init`, if given.
    """
    members = []
    for index, backbone in enumerate(recipe.backbones):
        weights = init.get_tuned_weights(index) if init else {}
        if backbone.tune:
            from strokewise.training.pictures.fine_tuning import fine_tune_backbone

            backbone_seconds = max(
                max_seconds / sum(other.tune for other in recipe.backbones), 1e-3
            )
            stage_path = directory / f"backbone-{index}"
            weights = fine_tune_backbone(
                backbone, weights, dataset, recipe, stage_path, distributed, backbone_seconds
            )
        members.append((backbone, weights))
    return BackboneEnsemble(members, str(distributed.device))


def write_picture_model(
    path: Path,
    ensemble: BackboneEnsemble,
    dataset: PictureDataset,
    acceptance_rate: float,
    record: dict[str, object],
) -> None:
    """Fit the head and the search weights, and write the model file to `path`.

    The card's training record is `record` plus the dataset's sizes.
    """
    head = ensemble.fit_head(dataset.train, dataset, acceptance_rate)
    sketches, photos = dataset.sketches, dataset.photos.get("plain")
    weights = {"head.weight": np.ascontiguousarray(head.weights), "head.bias": head.bias}
    photo_embeddings = None if photos is None else ensemble.embed_images(photos)
    weights |= compute_search_weights(
        ensemble.embed_images(sketches), sketches.classes, photo_embeddings
    )
    for index, (_, tuned_weights) in enumerate(ensemble.members):
        weights |= {get_tuned_prefix(index) + name: array for name, array in tuned_weights.items()}
    record = record | {
        "training_drawings": len(dataset.sketches),
        "validation_drawings": len(dataset.validation),
        "photo_variants": sum(map(len, dataset.photos.values())),
    }
    backbones = tuple(backbone for backbone, _ in ensemble.members)
    write_model(path, PictureCard(backbones, dataset.labels, head.threshold, record), weights)
