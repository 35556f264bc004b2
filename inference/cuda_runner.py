"""Runs a network on a GPU: Triton kernels on packed batches, in float16, as CUDA graphs."""

import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from strokewise.common.arrays import AnyArray, FloatArray, IndexArray
from strokewise.common.errors import InputError
from strokewise.inference.sample_inputs import check_agreement, make_sample_batch
from strokewise.kernels.dispatch import uses_kernels
from strokewise.models.config import BRANCHES
from strokewise.models.device_layout import (
    compute_layout_on_device,
    convert_to_tensors,
    make_device_layout,
)
from strokewise.models.layout import Layout, make_bucketed_layout
from strokewise.models.model_file import Model
from strokewise.models.network import Network
from strokewise.sketches.batch import PackedBatch

# The sizes of the graphs. Small batches leave most of a GPU idle, so padding them costs little.
# The largest size bounds the activations of one pass to a few hundred megabytes.
GRAPH_POINT_COUNTS = (256, 1024, 4096, 8192, 16384, 24576, 32768, 49152, 65536)
# A graph holds one sketch for this many points. Sketches average 43, so points usually run out.
GRAPH_POINTS_PER_SKETCH = 32
GRAPH_TOP_K = 10  # the number of classes that `select_top_k` returns


class GpuRunner:
    """The `Runner` for a GPU. Thread-safe.

    Args:
        model: The stroke model.
        device: `cuda` or `cuda:N`, or `cpu`, where Triton's interpreter runs the same kernels.
        captured_methods: What to capture as CUDA graphs: `scores` or `select_top_k`. The rest
            launch their kernels one at a time.
        graph_point_counts: The sizes in which each is captured, in ascending order.

    Raises:
        ModelError: The kernels disagree with the reference network.
    """

    max_top_k = GRAPH_TOP_K

    def __init__(
        self,
        model: Model,
        device: str = "cuda",
        captured_methods: Sequence[str] = ("scores", "select_top_k"),
        graph_point_counts: Sequence[int] = GRAPH_POINT_COUNTS,
    ) -> None:
        self.device = device
        network = Network.from_model(model).freeze()
        with torch.no_grad():
            reference = network(
                convert_to_tensors(make_bucketed_layout(make_sample_batch()))
            ).numpy()
        self._network = network.to(device).halve_weights()
        self._device = network.fusion.calibration.device  # `cuda` now has its index
        self._sizes = [(count, count // GRAPH_POINTS_PER_SKETCH) for count in graph_point_counts]
        self._graphs = CudaGraphCache(self._device)
        if uses_kernels(network.fusion.calibration):
            for method in captured_methods:
                self._capture_graphs(method)
        check_agreement(self.compute_scores(make_sample_batch()), reference, "GPU")

    def compute_scores(self, batch: PackedBatch) -> FloatArray:
        """Returns the scores [sketches, classes]."""
        return self._run("scores", batch)[0]

    def select_top_k(self, batch: PackedBatch) -> tuple[FloatArray, IndexArray]:
        """Returns each sketch's `GRAPH_TOP_K` best scores and their classes, best first."""
        scores, classes = self._run("select_top_k", batch)
        return scores, classes.astype(np.int64)

    def compute_embeddings(self, batch: PackedBatch) -> list[FloatArray]:
        """Returns each branch's embeddings [sketches, width], in the order of `BRANCHES`."""
        return self._run("embeddings", batch)

    def run_fusion(
        self, transformer_embedding: FloatArray, tcn_embedding: FloatArray
    ) -> FloatArray:
        """Returns the scores [sketches, classes]."""
        embeddings = map(self._copy_to_device, (transformer_embedding, tcn_embedding))
        with torch.autocast(self._device.type, torch.float16):
            scores: FloatArray = self._network.fusion(*embeddings).numpy(force=True)
        return scores

    def _capture_graphs(self, method: str) -> None:
        max_points, max_sketches = self._sizes[-1]
        one_dot = np.arange(max_sketches + 1, dtype=np.int32).clip(max=1)
        inputs: list[AnyArray] = [one_dot, np.zeros((max_points, 3), np.float32)]
        row_counts = [(sketch_count + 1, point_count) for point_count, sketch_count in self._sizes]
        is_cuda = self._device.type == "cuda"
        side_stream = torch.cuda.Stream(self._device) if is_cuda else None  # type: ignore[no-untyped-call]
        function = partial(run_padded_pass, self._network, method, side_stream)
        self._graphs.capture(method, function, inputs, row_counts)

    def _run(self, method: str, batch: PackedBatch) -> list[AnyArray]:
        """Runs `batch` in as many passes as it needs."""
        run_part = self._replay_graph if method in self._graphs else self._run_eagerly
        parts = [run_part(method, part) for part, _ in split_batch(batch, *self._sizes[-1])]
        if len(parts) == 1:
            return parts[0]
        return [np.concatenate(outputs) for outputs in zip(*parts, strict=True)]

    def _replay_graph(self, method: str, batch: PackedBatch) -> list[AnyArray]:
        size_index, offsets = pad_offsets(batch, self._sizes)
        return self._graphs.run(method, size_index, (offsets, batch.points), len(batch))

    def _run_eagerly(self, method: str, batch: PackedBatch) -> list[AnyArray]:
        outputs = _run_pass(self._network, method, None, make_device_layout(batch, self._device))
        return [output.numpy(force=True) for output in outputs]

    def _copy_to_device(self, array: FloatArray) -> Tensor:
        return torch.tensor(array, device=self._device)


def run_padded_pass(
    network: Network,
    method: str,
    side_stream: torch.cuda.Stream | None,
    offsets: Tensor,
    points: Tensor,
) -> Sequence[Tensor]:
    """Launches every kernel in the graph of `method`, one of `GpuRunner`'s `captured_methods`."""
    layout = compute_layout_on_device(points, offsets)
    return _run_pass(network, method, side_stream, layout)


@torch.no_grad()
def _run_pass(
    network: Network,
    method: str,
    side_stream: torch.cuda.Stream | None,
    layout: Layout[Tensor],
) -> Sequence[Tensor]:
    with torch.autocast(layout.points.device.type, torch.float16, cache_enabled=False):
        match method:
            case "scores":
                return [network(layout, side_stream)]
            case "select_top_k":
                return network.select_top_k(layout, GRAPH_TOP_K, side_stream)
            case "embeddings":
                return [network.compute_embedding(branch, layout).float() for branch in BRANCHES]
    raise ValueError(f"GpuRunner has no method {method!r} to capture")


def pad_offsets(batch: PackedBatch, sizes: Sequence[tuple[int, int]]) -> tuple[int, AnyArray]:
    """Returns the index of the first graph size that holds `batch`, and that graph's offsets.

    Each of `sizes` is a point count and a sketch count.
    """
    point_count, sketch_count = len(batch.points), len(batch)
    size_index = next(
        index
        for index, (graph_points, graph_sketches) in enumerate(sizes)
        if point_count < graph_points and sketch_count <= graph_sketches
    )
    # Empty sketches fill the graph. They start at a padding row, so one must be left over.
    offsets = np.full(sizes[size_index][1] + 1, point_count, np.int32)
    offsets[: sketch_count + 1] = batch.offsets
    return size_index, offsets


def split_batch(
    batch: PackedBatch, graph_points: int, graph_sketches: int
) -> Iterator[tuple[PackedBatch, slice]]:
    """Yields the longest runs of sketches that fit in a graph, with their rows in `batch`."""
    offsets, first = batch.offsets, 0
    if len(batch.points) < graph_points and len(batch) <= graph_sketches:
        yield batch, slice(None)
        return
    while first < len(batch):
        last = int(offsets.searchsorted(offsets[first] + graph_points)) - 1
        last = min(last, first + graph_sketches)
        if last <= first:
            raise InputError(
                f"sketch {first} has {batch.lengths[first]} points; "
                f"the GPU engine takes at most {graph_points - 1}"
            )
        rows = slice(offsets[first], offsets[last])
        yield PackedBatch(batch.points[rows], offsets[first : last + 1] - rows.start), rows
        first = last


GraphFunction = Callable[..., Sequence[Tensor]]

# A process can capture only one graph at a time.
_GRAPH_LOCK = threading.Lock()


def capture_cuda_graph[Output](
    call: Callable[[], Output], pool: Any = None, stream: torch.cuda.Stream | None = None
) -> Callable[[], Output]:
    """Returns a function that repeats the GPU work of `call` on the same memory.

    The tensors that `call` reads must stay alive. Graphs that share `pool` must not run
    concurrently, and reuse its memory only if they were captured on the same `stream`.
    """
    with _GRAPH_LOCK:
        stream = stream or torch.cuda.Stream()  # type: ignore[no-untyped-call]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            call()  # compilation and autotuning cannot be captured
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            output = call()

    def replay() -> Output:
        graph.replay()
        return output

    return replay


class CudaGraphCache:
    """Functions from host arrays to host arrays, each captured in several sizes. Thread-safe.

    Replaying a graph takes one launch per pass, instead of one per kernel.
    A graph includes its copies from and to pinned buffers. On a CPU, where Triton's interpreter
    runs the kernels, the same buffers are used and the function is called in place of a replay.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._is_cuda = device.type == "cuda"
        self._pool = torch.cuda.graph_pool_handle() if self._is_cuda else None
        self._stream = torch.cuda.Stream(device) if self._is_cuda else None  # type: ignore[no-untyped-call]
        self._graphs: dict[str, tuple[_HostBuffers, list[Callable[[], None]]]] = {}
        # Held from writing a graph's inputs until its outputs are copied out of the buffers.
        self._lock = threading.Lock()

    def __contains__(self, name: str) -> bool:
        return name in self._graphs

    def capture(
        self,
        name: str,
        function: GraphFunction,
        example_inputs: Sequence[AnyArray],
        row_counts: Sequence[Sequence[int]],
    ) -> None:
        """Captures `function` once for each entry of `row_counts`, which go from small to large.

        An entry says how many leading rows of each of `example_inputs` that size takes.
        """
        buffers = _HostBuffers(example_inputs, self._device)
        calls: list[Callable[[], None]] = [
            partial(buffers.call, function, counts) for counts in row_counts
        ]
        if self._is_cuda:
            gc.collect()  # destroying an unreachable graph during a capture would invalidate it
            with torch.cuda.device(self._device):
                # Largest first: the others then fit in its device memory and its output buffers.
                calls = [capture_cuda_graph(c, self._pool, self._stream) for c in calls[::-1]][::-1]
        self._graphs[name] = buffers, calls

    def run(
        self, name: str, size_index: int, inputs: Sequence[AnyArray], output_row_count: int
    ) -> list[AnyArray]:
        """Replays one size of the graph `name`, and returns the leading rows of each output.

        Input rows past those in `inputs` keep stale values.
        """
        buffers, replays = self._graphs[name]
        with self._lock:
            for buffer, array in zip(buffers.input_arrays, inputs, strict=True):
                buffer[: len(array)] = array
            try:
                replays[size_index]()
            finally:  # even after an interrupt, the next call must find the buffers idle
                if self._is_cuda:
                    torch.cuda.current_stream(self._device).synchronize()
            return [buffer[:output_row_count].copy() for buffer in buffers.output_arrays]


class _HostBuffers:
    """One function's pinned inputs and outputs, whose leading rows all of its sizes share."""

    def __init__(self, example_inputs: Sequence[AnyArray], device: torch.device) -> None:
        self._device = device
        self._inputs = [
            self._allocate_buffer(x).copy_(x) for x in map(torch.from_numpy, example_inputs)
        ]
        self._outputs: list[Tensor] = []
        self.input_arrays = [buffer.numpy() for buffer in self._inputs]
        self.output_arrays: list[AnyArray] = []

    def call(self, function: GraphFunction, row_counts: Sequence[int]) -> None:
        """Queues the copies to the device, `function`, and the copies back."""
        inputs = zip(self._inputs, row_counts, strict=True)
        outputs = function(*(x[:count].to(self._device, non_blocking=True) for x, count in inputs))
        if not self._outputs or len(self._outputs[0]) < len(outputs[0]):
            self._outputs = [self._allocate_buffer(output) for output in outputs]
            self.output_arrays = [buffer.numpy() for buffer in self._outputs]
        for buffer, output in zip(self._outputs, outputs, strict=True):
            buffer[: len(output)].copy_(output, non_blocking=True)

    def _allocate_buffer(self, like: Tensor) -> Tensor:
        return torch.empty(like.shape, dtype=like.dtype, pin_memory=self._device.type == "cuda")
