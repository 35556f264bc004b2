"""The `strokewise doctor` command."""

import sys
from pathlib import Path
from typing import Any

import click

from strokewise.cli import server_options
from strokewise.cli.client_options import ClientOptions, pass_client_options
from strokewise.cli.options import device_option, model_option


@click.command()
@model_option
@device_option
@server_options.triton_option
@server_options.triton_prefix_option
@server_options.triton_token_option
@server_options.data_dir_option
@server_options.database_option
@pass_client_options
def doctor(
    data_dir: Path, database: str | None, client_options: ClientOptions, **backend_options: Any
) -> None:
    """Report which engine, device and extras are in use, and what is wrong.

    It takes the flags and environment variables of `serve`. The exit status is 1 if a check fails.
    """
    from strokewise.services.doctor import run_checks
    from strokewise.services.registry.backend_config import BackendConfig

    create_client = client_options.create_client if client_options.server else None
    is_healthy = True
    for finding in run_checks(
        BackendConfig(threads=None, **backend_options), database, data_dir, create_client
    ):
        is_healthy &= finding.ok
        click.echo(
            f"{'ok   ' if finding.ok else 'WRONG'}  {finding.component:<9} {finding.message}"
        )
    sys.exit(not is_healthy)
