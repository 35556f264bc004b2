"""Builds a stroke model's CPU graphs from its traces and its weights, without torch."""

from collections.abc import Mapping, Sequence

import onnx
from msgspec.structs import replace
from onnx import numpy_helper

from strokewise.common.arrays import AnyArray, FloatArray
from strokewise.inference.cpu_runner import X86_CODE, X86_STAGES, CpuRunner
from strokewise.inference.export.folding import fold_norms
from strokewise.inference.export.fusion_graph import build_fusion_entry
from strokewise.inference.export.quantization import quantize_static
from strokewise.inference.export.shipped_traces import Graphs
from strokewise.inference.export.x86_weights import build_x86_entries
from strokewise.inference.sample_inputs import check_agreement, make_sample_batch
from strokewise.kernels.x86.target import Target
from strokewise.models.model_file import Model


def build_stroke_graphs(model: Model, traces: Graphs, x86_targets: Sequence[Target] = ()) -> Graphs:
    """Returns the graphs that `CpuRunner` takes, except `fusion`, in int8 if the card allows it.

    Args:
        model: Supplies the weights and the calibrated input ranges.
        traces: The result of `load_traces` for the model's card.
        x86_targets: The instruction sets, best first, for which x86 kernels may replace the graphs
            of `X86_STAGES` and `branches`. Without any, every entry is an ONNX graph.

    Raises:
        ModelError: The int8 graphs disagree with the float32 ones, or a score is NaN.
    """
    weights = fold_norms(model.weights)
    float_graphs = {name: bind_weights(trace, weights) for name, trace in traces.items()}
    x86_entries, graphs = {}, dict(float_graphs)
    if model.card.int8:
        x86_entries = build_x86_entries(model.card.config, weights, x86_targets)
        for name in (*X86_STAGES, "branches") if x86_entries else ():
            del graphs[name]
        input_ranges = {
            name.removesuffix("input_range") + "weight": input_range
            for name, input_range in weights.items()
            if name.endswith(".input_range") and input_range.any()
        }
        for name in graphs.keys() - {"t_norm"}:
            graphs[name] = quantize_static(graphs[name], input_ranges)
    entries = x86_entries | {name: graph.SerializeToString() for name, graph in graphs.items()}
    float_model = model._replace(card=replace(model.card, int8=False))
    float_entries = entries | {"branches": float_graphs["branches"].SerializeToString()}
    float_entries.pop(X86_CODE, None)
    reference = _compute_sample_scores(float_model, float_entries)
    scores = _compute_sample_scores(model, entries) if model.card.int8 else reference
    check_agreement(scores, reference, "CPU")
    return entries


def bind_weights(trace: bytes, weights: Mapping[str, AnyArray]) -> onnx.ModelProto:
    """Parses `trace`, and replaces each input that is named in `weights` with an initializer."""
    model = onnx.load_from_string(trace)
    graph = model.graph
    for index, value in reversed(list(enumerate(graph.input))):
        if value.name in weights:
            graph.initializer.append(numpy_helper.from_array(weights[value.name], value.name))
            del graph.input[index]
    return model


def _compute_sample_scores(model: Model, graphs: Graphs) -> FloatArray:
    graphs = graphs | build_fusion_entry(model, graphs)
    return CpuRunner(graphs, 1, model.card.outline).compute_scores(make_sample_batch())
