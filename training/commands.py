"""Entry points of `train` and `evaluate`, which dispatch on the data: strokes or pictures."""

from collections.abc import Callable, Sequence
from pathlib import Path

from strokewise.common.errors import InputError
from strokewise.models.model_file import Model, read_any_model, read_model, read_picture_model
from strokewise.sketches.io.outputs import protect_inputs
from strokewise.sketches.io.readers import read_sketches, read_strokes
from strokewise.training.data.splits import DataSource
from strokewise.training.evaluation.cross_validation import (
    cross_validate_pictures,
    cross_validate_strokes,
)
from strokewise.training.evaluation.evaluator import (
    Evaluation,
    evaluate_model,
    read_evaluation_drawings,
)
from strokewise.training.pictures.dataset import is_picture_dataset
from strokewise.training.pictures.recipe import build_picture_recipe
from strokewise.training.pictures.trainer import train_picture_model
from strokewise.training.recipe import build_recipe
from strokewise.training.trainer import train_stroke_model


def train_model(
    source: DataSource,
    photo_directory: Path | None,
    output_path: Path,
    preset: str,
    config_path: Path | None,
    init: str | None,
    seed: int | None,
    minutes: float | None,
    teachers: Sequence[str] = (),
    device: str = "auto",
) -> None:
    """Train a stroke or picture model, whichever matches `source`, and write it to `output_path`.

    Args:
        source: The labeled drawings.
        photo_directory: Photos to add to a picture dataset.
        output_path: The model file to write.
        preset: The name of the base recipe.
        config_path: A TOML file that overrides the preset.
        init: The path or bundled name of a model to fine-tune.
        seed: Overrides the recipe's seed.
        minutes: The time budget, or None for the full schedule.
        teachers: The paths or bundled names of models to distill from.
        device: `auto`, `cpu` or `cuda[:N]`.

    Raises:
        InputError: If the data or config is invalid, `output_path` is an input, or an option does
            not apply to this kind of data.
    """
    with protect_inputs(output_path, [config_path, init, *teachers]):
        is_pictures = _detect_pictures(source.data, photo_directory)
    if is_pictures:
        if teachers:
            raise InputError("--teacher needs strokes, not pictures", source=str(source.data))
        picture_model = None if init is None else read_picture_model(init)
        picture_recipe = build_picture_recipe(
            preset, picture_model.card if picture_model else None, config_path, seed
        )
        train_picture_model(
            source, photo_directory, output_path, picture_recipe, picture_model, minutes, device
        )
    else:
        stroke_model = None if init is None else read_model(init)
        recipe = build_recipe(
            preset, stroke_model.card if stroke_model else None, config_path, seed, bool(teachers)
        )
        train_stroke_model(
            source,
            output_path,
            recipe,
            stroke_model,
            minutes,
            list(map(read_any_model, teachers)),
            device,
        )


def cross_validate_recipe(
    source: DataSource,
    photo_directory: Path | None,
    preset: str,
    config_path: Path | None,
    fold_count: int,
    minutes: float | None,
    device: str = "auto",
) -> Evaluation:
    """Cross-validate a stroke or picture recipe. `minutes` is the budget of all folds together.

    The other arguments are those of `train_model`.
    """
    if _detect_pictures(source.data, photo_directory):
        recipe = build_picture_recipe(preset, file=config_path)
        return cross_validate_pictures(source, photo_directory, recipe, fold_count, minutes, device)
    return cross_validate_strokes(
        source, build_recipe(preset, file=config_path), fold_count, minutes, device
    )


def evaluate_model_file(
    data: Path,
    model_path: Path | None,
    on_error: Callable[[InputError], object],
    device: str = "auto",
) -> Evaluation:
    """Evaluate the model at `model_path` on `data`, passing invalid rows to `on_error`.

    The default is the shipped model for the data's kind. A picture model renders any strokes.
    """
    model = (
        read_picture_model()
        if model_path is None and is_picture_dataset(data)
        else read_any_model(model_path)
    )
    read = read_strokes if isinstance(model, Model) else read_sketches
    return evaluate_model(model, read_evaluation_drawings(data, read, on_error), device)


def _detect_pictures(data: Path, photo_directory: Path | None) -> bool:
    """Return whether `data` is a picture dataset, which `photo_directory` requires."""
    is_pictures = is_picture_dataset(data)
    if photo_directory and not is_pictures:
        raise InputError(
            "--photos requires a picture dataset, and this is not one", source=str(data)
        )
    return is_pictures
