"""The fusion stage as a program of x86 kernels."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from strokewise.common.arrays import AnyArray, FloatArray
from strokewise.common.errors import InputError
from strokewise.inference.x86.buffers import (
    MAX_SKETCH_COUNT,
    WorkspacePool,
    allocate_rows,
    load_aligned,
)
from strokewise.kernels.x86.library import Call, Kernel, KernelLibrary, Program
from strokewise.models.config import BRANCHES


class X86Fusion:
    """Computes scores from the branches' embeddings. Thread-safe.

    Args:
        library: The compiled kernels.
        content: The result of `pack_fusion`.
    """

    def __init__(self, library: KernelLibrary, content: bytes) -> None:
        weights = load_aligned(content)
        self._widths = [weights[f"{branch}.levels"].shape[1] for branch in BRANCHES]
        self._workspaces = WorkspacePool(partial(_Workspace, library, weights))

    def __call__(self, *embeddings: FloatArray) -> FloatArray:
        """Returns the scores [sketches, classes]. Raises `InputError` if a shape is wrong."""
        shapes = [embedding.shape for embedding in embeddings]
        expected_shapes = [(len(embeddings[0]), width) for width in self._widths]
        if shapes != expected_shapes:
            raise InputError(f"the embeddings' shapes must be {expected_shapes}, not {shapes}")
        return self._workspaces.run(lambda workspace: workspace.run(embeddings))


class _Workspace:
    """The buffers of one concurrent call, and the program that is recorded on them."""

    def __init__(self, library: KernelLibrary, weights: Mapping[str, AnyArray]) -> None:
        allocate = partial(allocate_rows, row_count=MAX_SKETCH_COUNT)
        self._row_count, self._class_count = np.zeros(1, np.int64), int(weights["class_count"][0])
        padded_count = len(weights["tcn.bias"])
        *logits, self._scores = (allocate(padded_count) for _ in range(3))
        self._inputs: list[AnyArray] = []
        calls: list[Call] = []
        for branch, output in zip(BRANCHES, logits, strict=True):
            levels, scales, bias = (weights[f"{branch}.{n}"] for n in ("levels", "scales", "bias"))
            width, block_count = levels.shape[1], scales.shape[1]
            self._inputs.append(x := allocate(width))
            sizes = self._row_count, block_count, width // block_count, padded_count
            calls.append((Kernel.HEAD, x, *sizes, levels, scales, bias, output))
        fuse, calibration = Kernel(int(weights["kernel"][0])), weights["calibration"]
        calls.append((fuse, *logits, self._row_count, padded_count, calibration, self._scores))
        self._program = Program(library, calls)

    def run(self, embeddings: Sequence[FloatArray]) -> FloatArray:
        scores = np.empty((len(embeddings[0]), self._class_count), np.float32)
        for start in range(0, len(scores), MAX_SKETCH_COUNT):
            self._row_count[0] = count = min(len(scores) - start, MAX_SKETCH_COUNT)
            for buffer, embedding in zip(self._inputs, embeddings, strict=True):
                buffer[:count] = embedding[start : start + count]
            self._program.run()
            scores[start : start + count] = self._scores[:count, : self._class_count]
        return scores
