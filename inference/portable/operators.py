"""Expresses the CPU engine's int8 matmuls in standard ONNX operators."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import TensorProto, helper

from strokewise.common.arrays import FloatArray
from strokewise.inference.export.quantization import (
    GraphBuilder,
    compute_input_quantization,
    quantize_weights,
)
from strokewise.inference.export.weight_scales import MAX_INT8_LEVEL, compute_min_scales


def add_standard_node(
    builder: GraphBuilder, node: onnx.NodeProto, input_ranges: Mapping[str, FloatArray]
) -> None:
    """Appends `node`, or its equivalent in standard operators, to `builder`.

    Args:
        builder: Holds the node's constants.
        node: A node of a float32 trace, or of the fusion graph.
        input_ranges: The (low, high) input of each `Gemm` to quantize, by the name of its weight.
    """
    if node.op_type == "Gemm" and node.input[1] in input_ranges:
        _add_int8_gemm(builder, node, input_ranges[node.input[1]])
    elif node.op_type == "MatMulNBits":
        _add_blockwise_gemm(builder, node)
    else:
        builder.nodes.append(node)


def _add_int8_gemm(builder: GraphBuilder, node: onnx.NodeProto, input_range: FloatArray) -> None:
    x, weight_name, *bias = node.input
    (y,) = node.output
    layer = weight_name.rpartition("/")[2].removesuffix(".weight")
    weights = builder.get_constant(weight_name)  # [outputs, inputs]
    levels, scales = quantize_weights(weights, MAX_INT8_LEVEL, compute_min_scales(layer, weights))
    input_scale, input_zero_point = compute_input_quantization(input_range)
    zero_point = builder.add_constant(input_zero_point)

    inputs = [x, builder.add_constant(input_scale), zero_point]
    inputs = [builder.add_node("QuantizeLinear", inputs, f"{y}.input")]
    inputs += [builder.add_constant(levels.T), zero_point]
    product = builder.add_node("MatMulInteger", inputs, f"{y}.int32")
    product = builder.add_node("Cast", [product], f"{y}.float32", to=TensorProto.FLOAT)
    inputs = [product, builder.add_constant(scales * input_scale)]
    product = builder.add_node("Mul", inputs, f"{y}.unbiased" if bias else y)
    if bias:
        builder.add_node("Add", [product, *bias], y)


def _add_blockwise_gemm(builder: GraphBuilder, node: onnx.NodeProto) -> None:
    """Emits a float32 `Gemm`. Its weights are stored in 8 bits, and constant-folded on loading."""
    x, levels, scales, _, _, bias = node.input
    (y,) = node.output
    attributes = {field.name: helper.get_attribute_value(field) for field in node.attribute}
    zero_point = builder.add_constant(np.float32(2 ** (attributes["bits"] - 1)))
    block_scales = builder.add_constant(
        builder.get_constant(scales).reshape(attributes["N"], -1, 1)
    )
    shape = builder.add_constant(np.array([attributes["N"], attributes["K"]]))
    # ONNX Runtime does not constant-fold DequantizeLinear, and would run it on every call.
    weights = builder.add_node("Cast", [levels], f"{y}.levels", to=TensorProto.FLOAT)
    weights = builder.add_node("Sub", [weights, zero_point], f"{y}.signed")
    weights = builder.add_node("Mul", [weights, block_scales], f"{y}.blocks")
    weights = builder.add_node("Reshape", [weights, shape], f"{y}.weight")
    builder.add_node("Gemm", [x, weights, bias], y, transB=1)
