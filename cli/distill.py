"""The `strokewise distill` command."""

from pathlib import Path

import click

from strokewise.cli.options import PATH_TYPE, device_option, make_minutes_option
from strokewise.common.extras import check_extra


@click.command()
@click.argument("data", type=PATH_TYPE)
@click.option("--out", type=PATH_TYPE, required=True, help="The directory to write the models to.")
@make_minutes_option("Fit the whole run into this time.")
@click.option(
    "--config", type=PATH_TYPE, help="A TOML file of settings that override every stage's."
)
@click.option("--validation", type=PATH_TYPE, help="Held-out drawings.  [default: split from DATA]")
@click.option(
    "--backbone",
    default="google/siglip2-base-patch16-224",
    show_default=True,
    help="The picture teacher's pretrained network: a name on the hub, or a directory.",
)
@click.option(
    "--image-size",
    type=click.IntRange(32, 1024),
    default=144,
    show_default=True,
    help="The side of the picture teacher's input, in pixels.",
)
@device_option
def distill(
    data: Path,
    out: Path,
    minutes: float | None,
    config: Path | None,
    validation: Path | None,
    backbone: str,
    image_size: int,
    device: str,
) -> None:
    """Train two teachers, and distil three stroke models from them.

    DATA holds labelled strokes. The teachers are a fine-tuned picture backbone and a large stroke
    network; they need a GPU to train in reasonable time. A run that was stopped resumes when the
    same command is given again.
    """
    check_extra("training", "strokewise distill")
    check_extra("pictures", "strokewise distill")

    from strokewise.models.model_file import Backbone
    from strokewise.training.data.splits import DataSource
    from strokewise.training.distillation import pipeline

    teacher = Backbone(backbone, image_size, tune=True)
    for path in pipeline.run_distillation(
        DataSource(data, validation), out, teacher, config, minutes, device
    ):
        click.echo(path)
