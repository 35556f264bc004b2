"""Selects the device that runs a model. It imports torch only where NVIDIA's driver is present."""

import ctypes
import os
import re
import shutil
import sys
from collections.abc import Callable
from functools import cache

from strokewise.common.errors import DeviceError, InputError, MissingExtraError
from strokewise.common.extras import has_extra

# Older GPUs have too little shared memory for the kernels' tiles, which then spill.
MIN_COMPUTE_CAPABILITY = (8, 0)


def check_device_name(requested: str) -> None:
    """Raises `InputError` unless `requested` is `auto`, `cpu`, `cuda` or `cuda:N`."""
    if not (isinstance(requested, str) and re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", requested)):
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {requested!r}")


def check_device(requested: str) -> None:
    """Raises if `requested` is invalid or is an unusable GPU, without probing for `auto`."""
    if requested != "auto":
        resolve_device(requested)


def resolve_device(requested: str = "auto") -> str:
    """Returns `cpu` or `cuda:N`.

    `cuda` is the first GPU on which the kernels work, and raises `DeviceError` if there is none.
    `auto` is that GPU, or else the CPU. If it rejects a GPU, it gives the reason on stderr.
    """
    check_device_name(requested)
    if requested == "cpu" or (requested == "auto" and not has_nvidia_driver()):
        return "cpu"
    index = requested.partition(":")[2]
    try:
        return f"cuda:{_select_gpu(int(index) if index else None)}"
    except DeviceError as error:
        _handle_gpu_failure(requested, str(error))
        return "cpu"


def load_on_device[Loaded](
    requested: str, load_on_gpu: Callable[[str], Loaded], load_on_cpu: Callable[[], Loaded]
) -> Loaded:
    """Calls the loader for the resolved device. `auto` uses the CPU if `load_on_gpu` raises."""
    device = resolve_device(requested)
    if device != "cpu":
        try:
            return load_on_gpu(device)
        except Exception as error:  # torch, Triton and the compiler have no common base class
            _handle_gpu_failure(requested, f"loading on {device} failed: {_summarize_error(error)}")
    return load_on_cpu()


def has_nvidia_driver() -> bool:
    """Whether the driver's library loads, and CUDA_VISIBLE_DEVICES does not hide every GPU."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return False
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _handle_gpu_failure(requested: str, reason: str) -> None:
    if requested != "auto":
        raise DeviceError(f"cannot use device {requested}: {reason}") from None
    _report_cpu_fallback(reason)


@cache  # once for each reason, however many models the process loads
def _report_cpu_fallback(reason: str) -> None:
    print(f"strokewise is using the CPU: {reason}", file=sys.stderr)


def _select_gpu(index: int | None) -> int:
    """Returns `index`, or for None the first usable GPU. Raises `DeviceError` with the reason."""
    if not has_nvidia_driver():
        raise DeviceError("NVIDIA's driver is not installed, or CUDA_VISIBLE_DEVICES is empty")
    if not has_extra("gpu"):
        raise DeviceError(str(MissingExtraError("gpu", "the GPU")))
    import torch

    if not torch.cuda.is_available():
        raise DeviceError(
            f"torch {torch.__version__} finds no GPU: check CUDA_VISIBLE_DEVICES, and that torch "
            "is a CUDA build that the driver supports"
        )
    gpu_count = torch.cuda.device_count()
    if index is not None and index >= gpu_count:
        raise DeviceError(f"the last visible GPU is cuda:{gpu_count - 1}")
    _check_toolchain()
    reasons = []
    for candidate in range(gpu_count) if index is None else [index]:
        reason = _diagnose_gpu(candidate)
        if reason is None:
            return candidate
        reasons.append(f"cuda:{candidate} ({torch.cuda.get_device_name(candidate)}) {reason}")
    raise DeviceError("; ".join(reasons))


def _check_toolchain() -> None:
    # Triton builds its launcher with the first of these that it finds.
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        raise DeviceError(
            f"Triton needs a C compiler, and {' or '.join(compilers)} was not found: "
            "install one, or set CC"
        )


def _diagnose_gpu(index: int) -> str | None:
    """Returns why the kernels cannot run on this GPU, or None if they can."""
    import torch

    major, minor = torch.cuda.get_device_capability(index)
    if (major, minor) < MIN_COMPUTE_CAPABILITY:
        minimum = ".".join(map(str, MIN_COMPUTE_CAPABILITY))
        return f"has compute capability {major}.{minor}, and the kernels need {minimum} or more"
    architectures = torch.cuda.get_arch_list()
    if not any(_is_compatible(architecture, major, minor) for architecture in architectures):
        return (
            f"has compute capability {major}.{minor}, and torch {torch.__version__} was built for "
            + ", ".join(architectures)
        )
    try:
        _run_test_kernel(f"cuda:{index}")
    except Exception as error:  # as in `load_on_device`
        return f"failed to run a test kernel: {_summarize_error(error)}"
    return None


def _is_compatible(architecture: str, major: int, minor: int) -> bool:
    """A cubin (`sm_80`) runs within its major version, and PTX (`compute_80`) on any later GPU."""
    match = re.match(r"(sm|compute)_(\d+)(\d)", architecture)
    if match is None:
        return False
    built_for = int(match[2]), int(match[3])
    return built_for <= (major, minor) and (match[1] == "compute" or built_for[0] == major)


@cache
def _run_test_kernel(device: str) -> None:
    """Compiles and launches the smallest Triton kernel, and compares it with its reference."""
    import torch

    from strokewise.kernels.pooling import packed_pool, packed_pool_reference

    values, offsets = torch.arange(640.0).reshape(5, 128), torch.tensor([0, 2, 5])
    actual = packed_pool(values.to(device), offsets.to(device)).cpu()
    torch.testing.assert_close(actual, packed_pool_reference(values, offsets))


def _summarize_error(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
