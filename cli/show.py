"""The `strokewise show` command."""

import sys
from itertools import islice
from pathlib import Path

import click

from strokewise.cli.options import PATH_TYPE, device_option, model_option
from strokewise.cli.reporting import InputErrorReporter, reserve_output

_CAPTION_PREDICTION_COUNT = 3


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option("--out", required=True, type=PATH_TYPE, help="The PNG to write.")
@click.option(
    "--limit",
    default=48,
    show_default=True,
    type=click.IntRange(1, 1024),
    help="Show no more than this many drawings.",
)
@click.option(
    "--columns", default=8, show_default=True, type=click.IntRange(1), help="Drawings per row."
)
@model_option
@device_option
def show(
    files: tuple[str, ...], out: Path, limit: int, columns: int, model: Path | None, device: str
) -> None:
    """Draw a sheet of what the model sees and predicts.

    FILES are files, directories, zip archives or - for standard input.
    """
    from strokewise.common.files import write_atomically
    from strokewise.inference.recognizer import Recognizer
    from strokewise.sketches.images.render import (
        format_caption,
        render_contact_sheet,
        render_model_input,
    )
    from strokewise.sketches.images.report_images import encode_report_png, is_report_image
    from strokewise.sketches.io.readers import read_sketches, read_strokes

    if out.suffix.lower() != ".png":
        raise click.BadParameter("the name must end in .png", param_hint="--out")
    reserve_output(out, [*files, model], is_report_image)
    error_reporter, recognizer = InputErrorReporter(), Recognizer(model, device=device)
    read_drawings = read_sketches if recognizer.takes_pictures else read_strokes
    drawings = (drawing for file in files for drawing in read_drawings(file, error_reporter))
    sketches = list(islice(drawings, limit + 1))
    if len(sketches) > limit:
        click.echo(f"showing the first {limit} drawings; --limit changes that", err=True)
        sketches.pop()
    if sketches:
        answers = recognizer.classify_many(sketches, top_k=_CAPTION_PREDICTION_COUNT)
        cells = [
            (render_model_input(sketch), format_caption(sketch, answer))
            for sketch, answer in zip(sketches, answers, strict=True)
        ]
        with write_atomically(out) as file:
            file.write(encode_report_png(render_contact_sheet(cells, columns)))
        click.echo(out)
    sys.exit(error_reporter.count > 0)
