"""Options that `serve`, `worker`, `migrate` and `doctor` share."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from strokewise.cli.options import PATH_TYPE

if TYPE_CHECKING:
    from strokewise.services.store.database import Database

PORT_TYPE = click.IntRange(1, 65535)


def _parse_triton_address(
    ctx: click.Context, param: click.Parameter, value: str | None
) -> str | None:
    if value is not None and not re.fullmatch(r"local|[^/\s]+:\d{1,5}", value):
        raise click.BadParameter(f"{value!r} is neither `local` nor HOST:PORT")
    return value


def _strip_whitespace(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    """Strip `value`, as a secret that was created from a file often ends in a newline."""
    return value and value.strip()


def _resolve_data_directory(ctx: click.Context, param: click.Parameter, value: Path | None) -> Path:
    from platformdirs import user_data_path

    return value or user_data_path("strokewise")


data_dir_option = click.option(
    "--data-dir",
    type=PATH_TYPE,
    callback=_resolve_data_directory,
    help="Holds the SQLite database and copies of models.  [default: in the user's data directory]",
)
database_option = click.option(
    "--database",
    metavar="URL",
    callback=_strip_whitespace,
    help="postgresql://USER:PASSWORD@HOST/NAME  [default: SQLite in --data-dir]",
)
host_option = click.option(
    "--host", default="127.0.0.1", show_default=True, help="The address to listen on."
)
health_port_option = click.option(
    "--health-port", type=PORT_TYPE, help="Answer kubelet's gRPC probes on this port."
)
log_format_option = click.option(
    "--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True
)
triton_option = click.option(
    "--triton",
    metavar="local|HOST:PORT",
    callback=_parse_triton_address,
    help="Run the model on a Triton server that is started for it, or on those of this address.",
)
triton_prefix_option = click.option(
    "--triton-prefix", default="strokewise", show_default=True, help="As given to `export`."
)
triton_token_option = click.option(
    "--triton-token", callback=_strip_whitespace, help="What the Triton servers ask for."
)


def open_database(url: str | None, data_directory: Path) -> "Database":
    """Create `data_directory` and open the database at `url`, or else SQLite in that directory.

    Raises:
        StrokewiseError: If the directory cannot be created.
    """
    from strokewise.common.errors import StrokewiseError
    from strokewise.services.store.database import Database

    try:
        data_directory.mkdir(parents=True, exist_ok=True, mode=0o700)
    except OSError as error:
        reason = (
            f"cannot create {data_directory} ({error.strerror}): choose another with --data-dir"
        )
        raise StrokewiseError(reason) from None
    return Database(url, data_directory)
