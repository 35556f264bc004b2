"""The `strokewise index` command."""

import sys
from pathlib import Path
from typing import Literal

import click

from strokewise.cli.options import PATH_TYPE, device_option, model_option, threads_option
from strokewise.cli.reporting import InputErrorReporter


@click.command()
@click.argument("photos", type=PATH_TYPE)
@click.option("--out", type=PATH_TYPE, required=True, help="The index to create or update.")
@click.option(
    "--method",
    type=click.Choice(["default", "paper"]),
    help="`paper` compares edge maps.  [default: the index's]",
)
@model_option
@threads_option
@device_option
def index(
    photos: Path,
    out: Path,
    method: Literal["default", "paper"] | None,
    model: Path | None,
    threads: int | None,
    device: str,
) -> None:
    """Index a directory or zip archive of photos, for `search`.

    Run again, or after it was stopped, it embeds only what is new. A file that cannot be read is
    reported and skipped; the exit status is then 1.
    """
    from strokewise.inference.search.photo_index import PhotoIndex

    error_reporter = InputErrorReporter()
    changes = PhotoIndex.update(photos, out, model, method, error_reporter, threads, device)
    counts = (
        f"{changes.embedded:,} embedded, {changes.kept:,} unchanged, {changes.dropped:,} dropped"
    )
    click.echo(f"{click.format_filename(out)}: {counts}, {error_reporter.count:,} unreadable")
    sys.exit(error_reporter.count > 0)
