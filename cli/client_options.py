"""Options that select a command's server and configure the connection to it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from strokewise.cli.options import PATH_TYPE

if TYPE_CHECKING:
    from strokewise.inference.recognizer import Recognizer
    from strokewise.services.client import Client

DEFAULT_SERVER = "127.0.0.1:50051"

_OPTIONS = (
    click.option(
        "--server",
        metavar="HOST:PORT",
        envvar="STROKEWISE_SERVER",
        help="The address of a running `strokewise serve`.",
    ),
    click.option(
        "--token",
        envvar="STROKEWISE_TOKEN",
        help="The server's token. Other users can see a flag, so prefer STROKEWISE_TOKEN.",
    ),
    click.option(
        "--tls/--no-tls",
        default=None,
        envvar="STROKEWISE_TLS",
        help="[default: with --ca, or with a token for another machine]",
    ),
    click.option("--ca", type=PATH_TYPE, envvar="STROKEWISE_CA", help="The certificate to trust."),
)


@dataclass(frozen=True)
class ClientOptions:
    """The values of `--server`, `--token`, `--tls` and `--ca`."""

    server: str | None
    token: str | None = field(repr=False)
    tls: bool | None
    ca: Path | None

    def create_client(self, model: str | None = None) -> "Client":
        """Return a client for `server` or else `DEFAULT_SERVER`, and its bundled `model`."""
        from strokewise.services.client import Client

        return Client(
            self.server or DEFAULT_SERVER, token=self.token, tls=self.tls, ca=self.ca, model=model
        )

    def should_use_server(self, model: Path | None, flags: str = "--model") -> bool:
        """Return whether the command should call the server instead of running locally.

        An explicit model or `--device` takes precedence over `STROKEWISE_SERVER`.

        Args:
            model: The local model or index that the user gave, if any.
            flags: The flags that set `model`, for the error message.

        Raises:
            click.UsageError: If `--server` is on the command line together with either.
        """
        get_source = click.get_current_context().get_parameter_source
        has_device = get_source("device") is ParameterSource.COMMANDLINE
        if (model or has_device) and get_source("server") is ParameterSource.COMMANDLINE:
            flags = flags if model else "--device"
            raise click.UsageError(
                f"{flags} cannot go with --server: the server uses its own model and device"
            )
        return bool(self.server and not model and not has_device)


def pass_client_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the connection options to `command`, and pass them as `client_options`."""

    @wraps(command)
    def run_command(server: Any, token: Any, tls: Any, ca: Any, **arguments: Any) -> None:
        command(client_options=ClientOptions(server, token, tls, ca), **arguments)

    for option in reversed(_OPTIONS):
        option(run_command)
    return run_command


def pass_client(command: Callable[..., None]) -> Callable[..., None]:
    """Add the connection options to `command`, and pass it an open `Client` as `client`."""

    @pass_client_options
    @wraps(command)
    def run_command(client_options: ClientOptions, **arguments: Any) -> None:
        with client_options.create_client() as client:
            command(client=client, **arguments)

    return run_command


@contextmanager
def open_classifier(
    model: Path | None,
    client_options: ClientOptions,
    threads: int | None,
    picture_model: Path | None = None,
    device: str = "auto",
) -> Iterator["Recognizer | Client"]:
    """Yield a `Client` if `client_options` selects a server, else a local `Recognizer`.

    With `--server`, a `model` that is a bundled model's name selects that model on the server.
    """
    from strokewise.models.model_file import find_bundled_model

    server_source = click.get_current_context().get_parameter_source("server")
    bundled_name = None
    if server_source is ParameterSource.COMMANDLINE and model and find_bundled_model(model):
        bundled_name, model = str(model), None
    if client_options.should_use_server(model or picture_model):
        with client_options.create_client(bundled_name) as client:
            yield client
    else:
        from strokewise.inference.recognizer import Recognizer

        yield Recognizer(model, threads, picture_model, device)
