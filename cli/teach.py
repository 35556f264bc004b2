"""The `strokewise teach` command."""

from pathlib import Path

import click

from strokewise.cli.options import PATH_TYPE, check_cpu_only_device, device_option


@click.command()
@click.argument("data", nargs=-1, required=True)
@click.option("--out", type=PATH_TYPE, required=True, help="The model file to write.")
@click.option("--add", is_flag=True, help="Keep the base model's classes too.")
@click.option(
    "--model",
    type=PATH_TYPE,
    help="The base model: a file, `shipped`, `small`, `symbols` or hf://USER/REPO.  "
    "[default: shipped]",
)
@device_option
def teach(data: tuple[str, ...], out: Path, add: bool, model: Path | None, device: str) -> None:
    """Make a model of your own classes from a few labelled drawings of each, in seconds.

    DATA are files, directories or zip archives of strokes.
    """
    from strokewise.sketches.io.readers import read_pictures, read_strokes
    from strokewise.sketches.labels import escape_labels
    from strokewise.training import few_shot

    check_cpu_only_device(device, "teach")
    examples = (sketch for file in data for sketch in read_strokes(file))
    labels = few_shot.teach(examples, out, model, add).labels
    directories = (file for file in data if Path(file).is_dir() or file.lower().endswith(".zip"))
    picture_labels = {
        picture.label
        for file in directories
        for picture in read_pictures(file, lambda _: None, log_skipped=False)
    }
    if missing_labels := escape_labels(sorted(map(str, picture_labels - set(labels)))):
        click.echo(
            f"pictures cannot teach, so these are left out: {', '.join(missing_labels)}", err=True
        )
    click.echo(f"{len(labels)} classes", err=True)
    click.echo(out)
