"""The launcher: the parent process of a Triton server, which starts it and cleans up after it.

When the launcher is signalled, the server exits, or the gateway that started the launcher is
killed, it ends the stages' processes and removes their files.
"""

import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from strokewise.common.errors import InputError, ServiceError, StrokewiseError
from strokewise.services.network import (
    find_free_port,
    format_address,
    get_local_address,
    is_loopback,
)
from strokewise.services.probes import serve_probes
from strokewise.services.tokens import check_token
from strokewise.services.triton import protocol
from strokewise.services.triton.devices import precheck_device, select_gpu
from strokewise.services.triton.installation import prepare_wheel_command
from strokewise.services.triton.repository import copy_bundled_repository

CUDA_POOL_BYTES = 256 << 20  # for tensors between stages; the default holds one large batch
EXIT_TIMEOUT_SECONDS = 3
PROBE_INTERVAL_SECONDS = 2.0
TOKEN_VARIABLE = "STROKEWISE_TRITON_TOKEN"

_CLASSIFY_NAME = protocol.CLASSIFY_NAME_FORMAT.format(prefix=protocol.ENSEMBLE_NAME)
_ENTRY_POINT = "strokewise.services.triton_server"
_PR_SET_PDEATHSIG = 1
_RESTRICTED_PROTOCOLS = (
    "metadata,inference,shared-memory,model-config,model-repository,statistics,trace,logging"
)
# A healthy server logs these on any machine without a GPU, and on SIGTERM.
_IGNORED_LOG_PATTERN = re.compile(
    rb"CudaDriverHelper|unable to create stream|no pinned memory pool|Signal \(15\) received"
)


@contextmanager
def run_launcher(
    port: int,
    model: Path,
    repository: Path | None = None,
    threads: int | None = None,
    device: str | None = None,
    socket_directory: Path | None = None,
) -> Iterator["subprocess.Popen[bytes]"]:
    """Yields a launcher subprocess, which runs until the block exits or the calling thread dies.

    Args:
        port: The server's gRPC port on loopback.
        model: The server's default model file.
        repository: A model repository to use instead of the bundled one.
        threads: The CPU thread count. By default, one per core.
        device: The stages' `--device`.
        socket_directory: If set, the server listens only on a Unix socket in this directory.
    """
    option_values = {"port": port, "model": model, "repository": repository, "threads": threads}
    option_values |= {"device": device, "socket-directory": socket_directory}
    options = [f"--{name}={value}" for name, value in option_values.items() if value]
    # -P, or a subdirectory of the working directory, such as `triton`, would shadow a package.
    command = [sys.executable, "-P", "-m", _ENTRY_POINT, *options, f"--parent={os.getpid()}"]
    # The inherited values of these variables configure the gateway, not its Triton server.
    cleared_variables = {"STROKEWISE_HOST": "", "STROKEWISE_HEALTH_PORT": "", TOKEN_VARIABLE: ""}
    # A separate process group gets no Ctrl-C from the terminal, so it serves during the drain.
    with subprocess.Popen(
        command, env=os.environ | cleared_variables, stdin=subprocess.DEVNULL, process_group=0
    ) as launcher:
        try:
            yield launcher
        finally:
            launcher.terminate()


def get_socket_address(socket_directory: Path, port: int) -> str:
    """Returns the gRPC address of a server's Unix socket in `socket_directory`.

    The server joins --grpc-address and --grpc-port with a colon, so the path ends with `port`.
    """
    return f"unix:{socket_directory}/grpc:{port}"


def launch_server(
    host: str,
    port: int,
    model: str | None,
    threads: int | None,
    device: str,
    triton_token: str | None,
    health_port: int | None,
    tritonserver: str | None,
    repository: str | None,
    socket_directory: Path | None,
    parent: int | None,
) -> None:
    """Runs the Triton server until it exits or a signal arrives, and then exits this process.

    The arguments are the options of `strokewise.services.triton_server`. Those that its help hides
    are `repository` and `socket_directory`, as in `run_launcher`, and `parent`, the id of the
    process whose death also stops this one.
    """
    for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(signal_number, _handle_stop_signal)
    if parent is not None:
        _set_parent_death_signal(parent, signal.SIGTERM)
    token = triton_token and triton_token.strip()
    model_variables = {
        protocol.MODEL_VARIABLE: model or "",
        protocol.THREADS_VARIABLE: str(threads or ""),
        protocol.DEVICE_VARIABLE: device,
    }
    try:
        precheck_device(device)
        options = _get_listener_options(host, port, token, socket_directory)
        with tempfile.TemporaryDirectory(prefix="strokewise-triton-") as name:
            directory = Path(name)
            command, wheel_variables = (
                ([tritonserver], {}) if tritonserver else prepare_wheel_command(directory)
            )
            options.append(f"--model-repository={repository or directory / 'models'}")
            if not repository:
                gpu_index = select_gpu(device, wheel_variables)
                copy_bundled_repository(directory / "models", gpu_index)
                if socket_directory:  # only the gateway can connect, and it calls the ensemble
                    shutil.rmtree(directory / "models" / _CLASSIFY_NAME)
                if gpu_index is not None:
                    options.append(f"--cuda-memory-pool-byte-size={gpu_index}:{CUDA_POOL_BYTES}")
            with _run_server(
                [*command, *options], wheel_variables | model_variables, directory.name
            ) as server:
                if health_port:
                    _serve_health_probes(server, host, port, token, health_port)
                sys.exit(1 if server.wait() else 0)
    except (StrokewiseError, OSError) as error:
        sys.exit(f"error: {error}")
    finally:
        if socket_directory and os.getppid() != parent:  # the killed gateway cannot remove it
            shutil.rmtree(socket_directory, ignore_errors=True)


def _get_listener_options(
    host: str, port: int, token: str | None, socket_directory: Path | None
) -> list[str]:
    if not (token or is_loopback(host)):
        raise InputError(f"other machines can reach {host}, so it needs {TOKEN_VARIABLE}")
    if socket_directory:
        address = get_socket_address(socket_directory, port)
    else:
        address = format_address(host, find_free_port(port, host))
    options = [f"--grpc-address={address.rpartition(':')[0]}", f"--grpc-port={port}"]
    if token:
        check_token(token)
        options.append(
            f"--grpc-restricted-protocol={_RESTRICTED_PROTOCOLS}:{protocol.TOKEN_KEY}={token}"
        )
    return [*options, "--allow-http=false", "--allow-metrics=false", "--model-control-mode=none"]


@contextmanager
def _run_server(
    command: list[str], environment: dict[str, str], region_prefix: str
) -> Iterator["subprocess.Popen[bytes]"]:
    options = [
        f"--backend-config=python,shm-region-prefix-name={region_prefix}",
        "--disable-auto-complete-config",  # which would start each stage twice
        "--pinned-memory-pool-byte-size=0",
        f"--exit-timeout-secs={EXIT_TIMEOUT_SECONDS}",
        "--log-info=false",
    ]
    launcher_pid = os.getpid()
    server = subprocess.Popen(
        [*command, *options],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        process_group=0,
        preexec_fn=lambda: _set_parent_death_signal(launcher_pid, signal.SIGKILL),
    )
    log_thread = threading.Thread(target=_forward_log, args=(server.stdout,), daemon=True)
    try:
        log_thread.start()
        yield server
    finally:
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(EXIT_TIMEOUT_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
        for region in Path("/dev/shm").glob(f"{region_prefix}*"):
            region.unlink(missing_ok=True)
        log_thread.join(EXIT_TIMEOUT_SECONDS)


def _serve_health_probes(
    server: "subprocess.Popen[bytes]", host: str, port: int, token: str | None, health_port: int
) -> None:
    """Answers probes until `server` exits. Unlike its health API, they detect a dead stage."""
    from strokewise.services.triton.client import TritonClient

    client, is_healthy = TritonClient(get_local_address(host, port), token=token), False
    with serve_probes(host, health_port, lambda: is_healthy, lambda: is_healthy):
        while server.poll() is None:
            try:
                client.check_auxiliary_models()
                client.check_classify_model()
                is_healthy = bool(client.probe_model())
            except ServiceError:
                is_healthy = False
            time.sleep(PROBE_INTERVAL_SECONDS if is_healthy else PROBE_INTERVAL_SECONDS / 4)


def _forward_log(lines: Iterable[bytes]) -> None:
    for line in lines:
        if not _IGNORED_LOG_PATTERN.search(line):
            with suppress(OSError):  # keep draining the pipe, so that the server never blocks
                os.write(2, line)


def _handle_stop_signal(*_: object) -> None:
    for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)  # a second signal must not interrupt cleanup
    sys.exit(0)


def _set_parent_death_signal(parent: int, death_signal: signal.Signals) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(death_signal))
    if os.getppid() != parent:  # the parent died before prctl took effect
        signal.raise_signal(death_signal)
