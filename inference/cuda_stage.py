"""Runs one stage on a GPU as CUDA graphs, and leaves its output there for the next stage."""

import copy
import gc
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from strokewise.common.arrays import FloatArray
from strokewise.inference.cuda_runner import (
    GRAPH_POINT_COUNTS,
    GRAPH_POINTS_PER_SKETCH,
    capture_cuda_graph,
    pad_offsets,
    split_batch,
)
from strokewise.inference.sample_inputs import check_agreement, make_sample_batch
from strokewise.models.device_layout import compute_layout_on_device, convert_to_tensors
from strokewise.models.layout import Layout, make_bucketed_layout
from strokewise.models.model_file import Model
from strokewise.models.network import Network
from strokewise.models.stages import STAGES, run_with_upstream
from strokewise.sketches.batch import PackedBatch


class GpuStage:
    """A function of `STAGES[name].inputs` that returns a float32 tensor. Not thread-safe.

    `points` and `offsets` are numpy arrays. Other inputs are arrays, or tensors on any device.

    Args:
        model: The stroke model. Only the weights of `name` are kept.
        name: A key of `STAGES`.
        device: `cuda` or `cuda:N`, or `cpu`, where Triton's interpreter runs the same kernels.
        graph_point_counts: The sizes in which the stage is captured, in ascending order.

    Raises:
        ModelError: The stage's kernels change the scores of the reference network.
    """

    def __init__(
        self,
        model: Model,
        name: str,
        device: str = "cuda",
        graph_point_counts: Sequence[int] = GRAPH_POINT_COUNTS,
    ) -> None:
        self._name = name
        self._device = torch.empty(0, device=device).device  # `cuda` now has its index
        self._sizes = [(count, count // GRAPH_POINTS_PER_SKETCH) for count in graph_point_counts]
        reference = Network.from_model(model).freeze()
        self.network = copy.deepcopy(reference)
        for other_stage in STAGES.keys() - {name}:
            delattr(self.network, other_stage)
        self.network.to(self._device).halve_weights()

        batch = make_sample_batch()
        layout = convert_to_tensors(make_bucketed_layout(batch))
        reference_outputs: dict[str, Tensor] = {}

        def run_reference(stage: str, *inputs: Tensor) -> Tensor:
            output = _run_stage(reference, stage, inputs, layout)
            return reference_outputs.setdefault(STAGES[stage].output, output)

        def run_with_this_stage(stage: str, *inputs: Tensor) -> Tensor:
            if stage != name:
                return _run_stage(reference, stage, inputs, layout)
            return self(*inputs, *(() if name == "fusion" else (batch.points, batch.offsets))).cpu()

        expected = run_with_upstream("fusion", run_reference)
        self._allocate_inputs([reference_outputs[key] for key in STAGES[name].upstream_inputs])
        self._replays = self._capture_graphs()
        actual = run_with_upstream("fusion", run_with_this_stage)
        check_agreement(actual.numpy(), expected.numpy(), "GPU")

    def __call__(self, *inputs: Any) -> Tensor:
        """Returns once the output is computed and the inputs are no longer read."""
        try:
            if self._name == "fusion":
                return torch.cat(self._run_fusion(*inputs))
            *upstream_inputs, points, offsets = inputs
            parts = split_batch(PackedBatch(points, offsets), *self._sizes[-1])
            return torch.cat(
                [self._run_part(part, [x[rows] for x in upstream_inputs]) for part, rows in parts]
            )
        finally:  # another process reads the output, and frees the inputs
            if self._device.type == "cuda":
                torch.cuda.current_stream(self._device).synchronize()

    def _allocate_inputs(self, sample_inputs: Sequence[Tensor]) -> None:
        """Allocates the tensors whose leading rows every graph reads. They start as one dot."""
        max_points, max_sketches = self._sizes[-1]
        row_count = max_sketches if self._name == "fusion" else max_points
        with self._device:
            self._offsets = torch.arange(max_sketches + 1, dtype=torch.int32).clamp(max=1)
            self._points = torch.zeros(max_points, 3)
            self._upstream_inputs = [torch.zeros(row_count, x.shape[1]) for x in sample_inputs]

    def _capture_graphs(self) -> list[Callable[[], Tensor]]:
        calls = [partial(self._launch_kernels, *size) for size in self._sizes]
        if self._device.type != "cuda":
            return list(calls)
        gc.collect()  # destroying an unreachable graph during a capture would invalidate it
        with torch.cuda.device(self._device):
            pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()  # type: ignore[no-untyped-call]
            # Largest first: the others then fit in its memory.
            return [capture_cuda_graph(call, pool, stream) for call in calls[::-1]][::-1]

    def _launch_kernels(self, point_count: int, sketch_count: int) -> Tensor:
        with torch.autocast(self._device.type, torch.float16, cache_enabled=False):
            if self._name == "fusion":
                embeddings = [x[:sketch_count] for x in self._upstream_inputs]
                scores: Tensor = self.network.fusion(*embeddings)
                return scores.float()
            points, offsets = self._points[:point_count], self._offsets[: sketch_count + 1]
            inputs = [x[:point_count].half() for x in self._upstream_inputs]
            layout = compute_layout_on_device(points, offsets)
            return _run_stage(self.network, self._name, inputs, layout).float()

    def _run_part(self, batch: PackedBatch, upstream_inputs: Sequence[Any]) -> Tensor:
        size_index, offsets = pad_offsets(batch, self._sizes)
        _copy_rows([self._offsets, self._points], [offsets, batch.points])
        row_count = len(batch.points) if self._name == "augmenter" else len(batch)
        return self._replay_graph(size_index, upstream_inputs, row_count)

    def _run_fusion(self, *embeddings: Tensor | FloatArray) -> list[Tensor]:
        sketch_counts = [sketch_count for _, sketch_count in self._sizes]
        outputs = []
        for start in range(0, len(embeddings[0]), sketch_counts[-1]):
            part = [x[start : start + sketch_counts[-1]] for x in embeddings]
            size_index = int(np.searchsorted(sketch_counts, len(part[0])))
            outputs.append(self._replay_graph(size_index, part, len(part[0])))
        return outputs

    def _replay_graph(self, size_index: int, inputs: Sequence[Any], row_count: int) -> Tensor:
        _copy_rows(self._upstream_inputs, inputs)
        return self._replays[size_index]()[:row_count].clone()  # the next replay overwrites it


def _run_stage(
    network: Network, name: str, inputs: Sequence[Tensor], layout: Layout[Tensor]
) -> Tensor:
    if name == "tcn":  # a taught model appends the outline
        return network.compute_embedding(name, layout)
    output: Tensor = getattr(network, name)(*inputs, *(() if name == "fusion" else (layout,)))
    return output


def _copy_rows(buffers: Sequence[Tensor], inputs: Sequence[Any]) -> None:
    for buffer, rows in zip(buffers, inputs, strict=True):
        buffer[: len(rows)].copy_(torch.as_tensor(rows))
