"""Helpers that autotune and launch the Triton kernels, and validate their arguments."""

import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from strokewise.kernels.dispatch import INTERPRETED

Grid = tuple[int, ...] | Callable[[dict[str, int]], tuple[int, ...]]

# Tiles are chosen twice, not for each number of points: for a batch that leaves most of a GPU idle,
# and for one that fills it, as 64 tiles of 128 points begin to.
LARGE_BATCH_POINT_COUNT = 8192

# Triton 3.9 warns if this is unset, and 3.10 disables it by default.
COMPILER_OPTIONS = {"enable_fp_fusion": True}

# Triton's autotuner stores the current call's arguments in an attribute. A launch only
# queues work, so threads that are serialized here still overlap on the GPU.
_LAUNCH_LOCK = threading.Lock()


def launch_kernel(
    kernel: Any, grid: Grid, first_tensor: Tensor, /, *arguments: Any, **constants: Any
) -> None:
    """Run `kernel` on the device of `first_tensor`, which need not be the current device."""
    # A CPU tensor's device index is -1, which selects no device.
    with _LAUNCH_LOCK, torch.cuda.device(first_tensor.get_device()):
        kernel[grid](first_tensor, *arguments, **COMPILER_OPTIONS | constants)


def autotune_kernel(configs: Sequence[triton.Config], key: Sequence[str]) -> Any:
    """Return a decorator that times `configs` once per `key` and dtypes, and caches the best."""
    # The interpreter has no timer. Every config ties there and the first is taken, so lists start
    # with their largest tile, which is the fewest programs to interpret.
    timer = (lambda run, quantiles: [0.0] * len(quantiles)) if INTERPRETED else None
    return triton.autotune(list(configs), list(key), do_bench=timer, cache_results=True)


def get_dot_precision(dtype: torch.dtype) -> str:
    """Return `tl.dot`'s precision: three TF32 passes for float32, unless torch allows TF32."""
    needs_full_precision = (
        dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision != "tf32"
    )
    return "tf32x3" if needs_full_precision else "tf32"


def get_block_size(width: int) -> int:
    """Return the smallest tile side for `width` values. Tensor cores need at least 16."""
    return max(16, 1 << (width - 1).bit_length())


@cache
def get_shared_memory_limit(device: torch.device) -> int:
    """Return the bytes that one program may use. The interpreter gets an H100's limit."""
    if device.type != "cuda":
        return 227 * 1024
    return int(
        triton.runtime.driver.active.utils.get_device_properties(device.index)["max_shared_mem"]
    )


def make_contiguous(*tensors: Tensor | None) -> list[Any]:
    """Return each of `tensors` in contiguous memory. None stays None."""
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]


def check_shape(name: str, tensor: Tensor | None, *shape: int) -> None:
    """Raise `ValueError` unless `tensor` is None or has `shape`: kernels check no bounds."""
    if tensor is not None and tensor.shape != shape:
        raise ValueError(f"{name} has shape {list(tensor.shape)}; expected {list(shape)}")


@triton.jit
def load_sketch_range(
    offsets_ptr: tl.tensor, sketch: tl.tensor, point_count: tl.tensor
) -> tuple[tl.tensor, ...]:
    """Return a sketch's first row and length, clamped to the batch for any offsets."""
    start = tl.maximum(tl.load(offsets_ptr + sketch), 0).to(tl.int64)
    return start, (tl.minimum(tl.load(offsets_ptr + sketch + 1), point_count) - start).to(tl.int32)
