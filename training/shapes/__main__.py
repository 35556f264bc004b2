"""The recipe of the shipped outline classifier: `python -m strokewise.training.shapes`."""

from itertools import islice
from pathlib import Path

import click
from safetensors.numpy import save

from strokewise.common.errors import InputError, StrokewiseError
from strokewise.common.extras import check_extra
from strokewise.common.files import write_atomically
from strokewise.sketches.io.readers import read_strokes
from strokewise.sketches.shapes.classifier import METADATA

POLYGON_LABELS = "hexagon", "octagon"  # the doodles that are nearest to a shape


@click.command()
@click.argument("shapes", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("doodles", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path))
@click.option("--per-class", default=60, type=click.IntRange(1), show_default=True)
@click.option("--generated", default=8_000, type=click.IntRange(100), show_default=True)
def main(shapes: Path, doodles: Path, out: Path, per_class: int, generated: int) -> None:
    """Train on the squares, circles and triangles of SHAPES, and the other classes of DOODLES.

    Each directory has a file for each class, as Quick, Draw! does.
    """
    try:
        check_extra("training", "training the outline classifier")
        from strokewise.training.shapes import trainer

        selected_shapes = [
            sketch
            for label in trainer.TARGET_BY_LABEL
            for path in sorted(shapes.glob(f"{label}.*"))
            for sketch in read_strokes(path)
        ]
        if not selected_shapes:
            raise InputError(f"{shapes} has no file of squares, circles or triangles")
        selected_doodles = [
            sketch
            for path in sorted(doodles.iterdir())
            for sketch in islice(
                read_strokes(path), None if path.name.startswith(POLYGON_LABELS) else per_class
            )
        ]
        recipe = trainer.ShapeRecipe(generated)
        examples = trainer.generate_examples(selected_shapes, selected_doodles, recipe)
        weights = trainer.train_classifier(examples, recipe)
        with write_atomically(out) as file:
            file.write(save(weights, METADATA))
    except (StrokewiseError, OSError) as error:
        raise click.ClickException(str(error)) from None
    click.echo(out)


if __name__ == "__main__":
    main()
