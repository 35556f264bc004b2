"""Command output: input errors, output files, and records as tables or JSON lines."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from strokewise.common.errors import InputError
from strokewise.common.tables import format_table

if TYPE_CHECKING:
    from strokewise.sketches.io.outputs import InputPath
    from strokewise.sketches.sketch import Sketch

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")


@dataclass
class InputErrorReporter:
    """An `on_error` callback that prints each `InputError` and counts them.

    Attributes:
        as_json: Print errors as JSON lines on stdout, among the results, instead of on stderr.
        count: The number of errors so far.
    """

    as_json: bool = False
    count: int = 0

    def __call__(self, error: InputError) -> None:
        self.count += 1
        if self.as_json:
            import orjson

            source, reason = map(click.format_filename, (error.source or "", error.reason))
            click.echo(orjson.dumps({"source": source, "id": error.id, "error": reason}))
        else:
            click.echo(click.format_filename(f"error: {error}"), err=True)


def reserve_output(
    output: Path, inputs: "Iterable[InputPath]", is_earlier_output: Callable[[Path], bool]
) -> None:
    """Apply `protect_inputs` until the current command ends.

    Args:
        output: The file that the command will write.
        inputs: The paths that the command reads.
        is_earlier_output: Whether a file was written by an earlier run, and so may be replaced.

    Raises:
        InputError: If `output` is one of the inputs.
    """
    from strokewise.sketches.io.outputs import protect_inputs

    click.get_current_context().with_resource(protect_inputs(output, inputs, is_earlier_output))


@contextmanager
def open_sketches(
    files: Iterable[str], error_reporter: InputErrorReporter | None = None
) -> Iterator[Iterator["Sketch"]]:
    """Yield a lazy iterator over the sketches in `files`.

    Each invalid drawing is passed to `error_reporter` and skipped. If there was any, the process
    exits with status 1 at the end of the block.
    """
    from strokewise.sketches.io.readers import read_strokes

    error_reporter = error_reporter or InputErrorReporter()
    yield (sketch for file in files for sketch in read_strokes(file, error_reporter))
    if error_reporter.count:
        sys.exit(1)


def print_records(records: Iterable[Mapping[str, object]], as_json: bool) -> None:
    """Print `records` as JSON lines if `as_json`, else as a table with their keys as headers."""
    if as_json:
        import orjson

        for record in records:
            click.echo(orjson.dumps(record))
    elif rows := list(records):
        headers = [name.replace("_", " ") for name in rows[0]]
        click.echo(
            format_table(headers, [[_format_cell(value) for value in row.values()] for row in rows])
        )


def _format_cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M}"
    if isinstance(value, float):  # every float field is a fraction
        return f"{value:.1%}"
    if isinstance(value, bool):
        return "yes" * value
    return "" if value is None else str(value)
