"""Options and parameter types that several commands share."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from strokewise.common.errors import InputError
from strokewise.inference.device import check_device_name, resolve_device

PATH_TYPE = click.Path(path_type=Path)
PRESET_CHOICE = click.Choice(["default", "small", "large", "paper"])


def _parse_device(_: click.Context, __: click.Parameter, value: str) -> str:
    try:
        check_device_name(value)
    except InputError as error:
        raise click.BadParameter(error.reason) from None
    return value


device_option = click.option(
    "--device",
    default="auto",
    show_default=True,
    metavar="auto|cpu|cuda[:N]",
    envvar="STROKEWISE_DEVICE",
    callback=_parse_device,
    help="Where the model runs. `auto` is a GPU on which the kernels work, or else the CPU.",
)
model_option = click.option(
    "--model",
    type=PATH_TYPE,
    help="A model file, `shipped`, `small`, `symbols` or hf://USER/REPO[@REVISION].  "
    "[default: shipped]",
)
picture_model_option = click.option(
    "--picture-model", type=PATH_TYPE, help="A second model, for pictures; or `shipped`."
)
photos_option = click.option(
    "--photos",
    type=PATH_TYPE,
    help="For pictures: photos to mix in, in directories named for the classes.",
)
per_class_option = click.option(
    "--per-class", type=click.IntRange(1), help="Take each class's first N drawings."
)
request_id_option = click.option(
    "--request-id", metavar="ID", help="The command acts once, however often it is run with this."
)
threads_option = click.option(
    "--threads", type=click.IntRange(1), help="CPU threads.  [default: one a core]"
)


def make_minutes_option[Command: Callable[..., Any]](help: str) -> Callable[[Command], Command]:
    """Return the `--minutes` option, a positive time budget, with this `help` text."""
    return click.option("--minutes", type=click.FloatRange(0, min_open=True), help=help)


def parse_name_list(_: click.Context, __: click.Parameter, value: str | None) -> list[str] | None:
    """Parse `cat, hot dog` into a list. A name that contains a comma needs double quotes."""
    if value is None:
        return None
    fields = next(csv.reader([value.replace("\n", ",")], skipinitialspace=True), [])
    return [name for field in fields if (name := field.strip())]


def check_cpu_only_device(device: str, command: str) -> None:
    """Validate `--device` for a `command` that has no GPU path.

    An unusable GPU is an error, as in other commands. A usable one stays idle, with a warning.
    """
    if device != "auto" and resolve_device(device) != "cpu":
        click.echo(f"{command} runs on the CPU, and does not use {device}", err=True)
