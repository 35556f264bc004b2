"""Runs a training step of fixed shapes as one CUDA graph."""

import gc
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

# Warm-up steps compile and autotune kernels and create optimizer state. None of that is capturable.
EAGER_STEP_COUNT = 2


class GraphedStep[Output]:
    """Runs `function` on `device` eagerly at first, then captures and replays it as a CUDA graph.

    On a CPU it only calls `function`. Every call executes `function` exactly once, without host
    synchronization. The arguments must keep their shapes, and the next call overwrites the returned
    tensors.
    """

    def __init__(self, function: Callable[..., Output], device: torch.device) -> None:
        self._function, self._device = function, device
        self._inputs: list[Tensor] = []
        self._call_count = 0
        self._graph: torch.cuda.CUDAGraph | None = None

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]

    def __call__(self, *arguments: Tensor) -> Output:
        if self._device.type != "cuda":
            return self._function(*arguments)
        self._inputs = self._inputs or [
            torch.empty_like(argument, device=self._device) for argument in arguments
        ]
        for buffer, argument in zip(self._inputs, arguments, strict=True):
            buffer.copy_(argument if argument.is_cuda else argument.pin_memory(), non_blocking=True)
        self._call_count += 1
        if self._call_count <= EAGER_STEP_COUNT:
            # Autograd ties each gradient to a stream, and the default one cannot join a capture.
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                output = self._function(*self._inputs)
            torch.cuda.current_stream().wait_stream(self._stream)
            return output
        if self._graph is None:
            gc.collect()  # destroying an unreachable graph during a capture would invalidate it
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(
                self._graph, stream=self._stream, capture_error_mode="thread_local"
            ):
                self._output = self._function(*self._inputs)
        self._graph.replay()
        return self._output
