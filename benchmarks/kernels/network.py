"""Whole networks on the kernels against the same weights in stock PyTorch, graph against graph."""

import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn

from benchmarks.baselines.stock import StockNetwork, pad_batch
from benchmarks.kernels.timing import (
    CLASS_COUNT,
    BenchmarkContext,
    Call,
    Comparison,
    check_agreement,
    list_groupings,
)
from strokewise.common.arrays import AnyArray
from strokewise.inference.cuda_runner import (
    GRAPH_POINT_COUNTS,
    CudaGraphCache,
    GpuRunner,
    run_padded_pass,
)
from strokewise.models.config import PRESETS
from strokewise.models.model_file import ModelCard, read_model, write_model
from strokewise.models.network import Network
from strokewise.sketches.batch import PackedBatch

TINY_SIZES = {"width": 16, "blocks": 1, "heads": 1, "dilations": (2,), "read_out": 16}
TINY_SIZES |= {"feed_forward": 16, "tcn_hidden": 16, "surroundings": 16, "tcn_mixer": 16}


def compare_networks(preset: str, sketch_count: int, context: BenchmarkContext) -> list[Comparison]:
    """Compare the network `preset`, with inputs and scores on the device, then on the host."""
    device, batch = context.device, context.make_batch(sketch_count)
    runner, network, stock = _load_networks(preset, context)
    offsets = torch.tensor(batch.offsets, dtype=torch.int32, device=device)
    points = torch.tensor(batch.points, device=device)
    side_stream = torch.cuda.Stream() if device.type == "cuda" else None
    expected = torch.from_numpy(runner.compute_scores(batch))
    groupings = partial(list_groupings, batch.lengths.tolist())

    @cache
    def get_stock_function(compiled: bool) -> Callable[..., list[Tensor]]:
        # Compiling a whole network for each bucket's shape would take many minutes.
        is_dynamic = len(groupings(compiled)[0]) > 1
        forward = context.compile(stock, is_dynamic) if compiled else stock

        @torch.no_grad()
        @torch.autocast(device.type, torch.float16, cache_enabled=False)
        def score(*padded: Tensor) -> list[Tensor]:
            parts = [forward(*padded[i : i + 2]) for i in range(0, len(padded), 2)]
            return [parts[0] if len(parts) == 1 else torch.cat(parts)]

        return score

    def make_baselines(on_host: bool, compiled: bool) -> list[Call]:
        calls: list[Call] = []
        for groups in groupings(compiled):
            score, arrays = get_stock_function(compiled), _pad_groups(batch, groups)
            call: Call = partial(score, *(torch.tensor(array, device=device) for array in arrays))
            if on_host:
                graphs = CudaGraphCache(device)
                graphs.capture("stock", score, arrays, [[len(array) for array in arrays]])
                call = partial(graphs.run, "stock", 0, arrays, len(batch))
            scores = torch.as_tensor(call()[0]).cpu()
            check_agreement(_center_logs(expected[np.concatenate(groups)]), _center_logs(scores))
            calls.append(call)
        return calls

    run_on_device = partial(run_padded_pass, network, "scores", side_stream, offsets, points)
    check_agreement(_center_logs(run_on_device()[0].cpu()), _center_logs(expected))
    return [
        Comparison(
            f"{preset} network, batch {len(batch)}, {path}",
            len(batch),
            "sketches/s",
            run_kernels,
            partial(make_baselines, on_host),
            calls_per_graph=0 if on_host else 2,
        )
        for path, on_host, run_kernels in [
            ("on the device", False, run_on_device),
            ("host to host", True, partial(runner.compute_scores, batch)),
        ]
    ]


def _load_networks(
    preset: str, context: BenchmarkContext
) -> tuple[GpuRunner, Network, StockNetwork]:
    """The weights are untrained, which makes no difference to speed."""
    config = replace(PRESETS[preset], **TINY_SIZES if context.tiny else {})
    card = ModelCard(config, tuple(map(str, range(CLASS_COUNT))), "frank", threshold=0.0)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "model.safetensors"
        write_model(path, card, Network(config, CLASS_COUNT).export_weights())
        model, stock = read_model(path), StockNetwork(path).to(context.device)
    for layer in stock.modules():
        if isinstance(layer, nn.Linear | nn.Conv1d):
            layer.half()  # or autocast would cast the weights on every call
    point_counts = (64, 256) if context.tiny else GRAPH_POINT_COUNTS
    runner = GpuRunner(model, context.device.type, ["scores"], point_counts)
    return runner, Network.from_model(model).freeze().to(context.device).halve_weights(), stock


def _pad_groups(batch: PackedBatch, groups: list[list[int]]) -> list[AnyArray]:
    """Each group's points and mask. Fused attention needs lengths that are multiples of 8."""
    arrays = []
    for group in groups:
        points, mask = pad_batch(batch.take(np.array(group)))
        widths = (0, 0), (0, -mask.shape[1] % 8)
        mask = np.pad(mask, widths)
        points = np.ascontiguousarray(np.pad(points, (*widths, (0, 0)), "edge"))
        points[..., 2] *= mask
        arrays += [points, mask]
    return arrays


def _center_logs(scores: Tensor) -> Tensor:
    """Untrained scores are all near 1/345, so they would agree whatever the network did."""
    return scores.log() - scores.log().mean(1, keepdim=True)
