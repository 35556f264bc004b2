"""The `strokewise ingest` command."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from strokewise.cli.client_options import pass_client
from strokewise.cli.reporting import InputErrorReporter, open_sketches

if TYPE_CHECKING:
    from strokewise.services.client import Client
    from strokewise.sketches.sketch import Sketch


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option("--dataset", required=True, metavar="NAME", help="Created if it does not exist.")
@click.option("--label", help="The label of every drawing, whatever the files say.")
@click.option("--writer", help="The writer of drawings that have none.")
@pass_client
def ingest(
    client: "Client", files: tuple[str, ...], dataset: str, label: str | None, writer: str | None
) -> None:
    """Add the labelled drawings in FILES to a server's data set.

    Nothing is added twice, so after a failure, run it again. An invalid drawing is reported and
    skipped; the exit status is then 1.
    """
    from tqdm import tqdm

    def apply_metadata(sketches: "Iterator[Sketch]") -> "Iterator[Sketch]":
        for sketch in tqdm(sketches, "ingesting", unit=" drawings", disable=None):
            sketch.label, sketch.writer = label or sketch.label, sketch.writer or writer
            yield sketch

    error_reporter = InputErrorReporter()
    with open_sketches(files, error_reporter) as sketches:
        receipt = client.ingest(dataset, apply_metadata(sketches), on_error=error_reporter)
        counts = f"{receipt.added} added, {receipt.duplicates} duplicates"
        click.echo(f"{counts}, {error_reporter.count} rejected")
