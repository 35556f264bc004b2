"""The x86 kernels against the PyTorch modules, on each instruction set that this CPU has."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from llvmlite import binding
from msgspec.structs import replace

from strokewise import InputError, Sketch
from strokewise.inference.cpu_runner import CpuRunner
from strokewise.inference.export.folding import fold_norms
from strokewise.inference.export.quantization import quantize_blocks
from strokewise.inference.export.x86_weights import build_x86_entries, pack_fusion, pack_layer
from strokewise.inference.sample_inputs import make_sample_batch
from strokewise.inference.x86.fusion import X86Fusion
from strokewise.kernels.fusion import fuse_reference
from strokewise.kernels.x86.compiler import compile_kernels
from strokewise.kernels.x86.features import CELL_FLOAT_COUNT, INK_STRIDE, PEN_STRIDE
from strokewise.kernels.x86.library import (
    FUSE_KERNELS,
    Kernel,
    KernelLibrary,
    Program,
    list_host_targets,
)
from strokewise.kernels.x86.target import TARGETS
from strokewise.models.attention import Attention
from strokewise.models.config import BRANCHES, PRESETS
from strokewise.models.device_layout import make_device_layout
from strokewise.models.model_file import read_model
from strokewise.models.network import Network
from strokewise.sketches.batch import PackedBatch
from strokewise.sketches.normalise import pack_sketches

R_X86_64_64, R_X86_64_PC64 = 1, 24  # ELF relocation types

pytestmark = pytest.mark.skipif(not list_host_targets(), reason="the CPU is not x86-64 with AVX2")


@pytest.fixture(scope="module", params=list_host_targets(), ids=str)
def library(request):
    return KernelLibrary(request.param, compile_kernels(request.param))


@pytest.fixture(scope="module")
def batch():
    rng = np.random.default_rng(0)
    walks = [Sketch([rng.normal(size=(n, 2)).cumsum(0)] * 2) for n in (3, 8, 9, 40, 4000)]
    return PackedBatch.concatenate([make_sample_batch(), pack_sketches(walks)])


def allocate_rows(batch, width, dtype=np.float32):
    return np.zeros((len(batch.points) + 16, width), dtype)


def compute_layout(library, batch):
    """Returns the arguments that describe `batch`, then xs, ys and both positions."""
    arguments = batch.points, batch.offsets, np.array([len(batch)])
    outputs = [allocate_rows(batch, 1, dtype) for dtype in (np.float32, np.float32, int, int)]
    Program(library, [(Kernel.LAYOUT, *arguments, np.float32([127.5]), *outputs)]).run()
    return arguments, outputs


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected.numpy()) / np.linalg.norm(expected.numpy())


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_every_target_compiles_with_no_external_call(target):
    object_file = compile_kernels(target)
    assert b"strokewise_run_calls" in object_file
    assert not any(name in object_file for name in (b"fmaf", b"floorf", b"rintf", b"llvm."))


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_code_loads_at_any_distance_from_its_constants(target):
    """A 32-bit relocation aborts the process when two sections are mapped over 2 GB apart."""
    sections = binding.ObjectFileRef.from_data(compile_kernels(target)).sections()
    entries = b"".join(s.data() for s in sections if (s.name() or b"").startswith(b".rela"))
    relocation_types = set(np.frombuffer(entries, np.uint32)[2::6].tolist())
    assert R_X86_64_64 in relocation_types
    assert relocation_types <= {R_X86_64_64, R_X86_64_PC64}


def test_layout_and_features_match_the_reference(library, batch):
    arguments, (xs, ys, position, stroke_position) = compute_layout(library, batch)
    pen, ink = allocate_rows(batch, PEN_STRIDE), allocate_rows(batch, INK_STRIDE)
    cells = np.full(CELL_FLOAT_COUNT, np.nan, np.float32)
    Program(library, [(Kernel.FEATURES, *arguments, xs, ys, cells, pen, ink)]).run()

    layout, count = make_device_layout(batch), len(batch.points)
    np.testing.assert_array_equal(position[:count, 0], layout.position)
    np.testing.assert_array_equal(stroke_position[:count, 0], layout.stroke_position)
    expected_pen, expected_ink = Network(PRESETS["small"], 2).augmenter.compute_features(layout)
    np.testing.assert_allclose(pen[:count, :40], expected_pen, atol=3e-3)
    np.testing.assert_allclose(ink[:count, :200], expected_ink, atol=1e-4)


@pytest.mark.parametrize("head_width", [16, 32])
def test_attention_matches_the_reference(library, batch, head_width):
    (_, *sketches), (xs, ys, *_) = compute_layout(library, batch)
    count, slopes = len(batch.points), np.float32([8, 4, 0])
    qkv = 3 * np.random.default_rng(0).standard_normal((count, 9 * head_width), np.float32)
    scratch, y = [allocate_rows(batch, 16) for _ in range(3)], allocate_rows(batch, 3 * head_width)
    call = Kernel.ATTEND, qkv, xs, ys, *sketches, slopes, 3, head_width, *scratch, y
    Program(library, [call]).run()
    attention = Attention(make_device_layout(batch), torch.tensor(slopes), by_distance=True)
    np.testing.assert_allclose(y[:count], attention(torch.tensor(qkv)), atol=2e-4)


@pytest.mark.parametrize("row_count", [1, 2, 5, 6, 7, 64])
def test_convolution_is_exact_for_inputs_that_maximize_its_int16_sums(library, row_count):
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal((32, 3 * 48), np.float32)
    matrix[0], matrix[1] = 1, -1
    weights = {"layer.weight": matrix, "layer.input_range": np.float32([0, 255])}
    packed = pack_layer("layer", 3, weights, library.target)
    x = np.float32(255) * np.vstack([np.ones((3, 48), bool), matrix.reshape(-1, 48) > 0])
    position, y = np.arange(len(x)), np.zeros((len(x), 32), np.float32)
    levels, rows = np.zeros((len(x) + 1, 48), np.uint8), (np.array([row_count]), 48)
    parameters = 32, 3, 1, position, packed["levels"], packed["output"], np.zeros(32, np.float32), 0
    quantize = Kernel.QUANTIZE, x, *rows, packed["input"], levels
    Program(library, [quantize, (Kernel.CONVOLVE, levels, *rows, *parameters, y)]).run()

    filters = (
        packed["levels"].transpose(0, 3, 1, 2, 4).reshape(32, -1) * packed["output"][0, :, None]
    )
    np.testing.assert_allclose(filters, matrix, atol=0.07)
    taps = np.hstack([np.pad(x, ((shift, 0), (0, 0)))[: len(x)] for shift in range(3)])
    np.testing.assert_allclose(y[:row_count], (taps @ filters.T)[:row_count], atol=0.05)


@pytest.mark.parametrize("layer", ["block.up", "block.down"], ids=["relu", "linear"])
def test_convolution_quantizes_its_output_as_the_separate_kernel_does(library, layer):
    rng, rows = np.random.default_rng(0), np.array([8])
    weights = {f"{layer}.weight": rng.standard_normal((32, 16), np.float32)}
    weights[f"{layer}.input_range"] = np.float32([-1, 1])
    packed = pack_layer(layer, 1, weights, library.target)
    levels = rng.integers(256, size=(9, 16), dtype=np.uint8)
    arguments = levels, rows, 16, 32, 1, 1, np.arange(8), packed["levels"], packed["output"]
    y, quantization = np.zeros((8, 32), np.float32), np.float32([50, 100])
    actual, expected = np.zeros((2, 9, 32), np.uint8)
    calls = [
        (Kernel.CONVOLVE, *arguments, np.zeros(32, np.float32), 0, y),
        (Kernel.QUANTIZE, y, rows, 32, quantization, expected),
        (Kernel.CONVOLVE_AND_QUANTIZE, *arguments, quantization, 0, actual),
    ]
    Program(library, calls).run()
    assert (expected.min(), expected.max()) == (100 if layer == "block.up" else 0, 255)
    np.testing.assert_array_equal(actual[1:], expected[1:])


@pytest.mark.parametrize("rule", FUSE_KERNELS)
def test_even_the_smallest_fused_scores_match_the_reference(library, rule):
    first, second = torch.randn(2, 4000, 48, generator=torch.Generator().manual_seed(0))
    spread = torch.tensor([0, 0.3, 1, 2, 4, 8, 20, 60, 1e4, 1e30]).repeat(400)[:, None]
    second[:2000] = first[:2000] + second[:2000] / 4  # the branches nearly agree in these rows
    first[:100, 1] = first[:100].max(1).values  # a tie for the best class
    logits, calibration = (first * spread, second * spread), torch.tensor([0.9, 1.25, 0.6])
    scores, sizes = np.zeros((4000, 48), np.float32), (np.array([4000]), 48)
    arguments = *(x.numpy() for x in logits), *sizes, calibration.numpy(), scores
    Program(library, [(FUSE_KERNELS[rule], *arguments)]).run()
    expected, is_moderate = fuse_reference(*logits, rule, calibration), spread[:, 0] < 100
    np.testing.assert_allclose(scores[is_moderate], expected[is_moderate], rtol=3e-4, atol=1e-30)
    np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["shipped", "small"])
def test_fusion_stage_matches_the_reference_in_any_batch(library, name):
    model = read_model(name)
    fusion = X86Fusion(library, pack_fusion(model, library.target))
    embeddings = np.random.default_rng(0).standard_normal(
        (2, 141, model.card.config.embedding_width), np.float32
    )
    logits = []
    for branch, embedding in zip(BRANCHES, embeddings, strict=True):
        weights, bias = model.get_head(branch)
        levels, scales = quantize_blocks(weights)
        logits.append(embedding @ (levels * scales[..., None]).reshape(weights.shape).T + bias)
    calibration = torch.tensor(model.weights["fusion.calibration"], dtype=torch.float32)
    expected = fuse_reference(*map(torch.tensor, logits), model.card.rule, calibration)
    scores = fusion(*embeddings)
    np.testing.assert_allclose(scores, expected, rtol=1e-3, atol=1e-30)
    np.testing.assert_array_equal(fusion(*embeddings[:, 70:71]), scores[70:71])

    embeddings[0, 3, 0] = np.inf
    assert np.isnan(fusion(*embeddings)).any(axis=1).nonzero()[0].tolist() == [3]
    with pytest.raises(InputError, match="shapes must be"):
        fusion(embeddings[0], embeddings[1, :1])


@pytest.mark.parametrize("name", ["shipped", "small"])
def test_bundled_networks_match_float32_on_concurrent_threads(library, name):
    model, batch = read_model(name), make_sample_batch()
    entries = build_x86_entries(model.card.config, fold_norms(model.weights), [library.target])
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(CpuRunner(entries, 1).compute_embeddings, [batch] * 6)
    network, layout = Network.from_model(model).freeze(), make_device_layout(batch)
    for index, branch in enumerate(BRANCHES):
        assert compute_relative_error(first[index], network.compute_embedding(branch, layout)) < 0.1
        assert all(np.array_equal(other[index], first[index]) for other in others)


@pytest.mark.parametrize("changes", [{"width": 100}, {"head_width": 8}, {"design": "paper"}])
def test_other_architectures_are_left_to_onnx_runtime(changes):
    assert build_x86_entries(replace(PRESETS["default"], **changes), {}, TARGETS) == {}


@pytest.mark.parametrize("offsets", [[0, 2000], [0, 0, 2000], [1, 900], [0, 1000]])
def test_invalid_offsets_never_reach_the_kernels(offsets):
    model = read_model("small")
    entries = build_x86_entries(model.card.config, fold_norms(model.weights), list_host_targets())
    with pytest.raises(InputError, match="sketches of 1 to 1024 points"):
        CpuRunner(entries, 1).run_tcn(np.zeros((2000, 3), np.float32), np.array(offsets))
