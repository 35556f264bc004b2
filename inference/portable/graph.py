"""Joins a model's traces into one graph, from a sketch's normalised points to its scores.

The result has the CPU engine's weights and int8 scales, so it gives the same answers, and building
it needs torch only if the engine does.
"""

import onnx
from onnx import TensorProto, compose, helper

from strokewise.inference.export.cache import load_traces
from strokewise.inference.export.folding import fold_norms
from strokewise.inference.export.fusion_graph import build_fusion_graph
from strokewise.inference.export.quantization import GraphBuilder
from strokewise.inference.export.stroke_graphs import bind_weights
from strokewise.inference.portable.operators import add_standard_node
from strokewise.models.layout import HALF_CANVAS
from strokewise.models.model_file import Model
from strokewise.models.stages import STAGES

INPUT_NAME, OUTPUT_NAME = "points", "scores"

# Computes `make_layout_feeds` for one sketch, which needs no padding.
_LAYOUT_GRAPH = f"""
layout (float[n, 3] sketch) => (
    float[3, n] points, int64[n] position, int64[n] stroke_position, int64[2] offsets,
    int64[1, n] rows, float[1, n] mask, int64[n] slots
) <
    int64 zero = {{0}}, int64 one = {{1}}, int64 pen_index = {{2}}, float pen_up = {{0}},
    int64[1] axis_0 = {{0}}, int64[1] axis_1 = {{1}}, float[3, 1] center_ratios = {{0.5, 0.5, 0}},
    float[3, 1] divisors = {{{HALF_CANVAS}, {HALF_CANVAS}, 1}}
> {{
    planes = Transpose <perm = [1, 0]> (sketch)
    maxima = ReduceMax (planes, axis_1)
    centers = Mul (maxima, center_ratios)
    centered = Sub (planes, centers)
    points = Div (centered, divisors)

    shape = Shape <end = 1> (sketch)
    point_count = Squeeze (shape)
    offsets = Concat <axis = 0> (axis_0, shape)
    position = Range (zero, point_count, one)
    slots = Identity (position)
    rows = Unsqueeze (position, axis_0)
    bucket_shape = Shape (rows)
    mask = ConstantOfShape <value = float[1] {{1}}> (bucket_shape)

    pen = Gather (planes, pen_index)
    is_start = Equal (pen, pen_up)
    start_flags = Cast <to = {TensorProto.INT64}> (is_start)
    stroke_number = CumSum (start_flags, zero)
    stroke_index = Sub (stroke_number, one)
    stroke_starts = Compress <axis = 0> (position, is_start)
    stroke_start = Gather (stroke_starts, stroke_index)
    stroke_position = Sub (position, stroke_start)
}}
"""


def build_portable_graph(model: Model) -> onnx.ModelProto:
    """Returns the graph from `points` [points, 3] to `scores` [classes], in standard operators.

    Raises:
        ModelError: The model's graphs cannot be built.
        MissingExtraError: The network has no shipped trace, and torch is not installed.
    """
    traces, weights = load_traces(model), fold_norms(model.weights)
    branches = bind_weights(traces["branches"], weights)
    input_ranges = {
        f"branches/{name.removesuffix('input_range')}weight": input_range
        for name, input_range in weights.items()
        if model.card.int8 and name.endswith(".input_range") and input_range.any()
    }
    builder = GraphBuilder(onnx.ModelProto())
    values = {"sketch": INPUT_NAME}  # the joined graph's name for each subgraph input

    def add_subgraph(name: str, graph: onnx.GraphProto) -> None:
        prefix = f"{name}/"
        graph = compose.add_prefix_graph(graph, prefix)
        builder.constants |= {tensor.name: tensor for tensor in graph.initializer}
        inputs = {value.name: values[value.name.removeprefix(prefix)] for value in graph.input}
        for node in graph.node:
            node.input[:] = [inputs.get(value, value) for value in node.input]
            add_standard_node(builder, node, input_ranges)
        values.update({value.name.removeprefix(prefix): value.name for value in graph.output})

    add_subgraph("layout", onnx.parser.parse_graph(_LAYOUT_GRAPH))
    add_subgraph("branches", branches.graph)
    if model.card.outline:
        add_subgraph("outline", onnx.load_from_string(traces["outline"]).graph)
        tcn_output = STAGES["tcn"].output
        parts = values[tcn_output], values["outline"]
        values[tcn_output] = builder.add_node("Concat", parts, tcn_output, axis=1)
    add_subgraph("fusion", onnx.load_from_string(build_fusion_graph(model, traces["t_norm"])).graph)
    builder.add_node("Squeeze", [values[STAGES["fusion"].output]], OUTPUT_NAME)

    graph = helper.make_graph(
        builder.nodes,
        "strokewise",
        [helper.make_tensor_value_info(INPUT_NAME, TensorProto.FLOAT, ["point_count", 3])],
        [helper.make_tensor_value_info(OUTPUT_NAME, TensorProto.FLOAT, [len(model.card.labels)])],
        list(builder.constants.values()),
    )
    _minify_graph(graph)
    opsets = [opset for opset in branches.opset_import if not opset.domain]
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=branches.ir_version, producer_name="strokewise"
    )


def _minify_graph(graph: onnx.GraphProto) -> None:
    """Drops unused nodes and constants, and numbers the internal values, to shrink the file."""
    used_names, nodes = {OUTPUT_NAME}, []
    for node in reversed(graph.node):
        if used_names.intersection(node.output):
            used_names.update(node.input)
            nodes.append(node)
    constants = [tensor for tensor in graph.initializer if tensor.name in used_names]
    short_names = {name: name for name in ("", INPUT_NAME, OUTPUT_NAME)}

    def shorten_name(name: str) -> str:
        return short_names.setdefault(name, f"v{len(short_names)}")

    for node in reversed(nodes):
        node.ClearField("name")
        node.input[:], node.output[:] = (
            map(shorten_name, node.input),
            map(shorten_name, node.output),
        )
    for tensor in constants:
        tensor.name = shorten_name(tensor.name)
    graph.CopyFrom(helper.make_graph(nodes[::-1], graph.name, graph.input, graph.output, constants))
