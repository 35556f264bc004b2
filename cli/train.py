"""The `strokewise train` command."""

import os
from pathlib import Path

import click

from strokewise.cli.options import (
    PATH_TYPE,
    PRESET_CHOICE,
    device_option,
    make_minutes_option,
    parse_name_list,
    per_class_option,
    photos_option,
)
from strokewise.common.extras import check_extra


@click.command()
@click.argument("data", type=PATH_TYPE)
@click.option("--out", type=PATH_TYPE, required=True, help="The model file to write.")
@click.option("--preset", type=PRESET_CHOICE, default="default", show_default=True)
@click.option(
    "--config", type=PATH_TYPE, help="A TOML file of settings that override the preset's."
)
@click.option(
    "--init", metavar="MODEL", help="Start from this model file, `shipped`, `small` or `symbols`."
)
@click.option(
    "--teacher",
    "teachers",
    metavar="MODEL",
    multiple=True,
    help="Distil from this stroke or picture model. Repeat it for several.",
)
@make_minutes_option("Fit the whole run into this time.")
@click.option("--validation", type=PATH_TYPE, help="Held-out drawings.  [default: split from DATA]")
@click.option(
    "--classes", metavar="A,B", callback=parse_name_list, help="Learn these classes only."
)
@per_class_option
@photos_option
@click.option("--seed", type=click.IntRange(0), help="Makes the run reproducible.  [default: 0]")
@device_option
def train(
    data: Path,
    out: Path,
    preset: str,
    config: Path | None,
    init: str | None,
    teachers: tuple[str, ...],
    minutes: float | None,
    validation: Path | None,
    classes: list[str] | None,
    per_class: int | None,
    photos: Path | None,
    seed: int | None,
    device: str,
) -> None:
    """Train a model on labelled drawings.

    DATA is a file, directory or zip archive, of strokes or of pictures. A run that was stopped
    resumes when the same command is given again.
    """
    check_extra("training", "strokewise train")

    from strokewise.training.commands import train_model
    from strokewise.training.data.splits import DataSource

    source = DataSource(data, validation, classes, per_class)
    train_model(source, photos, out, preset, config, init, seed, minutes, teachers, device)
    if os.environ.get("RANK", "0") == "0":
        click.echo(out)
