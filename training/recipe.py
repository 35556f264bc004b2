"""The training configuration of a stroke model. It is stored in the model file."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from strokewise.common.errors import InputError
from strokewise.models import config
from strokewise.models.config import Config, Fraction
from strokewise.models.model_file import ModelCard

PositiveInt = Annotated[int, Meta(ge=1)]
Seed = Annotated[int, Meta(ge=0, lt=2**62)]
MAX_SETTING_VALUE = 1e30
FINE_TUNING_LR_SCALE = 0.15  # the preset's full learning rate would erase what the model learned


class Augmentation(Struct, frozen=True, forbid_unknown_fields=True):
    """`distortion` scales the geometric distortions. Every other field is a probability."""

    distortion: Annotated[float, Meta(ge=0, le=3)] = 1.0
    shuffle: Fraction = 0.5  # reorder a sketch's strokes, and reverse half of them
    prefix: Fraction = 0.12  # truncate a sketch, as if it were unfinished
    drop_stroke: Fraction = 0.05  # drop a small stroke; applies to each stroke
    flip: Fraction = 0.0  # mirror a sketch, which would merge ← with →
    straighten: Fraction = 0.0  # remove a sketch's slight bends
    scribbles: Fraction = 0.02  # replace a sketch with a random walk, which has no class
    strangers: Fraction = 0.35  # replace a sketch with one of an excluded class, if any exist
    mix: Fraction = 0.0  # replace the strokes on one side of a line with another sketch's
    detail: Fraction = 0.0  # double a sketch's points, round its curves and split its strokes


class Schedule(Struct, frozen=True, forbid_unknown_fields=True):
    """The optimizer, the learning rate schedule and the batch settings.

    `method` is one of:
    - `muon`: Muon and AdamW, with a constant learning rate and then a linear decay to 0.
    - `adamw`: the same schedule with AdamW alone.
    - `paper`: Adam, the learning rate of eq. 10, and early stopping within `epochs`.
    """

    method: Literal["muon", "adamw", "paper"] = "muon"
    epochs: Annotated[float, Meta(gt=0, le=MAX_SETTING_VALUE)] = 20
    # The minimum step count, so that tiny datasets are still learned.
    least_steps: PositiveInt = 400
    batch_size: Annotated[int, Meta(ge=2)] = 256
    rate: Annotated[float, Meta(gt=0, le=MAX_SETTING_VALUE)] = 0.006
    weight_decay: Annotated[float, Meta(ge=0, le=MAX_SETTING_VALUE)] = 0.1
    label_smoothing: Fraction = 0.1
    precision: Literal["auto", "float32"] = "auto"
    warmup_steps: PositiveInt = 30
    joint: bool = False  # whether both branches train in one stage, on the same batches
    balance_classes: bool = False  # whether classes are sampled uniformly, whatever their sizes
    fixed_shapes: bool | None = None  # whether all batches have one point count; None: on a GPU


class Distillation(Struct, frozen=True, forbid_unknown_fields=True):
    """How a student learns from its teachers. A run without teachers ignores it."""

    temperature: Annotated[float, Meta(ge=0.1, le=100)] = 1.3  # divides both sides' logits
    label_weight: Fraction = 0.15  # the true label's weight in each target
    fused_weight: Fraction = 0.5  # the loss weight of the mean logits; the branches get the rest


class Recipe(Struct, frozen=True, forbid_unknown_fields=True):
    """All training settings. The field names are the keys of a config file."""

    network: Config = config.PRESETS["default"]
    schedule: Schedule = Schedule()
    augmentation: Augmentation = Augmentation(straighten=0.25)
    seed: Seed = 0
    accepted: Fraction = 0.9  # the fraction of calibration rows that reach the rejection threshold
    credit: str = ""  # the data's attribution, where its license requires one
    distillation: Distillation = Distillation()


PRESETS = {
    "default": Recipe(),
    "small": Recipe(config.PRESETS["small"]),
    "large": Recipe(config.PRESETS["large"]),
    "paper": Recipe(
        config.PRESETS["paper"],
        Schedule("paper", 100, 1, 32, rate=1e-4, weight_decay=0, label_smoothing=0),
        Augmentation(0, 0, 0, 0, 0, 0, 0, 0),
    ),
}

# Soft targets regularize a student, and remain valid under heavy augmentation.
STUDENT_SETTINGS: dict[str, Any] = {
    "network": {"dropout": 0.0},
    "schedule": {"joint": True, "weight_decay": 0.04},
    "augmentation": {"distortion": 1.3, "shuffle": 0.4, "prefix": 0.3, "mix": 0.3, "detail": 0.08},
}


def apply_config[Settings: Struct](base: Settings, toml: Path | str) -> Settings:
    """Return `base` with the overrides in `toml`, which is a file's path or TOML text.

    Raises:
        InputError: If the TOML is malformed, or a setting is unknown or invalid.
    """
    try:
        text = toml.read_text("utf-8-sig") if isinstance(toml, Path) else toml
        return apply_overrides(base, tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        raise InputError(
            str(error), source=str(toml) if isinstance(toml, Path) else "config"
        ) from None


def apply_overrides[Settings: Struct](base: Settings, overrides: dict[str, Any]) -> Settings:
    """Return `base` with `overrides`, which are nested as in a config file.

    Raises:
        InputError: If a setting is unknown or invalid.
    """
    settings = msgspec.to_builtins(base)
    for name, override in overrides.items():
        section = settings.get(name)
        are_tables = isinstance(section, dict) and isinstance(override, dict)
        settings[name] = section | override if are_tables else override
    try:
        return msgspec.convert(settings, type(base))
    except msgspec.ValidationError as error:
        raise InputError(f"invalid training setting: {error}") from None


def build_recipe(
    preset: str,
    init: ModelCard | None = None,
    file: Path | str | None = None,
    seed: int | None = None,
    has_teacher: bool = False,
) -> Recipe:
    """Combine a preset with its overrides.

    Precedence rises from `preset` through `has_teacher`, `init` and `file` to `seed`.

    Args:
        preset: A key of PRESETS.
        init: The model to fine-tune. It sets the network and credit, and lowers the learning rate.
        file: A TOML file's path, or TOML text.
        seed: Overrides the recipe's seed.
        has_teacher: Whether to apply STUDENT_SETTINGS.

    Raises:
        InputError: If `file` is invalid, or changes the network of `init` other than its dropout.
    """
    recipe = apply_overrides(PRESETS[preset], STUDENT_SETTINGS) if has_teacher else PRESETS[preset]
    if init is not None:
        schedule = {"rate": recipe.schedule.rate * FINE_TUNING_LR_SCALE}
        network = msgspec.to_builtins(init.config)
        recipe = apply_overrides(
            recipe, {"network": network, "schedule": schedule, "credit": init.get_credit()}
        )
    if file is not None:
        recipe = apply_config(recipe, file)
    if init and replace(init.config, dropout=recipe.network.dropout) != recipe.network:
        raise InputError(
            "[network] cannot change the architecture of the --init model: "
            "remove [network] from the config file, or omit --init"
        )
    return recipe if seed is None else apply_overrides(recipe, {"seed": seed})
