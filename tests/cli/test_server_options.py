import os
import subprocess

import click
import pytest
from click.testing import CliRunner

from strokewise.cli.main import COMMANDS, main
from strokewise.models.model_file import SHIPPED_MODEL_PATH, read_card
from strokewise.services.network import find_free_port
from tests.servers import STROKEWISE_COMMAND


def iterate_options(command):
    yield from (param for param in command.params if isinstance(param, click.Option))
    for subcommand in getattr(command, "commands", {}).values():
        yield from iterate_options(subcommand)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_has_an_environment_variable(name):
    for option in iterate_options(main.get_command(None, name)):
        assert option.envvar.startswith("STROKEWISE_")
        assert option.envvar.endswith(option.opts[0][2:].replace("-", "_").upper())


def test_environment_variables_are_prefixed_with_the_command_name(examples):
    variables = {"STROKEWISE_CLASSIFY_TOP_K": "1", "STROKEWISE_MODEL": "for the server"}
    result = CliRunner().invoke(main, ["classify", str(examples / "house.json")], env=variables)
    assert result.stdout.count("%") == 1


def test_explicit_model_overrides_the_server_variable():
    variables = {"STROKEWISE_SERVER": f"127.0.0.1:{find_free_port()}"}
    assert (
        CliRunner()
        .invoke(main, ["labels", f"--model={SHIPPED_MODEL_PATH}"], env=variables)
        .exit_code
        == 0
    )


def run_doctor(*options):
    result = CliRunner().invoke(main, ["doctor", *options])
    findings = (line.split(maxsplit=2) for line in result.stdout.splitlines())
    return result.exit_code, {component: (verdict, text) for verdict, component, text in findings}


def test_doctor_reports_the_configuration_and_writes_nothing(tmp_path):
    exit_code, findings = run_doctor(f"--data-dir={tmp_path}/new")
    assert (exit_code, list(tmp_path.iterdir())) == (0, [])
    assert read_card().version in findings["model"][1]
    assert "int8 on the CPU" in findings["engine"][1] or "cuda" in findings["engine"][1]
    assert "postgres: yes" in findings["extras"][1]


def test_doctor_reports_why_no_gpu_is_used(tmp_path, monkeypatch):
    def check_device(name):
        exit_code, findings = run_doctor(f"--data-dir={tmp_path}", f"--device={name}")
        return exit_code, findings["device"][1]

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for name, expected_exit_code in (("auto", 0), ("cuda", 1)):
        exit_code, text = check_device(name)
        assert (exit_code, "CUDA_VISIBLE_DEVICES is empty" in text) == (expected_exit_code, True)

    for module in ("inference.device", "services.doctor"):
        monkeypatch.setattr(f"strokewise.{module}.has_nvidia_driver", lambda: True)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    exit_code, text = check_device("auto")
    assert (exit_code, "finds no GPU" in text) == (1, True)
    assert check_device("cpu") == (0, "cpu, as --device asks")


@pytest.mark.parametrize(
    "arguments", [["worker"], ["serve", "--port=0", "--no-web", "--no-worker"]]
)
def test_unavailable_gpu_is_an_error_at_startup(arguments, tmp_path):
    variables = {"STROKEWISE_DEVICE": "cuda", "CUDA_VISIBLE_DEVICES": ""}
    command = [*STROKEWISE_COMMAND, *arguments, f"--data-dir={tmp_path}"]
    result = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("error: cannot use device cuda")


def test_doctor_reports_every_failing_component(tmp_path):
    unreachable_address = f"127.0.0.1:{find_free_port()}"
    exit_code, findings = run_doctor(
        f"--model={tmp_path}/none",
        f"--data-dir={__file__}/data",
        f"--database=postgresql://user:secret@{unreachable_address}/name",
        f"--triton={unreachable_address}",
        f"--server={unreachable_address}",
    )
    failed = {component for component, (verdict, _) in findings.items() if verdict == "WRONG"}
    assert (exit_code, failed) == (1, {"model", "data", "database", "triton", "server"})
    assert "secret" not in repr(findings)
