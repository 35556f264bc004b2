"""Quantizes the matmuls of ONNX graphs to int8.

`quantize_weights` is the one quantizer. The three entry points differ in how they scale a matmul's
input, and so in the ONNX Runtime operator that they emit:

    quantize_static      stroke branches   one calibrated scale     QGemm
    quantize_dynamic     backbones         one scale per token      DynamicQuantizeMatMul
    add_blockwise_gemm   class heads       one scale per block      MatMulNBits

No scale is computed across a batch, so a drawing's scores cannot depend on its batch. Sums,
attention, the residual stream and a backbone's convolutions stay in float32.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from strokewise.common.arrays import AnyArray
from strokewise.inference.cpu_runner import Feeds, OnnxSession
from strokewise.inference.export.weight_scales import MAX_INT8_LEVEL, compute_min_scales

# Without VNNI, x86 sums pairs of products in 16 bits, and 2 * 255 * 64 just fits.
MAX_WEIGHT_LEVEL = 64
MAX_BLOCKWISE_WEIGHT_LEVEL = 127
BLOCK_SIZE = 32
MIN_SCALE = 1e-12
# Pen features are multiples of one pixel, and at their exact scale every odd multiple is a tie,
# which each engine's rounding error would break differently.
SCALE_MARGIN = 1.0005
# An input channel is divided, and its weights multiplied, by its magnitude to this power.
SMOOTHING_EXPONENT = 0.6

_CONTRIB_DOMAIN = "com.microsoft"
# These operators only rearrange values, so they can run on uint8 instead of float32.
_DATA_MOVEMENT_OPS = ("Reshape", "Gather", "Pad")


class GraphBuilder:
    """Collects the nodes of a graph, in topological order, and its constants."""

    def __init__(self, source: onnx.ModelProto) -> None:
        """`source` supplies the opsets, and the initializers that the nodes may refer to."""
        self.nodes: list[onnx.NodeProto] = []
        self.constants = {tensor.name: tensor for tensor in source.graph.initializer}
        self._source = source

    def get_constant(self, name: str) -> AnyArray:
        """Returns the value of the initializer `name`."""
        return numpy_helper.to_array(self.constants[name])

    def add_constant(self, value: AnyArray | np.generic, name: str | None = None) -> str:
        """Adds an initializer, and returns its name, which by default is generated."""
        name = name or f"constant.{len(self.constants)}"
        self.constants[name] = numpy_helper.from_array(np.asarray(value), name)
        return name

    def add_node(self, op_type: str, inputs: Sequence[str], output: str, **options: Any) -> str:
        """Appends a node, and returns `output`. `options` go to `onnx.helper.make_node`."""
        self.nodes.append(helper.make_node(op_type, inputs, [output], **options))
        return output

    def build_model(self, inputs: Sequence[onnx.ValueInfoProto] | None = None) -> onnx.ModelProto:
        """Returns a model with the source's outputs, and by default its inputs.

        Constants that no node reads are dropped.
        """
        source = self._source
        used_names = {name for node in self.nodes for name in node.input}
        graph = helper.make_graph(
            self.nodes,
            source.graph.name,
            source.graph.input if inputs is None else inputs,
            source.graph.output,
            [tensor for name, tensor in self.constants.items() if name in used_names],
        )
        opsets = [*source.opset_import, helper.make_opsetid(_CONTRIB_DOMAIN, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=source.ir_version)


def quantize_weights(
    weights: AnyArray, max_level: int, min_scales: AnyArray | float = 0.0
) -> tuple[AnyArray, AnyArray]:
    """Quantizes `weights` symmetrically, with one scale for each vector along the last axis.

    Args:
        weights: float32 [..., width].
        max_level: The integer that a vector's largest magnitude maps to, at most 127.
        min_scales: A lower bound on the scales, besides `MIN_SCALE`.

    Returns:
        The int8 levels [..., width], and the float32 scales [...] that multiply them.
    """
    scales = np.maximum(np.abs(weights).max(axis=-1) / max_level, min_scales)
    scales = np.maximum(scales, MIN_SCALE).astype(np.float32)
    return np.rint(weights / scales[..., None]).astype(np.int8), scales


def quantize_blocks(weights: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Returns the levels [outputs, blocks, BLOCK_SIZE] and scales [outputs, blocks] of a matrix."""
    blocks = weights.reshape(len(weights), -1, BLOCK_SIZE)
    return quantize_weights(blocks, MAX_BLOCKWISE_WEIGHT_LEVEL)


def compute_input_quantization(input_range: AnyArray) -> tuple[np.float32, np.uint8]:
    """Returns the scale and the zero point that map a (low, high) range around 0 to uint8."""
    low, high = input_range
    scale = np.float32(max(high - low, 1e-6) / 255 * SCALE_MARGIN)
    return scale, np.uint8(round(-low / scale))


def quantize_static(
    model: onnx.ModelProto, input_ranges: Mapping[str, AnyArray]
) -> onnx.ModelProto:
    """Returns `model` with its calibrated `Gemm` nodes in int8.

    Args:
        model: A float32 graph.
        input_ranges: The (low, high) input of each `Gemm` to quantize, by the name of its weight.
    """
    rewriter = _StaticRewriter(model, input_ranges)
    for output in model.graph.output:
        rewriter.emit_float(output.name)
    return rewriter.builder.build_model()


def quantize_dynamic(model: onnx.ModelProto, sample_feeds: Sequence[Feeds]) -> onnx.ModelProto:
    """Returns `model` with every `MatMul` by a constant matrix in int8.

    A vision Transformer's activations have outlier channels and outlier tokens. So part of each
    channel's magnitude moves into the weights, and each token is scaled separately.

    Args:
        model: A float32 graph with one output.
        sample_feeds: Inputs on which to measure the channels' magnitudes.
    """
    builder = GraphBuilder(model)

    def has_constant_weights(node: onnx.NodeProto) -> bool:
        weights = builder.constants.get(node.input[1]) if node.op_type == "MatMul" else None
        return weights is not None and len(weights.dims) == 2

    input_names = sorted({node.input[0] for node in model.graph.node if has_constant_weights(node)})
    maxima = _measure_channel_maxima(model, input_names, sample_feeds)
    last_axis = builder.add_constant(np.array([-1]))
    epsilon = builder.add_constant(np.float32(MIN_SCALE))
    normalized_inputs = set()
    for node in model.graph.node:
        if not has_constant_weights(node):
            builder.nodes.append(node)
            continue
        x, (y,) = node.input[0], node.output
        smoothing = np.maximum(maxima[x], np.median(maxima[x]) + 1e-6) ** SMOOTHING_EXPONENT
        normalized, token_scales = f"{x}.normalized", f"{x}.token_scales"
        if x not in normalized_inputs:
            normalized_inputs.add(x)
            factors = builder.add_constant(1 / smoothing)
            smoothed = builder.add_node("Mul", [x, factors], f"{x}.smoothed")
            magnitudes = builder.add_node("Abs", [smoothed], f"{x}.magnitudes")
            token_maxima = builder.add_node("ReduceMax", [magnitudes, last_axis], f"{x}.maxima")
            builder.add_node("Add", [token_maxima, epsilon], token_scales)
            builder.add_node("Div", [smoothed, token_scales], normalized)
        weights = builder.get_constant(node.input[1]) * smoothing[:, None]  # [inputs, outputs]
        levels, scales = quantize_weights(weights.T, MAX_WEIGHT_LEVEL)
        inputs = [normalized, builder.add_constant(levels.T), builder.add_constant(scales)]
        unscaled = builder.add_node(
            "DynamicQuantizeMatMul", inputs, f"{y}.unscaled", domain=_CONTRIB_DOMAIN
        )
        builder.add_node("Mul", [unscaled, token_scales], y)
    return builder.build_model()


def add_blockwise_gemm(
    builder: GraphBuilder, x: str, weights: AnyArray, bias: AnyArray, y: str
) -> None:
    """Adds `y = x @ weights.T + bias` in int8, with one scale per `BLOCK_SIZE` values of a row.

    Blocks limit the effect of the rare, large values in an embedding. The width of `weights`
    [outputs, width] must be a multiple of `BLOCK_SIZE`.
    """
    output_count, width = weights.shape
    levels, scales = quantize_blocks(weights)
    unsigned_levels = (levels.astype(np.int16) + 128).astype(np.uint8)  # the default zero point
    inputs = [x, builder.add_constant(unsigned_levels), builder.add_constant(scales.ravel())]
    builder.add_node(
        "MatMulNBits",
        [*inputs, "", "", builder.add_constant(bias)],
        y,
        domain=_CONTRIB_DOMAIN,
        K=width,
        N=output_count,
        bits=8,
        block_size=BLOCK_SIZE,
        accuracy_level=4,  # int8 arithmetic
    )


class _StaticRewriter:
    """Emits, on demand, the nodes that compute a value of the source graph as float32 or uint8."""

    def __init__(self, model: onnx.ModelProto, input_ranges: Mapping[str, AnyArray]) -> None:
        graph = model.graph
        self.builder = GraphBuilder(model)
        self._input_ranges = input_ranges
        self._producers = {output: node for node in graph.node for output in node.output}
        self._uses = [name for node in graph.node for name in node.input]
        self._emitted = {"", *self.builder.constants, *(value.name for value in graph.input)}

    def emit_float(self, name: str) -> str:
        """Emits the value `name` as float32, unless it has been emitted, and returns `name`."""
        if name in self._emitted:
            return name
        node = self._producers[name]
        if self._is_calibrated_gemm(node):
            self._emit_gemm(node, name)
        else:
            for input_name in node.input:
                self.emit_float(input_name)
            self.builder.nodes.append(node)
        self._emitted.update(node.output)
        return name

    def _emit_uint8(self, name: str, scale: str, zero_point: str, is_zero_point_0: bool) -> str:
        """Emits the value `name` as uint8, quantized as early as possible. Returns its new name."""
        output = f"{name}.{scale}"
        node = self._producers.get(name) if self._uses.count(name) == 1 else None
        parent = None if node is None else self._producers.get(node.input[0])
        is_relu = node is not None and node.op_type == "Relu"
        if node is not None and node.op_type in _DATA_MOVEMENT_OPS:
            data = self._emit_uint8(node.input[0], scale, zero_point, is_zero_point_0)
            pad_value = [zero_point] if node.op_type == "Pad" else []
            inputs = [data, self.emit_float(node.input[1]), *pad_value]
            self.builder.add_node(node.op_type, inputs, output)
            self.builder.nodes[-1].attribute.extend(node.attribute)
        elif is_relu and is_zero_point_0 and parent and self._is_calibrated_gemm(parent):
            self._emit_gemm(parent, output, scale, zero_point)  # saturating at 0 is the ReLU
        else:
            inputs = [self.emit_float(name), scale, zero_point]
            self.builder.add_node("QuantizeLinear", inputs, output)
        return output

    def _is_calibrated_gemm(self, node: onnx.NodeProto) -> bool:
        return node.op_type == "Gemm" and node.input[1] in self._input_ranges

    def _emit_gemm(self, node: onnx.NodeProto, output: str, *output_quantization: str) -> None:
        """Emits `node` in int8. With a scale and a zero point, its output is uint8."""
        builder = self.builder
        weights = builder.get_constant(node.input[1])  # [outputs, inputs]
        has_bias = len(node.input) > 2
        bias = builder.get_constant(node.input[2]) if has_bias else np.zeros(len(weights))
        input_scale, input_zero_point = compute_input_quantization(
            self._input_ranges[node.input[1]]
        )
        # A dead channel's weights are near zero, and its bias must still fit in int32.
        min_scales = np.abs(bias) / input_scale / 2**30
        layer = node.input[1].removesuffix(".weight")
        min_scales = np.maximum(min_scales, compute_min_scales(layer, weights))
        levels, weight_scales = quantize_weights(weights, MAX_INT8_LEVEL, min_scales)
        scale = builder.add_constant(input_scale)
        zero_point = builder.add_constant(input_zero_point)
        inputs = [
            self._emit_uint8(node.input[0], scale, zero_point, input_zero_point == 0),
            scale,
            zero_point,
            builder.add_constant(levels.T),
            builder.add_constant(weight_scales),
            builder.add_constant(np.zeros(len(weights), np.int8)),
            builder.add_constant(np.rint(bias / (input_scale * weight_scales)).astype(np.int32)),
            *output_quantization,
        ]
        builder.add_node("QGemm", inputs, output, domain=_CONTRIB_DOMAIN)


def _measure_channel_maxima(
    model: onnx.ModelProto, names: list[str], sample_feeds: Sequence[Feeds]
) -> dict[str, AnyArray]:
    """Returns the largest magnitude in each channel of each of the values `names`."""
    outputs = model.graph.output
    outputs.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names)
    session = OnnxSession(model.SerializeToString())
    del outputs[1:]
    maxima_by_sample = [
        [np.abs(x).reshape(-1, x.shape[-1]).max(axis=0) for x in session(feeds)[1:]]
        for feeds in sample_feeds
    ]
    maxima_by_name = zip(names, *maxima_by_sample, strict=True)
    return {name: np.max(maxima, axis=0) for name, *maxima in maxima_by_name}
