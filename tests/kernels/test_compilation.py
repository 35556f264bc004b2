"""Compiles, with no GPU, the launches that the operators make, for an A100 and an H100."""

import re
import subprocess
from dataclasses import dataclass

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from strokewise.kernels import residual_block_triton
from strokewise.kernels.attention_triton import packed_attention_op
from strokewise.kernels.causal_conv_triton import causal_conv_op
from strokewise.kernels.features_triton import features_op
from strokewise.kernels.fusion_rules import RULES
from strokewise.kernels.fusion_triton import fuse_op, fuse_top_k_op
from strokewise.kernels.launch import COMPILER_OPTIONS, LARGE_BATCH_POINT_COUNT
from strokewise.kernels.layout_triton import layout_op
from strokewise.kernels.linear_triton import linear_op
from strokewise.kernels.pooling_triton import packed_pool_op
from strokewise.kernels.read_out_triton import read_out_op

# The shared memory per block on the smallest GPUs of these generations (sm_86 and sm_89).
MAX_SHARED_BYTES = 99 * 1024
H100_SHARED_BYTES = 227 * 1024


@dataclass(frozen=True)
class Binary:
    name: str
    ptx: str
    registers: int
    spilled_bytes: int
    shared_bytes: int


def compile_launch(function, values, architecture, cubin):
    constants = {p.name: values[p.name] for p in function.params if p.is_constexpr}
    constants |= {name: None for name, value in values.items() if value is None}
    signature = {
        name: "constexpr" if name in constants else mangle_type(values[name])
        for name in function.arg_names
    }
    aligned = {
        (index,): [["tt.divisibility", 16]]
        for index, kind in enumerate(signature.values())
        if kind.startswith("*") and not function.params[index].do_not_specialize
    }
    compiled = triton.compile(
        ASTSource(function, signature, constants, aligned),
        target=GPUTarget("cuda", architecture, 32),
        options={name: value for name, value in values.items() if name not in signature},
    )
    cubin.write_bytes(compiled.asm["cubin"])
    usage_report = subprocess.check_output(
        [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin], text=True
    )
    usage = {
        name: int(amount) for name, amount in re.findall(r"(REG|STACK|LOCAL):(\d+)", usage_report)
    }
    spilled_bytes = usage["STACK"] + usage["LOCAL"]
    return Binary(
        function.__name__,
        compiled.asm["ptx"],
        usage["REG"],
        spilled_bytes,
        compiled.metadata.shared,
    )


@pytest.fixture(params=[80, 90], ids="sm_{}".format)
def architecture(request):
    return request.param


@pytest.fixture
def binaries(architecture, replace_launch, tmp_path):
    """Each launch is compiled for every autotune config instead of being run."""
    compiled_binaries = []

    def compile_all_configs(kernel, grid, *arguments, **constants):
        is_autotuned = isinstance(kernel, triton.runtime.Autotuner)
        function = kernel.fn if is_autotuned else kernel
        values = (
            dict(zip(function.arg_names, arguments, strict=False)) | COMPILER_OPTIONS | constants
        )
        for tuning in [config.all_kwargs() for config in kernel.configs] if is_autotuned else [{}]:
            binary = compile_launch(function, values | tuning, architecture, tmp_path / "cubin")
            print(binary.name, tuning, binary.registers, "registers", binary.shared_bytes, "bytes")
            compiled_binaries.append(binary)

    replace_launch(compile_all_configs)
    return compiled_binaries


def assert_resource_usage(binaries, names, on_tensor_cores, shared_bytes=MAX_SHARED_BYTES):
    assert {binary.name for binary in binaries} == names
    assert [
        (binary.name, binary.spilled_bytes) for binary in binaries if binary.spilled_bytes
    ] == []
    assert max(binary.shared_bytes for binary in binaries) <= shared_bytes
    for binary in binaries:
        mma_instruction = re.search(r"\b(mma\.sync|wgmma\.mma_async)", binary.ptx)
        assert bool(mma_instruction) == (binary.name in on_tensor_cores), binary.name


@pytest.mark.parametrize(
    ("dtype", "width", "output_width", "taps"),
    [(torch.float16, 128, 128, 5), (torch.bfloat16, 48, 192, 3), (torch.float32, 128, 128, 5)],
    ids=str,
)
def test_the_convolution_uses_tensor_cores_and_does_not_spill(
    binaries, dtype, width, output_width, taps
):
    shapes = [(2, width), (output_width, taps, width), (output_width,), (2, output_width)]
    x, weight, bias, residual = (torch.zeros(s, dtype=dtype, requires_grad=True) for s in shapes)
    y, _ = causal_conv_op(x, weight, bias, torch.arange(2), 2, True, residual, True, True)
    y.backward(y)
    matmuls = {"_causal_conv_kernel", "_weight_gradient_kernel"}
    assert_resource_usage(binaries, matmuls | {"_relu_backward_kernel"}, on_tensor_cores=matmuls)


@pytest.mark.parametrize(
    ("dtype", "width"), [(torch.float16, 32), (torch.bfloat16, 16), (torch.float32, 32)], ids=str
)
def test_attention_uses_tensor_cores_and_does_not_spill(binaries, dtype, width):
    qkv = torch.zeros(2, 3 * 4 * width, dtype=dtype, requires_grad=True)
    y, _ = packed_attention_op(qkv, torch.zeros(2, 2), torch.tensor([0, 2]), torch.ones(4), 2)
    y.backward(y)
    names = {"_attention_forward_kernel", "_attention_backward_kernel"}
    assert_resource_usage(binaries, names, on_tensor_cores=names)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_the_features_use_tensor_cores_and_do_not_spill(binaries, dtype):
    features_op(torch.zeros(3, 2), torch.tensor([0, 2], dtype=torch.int32), True, dtype)
    names = {"_ink_cells_kernel", "_point_features_kernel"}
    assert_resource_usage(binaries, names, on_tensor_cores={"_ink_cells_kernel"})


@pytest.mark.parametrize(
    ("width", "taps", "hidden", "point_count"),
    [(128, 3, 256, 2), (128, 3, 256, LARGE_BATCH_POINT_COUNT), (200, 1, 96, 2)],
)
def test_the_residual_block_uses_tensor_cores_and_does_not_spill(
    binaries, architecture, monkeypatch, width, taps, hidden, point_count
):
    """Its tile depends on the GPU's shared memory."""
    limit = H100_SHARED_BYTES if architecture == 90 else MAX_SHARED_BYTES
    monkeypatch.setattr(residual_block_triton, "get_shared_memory_limit", lambda device: limit)
    shapes = [(point_count, width), (hidden, taps, width), (128, 1, hidden), (point_count, 128)]
    x, up, down, residual = (torch.zeros(shape, dtype=torch.float16) for shape in shapes)
    position = torch.zeros(point_count, dtype=torch.int32)
    residual_block_triton.residual_block_op(
        x, up, torch.zeros(hidden), down, torch.zeros(128), position, 2, residual
    )
    assert_resource_usage(binaries, {"_residual_block_kernel"}, {"_residual_block_kernel"}, limit)


@pytest.mark.parametrize("width", [128, 256])
def test_the_read_out_uses_tensor_cores_and_does_not_spill(binaries, width):
    x, weight = torch.zeros(2, width).half(), torch.zeros(384, 1, width).half()
    read_out_op(x, weight, torch.zeros(384), torch.tensor([0, 2]).int(), *torch.ones(4, 768), 1e-5)
    assert_resource_usage(binaries, {"_read_out_kernel"}, on_tensor_cores={"_read_out_kernel"})


def test_the_linear_layer_uses_tensor_cores_and_does_not_spill(binaries):
    x, weight = torch.zeros(2, 768), torch.zeros(345, 768).half()
    linear_op(x, weight, torch.zeros(345), True, torch.zeros(2, 345), 6.0)
    assert_resource_usage(binaries, {"_linear_kernel"}, on_tensor_cores={"_linear_kernel"})


def test_the_layout_and_top_k_do_not_spill(binaries):
    layout_op(torch.zeros(2, 3), torch.tensor([0, 2]).int(), 127.5)
    fuse_top_k_op(torch.zeros(1, 345), torch.zeros(1, 345), "frank", torch.ones(3), 10)
    assert_resource_usage(binaries, {"_layout_kernel", "_fuse_kernel"}, on_tensor_cores=set())


def test_pooling_does_not_spill(binaries):
    x = torch.zeros(2, 384, dtype=torch.bfloat16, requires_grad=True)
    y, _ = packed_pool_op(x, torch.tensor([0, 2]))
    y.backward(y)
    assert_resource_usage(
        binaries, {"_pool_forward_kernel", "_pool_backward_kernel"}, on_tensor_cores=set()
    )


@pytest.mark.parametrize(
    ("rule", "class_count"), [*((rule, 345) for rule in RULES), ("frank", 2500)]
)
def test_fusion_does_not_spill(binaries, rule, class_count):
    logits = torch.zeros(1, class_count, dtype=torch.float16)
    fuse_op(logits, logits, rule, torch.ones(3))
    assert_resource_usage(binaries, {"_fuse_kernel"}, on_tensor_cores=set())
