"""The CPU's usable core count and its vector extensions."""

import os
import platform
import re
from contextlib import suppress
from pathlib import Path

CPU_INFO = Path("/proc/cpuinfo")

# Other flags change with the kernel, microcode and hypervisor, and do not affect arithmetic.
_VECTOR_EXTENSION = re.compile(r"\b(?:sse|ssse|avx|fma|f16c|amx|asimd|sve|sme|i8mm|bf16)\w*")


def count_usable_cores() -> int:
    """Returns the size of this process's CPU affinity mask, or else the machine's core count."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_cpu() -> list[str]:
    """Returns the architecture, then the vector extensions or, without those, the CPU's name."""
    with suppress(OSError), CPU_INFO.open(errors="replace") as file:
        for line in file:
            if line.startswith(("flags", "Features")):  # x86, Arm
                return [platform.machine(), *sorted(_VECTOR_EXTENSION.findall(line))]
    return [platform.machine(), platform.processor()]
