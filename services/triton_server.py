"""The command that runs NVIDIA's Triton server with strokewise's models.

    python -m strokewise.services.triton_server [--port PORT] [--model FILE]

`strokewise.services.triton.launcher` implements it.
"""

from pathlib import Path
from typing import Any

import click

from strokewise.common.errors import ModelError
from strokewise.models.model_file import locate_model
from strokewise.services.network import LOOPBACK
from strokewise.services.triton.launcher import launch_server


def _locate_model_file(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    try:
        return None if name is None else str(locate_model(name).resolve())
    except ModelError as error:
        raise click.BadParameter(str(error)) from None


@click.command(context_settings={"auto_envvar_prefix": "STROKEWISE", "show_default": True})
@click.option("--host", default=LOOPBACK, help="Any address but loopback needs --triton-token.")
@click.option("--port", type=click.IntRange(1, 65535), default=8001)
@click.option(
    "--model",
    callback=_locate_model_file,
    help="A model file or hf://USER/REPO[@REVISION], instead of the shipped one.",
)
@click.option("--threads", type=click.IntRange(1), help="CPU threads.  [default: one per core]")
@click.option("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
@click.option("--triton-token", help="The token that gateways must send.")
@click.option("--health-port", type=click.IntRange(1, 65535), help="Answer kubelet's probes here.")
@click.option("--tritonserver", help="The server's executable.  [default: that of NVIDIA's wheel]")
@click.option("--repository", hidden=True)
@click.option("--socket-directory", type=Path, hidden=True)
@click.option("--parent", type=int, hidden=True)
def main(**options: Any) -> None:
    """Run a Triton server for `strokewise serve --triton` and callers of `strokewise_classify`."""
    launch_server(**options)


if __name__ == "__main__":
    main()
