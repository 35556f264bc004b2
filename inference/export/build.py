"""Runs the exports that need torch: `python -m strokewise.inference.export.build trace|backbone`.

It reads a MessagePack request on stdin and writes the graphs to stdout. It runs as a subprocess so
that the classifying process never imports torch.
"""

import sys

import msgspec
import numpy as np
import torch
from safetensors.numpy import load

from strokewise.common.arrays import AnyArray
from strokewise.common.errors import ModelError
from strokewise.inference.cpu_runner import OnnxSession
from strokewise.inference.export.quantization import quantize_dynamic
from strokewise.inference.export.shipped_traces import Graphs, TraceSubject
from strokewise.inference.export.trace import export_module, trace_subject
from strokewise.inference.sample_inputs import make_sample_images
from strokewise.models.model_file import Backbone

# Limits on the mean cosine similarity between a backbone graph's embeddings and PyTorch's.
MIN_INT8_SIMILARITY = 0.98  # below it, the float32 graph is used
MIN_FLOAT_SIMILARITY = 0.999  # below it, the export fails


def build_backbone_graphs(backbone: Backbone, tuned_weights: dict[str, AnyArray]) -> Graphs:
    """Exports `embed`, the graph that embeds one image, in int8 if that is accurate enough.

    Raises:
        ModelError: Even the float32 graph disagrees with the PyTorch network.
    """
    from strokewise.models.backbone import Embedder

    network = Embedder(backbone, tuned_weights).requires_grad_(False)
    images = make_sample_images(backbone.size)
    expected = network(torch.from_numpy(images)).numpy()
    sample_feeds = [{"pixels": image[None]} for image in images]
    arguments = {"squares": torch.from_numpy(images[:1])}
    graph = export_module(network, arguments, ["embedding"], input_names=["pixels"])
    del network

    def measure_similarity(serialized_graph: bytes) -> float:
        session = OnnxSession(serialized_graph)
        actual = np.concatenate([session(feeds)[0] for feeds in sample_feeds])
        return float((actual * expected).sum(1).mean())

    int8_graph = quantize_dynamic(graph, sample_feeds).SerializeToString()
    if measure_similarity(int8_graph) >= MIN_INT8_SIMILARITY:
        return {"embed": int8_graph}
    float_graph = graph.SerializeToString()
    similarity = measure_similarity(float_graph)
    if not similarity >= MIN_FLOAT_SIMILARITY:
        raise ModelError(
            "the CPU engine disagrees with the reference PyTorch network on this machine: the "
            f"cosine similarity is {similarity:.4f}, and the minimum is {MIN_FLOAT_SIMILARITY}"
        )
    return {"embed": float_graph}


def _handle_request(kind: str, request: bytes) -> Graphs:
    if kind == "backbone":
        backbone, tuned_weights = msgspec.msgpack.decode(request, type=tuple[Backbone, bytes])
        return build_backbone_graphs(backbone, load(tuned_weights))
    return trace_subject(msgspec.msgpack.decode(request, type=TraceSubject))


if __name__ == "__main__":
    torch.set_num_threads(1)
    output, sys.stdout = sys.stdout.buffer, sys.stderr  # libraries must not print into the result
    try:
        output.write(msgspec.msgpack.encode(_handle_request(sys.argv[1], sys.stdin.buffer.read())))
    except ModelError as error:
        sys.exit(str(error))
