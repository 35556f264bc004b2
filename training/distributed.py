"""Distributed training: one process, or the process group that torchrun started."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist

# This module's default arguments capture the process group at import, and optimizers import it
# lazily. That group's threads would outlive `init_distributed`, and abort the process at
# interpreter shutdown.
import torch.distributed.nn
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from strokewise.inference.device import resolve_device


@dataclass(frozen=True)
class DistributedContext:
    """This process's device, its rank, and the number of ranks."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_rank_zero(self) -> bool:
        """Whether this is the process that writes files and prints progress."""
        return self.rank == 0

    @property
    def is_cuda(self) -> bool:
        """Whether the device is a GPU."""
        return self.device.type == "cuda"

    @property
    def has_bfloat16(self) -> bool:
        """Whether the device supports bfloat16 in hardware."""
        if self.is_cuda:
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
        return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())

    def wrap_ddp(self, module: nn.Module) -> nn.Module:
        """Wrap `module` in DistributedDataParallel if there are several ranks."""
        return module if self.world_size == 1 else DistributedDataParallel(module)

    def broadcast_from_rank_zero[Value](self, value: Value) -> Value:
        """Return rank 0's `value` on every rank."""
        values = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(values)
        return values[0]

    def all_reduce_sum(self, *values: float) -> list[float]:
        """Return each of `values` summed over all ranks, in float64."""
        totals = torch.tensor(values, dtype=torch.float64)
        if self.world_size > 1:
            totals = totals.to(self.device)
            dist.all_reduce(totals)
        return totals.tolist()


@contextmanager
def init_distributed(device: str = "auto") -> Iterator[DistributedContext]:
    """Select the device, and join torchrun's process group, if any, until the block exits.

    `device` is `auto`, `cpu` or `cuda[:N]`. Without an index, a rank uses the GPU of its
    LOCAL_RANK.
    """
    _disable_malloc_trimming()
    torch_device = torch.device(resolve_device(device))
    if torch_device.type == "cuda":
        if "LOCAL_RANK" in os.environ and ":" not in device:  # torchrun: one GPU per process
            torch_device = torch.device(resolve_device(f"cuda:{os.environ['LOCAL_RANK']}"))
        torch.cuda.set_device(torch_device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield DistributedContext(torch_device)
        return
    dist.init_process_group("nccl" if torch_device.type == "cuda" else "gloo")
    try:
        yield DistributedContext(torch_device, dist.get_rank(), dist.get_world_size())
    finally:
        gc.collect()  # a DDP module also references the group
        dist.destroy_process_group()


def _disable_malloc_trimming() -> None:
    """Stop glibc from returning freed activations to the kernel, which must zero them on reuse."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 1 << 30)
        mallopt(mmap_threshold, 32 << 20)  # the maximum that glibc accepts
