"""The `strokewise export` command."""

from pathlib import Path

import click

from strokewise.cli.options import PATH_TYPE, model_option


@click.command()
@click.option(
    "--onnx",
    type=PATH_TYPE,
    metavar="DIR",
    help="Write one ONNX graph with its labels, for JavaScript, mobile apps or ONNX Runtime.",
)
@click.option(
    "--triton",
    type=PATH_TYPE,
    metavar="DIR",
    help="Add the ensemble to the model repository of a Triton server that you already run.",
)
@model_option
@click.option(
    "--prefix",
    default="strokewise",
    show_default=True,
    help="For --triton: the prefix of the model names.",
)
def export(onnx: Path | None, triton: Path | None, model: Path | None, prefix: str) -> None:
    """Export a stroke model to ONNX, or to a Triton server."""
    if onnx is None and triton is None:
        raise click.UsageError("give --onnx DIR or --triton DIR")
    if onnx is not None:
        from strokewise.inference.portable.directory import export_onnx

        for path in export_onnx(onnx, model):
            click.echo(path)
    if triton is not None:
        from strokewise.services.triton.repository import export_repository

        requirements = export_repository(triton, model, prefix)
        click.echo(
            f"Install its requirements into the server's Python: pip install -r {requirements}"
        )
