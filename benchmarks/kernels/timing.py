"""Times one workload on the kernels and on its baselines, after checking that they agree."""

import time
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from strokewise.inference.cuda_runner import capture_cuda_graph
from strokewise.sketches.batch import PackedBatch, compute_offsets

Call = Callable[[], Any]
CLASS_COUNT = 345
BASELINES = ("eager", "compiled")
# The longest sketch in each bucket but the last. Fewer buckets save launches; more save padding.
BUCKET_BOUNDS = [(32, 64, 96), (24, 32, 48, 64, 96)]


@dataclass(frozen=True)
class BenchmarkContext:
    """The device and problem size of a benchmark run, with factories for its inputs."""

    device: torch.device
    tiny: bool  # a few small shapes, timed once: enough to show that the scripts run

    def compile(self, function: Callable[..., Any], dynamic: bool = False) -> Callable[..., Any]:
        """Return `function` under `torch.compile`, with Inductor on CUDA."""
        backend = "inductor" if self.device.type == "cuda" else "eager"
        return torch.compile(function, backend=backend, dynamic=dynamic, fullgraph=True)

    def make_batch(self, sketch_count: int) -> PackedBatch:
        """Return random sketches with log-normal lengths of mean 43, as in Quick, Draw! data."""
        rng = np.random.default_rng(0)
        lengths = rng.lognormal(3.65, 0.47, sketch_count).round().clip(1, 1024).astype(int)
        offsets = compute_offsets(np.array([9, 5, 7][:sketch_count]) if self.tiny else lengths)
        points = rng.uniform(0, 255, (offsets[-1], 3)).astype(np.float32)
        points[:, 2] = rng.random(len(points)) > 0.1
        points[offsets[:-1], 2] = 0
        return PackedBatch(points, offsets)

    def make_tensor(self, *shape: int, scale: float = 1.0) -> Tensor:
        """Return a float16 tensor of normal values with standard deviation `scale`."""
        return (torch.randn(shape) * scale).to(self.device, torch.float16)


@dataclass(frozen=True)
class Comparison:
    """One row of the table."""

    name: str
    work: float  # useful work in one call, excluding padding, in `unit` times seconds
    unit: str
    run_kernels: Call
    # Given whether to compile, returns a checked call for each configuration of the baseline.
    make_baselines: Callable[[bool], Sequence[Call]]
    # Calls captured in one graph, to hide the cost of a replay. 0 if a call replays its own graph.
    calls_per_graph: int = 10


@dataclass(frozen=True)
class Result:
    """The measured times of one `Comparison`."""

    name: str
    work: float
    unit: str
    seconds: Mapping[str, list[float]]  # 20th, 50th and 80th percentile, by implementation

    def get_speedup(self) -> float | None:
        """Return the speedup over the faster baseline, or None unless both were timed."""
        if any(baseline not in self.seconds for baseline in BASELINES):
            return None
        return min(self.seconds[baseline][1] for baseline in BASELINES) / self.seconds["ours"][1]


class Timer:
    """Holds a comparison's captured graphs, from compilation until they are timed."""

    def __init__(self, comparison: Comparison, context: BenchmarkContext) -> None:
        self._comparison, self._context = comparison, context
        self._is_cuda = context.device.type == "cuda"
        self._replays: list[tuple[str, Call]] = []
        self._calls: list[Call] = []  # they own the tensors that the graphs read
        self._add("ours", comparison.run_kernels)

    def add_baseline(self, baseline: str) -> None:
        """Check and capture every configuration of `baseline`, one of `BASELINES`."""
        for call in self._comparison.make_baselines(baseline == "compiled"):
            self._add(baseline, call)

    def measure(self) -> Result:
        """Time interleaved rounds. A baseline's time is that of its fastest configuration."""
        comparison = self._comparison
        round_count, replay_count = (1, 1) if self._context.tiny else (15, 5)
        rounds = [
            [self._time_replays(replay, replay_count) for _, replay in self._replays]
            for _ in range(round_count)
        ]
        call_count = replay_count * max(1, comparison.calls_per_graph * self._is_cuda)
        percentiles = (np.percentile(rounds, [20, 50, 80], axis=0).T / call_count).tolist()
        seconds: dict[str, list[float]] = {}
        for (name, _), times in zip(self._replays, percentiles, strict=True):
            seconds[name] = min(
                seconds.get(name, times), times, key=lambda percentile: percentile[1]
            )
        return Result(comparison.name, comparison.work, comparison.unit, seconds)

    def _add(self, name: str, call: Call) -> None:
        def repeat_call() -> None:
            for _ in range(self._comparison.calls_per_graph):
                call()

        is_captured = self._is_cuda and self._comparison.calls_per_graph
        self._replays.append((name, capture_cuda_graph(repeat_call) if is_captured else call))
        self._calls.append(call)

    def _time_replays(self, replay: Call, count: int) -> float:
        if self._is_cuda:
            replay()  # warms the caches that the previous implementation used
            torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            replay()
        if self._is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter() - start


def check_agreement(actual: Tensor, baseline: Tensor, tolerance: float = 0.02) -> None:
    """Raise `RuntimeError` unless the relative L2 error of `actual` is under `tolerance`."""
    error = ((actual.double() - baseline.double()).norm() / baseline.double().norm()).item()
    if not error < tolerance:
        raise RuntimeError(f"ours and the baseline differ by {error:.1%}, over {tolerance:.0%}")


def list_groupings(lengths: Sequence[int], compiled: bool) -> list[list[list[int]]]:
    """Return each way a baseline may pad: in buckets by length and, if eager, in one batch.

    One batch has four times the points, so it is not worth another compilation.
    """
    groupings = []
    for bounds in BUCKET_BOUNDS if compiled else [*BUCKET_BOUNDS, ()]:
        buckets: dict[int, list[int]] = {}
        for sketch, length in enumerate(lengths):
            buckets.setdefault(bisect_left(bounds, length), []).append(sketch)
        if (groups := list(buckets.values())) not in groupings:
            groupings.append(groups)
    return groupings


def pad_rows(rows: Tensor, lengths: list[int], groups: list[list[int]]) -> list[Tensor]:
    """Return `rows` as one [sketches, length, …] per group, zero-padded to a multiple of 8 rows."""
    sketches, batches = rows.detach().split(lengths), []
    for group in groups:
        batch = pad_sequence([sketches[i] for i in group], batch_first=True)
        batches.append(F.pad(batch, (0, 0) * (rows.ndim - 1) + (0, -batch.shape[1] % 8)))
    return batches


def unpad_rows(batches: Sequence[Tensor], lengths: list[int], groups: list[list[int]]) -> Tensor:
    """The inverse of `pad_rows`."""
    sketches = {
        i: padded[: lengths[i]]
        for group, batch in zip(groups, batches, strict=True)
        for i, padded in zip(group, batch, strict=True)
    }
    return torch.cat([sketches[i] for i in range(len(lengths))])
