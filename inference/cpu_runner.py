"""Runs the exported stages on the x86 kernels or in ONNX Runtime. It never imports torch."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np
import onnxruntime

from strokewise.common.arrays import AnyArray, FloatArray, IndexArray
from strokewise.inference.chunking import (
    MAX_CHUNK_POINTS,
    MIN_PARALLEL_CHUNK_POINTS,
    MIN_POINTS_PER_SKETCH,
    group_by_length,
    split_by_point_count,
)
from strokewise.models.layout import Layout, make_packed_layout, make_padded_layout
from strokewise.models.stages import STAGES
from strokewise.sketches.batch import PackedBatch, select_rows

if TYPE_CHECKING:
    from strokewise.inference.x86.network import X86Network

Feeds = dict[str, AnyArray]
X86_CODE = "x86"
X86_FUSION = "x86_fusion"  # it replaces the graph `fusion`
X86_STAGES = ("augmenter", "transformer", "tcn")


def make_layout_feeds(layout: Layout[AnyArray]) -> Feeds:
    """Returns the arrays of a packed or padded layout, keyed by the graphs' input names."""
    feeds = {
        "points": layout.points,
        "position": layout.position,
        "stroke_position": layout.stroke_position,
        "offsets": layout.offsets,
    }
    if layout.slots is not None:
        ((feeds["rows"], feeds["mask"]),), feeds["slots"] = layout.buckets, layout.slots
    return feeds


class OnnxSession:
    """An ONNX Runtime session of one graph. With `threads=1` it runs on the calling thread."""

    def __init__(self, serialized_graph: bytes, threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs
        options.enable_mem_pattern = False  # it would store an allocation plan per input shape
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(serialized_graph, options, ["CPUExecutionProvider"])
        self._run = session.run
        self._input_names = [tensor.name for tensor in session.get_inputs()]

    def __call__(self, feeds: Feeds) -> list[FloatArray]:
        """Returns the graph's outputs. Entries of `feeds` that are not its inputs are ignored."""
        inputs = {name: feeds[name] for name in self._input_names}
        outputs: list[FloatArray] = self._run(None, inputs)
        return outputs


class CpuRunner:
    """The `Runner` for a CPU. Thread-safe.

    Args:
        graphs: Serialized graphs by name, as `load_stroke_graphs` returns them. If there is an
            entry `X86_CODE`, those of `X86_STAGES` are weights for the x86 kernels instead.
        threads: The size of the thread pool that runs a batch's chunks.
        has_outline: Whether to append each sketch's outline to its TCN embedding.
    """

    device = "cpu"

    def __init__(
        self, graphs: Mapping[str, bytes], threads: int, has_outline: bool = False
    ) -> None:
        self._has_outline, self._network = has_outline, None
        if X86_CODE in graphs:
            from strokewise.inference.x86.network import X86Network

            graphs = dict(graphs)
            stages = [graphs.pop(stage) for stage in X86_STAGES if stage in graphs]
            self._network = X86Network(graphs[X86_CODE], stages)
        # Sessions are created on first use, as few callers need every graph.
        self._get_session = cache(lambda name: OnnxSession(graphs[name]))
        self._get_fusion = cache(partial(_load_fusion, self._network, graphs))
        self._thread_count = threads
        self._pool = ThreadPoolExecutor(threads, "strokewise") if threads > 1 else None

    def compute_scores(self, batch: PackedBatch) -> FloatArray:
        """Returns the scores [sketches, classes]."""
        if self._pool is None or len(batch.points) <= MIN_PARALLEL_CHUNK_POINTS:
            return self.run_fusion(*self.compute_embeddings(batch))
        if len(batch) > 1:
            return self._run_in_chunks("branches", batch, fuse=True)[0]
        tcn = self._pool.submit(self._run_chunk, "tcn", batch)  # the branches run in parallel
        (features,) = self._run_chunk("augmenter", batch)
        return self.run_fusion(*self._run_chunk("transformer", batch, features), *tcn.result())

    def compute_embeddings(self, batch: PackedBatch) -> list[FloatArray]:
        """Returns each branch's embeddings [sketches, width], in the order of `BRANCHES`."""
        return self._run_in_chunks("branches", batch)

    def compute_attention(self, batch: PackedBatch) -> FloatArray:
        """Returns the attention [points, heads] of the Transformer's last block on each point."""
        return self._get_session("attention")(make_layout_feeds(make_padded_layout(batch)))[0]

    def copy_with_outline(self, fusion_entry: Mapping[str, bytes] | None = None) -> "CpuRunner":
        """Returns a runner for a taught model, which appends the outline to the TCN embedding.

        It shares this runner's sessions, except that `fusion_entry`, if given, is its fusion stage.
        """
        runner = copy.copy(self)
        if fusion_entry:
            runner._get_fusion = cache(partial(_load_fusion, self._network, fusion_entry))
        runner._has_outline = True
        return runner

    def run_augmenter(self, points: FloatArray, offsets: IndexArray) -> FloatArray:
        """Returns the features [points, width]."""
        return self._run_in_chunks("augmenter", PackedBatch(points, offsets))[0]

    def run_transformer(
        self, features: FloatArray, points: FloatArray, offsets: IndexArray
    ) -> FloatArray:
        """Returns the Transformer's embeddings [sketches, width] of the augmenter's `features`."""
        return self._run_in_chunks("transformer", PackedBatch(points, offsets), features)[0]

    def run_tcn(self, points: FloatArray, offsets: IndexArray) -> FloatArray:
        """Returns the TCN's embeddings [sketches, width]."""
        return self._run_in_chunks("tcn", PackedBatch(points, offsets))[0]

    def run_fusion(
        self, transformer_embedding: FloatArray, tcn_embedding: FloatArray
    ) -> FloatArray:
        """Returns the scores [sketches, classes]."""
        return self._get_fusion()(transformer_embedding, tcn_embedding)

    def _split_in_order(self, batch: PackedBatch) -> list[tuple[PackedBatch, slice]]:
        """Returns chunks of equal size, as many for each thread, with their rows of `batch`."""
        cost = int(np.maximum(batch.lengths, MIN_POINTS_PER_SKETCH).sum())
        chunk_count = self._thread_count * math.ceil(cost / MAX_CHUNK_POINTS / self._thread_count)
        chunk_cost = max(math.ceil(cost / chunk_count), MIN_PARALLEL_CHUNK_POINTS)
        if cost <= chunk_cost:
            return [(batch, slice(None))]
        return list(split_by_point_count(batch, chunk_cost))

    def _run_in_chunks(
        self, name: str, batch: PackedBatch, features: FloatArray | None = None, fuse: bool = False
    ) -> list[FloatArray]:
        """Returns each output of the graph `name` for `batch`, in order.

        With `fuse`, it returns the scores, so that the fusion stage also runs on every thread.
        """

        def run_rows(chunk_and_rows: tuple[PackedBatch, slice | IndexArray]) -> list[FloatArray]:
            chunk, rows = chunk_and_rows
            outputs = self._run_chunk(name, chunk, None if features is None else features[rows])
            return [self.run_fusion(*outputs)] if fuse else outputs

        chunks: Sequence[tuple[PackedBatch, slice | IndexArray]]
        inverse_order: slice | IndexArray = slice(None)
        if len(batch) == 1:
            chunks = [(batch, slice(None))]
        elif self._network is not None or name == "augmenter":  # these pad nothing
            chunks = self._split_in_order(batch)
        else:
            groups = group_by_length(batch.lengths)[::-1]  # longest first, to balance the threads
            chunks = [
                (PackedBatch(batch.points.take(rows, axis=0), offsets), rows)
                for rows, offsets in (select_rows(batch.offsets, group) for group in groups)
            ]
            inverse_order = np.argsort(np.concatenate(groups))
        outputs = (self._pool.map if self._pool and len(chunks) > 1 else map)(run_rows, chunks)
        return [np.concatenate(output)[inverse_order] for output in zip(*outputs, strict=True)]

    def _run_chunk(
        self, name: str, chunk: PackedBatch, features: FloatArray | None = None
    ) -> list[FloatArray]:
        """Runs the graph `name`. Only `transformer` takes the augmenter's `features`."""
        needs_outline, feeds = self._has_outline and name in ("tcn", "branches"), {}
        if self._network is None or needs_outline:
            make_layout = make_packed_layout if name == "augmenter" else make_padded_layout
            feeds = make_layout_feeds(make_layout(chunk))
        if self._network is not None:
            outputs = self._network.run(name, chunk, features)
        else:
            upstream_feeds = {} if features is None else {STAGES["augmenter"].output: features}
            outputs = self._get_session(name)(feeds | upstream_feeds)
        if needs_outline:
            outputs[-1] = np.concatenate([outputs[-1], *self._get_session("outline")(feeds)], 1)
        return outputs


def _load_fusion(
    network: "X86Network | None", graphs: Mapping[str, bytes]
) -> Callable[..., FloatArray]:
    if network is not None and X86_FUSION in graphs:
        from strokewise.inference.x86.fusion import X86Fusion

        return X86Fusion(network.library, graphs[X86_FUSION])
    session, names = OnnxSession(graphs["fusion"]), STAGES["fusion"].upstream_inputs
    return lambda *embeddings: session(dict(zip(names, embeddings, strict=True)))[0]
