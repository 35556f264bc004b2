"""Compiles the kernels to an object file whose one entry point runs a list of kernel calls."""

from collections.abc import Callable
from functools import cache

from llvmlite import binding, ir

from strokewise.kernels.x86 import attention, convolution, features, fusion, pooling
from strokewise.kernels.x86.language import Indices, Value, call_kernel, emit_kernel, loop, when
from strokewise.kernels.x86.library import CALL_LENGTH, ENTRY_POINT, Kernel, create_target_machine
from strokewise.kernels.x86.target import Target


@cache
def compile_kernels(target: Target) -> bytes:
    """Returns the object file that `KernelLibrary` loads. It serves networks of any size."""
    module = ir.Module()
    definitions: dict[Kernel, Callable[..., None]] = {
        Kernel.LAYOUT: features.compute_layout,
        Kernel.FEATURES: features.compute_features,
        Kernel.QUANTIZE: convolution.quantize,
        Kernel.CONVOLVE: convolution.define_convolve(target, quantizes_output=False),
        Kernel.CONVOLVE_AND_QUANTIZE: convolution.define_convolve(target, quantizes_output=True),
        Kernel.ATTEND: attention.attend,
        Kernel.POOL: pooling.pool,
        Kernel.HEAD: fusion.define_head(target),
        Kernel.FUSE_FRANK: fusion.define_fuse(fusion.compute_frank_ratio),
        Kernel.FUSE_YAGER: fusion.define_fuse(fusion.compute_yager_ratio),
    }
    functions = {
        kernel: emit_kernel(module, f"strokewise_{kernel.name.lower()}", definition)
        for kernel, definition in definitions.items()
    }

    def run_calls(calls: Indices, call_count: Value) -> None:
        for call in loop(0, call_count * CALL_LENGTH, CALL_LENGTH):
            for kernel, function in functions.items():
                with when(calls[call] > kernel - 1), when(calls[call] < kernel + 1):
                    call_kernel(function, calls + call + 1)

    emit_kernel(module, ENTRY_POINT, run_calls)
    machine = create_target_machine(target)
    parsed = binding.parse_assembly(str(module), binding.create_context())
    parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
    # The kernels are already vectorized and unrolled. The standard pipeline would only add time.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_loop_rotate_pass()
    passes.run(parsed, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
    object_file: bytes = machine.emit_object(parsed)
    return object_file
