"""Loads the compiled kernels, and runs recorded lists of calls to them."""

import ctypes
import platform
from enum import IntEnum, auto
from typing import Any

import numpy as np
from llvmlite import binding

from strokewise.kernels.x86.target import TARGETS, Target

ENTRY_POINT = "strokewise_run_calls"
CALL_LENGTH = 16  # int64 values: the kernel's number, its arguments, and padding


class Kernel(IntEnum):
    """The kernels, whose parameters are documented in their modules."""

    LAYOUT = auto()
    FEATURES = auto()
    QUANTIZE = auto()
    CONVOLVE = auto()
    CONVOLVE_AND_QUANTIZE = auto()
    ATTEND = auto()
    POOL = auto()
    HEAD = auto()
    FUSE_FRANK = auto()
    FUSE_YAGER = auto()


FUSE_KERNELS = {"frank": Kernel.FUSE_FRANK, "yager": Kernel.FUSE_YAGER}  # by rule


type Call = tuple[Any, ...]  # a `Kernel`, then an array or an int for each of its parameters


def list_host_targets() -> list[Target]:
    """Returns the targets that this CPU can run, best first."""
    if platform.machine() != "x86_64":
        return []
    features = binding.get_host_cpu_features()
    return [target for target in TARGETS if all(map(features.get, target.features))]


def create_target_machine(target: Target) -> Any:
    """Returns LLVM's code generator for `target`."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = ",".join(f"+{feature}" for feature in target.features)
    # The loader may map code and constants over 2 GB apart, which needs 64-bit addresses.
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        "x86-64", features, reloc="static", codemodel="large"
    )


class KernelLibrary:
    """The machine code of `object_file`, which `compile_kernels` made for `target`."""

    def __init__(self, target: Target, object_file: bytes) -> None:
        self.target = target
        module = binding.parse_assembly("")
        self._engine = binding.create_mcjit_compiler(module, create_target_machine(target))
        self._engine.add_object_file(binding.ObjectFileRef.from_data(object_file))
        self._engine.finalize_object()
        address = self._engine.get_function_address(ENTRY_POINT)
        self.run_calls = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)


class Program:
    """Kernel calls on fixed arrays. Like a CUDA graph, it is recorded once and replayed whole.

    The GIL is released once per replay, so a busy thread cannot delay each kernel.
    """

    def __init__(self, library: KernelLibrary, calls: list[Call]) -> None:
        self._library, self._calls = library, calls  # they own the code and the arrays
        self._table = np.zeros((len(calls), CALL_LENGTH), np.int64)
        for row, call in zip(self._table, calls, strict=True):
            row[: len(call)] = [x if isinstance(x, int) else x.ctypes.data for x in call]
        self._arguments = (ctypes.c_int64 * 2)(self._table.ctypes.data, len(calls))

    def run(self) -> None:
        """Runs the calls in order."""
        self._library.run_calls(self._arguments)
