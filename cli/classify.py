"""The `strokewise classify` command."""

import sys
from functools import partial
from itertools import groupby, starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from strokewise.cli.client_options import ClientOptions, open_classifier, pass_client_options
from strokewise.cli.options import (
    device_option,
    model_option,
    parse_name_list,
    picture_model_option,
    threads_option,
)
from strokewise.cli.reporting import InputErrorReporter
from strokewise.common.errors import InputError

if TYPE_CHECKING:
    from strokewise.inference.classify_files import RowResult
    from strokewise.inference.ranking import Answer
    from strokewise.sketches.picture import Drawing


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a drawing.")
@click.option("--top-k", type=click.IntRange(1), default=5, show_default=True, help="Predictions.")
@click.option(
    "--labels", metavar="A,B", callback=parse_name_list, help="Choose among these classes only."
)
@click.option(
    "--exclude", metavar="A,B", callback=parse_name_list, help="Never answer with these classes."
)
@click.option("--target", metavar="LABEL", help="Also give this class's score among all classes.")
@model_option
@picture_model_option
@pass_client_options
@threads_option
@device_option
def classify(
    files: tuple[str, ...],
    as_json: bool,
    model: Path | None,
    picture_model: Path | None,
    client_options: ClientOptions,
    threads: int | None,
    device: str,
    **query_options: Any,
) -> None:
    """Rank labels for the drawings in FILES, strokes or pictures.

    FILES are files, directories, zip archives, or - for standard input. An invalid drawing is
    reported and skipped; the exit status is then 1.
    """
    from strokewise.inference.classify_files import classify_files

    error_reporter = InputErrorReporter(as_json)

    def print_results(results: "list[RowResult]") -> None:
        for is_error, group in groupby(results, lambda result: isinstance(result, InputError)):
            rows: list[Any] = list(group)
            if is_error:
                for error in rows:
                    error_reporter(error)
            elif as_json:
                click.echo(b"".join(starmap(_format_json_line, rows)), nl=False)
            else:
                format_line = partial(_format_text_line, target=query_options["target"])
                click.echo("\n".join(starmap(format_line, rows)))

    with open_classifier(model, client_options, threads, picture_model, device) as classifier:
        classify_files(
            files,
            classifier.check_drawing,
            partial(classifier.classify_many, **query_options),
            print_results,
        )
    sys.exit(error_reporter.count > 0)


def _format_json_line(drawing: "Drawing", answer: "Answer") -> bytes:
    import orjson

    fields: dict[str, object] = {
        "source": click.format_filename(drawing.source or ""),
        "id": drawing.id,
        "predictions": [{"label": label, "score": score} for label, score in answer],
        "accepted": answer.accepted,
        "model": answer.model,
    }
    if answer.scene:
        fields["scene"] = True
    if answer.target_score is not None:
        fields["target_score"] = answer.target_score
    return orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)


def _format_text_line(drawing: "Drawing", answer: "Answer", target: str | None) -> str:
    line = f"{drawing.source}: " + ", ".join(f"{label} {score:.1%}" for label, score in answer)
    if target is not None:
        line += f"; target {target} {answer.target_score:.1%}"
    if answer.scene:
        line += " (several objects: run `strokewise board` to label each)"
    elif not answer.accepted:
        line += " (none of these)"
    return click.format_filename(line)
