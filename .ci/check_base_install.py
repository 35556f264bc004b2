"""Uses each feature of an install without extras. `wheel-check` runs it beside `examples/`."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import strokewise
from strokewise import Client, StrokewiseError, read_sketches

STROKEWISE = Path(sys.executable).with_name("strokewise")
# Nothing can be created under this home directory, even by root, so no process has a cache.
ENVIRONMENT = {"PATH": os.environ["PATH"], "HOME": "/dev/null", "CUDA_VISIBLE_DEVICES": ""}


def run_command(arguments: str, exit_code: int = 0) -> subprocess.CompletedProcess[str]:
    command = [STROKEWISE, *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT)
    assert result.returncode == exit_code, (arguments, result.stderr)
    return result


def check_missing_extra(arguments: str, extra: str) -> str:
    """Returns the stdout of a command that must fail with one line about `extra`."""
    result = run_command(arguments, exit_code=1)
    (line,) = result.stderr.splitlines()
    assert f"-m pip install 'strokewise[{extra}]'" in line, line
    return result.stdout


@contextmanager
def start_server(*options: str) -> Iterator[str]:
    """Yields the address of a new server."""
    command = [STROKEWISE, "serve", "--port=0", "--web-port=0", "--data-dir=data", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=ENVIRONMENT) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()
    assert server.returncode == 0


def check_commands() -> None:
    assert ": house " in run_command("classify examples/house.json").stdout
    run_command("teach examples/envelope.ndjson examples/ladder.ndjson --model small --out mine")
    assert ": ladder " in run_command("classify examples/ladder.ndjson --model mine").stdout
    assert ": house;" in run_command("explain examples/house.json --out house.png").stdout
    assert json.loads(run_command("embed examples/house.json --model mine").stdout)["embedding"]
    assert ": house " in run_command("board examples/house.json --out board.png").stdout
    run_command("export --triton repository")
    report = run_command("doctor --data-dir data", exit_code=1).stdout
    assert "training: no" in report
    assert [line.split()[1] for line in report.splitlines() if "WRONG" in line] == ["cache"], report

    run_command("convert examples/house.json --out picture.png")
    assert ": star " in check_missing_extra("classify examples/star.json picture.png", "imaging")
    check_missing_extra("train examples --out trained", "training")
    check_missing_extra("serve --port 0 --data-dir data --triton local", "triton-client")


def get_job_error(client: Client) -> str:
    try:
        client.start_job("absent")
    except StrokewiseError as error:
        return str(error)
    raise AssertionError("a job on a missing data set was accepted")


def check_server() -> None:
    (house,) = read_sketches("examples/house.json")
    with start_server() as address, Client(address) as client:
        assert client.classify(house)[0].label == client.explain(house).label == "house"
        embed = "embed examples/house.json"
        assert run_command(f"{embed} --server {address}").stdout == run_command(embed).stdout
        assert "pip install 'strokewise[training]'" in get_job_error(client)
    with start_server("--no-worker") as address, Client(address) as client:  # jobs run elsewhere
        assert "'absent'" in get_job_error(client)


if __name__ == "__main__":
    assert strokewise.__file__.startswith(sys.prefix)
    assert not any(map(find_spec, ["torch", "triton", "nvidia", "scipy"]))
    check_commands()
    check_server()
    print("The base install classifies, teaches, explains, embeds and serves")
