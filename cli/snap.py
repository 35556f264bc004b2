"""The `strokewise snap` command."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from strokewise.cli.options import PATH_TYPE
from strokewise.cli.reporting import InputErrorReporter, json_option, open_sketches, reserve_output

if TYPE_CHECKING:
    from strokewise.sketches.shapes.shape import Shape

_MAX_RENDERED_DRAWINGS = 64


@click.command()
@click.argument("files", nargs=-1, required=True)
@json_option
@click.option("--out", type=PATH_TYPE, help="A .svg or .png file in which to draw the result.")
def snap(files: tuple[str, ...], as_json: bool, out: Path | None) -> None:
    """Fit a clean shape to each drawing in FILES.

    A shape is a line, arrow, rectangle, ellipse, triangle, diamond or parallelogram. FILES are
    files, directories, zip archives or - for standard input. An invalid drawing is reported and
    skipped; the exit status is then 1.
    """
    import orjson

    from strokewise.sketches.images.report_images import is_report_image
    from strokewise.sketches.shapes.fit import fit_shape
    from strokewise.sketches.shapes.render import Scene, check_scene_path, write_scenes

    if out is not None:
        check_scene_path(out)
        reserve_output(out, files, is_report_image)
    scenes = []
    with open_sketches(files, InputErrorReporter(as_json)) as sketches:
        for index, sketch in enumerate(sketches):
            shape, source = fit_shape(sketch), click.format_filename(sketch.source or "")
            if as_json:
                fields = {"source": source, "id": sketch.id, "shape": shape and shape.to_dict()}
                click.echo(orjson.dumps(fields))
            else:
                click.echo(f"{source}: {_format_shape(shape) if shape else 'no shape'}")
            if out and index < _MAX_RENDERED_DRAWINGS:
                scenes.append(Scene([shape]) if shape else Scene(strokes=sketch.strokes))
            elif out and index == _MAX_RENDERED_DRAWINGS:
                click.echo(f"--out shows only the first {index} drawings", err=True)
        if out and scenes:
            write_scenes(scenes, out)


def _format_shape(shape: "Shape") -> str:
    if shape.kind not in ("rectangle", "ellipse", "diamond"):
        return f"{shape.kind} " + " ".join(f"({x:.5g}, {y:.5g})" for x, y in shape.points)
    x, y = shape.center
    rotation = f", rotated {shape.angle:.0f} degrees" if shape.angle else ""
    return f"{shape.kind} {shape.width:.5g} x {shape.height:.5g} at ({x:.5g}, {y:.5g}){rotation}"
