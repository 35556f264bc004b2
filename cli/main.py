"""The `strokewise` command."""

import sys
from collections import Counter
from importlib import import_module

import click

from strokewise.common.errors import StrokewiseError

# Each is a module of this package that defines a command of the same name.
COMMANDS = (
    "classify",
    "board",
    "snap",
    "labels",
    "serve",
    "explain",
    "teach",
    "embed",
    "index",
    "search",
    "train",
    "distill",
    "evaluate",
    "reproduce",
    "convert",
    "show",
    "data",
    "ingest",
    "datasets",
    "jobs",
    "models",
    "worker",
    "migrate",
    "export",
    "doctor",
)
# A flag's environment variable is STROKEWISE_FLAG for these, and else STROKEWISE_COMMAND_FLAG.
OPERATOR_COMMANDS = ("serve", "worker", "migrate", "doctor")


class LazyCommandGroup(click.Group):
    """Imports a command's module on use, and prints user errors as one line with exit status 1."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"strokewise.cli.{cmd_name}"), cmd_name)
        _assign_environment_variables(command, [] if cmd_name in OPERATOR_COMMANDS else [cmd_name])
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command is not None and not ctx.resilient_parsing:
            _reject_repeated_options(click.Context(command, ctx, name), arguments)
        return name, command, arguments

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits silently when a reader such as `head` closes the pipe
        except (StrokewiseError, OSError, UnicodeError) as error:
            click.echo(f"error: {error}", err=True)
            sys.exit(1)


def _reject_repeated_options(context: click.Context, arguments: list[str]) -> None:
    """Reject a repeated single-value option, of which click would keep only the last value."""
    command = context.command
    _, remaining, occurrences = command.make_parser(context).parse_args(list(arguments))
    for option, count in Counter(occurrences).items():
        if count == 1 or not isinstance(option, click.Option) or option.multiple or option.count:
            continue
        if option.secondary_opts or not option.is_flag:
            flags = "/".join([option.opts[0], *option.secondary_opts])
            message = f"{flags} was given {count} times, and may be given only once"
            raise click.UsageError(message, context)
    if isinstance(command, click.Group) and remaining:
        name, *arguments = remaining
        if subcommand := command.get_command(context, name):
            _reject_repeated_options(click.Context(subcommand, context, name), arguments)


def _assign_environment_variables(command: click.Command, prefix: list[str]) -> None:
    for option in command.params:
        if isinstance(option, click.Option):
            words = "strokewise", *prefix, option.opts[0].lstrip("-")
            option.envvar = option.envvar or "_".join(words).replace("-", "_").upper()
    for name, subcommand in getattr(command, "commands", {}).items():
        _assign_environment_variables(subcommand, [*prefix, name])


@click.group(cls=LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="strokewise")
def main() -> None:
    """Recognise sketches: pen strokes or pictures in, ranked labels out."""
