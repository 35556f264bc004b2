"""The `strokewise serve` command."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from strokewise.cli import server_options
from strokewise.cli.options import PATH_TYPE, device_option, model_option, threads_option


def _make_token_option[Command: Callable[..., object]](
    scope: str, permission: str
) -> Callable[[Command], Command]:
    help = f"A token that allows {permission}. Its variable may hold several, with spaces between."
    return click.option(f"--{scope}-token", multiple=True, metavar="TOKEN", help=help)


@click.command()
@server_options.host_option
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=50051,
    show_default=True,
    help="0 picks a free one.",
)
@click.option(
    "--web-port",
    type=click.IntRange(0, 65535),
    help="For the drawing page; 0 picks a free one.  [default: 8080, or a free one]",
)
@click.option("--web/--no-web", default=True, help="Serve the drawing page.  [default: yes]")
@click.option("--web-host", multiple=True, metavar="NAME", help="A host name of the page.")
@click.option(
    "--web-origin", multiple=True, metavar="URL", help="Another site whose pages may call it."
)
@model_option
@click.option(
    "--picture-model", type=PATH_TYPE, help="A model for pictures.  [default: the shipped one]"
)
@click.option("--index", type=PATH_TYPE, help="A photo index to search.")
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    default=1,
    show_default=True,
    metavar="N",
    help="Processes that share the ports, the limits and --threads.",
)
@threads_option
@device_option
@server_options.triton_option
@server_options.triton_prefix_option
@server_options.triton_token_option
@server_options.data_dir_option
@server_options.database_option
@click.option("--worker/--no-worker", default=True, help="Run training jobs here.  [default: yes]")
@_make_token_option("classify", "classifying")
@_make_token_option("ingest", "adding drawings")
@_make_token_option("admin", "every call")
@click.option("--tls-cert", type=PATH_TYPE, help="The certificate chain, in PEM.")
@click.option("--tls-key", type=PATH_TYPE, help="Its private key, in PEM.")
@click.option("--behind-tls-proxy", is_flag=True, help="A proxy terminates TLS.")
@click.option(
    "--rate-limit",
    type=click.FloatRange(0),
    help="Calls per second per client; 0 for no limit.  [default: 500 with tokens, else 0]",
)
@click.option(
    "--connection-age",
    type=click.IntRange(1, 86_400),
    default=300,
    show_default=True,
    metavar="SECONDS",
    help="After this a client is asked to reconnect, which spreads clients over replicas.",
)
@server_options.health_port_option
@click.option(
    "--metrics-port", type=server_options.PORT_TYPE, help="Serve Prometheus on this port."
)
@server_options.log_format_option
def serve(data_dir: Path, **options: Any) -> None:
    """Serve recognition, ingestion and training over gRPC, and a drawing page.

    It prints both addresses when it is ready.

    Each flag is also an environment variable, such as STROKEWISE_ADMIN_TOKEN. Give tokens that
    way, as other users can see a flag. Any --host but loopback needs a token and TLS.
    """
    from strokewise.models.model_file import Model, read_any_model
    from strokewise.services import logs
    from strokewise.services.gateway.auth import Authenticator
    from strokewise.services.gateway.server import GatewayConfig, ListenerConfig, run_gateway
    from strokewise.services.gateway.supervisor import run_workers
    from strokewise.services.registry.backend_config import BackendConfig
    from strokewise.services.tokens import SCOPES
    from strokewise.services.web.origins import WebConfig

    def build_config(config_type: Any) -> Any:
        return config_type(**{name: options[name] for name in config_type.__dataclass_fields__})

    def print_addresses(address: str, page_url: str | None) -> None:
        # In one write, as a reader may close the pipe after the first line.
        click.echo(f"serving on {address}" + (f"\ndrawing page at {page_url}" if page_url else ""))

    if options["model"] and not isinstance(read_any_model(options["model"]), Model):
        if options["picture_model"]:
            raise click.UsageError("--model and --picture-model both take pictures: name one")
        options["model"], options["picture_model"] = None, options["model"]
    web_config = WebConfig(options["web_port"], options["web_host"], options["web_origin"])
    logs.configure_logging(options["log_format"])
    config = GatewayConfig(
        build_config(ListenerConfig),
        Authenticator({scope: options[f"{scope}_token"] for scope in SCOPES}),
        options["rate_limit"],
        build_config(BackendConfig),
        server_options.open_database(options["database"], data_dir),
        data_dir,
        options["worker"],
        options["health_port"],
        options["metrics_port"],
        web_config if options["web"] else None,
        options["picture_model"],
        options["index"],
    )
    if options["workers"] == 1:
        run_gateway(config, print_addresses)
    else:
        run_workers(config, options["workers"], options["log_format"], print_addresses)
