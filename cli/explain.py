"""The `strokewise explain` command."""

from pathlib import Path

import click

from strokewise.cli.client_options import ClientOptions, open_classifier, pass_client_options
from strokewise.cli.options import PATH_TYPE, check_cpu_only_device, device_option, model_option
from strokewise.cli.reporting import InputErrorReporter, open_sketches, reserve_output

MAX_RENDERED_DRAWINGS = 24


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--out", type=PATH_TYPE, help=f"A .png or .svg of the first {MAX_RENDERED_DRAWINGS} drawings."
)
@click.option("--json", "as_json", is_flag=True, help="Print every number, as an object a drawing.")
@click.option("--label", help="The class to explain.  [default: the top prediction]")
@model_option
@pass_client_options
@device_option
def explain(
    files: tuple[str, ...],
    out: Path | None,
    as_json: bool,
    label: str | None,
    model: Path | None,
    client_options: ClientOptions,
    device: str,
) -> None:
    """Show where each attention head looks, and how much each stroke matters."""
    import numpy as np
    import orjson

    from strokewise.common.files import write_atomically
    from strokewise.inference import heat_maps
    from strokewise.sketches.images.report_images import is_report_image

    renderers = {".png": heat_maps.render_png, ".svg": heat_maps.render_svg}
    render = renderers.get(out.suffix.lower() if out else ".png")
    if render is None:
        raise click.BadParameter("the name must end in .png or .svg", param_hint="--out")
    if out:
        reserve_output(out, [*files, model], is_report_image)
    if not client_options.should_use_server(model):
        check_cpu_only_device(device, "explain")
    rows: list[heat_maps.ExplainedSketch] = []
    with (
        open_classifier(model, client_options, 1) as classifier,
        open_sketches(files, InputErrorReporter(as_json)) as sketches,
    ):
        for sketch in sketches:
            if out and not as_json and len(rows) == MAX_RENDERED_DRAWINGS:
                click.echo(f"explained the first {MAX_RENDERED_DRAWINGS} drawings", err=True)
                break
            explanation = classifier.explain(sketch, label)
            if len(rows) < MAX_RENDERED_DRAWINGS:
                rows.append((sketch, explanation))
            if as_json:
                fields = {
                    "source": sketch.source,
                    "id": sketch.id,
                    "label": explanation.label,
                    "predictions": [prediction._asdict() for prediction in explanation.answer],
                    "branches": {
                        branch: [prediction._asdict() for prediction in predictions]
                        for branch, predictions in explanation.branches.items()
                    },
                    "strokes": explanation.strokes,
                    "attention": [
                        np.split(head, sketch.offsets[1:-1]) for head in explanation.attention
                    ],
                }
                click.echo(orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY))
            else:
                order = np.argsort(-explanation.strokes, kind="stable")[:5]
                strokes = ", ".join(
                    f"stroke {index + 1} {explanation.strokes[index]:+.1%}" for index in order
                )
                click.echo(f"{sketch.source}: {explanation.label}; {strokes}")
        if out and rows:
            with write_atomically(out) as file:
                file.write(render(rows))
