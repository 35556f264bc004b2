"""Assigns the stages to a device: in their `instance_group`, and then in each stage's process.

Run as a script with a `--device` value, this module prints the device that it resolves to.
"""

import os
import subprocess
import sys
from collections.abc import Mapping

from strokewise.common.errors import DeviceError, StrokewiseError
from strokewise.inference.device import (
    check_device,
    check_device_name,
    has_nvidia_driver,
    resolve_device,
)
from strokewise.services.triton import protocol


def precheck_device(device: str) -> None:
    """Runs the checks of `device` that need no torch."""
    check_device_name(device)
    if not has_nvidia_driver():
        check_device(device)


def select_gpu(device: str, server_variables: Mapping[str, str]) -> int | None:
    """Returns the index of the GPU that `device` resolves to, or None for the CPU.

    The check runs in the stages' Python, the first on the PATH in `server_variables`. Its torch may
    differ from this process's, and its CUDA context ends with it.

    Raises:
        DeviceError: `device` names a GPU that cannot run the kernels.
    """
    if device == "cpu" or not has_nvidia_driver():
        return None
    result = subprocess.run(
        ["python3", "-P", "-m", __name__, device],
        env={**os.environ, **server_variables},
        stdout=subprocess.PIPE,
        text=True,
    )
    if result.returncode:
        raise DeviceError(f"cannot use device {device}: the reason is above")
    index = result.stdout.strip().rpartition("\n")[2].partition(":")[2]
    return int(index) if index else None


def format_instance_group(gpu_index: int | None) -> str:
    """Returns a stage's `instance_group`: one process, on that GPU or, for None, on the CPU."""
    kind = "KIND_CPU" if gpu_index is None else f"KIND_GPU gpus: [ {gpu_index} ]"
    return f"instance_group [ {{ count: 1 kind: {kind} }} ]"


def get_instance_device(arguments: Mapping[str, str]) -> str:
    """Returns the device of the model instance that the backend initializes with `arguments`.

    That is the one that the server assigned, unless `DEVICE_VARIABLE` contradicts it.
    """
    requested = protocol.get_device()
    if requested in ("auto", "cuda") and arguments["model_instance_kind"] == "GPU":
        return f"cuda:{arguments['model_instance_device_id']}"
    return "cpu" if requested == "auto" else requested


if __name__ == "__main__":
    try:
        print(resolve_device(sys.argv[1]))
    except StrokewiseError as error:
        sys.exit(str(error))
