"""The settings and time budget of each stage of the two-teacher recipe."""

from pathlib import Path
from typing import Any

from strokewise.training.recipe import (
    PRESETS,
    STUDENT_SETTINGS,
    Recipe,
    apply_config,
    apply_overrides,
)

STUDENTS = ("large", "default", "small")
# In the order that the stages run. The first student's time includes running both teachers.
STAGE_TIME_FRACTIONS = {
    "picture-teacher": 0.23,
    "stroke-teacher": 0.12,
    "large": 0.35,
    "default": 0.20,
    "small": 0.10,
}

_COMMON_OVERRIDES: dict[str, Any] = {
    "schedule": {
        "joint": True,
        "balance_classes": True,
        "fixed_shapes": True,
        "batch_size": 1024,
        "warmup_steps": 100,
        "label_smoothing": 0.05,
    },
    "distillation": {"label_weight": 0.0},
}
_STAGE_OVERRIDES: dict[str, dict[str, Any]] = {
    "picture-teacher": {
        "schedule": {
            "method": "adamw",
            "epochs": 10,
            "batch_size": 384,
            "warmup_steps": 150,
            "rate": 2e-3,
            "weight_decay": 0.05,
        },
        "augmentation": {"distortion": 1.1, "shuffle": 0, "prefix": 0.18, "straighten": 0.15},
    },
    "stroke-teacher": {
        "network": {"dropout": 0.15},
        "schedule": {"epochs": 30, "weight_decay": 0.15},
        "augmentation": {"distortion": 1.3, "shuffle": 0.4, "prefix": 0.25, "detail": 0.05},
    },
    "large": {"schedule": {"epochs": 60, "rate": 0.003}},
    "default": {"schedule": {"epochs": 200}},
    "small": {"schedule": {"epochs": 200}},
}


def build_stage_recipes(config: Path | None) -> dict[str, Recipe]:
    """Return each stage's recipe, with the settings of the TOML file `config` over all of them."""
    recipes = {}
    for stage, overrides in _STAGE_OVERRIDES.items():
        recipe = (
            apply_overrides(PRESETS[stage], STUDENT_SETTINGS)
            if stage in STUDENTS
            else PRESETS["large"]
        )
        recipe = apply_overrides(apply_overrides(recipe, _COMMON_OVERRIDES), overrides)
        recipes[stage] = recipe if config is None else apply_config(recipe, config)
    return recipes
