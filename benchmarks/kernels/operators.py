"""The kernels other than convolutions against plain PyTorch, in the default network's sizes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.baselines.stock import pool_padded
from benchmarks.kernels.timing import (
    CLASS_COUNT,
    BenchmarkContext,
    Call,
    Comparison,
    check_agreement,
    list_groupings,
    pad_rows,
    unpad_rows,
)
from strokewise.kernels.attention import packed_attention
from strokewise.kernels.fusion import fuse_top_k
from strokewise.kernels.fusion_rules import FRANK_R
from strokewise.kernels.linear import linear
from strokewise.kernels.pooling import packed_pool
from strokewise.kernels.read_out import NormParameters, read_out
from strokewise.models.attention import MASK_PENALTY
from strokewise.models.augmenter import Geometry
from strokewise.models.config import PRESETS
from strokewise.models.device_layout import compute_layout_on_device, make_device_layout
from strokewise.models.layout import HALF_CANVAS

CONFIG = PRESETS["default"]
SKETCH_COUNT = 1024
TOP_K = 5


def _compare_unpadded(
    name: str,
    context: BenchmarkContext,
    run_kernels: Call,
    baseline: Callable[..., Any],
    *arguments: Any,
) -> list[Comparison]:
    """For a baseline that takes the same rows as the kernel. Both return a sequence of tensors."""

    def make_baselines(compiled: bool) -> list[Call]:
        call = partial(context.compile(baseline) if compiled else baseline, *arguments)
        for expected, actual in zip(run_kernels(), call(), strict=False):
            check_agreement(expected, actual)
        return [call]

    return _make_rows(name, context, run_kernels, make_baselines)


def _compare_padded(
    name: str,
    context: BenchmarkContext,
    run_kernels: Call,
    baseline: Callable[..., Tensor],
    make_inputs: Callable[[Callable[[Tensor], list[Tensor]]], list[list[Tensor]]],
) -> list[Comparison]:
    """For a baseline that takes one padded group at a time. `make_inputs` is not timed."""
    lengths = context.make_batch(SKETCH_COUNT).lengths.tolist()

    def run_groups(*inputs: Sequence[Tensor]) -> list[Tensor]:
        return [baseline(*tensors) for tensors in zip(*inputs, strict=True)]

    def make_baseline(groups: list[list[int]], compiled: bool) -> Call:
        inputs = make_inputs(lambda rows: pad_rows(rows, lengths, groups))
        call = partial(context.compile(run_groups) if compiled else run_groups, *inputs)
        outputs = call()
        if outputs[0].ndim == 3:
            check_agreement(run_kernels(), unpad_rows(outputs, lengths, groups))
        else:
            check_agreement(
                run_kernels()[[i for group in groups for i in group]], torch.cat(outputs)
            )
        return call

    def make_baselines(compiled: bool) -> list[Call]:
        return [make_baseline(groups, compiled) for groups in list_groupings(lengths, compiled)]

    return _make_rows(name, context, run_kernels, make_baselines)


def _make_rows(
    name: str,
    context: BenchmarkContext,
    run_kernels: Call,
    make_baselines: Callable[[bool], list[Call]],
) -> list[Comparison]:
    count = len(context.make_batch(SKETCH_COUNT))
    return [Comparison(f"{name}, batch {count}", count, "sketches/s", run_kernels, make_baselines)]


def compare_attention(context: BenchmarkContext) -> list[Comparison]:
    """Compare `packed_attention` with SDPA, whose bias is not timed, since blocks share it."""
    layout = make_device_layout(context.make_batch(SKETCH_COUNT), context.device)
    xy, slopes = layout.points[:2].T, torch.linspace(8, 0, CONFIG.heads, device=context.device)
    qkv = context.make_tensor(len(xy), 3 * CONFIG.heads * CONFIG.head_width)

    def attend(padded: Tensor, bias: Tensor) -> Tensor:
        q, k, v = padded.unflatten(2, (3, CONFIG.heads, -1)).permute(2, 0, 3, 1, 4).unbind(0)
        return F.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2)

    def make_inputs(pad: Callable[[Tensor], list[Tensor]]) -> list[list[Tensor]]:
        biases = []
        for points, mask in zip(pad(xy), pad(torch.ones_like(xy[:, 0])), strict=True):
            distance = (points[:, None, :, None] - points[:, None, None]).norm(dim=4)
            bias = (mask[:, None, None] - 1) * MASK_PENALTY - distance * slopes[:, None, None]
            biases.append(bias.half())
        return [pad(qkv), biases]

    run_kernels = partial(packed_attention, qkv, xy, layout.offsets, slopes, layout.max_length)
    return _compare_padded("attention", context, run_kernels, attend, make_inputs)


def compare_pooling(context: BenchmarkContext) -> list[Comparison]:
    """Compare `packed_pool` with masked pooling of padded batches."""
    layout = make_device_layout(context.make_batch(SKETCH_COUNT), context.device)
    x = context.make_tensor(len(layout.position), CONFIG.read_out).relu()
    run_kernels, ones = partial(packed_pool, x, layout.offsets), torch.ones_like(x[:, :1])
    return _compare_padded(
        "pooling",
        context,
        run_kernels,
        partial(pool_padded, axis=1),
        lambda pad: [pad(x), pad(ones)],
    )


def compare_read_out(context: BenchmarkContext) -> list[Comparison]:
    """Compare `read_out` with a linear layer, pooling and a batch norm on padded batches."""
    layout = make_device_layout(context.make_batch(SKETCH_COUNT), context.device)
    x = context.make_tensor(len(layout.position), CONFIG.width)
    weight = context.make_tensor(CONFIG.read_out, 1, CONFIG.width, scale=0.1)
    bias, ones = context.make_tensor(CONFIG.read_out), torch.ones_like(x[:, :1])
    statistics = tuple(torch.rand(4, CONFIG.embedding_width, device=context.device) + 0.5)

    def widen_and_pool(padded: Tensor, mask: Tensor) -> Tensor:
        wide = F.linear(padded, weight[:, 0], bias).relu_()
        return F.batch_norm(pool_padded(wide, mask, 1).float(), *statistics)

    run_kernels = partial(
        read_out, x, weight, bias, layout.offsets, NormParameters(*statistics, 1e-5)
    )
    return _compare_padded(
        "read-out", context, run_kernels, widen_and_pool, lambda pad: [pad(x), pad(ones)]
    )


def compare_features(context: BenchmarkContext) -> list[Comparison]:
    """Compare the feature kernels with their reference."""
    layout = make_device_layout(context.make_batch(SKETCH_COUNT), context.device)
    geometry = Geometry(CONFIG, across_strokes=True).to(context.device)
    autocast = torch.autocast(context.device.type, torch.float16)
    run_kernels = partial(autocast(geometry.compute_features), layout)
    return _compare_unpadded(
        "features", context, run_kernels, geometry.compute_reference_features, layout
    )


def compare_layout(context: BenchmarkContext) -> list[Comparison]:
    """Compare the layout kernel with the same computation in PyTorch."""
    batch = context.make_batch(SKETCH_COUNT)
    points, offsets = (
        torch.tensor(a, device=context.device) for a in (batch.points, batch.offsets)
    )

    def compute_layout_in_pytorch(points: Tensor, offsets: Tensor) -> tuple[Tensor, ...]:
        rows = torch.arange(len(points), device=points.device)
        sketch = torch.searchsorted(offsets, rows, right=True) - 1
        xy, pen = points[:, :2], points[:, 2:]
        corners = xy.new_zeros(len(offsets) - 1, 2)
        corners = corners.scatter_reduce(0, sketch[:, None].expand(-1, 2), xy, "amax")
        planes = torch.cat([(xy - corners[sketch] / 2) / HALF_CANVAS, pen], 1).T
        stroke = (pen[:, 0] == 0).cumsum(0)
        return planes, rows - offsets[sketch], rows - torch.searchsorted(stroke, stroke)

    run_kernels = partial(compute_layout_on_device, points, offsets.int())
    return _compare_unpadded(
        "layout", context, run_kernels, compute_layout_in_pytorch, points, offsets
    )


def compare_linear(context: BenchmarkContext) -> list[Comparison]:
    """Compare `linear` with `F.linear`, in the size of a head."""
    x = context.make_tensor(len(context.make_batch(SKETCH_COUNT)), CONFIG.embedding_width).float()
    weight = context.make_tensor(CLASS_COUNT, CONFIG.embedding_width, scale=0.05)
    bias = context.make_tensor(CLASS_COUNT)
    return _compare_unpadded(
        "linear",
        context,
        lambda: [linear(x, weight, bias)],
        lambda x: [F.linear(x.half(), weight, bias)],
        x,
    )


def _fuse_by_formula(first: Tensor, second: Tensor) -> list[Tensor]:
    """Apply Frank's formula directly: the least work, with no protection against underflow."""
    a, b = first.softmax(1), second.softmax(1)
    k = math.log(FRANK_R)
    norm = torch.log1p(torch.expm1(a * k) * torch.expm1(b * k) / (FRANK_R - 1))
    return [(norm / norm.sum(1, keepdim=True)).topk(TOP_K).values]


def compare_fusion(context: BenchmarkContext) -> list[Comparison]:
    """Compare `fuse_top_k` with Frank's formula and `torch.topk`."""
    sketch_count = len(context.make_batch(SKETCH_COUNT))
    logits = context.make_tensor(2, sketch_count, CLASS_COUNT, scale=3).float()
    run_kernels = partial(fuse_top_k, *logits, "frank", torch.ones(3, device=context.device), TOP_K)
    return _compare_unpadded(
        f"fusion and top {TOP_K}", context, run_kernels, _fuse_by_formula, *logits
    )
