"""The `strokewise datasets` command."""

import sys
from collections.abc import Callable
from functools import wraps
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from strokewise.cli.client_options import pass_client
from strokewise.cli.options import PATH_TYPE
from strokewise.cli.reporting import json_option, print_records
from strokewise.common.errors import InputError

if TYPE_CHECKING:
    from strokewise.services.client import Client
    from strokewise.services.records import Selection
    from strokewise.services.review.records import Action, Decision

DRAWING_NUMBER_TYPE = click.IntRange(0, 2**63 - 1)
PERCENT_TYPE = click.IntRange(1, 100)

review_file_option = click.option(
    "--from",
    "review_file",
    type=PATH_TYPE,
    help="A file of `datasets review`. Applies its rows of this action, and those marked keep.",
)


def pass_selection(command: Callable[..., None]) -> Callable[..., None]:
    """Add the drawing filter options to `command`, and pass them as `selection`."""

    @click.option(
        "--number", type=DRAWING_NUMBER_TYPE, multiple=True, help="Only this drawing. May repeat."
    )
    @click.option("--id", help="Only drawings with this id.")
    @click.option("--writer", help="Only this writer's drawings.")
    @click.option("--label", help="Only drawings with this label.")
    @wraps(command)
    def run_command(number: Any, id: Any, writer: Any, label: Any, **arguments: Any) -> None:
        filters = {"numbers": number or None, "id": id, "writer": writer, "label": label}
        command(
            selection={name: value for name, value in filters.items() if value is not None},
            **arguments,
        )

    return run_command


@click.group()
def datasets() -> None:
    """List, export, review, correct and delete a server's drawings."""


@datasets.command("list")
@json_option
@pass_client
def list_datasets(client: "Client", as_json: bool) -> None:
    """List the data sets."""
    counts_by_dataset = ((name, client.count(name)) for name in client.datasets())
    print_records(
        (
            {"dataset": name, "labels": len(counts), "drawings": sum(counts.values())}
            for name, counts in counts_by_dataset
        ),
        as_json,
    )


@datasets.command("count")
@click.argument("name")
@json_option
@pass_client
def count_drawings(client: "Client", name: str, as_json: bool) -> None:
    """Count a data set's drawings of each label."""
    counts = client.count(name).items()
    print_records(({"label": label, "drawings": count} for label, count in counts), as_json)


@datasets.command("show")
@click.argument("name")
@pass_selection
@click.option(
    "--after", type=DRAWING_NUMBER_TYPE, default=0, help="Start after the drawing of this number."
)
@click.option("--limit", type=click.IntRange(1, 2**31), default=50, show_default=True)
@json_option
@pass_client
def show_drawings(
    client: "Client", name: str, selection: "Selection", after: int, limit: int, as_json: bool
) -> None:
    """List a page of a data set's drawings, without their strokes."""
    records = (
        {
            "number": drawing.number,
            **{field: getattr(drawing.sketch, field) for field in ("label", "id", "writer")},
            "points": len(drawing.sketch.points),
            "held_out": drawing.held_out,
        }
        for drawing in islice(client.drawings(name, after, **selection), limit)
    )
    print_records(records, as_json)


@datasets.command("export")
@click.argument("name")
@pass_selection
@pass_client
def export_drawings(client: "Client", name: str, selection: "Selection") -> None:
    """Print a data set's drawings as ndjson."""
    from strokewise.sketches.io.writers import encode_ndjson_row

    stdout = sys.stdout.buffer
    for drawing in client.drawings(name, **selection):
        stdout.write(
            encode_ndjson_row(drawing.sketch, number=drawing.number, held_out=drawing.held_out)
        )
    stdout.flush()


@datasets.command("review")
@click.argument("name")
@click.option(
    "--out",
    type=PATH_TYPE,
    help="The CSV file to write. The contact sheet is a PNG beside it.  [default: NAME-review.csv]",
)
@click.option(
    "--limit",
    type=click.IntRange(1),
    help="How many likely wrong labels to list.  [default: 5% of the drawings]",
)
@click.option(
    "--model",
    default="shipped",
    show_default=True,
    help="The bundled model that embeds the drawings: shipped, small or symbols.",
)
@click.option("--include-kept", is_flag=True, help="Also list the drawings that were kept before.")
@click.option("--overwrite", is_flag=True, help="Replace the files, even if they hold decisions.")
@pass_client
def review_dataset(
    client: "Client",
    name: str,
    out: Path | None,
    limit: int | None,
    model: str,
    include_kept: bool,
    overwrite: bool,
) -> None:
    """Rank a data set's likely wrong labels and near-duplicates.

    Enter keep, relabel or delete in the file's action column, and pass it to `datasets relabel
    --from` and `datasets delete --from`.
    """
    from strokewise.common.files import check_is_not_directory, write_atomically
    from strokewise.services.review.contact_sheet import render_review_sheet
    from strokewise.services.review.review_file import is_unedited_review_file, write_review_file
    from strokewise.services.validation import check_dataset_name
    from strokewise.sketches.images.report_images import encode_report_png, is_report_image

    check_dataset_name(name)
    table_path = out or Path(f"{name}-review.csv")
    if table_path.suffix.lower() != ".csv":
        raise click.BadParameter("the name must end in .csv", param_hint="--out")
    sheet_path = table_path.with_suffix(".png")

    def check_outputs() -> None:
        outputs = (table_path, is_unedited_review_file), (sheet_path, is_report_image)
        for path, is_replaceable in outputs:
            check_is_not_directory(path)
            if not overwrite and path.is_file() and not is_replaceable(path):
                raise InputError(
                    f"{path} holds decisions, or is not from a review: choose another --out, or "
                    "pass --overwrite"
                )

    check_outputs()
    review = client.review_dataset(name, limit or 0, model, include_kept)
    sheet, shown_count = render_review_sheet(
        review, lambda numbers: client.drawings(name, numbers=numbers)
    )
    check_outputs()  # an editor may have saved the file meanwhile
    write_review_file(table_path, review)
    with write_atomically(sheet_path) as file:
        file.write(encode_report_png(sheet))
    findings = review.wrong_labels + review.duplicates
    click.echo(
        f"{review.drawing_count} drawings: {len(review.wrong_labels)} labels to check, "
        f"{sum(finding.duplicate_of > 0 for finding in findings)} near-duplicates, "
        f"in {table_path} and {sheet_path}"
    )
    if shown_count < len(findings):
        click.echo(f"the sheet shows {shown_count} of the {len(findings)} rows", err=True)


@datasets.command("relabel")
@click.argument("name")
@pass_selection
@click.option("--to", metavar="LABEL", help="The new label.")
@review_file_option
@click.option(
    "--min-confidence",
    type=PERCENT_TYPE,
    metavar="PERCENT",
    help="With --from: also relabel the undecided rows of at least this confidence as suggested.",
)
@click.option("--new-labels", is_flag=True, help="With --from: allow labels that NAME lacks.")
@pass_client
def relabel_drawings(
    client: "Client",
    name: str,
    selection: "Selection",
    to: str | None,
    review_file: Path | None,
    min_confidence: int | None,
    new_labels: bool,
) -> None:
    """Give the selected drawings another label, or apply a review file's labels."""
    if (to is None) == (review_file is None) or (review_file and selection):
        raise click.UsageError("give either --to and a selection, or --from")
    if review_file:
        from strokewise.services.review.review_file import read_decisions

        decisions = read_decisions(review_file, min_confidence=min_confidence)
        _apply_decisions(client, name, decisions, "relabel", new_labels)
    elif min_confidence or new_labels:
        raise click.UsageError("--min-confidence and --new-labels go with --from")
    else:
        relabelled, merged = client.relabel(name, to or "", **selection)
        click.echo(f"{relabelled} relabelled, {merged} dropped as duplicates")


@datasets.command("delete")
@click.argument("name")
@pass_selection
@click.option("--all", "whole_dataset", is_flag=True, help="Delete the data set itself.")
@review_file_option
@click.option(
    "--min-similarity",
    type=PERCENT_TYPE,
    metavar="PERCENT",
    help="With --from: also delete the undecided duplicates of at least this similarity.",
)
@pass_client
def delete_drawings(
    client: "Client",
    name: str,
    selection: "Selection",
    whole_dataset: bool,
    review_file: Path | None,
    min_similarity: int | None,
) -> None:
    """Delete the selected drawings, a review file's, or the whole data set."""
    if sum(map(bool, (whole_dataset, review_file, selection))) != 1:
        raise click.UsageError("give either --all, --from, or --number, --id, --writer or --label")
    if review_file:
        from strokewise.services.review.review_file import read_decisions

        decisions = read_decisions(review_file, min_similarity=min_similarity)
        _apply_decisions(client, name, decisions, "delete")
    elif min_similarity:
        raise click.UsageError("--min-similarity goes with --from")
    elif whole_dataset:
        click.echo(f"{client.delete_dataset(name)} deleted")
    else:
        click.echo(f"{client.delete_drawings(name, **selection)} deleted")


def _apply_decisions(
    client: "Client",
    name: str,
    decisions: "list[Decision]",
    action: "Action",
    allow_new_labels: bool = False,
) -> None:
    """Apply the decisions of `action` and of `keep`, and report any others."""
    selected = [decision for decision in decisions if decision.action in (action, "keep")]
    counts = client.apply_decisions(name, selected, allow_new_labels)
    changes = (
        f"{counts.deleted} deleted"
        if action == "delete"
        else f"{counts.relabelled} relabelled, {counts.merged} dropped as duplicates"
    )
    click.echo(f"{changes}, {counts.kept} kept, {counts.unchanged} unchanged")
    if not decisions:
        click.echo("no row is decided: enter keep, relabel or delete under action", err=True)
    elif other_count := len(decisions) - len(selected):
        other = "relabel" if action == "delete" else "delete"
        click.echo(f"rows marked {other}: {other_count}, for `datasets {other} --from`", err=True)
