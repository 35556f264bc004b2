"""The recipe of the shipped grouping model: `python -m strokewise.training.boards`."""

from dataclasses import asdict
from pathlib import Path

import click

from strokewise.common.errors import StrokewiseError
from strokewise.common.extras import check_extra
from strokewise.inference.engine import Engine
from strokewise.inference.grouping.model import write_grouping_model
from strokewise.sketches.io.readers import read_strokes


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path))
@click.option("--per-class", default=120, type=click.IntRange(1), show_default=True)
@click.option(
    "--boards",
    default=24_000,
    type=click.IntRange(100),
    show_default=True,
    help="The number of boards to compose for the first network. The others use fewer.",
)
def main(data: Path, out: Path, per_class: int, boards: int) -> None:
    """Train a grouping model on boards of DATA/train, and calibrate it on DATA/validation."""
    try:
        check_extra("training", "training a grouping model")
        from strokewise.training.boards.trainer import GroupingRecipe, train_grouping_model

        drawings = list(read_strokes(data / "train"))
        validation_drawings = list(read_strokes(data / "validation"))
        recipe, engine = GroupingRecipe(boards, per_class), Engine.load("small", device="cpu")
        model = train_grouping_model(drawings, validation_drawings, engine, recipe)
        write_grouping_model(out, model, asdict(recipe))
    except (StrokewiseError, OSError) as error:
        raise click.ClickException(str(error)) from None
    click.echo(out)


if __name__ == "__main__":
    main()
