"""The `strokewise labels` command."""

from pathlib import Path

import click

from strokewise.cli.client_options import ClientOptions, open_classifier, pass_client_options
from strokewise.cli.options import model_option


@click.command()
@click.option("--pictures", is_flag=True, help="List the picture model's classes.")
@model_option
@pass_client_options
def labels(pictures: bool, model: Path | None, client_options: ClientOptions) -> None:
    """List the classes that a model knows, one a line."""
    with open_classifier(model, client_options, None) as classifier:
        click.echo("\n".join(classifier.picture_labels if pictures else classifier.labels))
