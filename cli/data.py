"""The `strokewise data` command."""

from pathlib import Path

import click

from strokewise.cli.options import parse_name_list


@click.group()
def data() -> None:
    """Get the public data sets."""


@data.group()
def pull() -> None:
    """Download a data set. Run the same command again to resume."""


@pull.command("quickdraw")
@click.option("--classes", metavar="A,B", callback=parse_name_list, help="[default: all 345]")
@click.option(
    "--first", default=1000, show_default=True, type=click.IntRange(1), help="Drawings per class."
)
@click.option("--all", "all_drawings", is_flag=True, help="Every drawing, whatever --first says.")
@click.option("--raw", is_flag=True, help="Strokes as drawn, with timing, not simplified.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="[default: data/quickdraw, or data/quickdraw-raw]",
)
@click.option("--base-url", help="A mirror of Google's bucket.")
def pull_quickdraw(
    classes: list[str] | None,
    first: int,
    all_drawings: bool,
    raw: bool,
    out: Path | None,
    base_url: str | None,
) -> None:
    """Google's Quick, Draw! (CC BY 4.0), an ndjson file a class."""
    from tqdm import tqdm

    from strokewise.inference.ranking import Ranker
    from strokewise.models.model_file import SHIPPED_MODEL_PATH, read_card
    from strokewise.sketches.io.download import QUICKDRAW_URL, download_quickdraw

    # The shipped model's labels are the data set's classes. A wrong name fails before any download.
    ranker = Ranker.from_card(read_card(SHIPPED_MODEL_PATH))
    labels = ranker.labels if classes is None else classes
    ranker.build_query(labels=labels)
    directory = out or Path("data/quickdraw-raw" if raw else "data/quickdraw")
    variant = "raw" if raw else "simplified"
    row_limit = None if all_drawings else first
    with tqdm(unit="B", unit_scale=True, disable=None) as progress_bar:
        for number, label in enumerate(labels, 1):
            progress_bar.set_description(f"{number}/{len(labels)} {label}")
            path = download_quickdraw(
                label, variant, row_limit, directory, base_url or QUICKDRAW_URL, progress_bar.update
            )
            progress_bar.write(str(path))


@pull.command("tu-berlin")
@click.option("--png", is_flag=True, help="The pictures, not the SVG strokes.")
@click.option(
    "--out",
    default="data/tu-berlin",
    show_default=True,
    type=click.Path(file_okay=False, path_type=Path),
)
@click.option("--base-url", help="A mirror of the data set's directory.")
def pull_tu_berlin(png: bool, out: Path, base_url: str | None) -> None:
    """TU-Berlin's 20,000 sketches (CC BY 4.0), as one zip archive."""
    from tqdm import tqdm

    from strokewise.sketches.io.download import TU_BERLIN_URL, download_tu_berlin

    with tqdm(unit="B", unit_scale=True, disable=None) as progress_bar:
        path = download_tu_berlin(
            "png" if png else "svg", out, base_url or TU_BERLIN_URL, progress_bar.update
        )
    click.echo(path)
