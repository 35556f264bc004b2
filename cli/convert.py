"""The `strokewise convert` command."""

from collections.abc import Iterable
from pathlib import Path

import click

from strokewise.cli.options import PATH_TYPE
from strokewise.cli.reporting import open_sketches


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--out",
    type=PATH_TYPE,
    help="A .ndjson, .ndjson.gz, .svg or .png file, or a new directory.  [default: stdout]",
)
@click.option(
    "--to",
    "output_format",
    type=click.Choice(["ndjson", "svg", "png"], case_sensitive=False),
    help="The format, where --out does not imply it.",
)
@click.option("--normalise", is_flag=True, help="Write the points that the model sees.")
def convert(
    files: tuple[str, ...], out: Path | None, output_format: str | None, normalise: bool
) -> None:
    """Write drawings as ndjson, SVG or PNG.

    FILES are files, directories, zip archives or - for standard input.
    """
    from tqdm import tqdm

    from strokewise.sketches.io.writers import require_at_most_one, serialize_sketch, write_sketches
    from strokewise.sketches.normalise import normalize_sketch
    from strokewise.sketches.sketch import Sketch

    with open_sketches(files) as input_sketches:
        sketches: Iterable[Sketch] = (
            map(normalize_sketch, input_sketches) if normalise else input_sketches
        )
        if out is not None and str(out) != "-":
            write_sketches(
                tqdm(sketches, unit=" drawings", disable=None, delay=1), out, output_format, files
            )
            return
        output_format = output_format or "ndjson"
        for sketch in (
            sketches if output_format == "ndjson" else require_at_most_one(sketches, output_format)
        ):
            click.echo(serialize_sketch(sketch, output_format), nl=False)
