"""The `strokewise models` command."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from strokewise.cli.client_options import pass_client
from strokewise.cli.options import PATH_TYPE, request_id_option
from strokewise.cli.reporting import json_option, print_records

if TYPE_CHECKING:
    from strokewise.services.client import Client
    from strokewise.training.model_comparison import Estimate, ModelComparison

MAX_PRINTED_CLASSES = 10  # of gains, and of losses


@click.group()
def models() -> None:
    """List and compare a server's models, and choose the live one.

    Where a VERSION is asked for, `live`, `shipped`, `small` and `symbols` stand for those models.
    """


@models.command("list")
@json_option
@pass_client
def list_models(client: "Client", as_json: bool) -> None:
    """List the stored models, newest first, with their held-out accuracy."""
    live_version = client.live_version()
    records = [asdict(model) | {"live": model.version == live_version} for model in client.models()]
    print_records(records, as_json)
    if not any(record["live"] for record in records):
        click.echo(f"The live model is {live_version}, which the server was started on.", err=True)


@models.command("compare")
@click.argument("first", metavar="VERSION_A")
@click.argument("second", metavar="VERSION_B")
@click.option("--dataset", required=True, metavar="NAME", help="Compare on its held-out drawings.")
@click.option(
    "--all",
    "all_drawings",
    is_flag=True,
    help="Also use the drawings that jobs train on: for a data set that is kept for testing.",
)
@json_option
@pass_client
def compare_models(
    client: "Client", first: str, second: str, dataset: str, all_drawings: bool, as_json: bool
) -> None:
    """Give two models' accuracies on a data set, and the classes that B gains and loses most."""
    comparison = client.compare_models(first, second, dataset, all_drawings)
    if as_json:
        print_records([asdict(comparison)], as_json)
    else:
        kind = "drawings" if all_drawings else "held-out drawings"
        click.echo(f"{comparison.drawing_count:,} {kind} of {dataset!r}, with 95% intervals\n")
        _print_comparison(comparison)
    if all_drawings:
        click.echo("note: --all includes any drawings that a model's job trained on", err=True)
    ancestors = {comparison.first.external_ancestor, comparison.second.external_ancestor}
    for version in sorted(ancestors - {""}):
        click.echo(
            f"note: {version} was trained outside this server, so any of these drawings that it "
            "saw count in its favor, and in that of models that jobs made from it",
            err=True,
        )


def _print_comparison(comparison: "ModelComparison") -> None:
    rows = []
    for name, model in (("A", comparison.first), ("B", comparison.second)):
        estimates = {"top-1": model.top1, "top-5": model.top5}
        if model.shared_top1 and comparison.shared_drawing_count < comparison.drawing_count:
            title = f"top-1 on the {comparison.shared_drawing_count:,} with a label of both"
            estimates[title] = model.shared_top1
        cells = {title: _format_estimate(value, ".1%") for title, value in estimates.items()}
        rows.append({"model": f"{name} {model.version}"} | cells)
    print_records(rows, as_json=False)
    click.echo(f"\nB - A in top-1: {_format_estimate(comparison.top1_difference, '+.1%')}")
    for title, changes in (("B gains", comparison.gains), ("B loses", comparison.losses)):
        if changes:
            click.echo()
        records = (
            {
                title: change.label,
                "drawings": change.drawing_count,
                "A correct": change.first_correct_count,
                "B correct": change.second_correct_count,
            }
            for change in changes[:MAX_PRINTED_CLASSES]
        )
        print_records(records, as_json=False)


def _format_estimate(estimate: "Estimate", spec: str) -> str:
    return f"{estimate.value:{spec}} ({estimate.low:{spec}} to {estimate.high:{spec}})"


@models.command("promote")
@click.argument("version")
@click.option(
    "--force", is_flag=True, help="Even if it drops labels, harms a class or is less accurate."
)
@click.option("--dataset", metavar="NAME", help="Compare on this.  [default: the model's own]")
@request_id_option
@pass_client
def promote_model(
    client: "Client", version: str, force: bool, dataset: str | None, request_id: str | None
) -> None:
    """Make a model live, and print its version.

    The classes that it takes drawings from are listed on stderr.
    """
    click.echo(client.promote(version, force, dataset, request_id))


@models.command("rollback")
@request_id_option
@pass_client
def roll_back_model(client: "Client", request_id: str | None) -> None:
    """Undo the last promotion, and print the version that is then live."""
    click.echo(client.roll_back(request_id))


@models.command("import")
@click.argument("file", type=PATH_TYPE)
@click.option("--dataset", metavar="NAME", help="Measure it on these held-out drawings.")
@pass_client
def import_model(client: "Client", file: Path, dataset: str | None) -> None:
    """Store a model that was trained elsewhere, and print its version."""
    click.echo(client.import_model(file, dataset).version)


@models.command("export")
@click.argument("version")
@click.option("--out", type=PATH_TYPE, required=True, help="The model file to write.")
@pass_client
def export_model(client: "Client", version: str, out: Path) -> None:
    """Save a model as a file."""
    client.export_model(version, out)
