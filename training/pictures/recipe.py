"""The training configuration of a picture model. It is stored in the model file."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from strokewise.common.errors import InputError
from strokewise.models.config import Fraction
from strokewise.models.model_file import Backbone, PictureCard
from strokewise.sketches.images.photos import Variant
from strokewise.training.recipe import Schedule, Seed, apply_config, apply_overrides

SIGLIP = Backbone(
    "google/siglip-base-patch16-224", 160, revision="7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"
)


class PhotoSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The variants that are generated from each photo, and how they are used."""

    variants: Annotated[tuple[Variant, ...], Meta(min_length=1)] = ("plain",)
    mix: bool = True  # if false, photos only set the search weights, and do not train the head
    turns: Annotated[int, Meta(ge=0, le=16)] = 0  # flipped and rotated copies of each variant


class PictureRecipe(Struct, frozen=True, forbid_unknown_fields=True):
    """All picture training settings. The field names are the keys of a config file."""

    backbones: Annotated[tuple[Backbone, ...], Meta(min_length=1, max_length=8)] = (SIGLIP,)
    photos: PhotoSettings = PhotoSettings()
    # For fine-tuning
    schedule: Schedule = Schedule("adamw", 10, 100, 32, rate=5e-4, weight_decay=0.05)
    flip: Fraction = 0.0  # the probability of mirroring a picture, which would merge ← with →
    seed: Seed = 0
    accepted: Fraction = 0.9
    credit: str = ""


PRESETS = {
    "default": PictureRecipe(),
    "paper": PictureRecipe(
        (
            Backbone("timm/vgg19.tv_in1k", 224, tune=True),
            Backbone("timm/resnet152.tv_in1k", 224, tune=True),
            Backbone("timm/inception_v3.tv_in1k", 299, tune=True),
        ),
        PhotoSettings(("plain", "enhanced", "edges"), turns=1),
        Schedule("adamw", 10, 100, 32, rate=1e-4, weight_decay=0.05),
        flip=0.5,
    ),
}


def build_picture_recipe(
    preset: str, init: PictureCard | None = None, file: Path | None = None, seed: int | None = None
) -> PictureRecipe:
    """Return `preset`, overridden by the backbones of `init`, the TOML `file`, and `seed`.

    Raises:
        InputError: If `preset` is for strokes, `file` is invalid, or it changes the backbones of
            `init`.
    """
    if preset not in PRESETS:
        raise InputError(
            f"--preset {preset} is for strokes only: for pictures use {' or '.join(PRESETS)}"
        )
    recipe = PRESETS[preset]
    if init is not None:
        recipe = msgspec.structs.replace(recipe, backbones=init.backbones)
    if file is not None:
        recipe = apply_config(recipe, file)
    if init and init.backbones != recipe.backbones:
        raise InputError(
            "[[backbones]] cannot change the backbones of the --init model: "
            "remove [[backbones]] from the config file, or omit --init"
        )
    return recipe if seed is None else apply_overrides(recipe, {"seed": seed})
