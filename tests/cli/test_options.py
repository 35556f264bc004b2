import json

import click
import pytest

from strokewise.cli.main import main
from tests.commands import run_cli


def iterate_options(command, path=()):
    """Yields every option of every command, with the words that name the command."""
    for parameter in command.params:
        if path and isinstance(parameter, click.Option):
            yield path, parameter
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from iterate_options(command.get_command(None, name), (*path, name))


def test_no_option_drops_a_repeated_value():
    checked = set()
    for path, option in iterate_options(main):
        if option.multiple or (option.is_flag and not option.secondary_opts):
            continue
        flag = option.opts[0]
        repeated = [flag, *option.secondary_opts] if option.is_flag else [flag, "a", f"{flag}=b"]
        assert "was given 2 times" in run_cli(*path, *repeated, "--help", exit_code=2).stderr
        checked.add(" ".join([*path, flag]))
    assert {"datasets delete --writer", "datasets relabel --id", "classify --labels"} <= checked


def test_repeatable_options_flags_and_values_that_look_like_options_pass(examples):
    run_cli("datasets", "delete", "game", "--number", 1, "--number", 2, "--help")
    run_cli("datasets", "relabel", "game", "--to", "--to", "--help")
    assert json.loads(run_cli("classify", examples / "star.json", "--json", "--json").stdout)


@pytest.mark.parametrize(
    "command",
    [
        "classify {examples}",
        "show {examples} --out {output}.png",
        "explain {examples}",
        "teach {examples} --out {output}",
        "index {examples} --out {output}",
        "search {examples} --index {output}",
    ],
)
def test_unavailable_gpu_is_a_one_line_error(command, examples, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    arguments = [
        word.format(examples=examples, output=tmp_path / "out") for word in command.split()
    ]
    (line,) = run_cli(*arguments, "--device", "cuda", exit_code=1).stderr.splitlines()
    assert line.startswith("error: cannot use device cuda: ")


def test_device_is_validated_and_excludes_a_server(examples):
    assert (
        "auto, cpu, cuda or cuda:N"
        in run_cli("classify", examples, "--device=gpu", exit_code=2).stderr
    )
    result = run_cli("classify", examples, "--device=cpu", "--server=127.0.0.1:0", exit_code=2)
    assert "--device cannot go with --server" in result.stderr


def test_index_method_is_not_a_training_preset(tmp_path):
    result = run_cli("index", tmp_path, "--out", tmp_path / "index", "--method=small", exit_code=2)
    assert "'default', 'paper'" in result.stderr
