"""Runs the `strokewise` command in the test process."""

from click.testing import CliRunner

from strokewise.cli.main import main


def run_cli(*arguments, exit_code=0, **options):
    """Run the command, assert that it exits with `exit_code`, and return click's `Result`.

    `options` are passed to `CliRunner.invoke`.
    """
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == exit_code, result.output
    return result
