"""Builds the fusion stage from a model's heads and the exported T-norm, without torch."""

import msgspec
import numpy as np
import onnx
from onnx import TensorProto, helper

from strokewise.inference.cpu_runner import X86_CODE, X86_FUSION
from strokewise.inference.export.quantization import BLOCK_SIZE, GraphBuilder, add_blockwise_gemm
from strokewise.inference.export.shipped_traces import Graphs
from strokewise.inference.export.x86_weights import pack_fusion
from strokewise.inference.x86.network import X86Code
from strokewise.kernels.x86.library import FUSE_KERNELS
from strokewise.models.config import BRANCHES
from strokewise.models.model_file import Model
from strokewise.models.stages import STAGES


def build_fusion_entry(model: Model, graphs: Graphs) -> Graphs:
    """Returns the entry that `CpuRunner` needs beside the `graphs` of `build_stroke_graphs`."""
    if X86_CODE in graphs and model.card.rule in FUSE_KERNELS and _has_int8_heads(model):
        target = msgspec.msgpack.decode(graphs[X86_CODE], type=X86Code).target
        return {X86_FUSION: pack_fusion(model, target)}
    return {"fusion": build_fusion_graph(model, graphs["t_norm"])}


def build_fusion_graph(model: Model, t_norm_graph: bytes) -> bytes:
    """Returns the serialized graph from the branches' embeddings to the scores of `model`.

    Args:
        model: Supplies the heads and the calibration.
        t_norm_graph: The serialized graph from the branches' logits to scores.
    """
    t_norm = onnx.load_from_string(t_norm_graph)
    builder = GraphBuilder(t_norm)
    builder.add_constant(model.weights["fusion.calibration"].astype(np.float32), "calibration")
    inputs = []
    for branch in BRANCHES:
        embedding, logits = STAGES[branch].output, f"{branch}_logits"
        weights, bias = model.get_head(branch)
        if _has_int8_heads(model):
            add_blockwise_gemm(builder, embedding, weights, bias, logits)
        else:
            constants = map(builder.add_constant, (weights, bias))
            builder.add_node("Gemm", [embedding, *constants], logits, transB=1)
        shape = [None, weights.shape[1]]
        inputs.append(helper.make_tensor_value_info(embedding, TensorProto.FLOAT, shape))
    builder.nodes.extend(t_norm.graph.node)
    serialized: bytes = builder.build_model(inputs).SerializeToString()
    return serialized


def _has_int8_heads(model: Model) -> bool:
    return model.card.int8 and model.card.config.embedding_width % BLOCK_SIZE == 0
