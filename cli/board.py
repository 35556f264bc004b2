"""The `strokewise board` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from strokewise.cli.client_options import ClientOptions, open_classifier, pass_client_options
from strokewise.cli.options import (
    PATH_TYPE,
    device_option,
    model_option,
    parse_name_list,
    threads_option,
)
from strokewise.cli.reporting import InputErrorReporter, json_option, open_sketches, reserve_output

if TYPE_CHECKING:
    from strokewise.inference.boards.objects import BoardObject

_MAX_RENDERED_BOARDS = 16


@click.command()
@click.argument("files", nargs=-1, required=True)
@json_option
@click.option("--out", type=PATH_TYPE, help="A .svg or .png file for the cleaned board.")
@click.option(
    "--top-k", type=click.IntRange(1), default=5, show_default=True, help="Predictions per object."
)
@click.option(
    "--labels", metavar="A,B", callback=parse_name_list, help="Choose among these classes only."
)
@click.option(
    "--exclude", metavar="A,B", callback=parse_name_list, help="Never answer with these classes."
)
@model_option
@pass_client_options
@threads_option
@device_option
def board(
    files: tuple[str, ...],
    as_json: bool,
    out: Path | None,
    model: Path | None,
    client_options: ClientOptions,
    threads: int | None,
    device: str,
    **query_options: Any,
) -> None:
    """Find, label and snap the objects on each whiteboard in FILES.

    FILES are files of strokes, directories, zip archives, or - for standard input. An invalid
    drawing is reported and skipped; the exit status is then 1.
    """
    import orjson

    from strokewise.inference.boards.render import build_scene
    from strokewise.sketches.images.report_images import is_report_image
    from strokewise.sketches.shapes.render import check_scene_path, write_scenes

    if out is not None:
        check_scene_path(out)
        reserve_output(out, [*files, model], is_report_image)
    scenes = []
    with (
        open_classifier(model, client_options, threads, device=device) as classifier,
        open_sketches(files, InputErrorReporter(as_json)) as sketches,
    ):
        for index, sketch in enumerate(sketches):
            objects = classifier.classify_board(sketch, **query_options)
            source = click.format_filename(sketch.source or "")
            if as_json:
                fields = {"source": source, "id": sketch.id, "model": objects[0].answer.model}
                click.echo(orjson.dumps(fields | {"objects": [item.to_dict() for item in objects]}))
            else:
                heading = f"{source}: {len(objects)} object{'s' * (len(objects) > 1)}"
                click.echo("\n  ".join([heading, *map(_format_object, objects)]))
            if out and index < _MAX_RENDERED_BOARDS:
                scenes.append(build_scene(sketch, objects))
            elif out and index == _MAX_RENDERED_BOARDS:
                click.echo(f"--out shows only the first {index} boards", err=True)
        if out and scenes:
            write_scenes(scenes, out)


def _format_object(item: "BoardObject") -> str:
    runs: list[list[int]] = []  # the first and last index of each run of consecutive strokes
    for index in item.strokes:
        if runs and runs[-1][1] == index - 1:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    strokes = ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
    box = "({:.5g}, {:.5g}) to ({:.5g}, {:.5g})".format(*item.box)
    predictions = ", ".join(f"{label} {score:.1%}" for label, score in item.answer)
    shape = f"[{item.shape.kind}] " if item.shape else ""
    rejection = "" if item.accepted or item.shape else " (none of these)"
    return f"strokes {strokes}, {box}: {shape}{predictions}{rejection}"
