"""Exports PyTorch modules to ONNX.

A stroke network is traced as one graph, from which each stage is extracted. The trace takes the
weights as inputs, named as in the network's `state_dict`, so one trace serves every model of a
config. `python -m strokewise.inference.export.trace` rewrites the shipped traces.
"""

import logging
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import torch
from onnx.utils import Extractor
from torch import Tensor, nn
from torch.export import Dim

from strokewise.common.errors import ModelError
from strokewise.inference.cpu_runner import OnnxSession, make_layout_feeds
from strokewise.inference.export.shipped_traces import Graphs, TraceSubject, write_shipped_traces
from strokewise.inference.sample_inputs import make_sample_batch
from strokewise.kernels.fusion import fuse_reference
from strokewise.models.config import BRANCHES, Config
from strokewise.models.layout import Bucket, Layout, make_padded_layout
from strokewise.models.network import Network
from strokewise.models.stages import STAGES, run_with_upstream

OPSET_VERSION = 23  # the first with Attention
# The limit on a traced output's error, as a fraction of the largest magnitude in PyTorch's.
MAX_RELATIVE_ERROR = 0.01

# Each subgraph's outputs, and its inputs from other subgraphs. The fusion stage depends on the
# classes, so `build_fusion_graph` builds it.
_SUBGRAPHS: dict[str, tuple[list[str], list[str]]] = {
    stage: ([signature.output], signature.upstream_inputs)
    for stage, signature in STAGES.items()
    if stage != "fusion"
} | {
    # Those three stages as one graph, which computes their shared features once.
    "branches": (STAGES["fusion"].upstream_inputs, []),
    "attention": (["attention"], []),
    "outline": (["outline"], []),
}
_OUTPUT_NAMES = list(dict.fromkeys(name for names, _ in _SUBGRAPHS.values() for name in names))


class _BranchesModule(nn.Module):
    """Computes `_OUTPUT_NAMES` from the tensors of `make_layout_feeds`."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, feeds: dict[str, Tensor]) -> tuple[Tensor, ...]:
        network = self.network
        layout = Layout(
            feeds["points"],
            feeds["position"],
            feeds["stroke_position"],
            feeds["offsets"],
            max_length=0,
            buckets=(Bucket(feeds["rows"], feeds["mask"]),),
            slots=feeds["slots"],
        )
        layout = network.attach_shared_features(layout)
        outputs: dict[str, Tensor] = {}

        def run_stage(stage: str, *inputs: Tensor) -> Tensor:
            if stage == "transformer":
                transformer = network.transformer
                output, outputs["attention"] = transformer.forward_with_attention(inputs[0], layout)
            else:
                output = network.get_submodule(stage)(*inputs, layout)
            outputs[STAGES[stage].output] = output
            return output

        for branch in BRANCHES:
            run_with_upstream(branch, run_stage)
        outputs["outline"] = network.outline(layout)
        return tuple(outputs[name] for name in _OUTPUT_NAMES)


class _TNormModule(nn.Module):
    def __init__(self, rule: str) -> None:
        super().__init__()
        self.rule = rule

    def forward(
        self, transformer_logits: Tensor, tcn_logits: Tensor, calibration: Tensor
    ) -> Tensor:
        return fuse_reference(transformer_logits, tcn_logits, self.rule, calibration)


def trace_subject(subject: TraceSubject) -> Graphs:
    """Returns the float32 graphs of `_SUBGRAPHS` for a config, or `t_norm` for a fusion rule.

    Raises:
        ModelError: The trace of a config disagrees with the PyTorch network.
    """
    return _trace_t_norm(subject) if isinstance(subject, str) else _trace_branches(subject)


def export_module(
    module: nn.Module,
    arguments: dict[str, Any],
    output_names: list[str],
    weight_inputs: Mapping[str, str] | None = None,
    **options: Any,
) -> onnx.ModelProto:
    """Traces `module` in evaluation mode, and returns its optimized graph.

    Args:
        module: The module to export.
        arguments: Example keyword arguments of its `forward`.
        output_names: The names of the graph's outputs.
        weight_inputs: The weights that become graph inputs rather than constants. It maps a name in
            `module.state_dict()` to the input's name.
        **options: Passed to `torch.onnx.export`.
    """
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            kwargs=arguments,
            output_names=output_names,
            opset_version=OPSET_VERSION,
            dynamo=True,
            verbose=False,
            optimize=False,  # the optimizer folds, merges and renames constants, so it runs last
            **options,
        )
        assert program is not None
        graph = program.model.graph
        for weight_name, input_name in (weight_inputs or {}).items():
            if weight_name in graph.initializers:  # it is absent if `forward` does not read it
                value = graph.initializers.pop(weight_name)
                value.name, value.const_value = input_name, None
                graph.inputs.append(value)
        program.optimize()
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces
    return program.model_proto


def _trace_branches(config: Config) -> Graphs:
    """Returns each of `_SUBGRAPHS`, with the weights that it reads as inputs."""
    network = Network(config, class_count=2).freeze()
    arrays = make_layout_feeds(make_padded_layout(make_sample_batch()))
    feeds = {name: torch.from_numpy(array) for name, array in arrays.items()}
    # The point and sketch counts are dynamic. Every other dimension is static.
    shapes = {name: dict.fromkeys(range(feed.ndim), Dim.AUTO) for name, feed in feeds.items()}
    shapes["points"].pop(0)
    module = _BranchesModule(network)
    model = export_module(
        module,
        {"feeds": feeds},
        _OUTPUT_NAMES,
        weight_inputs={f"network.{name}": name for name in network.state_dict()},
        input_names=list(feeds),
        dynamic_shapes={"feeds": shapes},
    )
    _check_trace(model, module)
    extractor, graphs = Extractor(model), {}
    for graph_name, (outputs, upstream_inputs) in _SUBGRAPHS.items():
        inputs = [*(value.name for value in model.graph.input), *upstream_inputs]
        nodes = extractor.extract_model(inputs, outputs).graph.node
        used_names = {name for node in nodes for name in node.input}
        used_inputs = [name for name in inputs if name in used_names]
        graphs[graph_name] = extractor.extract_model(used_inputs, outputs).SerializeToString()
    return graphs


def _check_trace(model: onnx.ModelProto, module: _BranchesModule) -> None:
    """Raises `ModelError` unless `model` matches `module` on a batch of another shape."""
    arrays = make_layout_feeds(make_padded_layout(make_sample_batch().take(np.array([2, 1, 5]))))
    weights = {name: tensor.numpy() for name, tensor in module.network.state_dict().items()}
    outputs = OnnxSession(model.SerializeToString())(arrays | weights)
    references = module({name: torch.from_numpy(array) for name, array in arrays.items()})
    for name, output, reference in zip(_OUTPUT_NAMES, outputs, references, strict=True):
        error = np.abs(output - reference.numpy()).max() / (float(reference.abs().max()) or 1)
        if not error <= MAX_RELATIVE_ERROR:
            raise ModelError(
                f"the ONNX export disagrees with the PyTorch network: the relative error of {name} "
                f"is {error:.2g}, and the limit is {MAX_RELATIVE_ERROR}"
            )


def _trace_t_norm(rule: str) -> Graphs:
    feeds = {f"{branch}_logits": torch.zeros(9, 11) for branch in BRANCHES}
    shapes = {name: {0: Dim.AUTO, 1: Dim.AUTO} for name in feeds}
    feeds["calibration"], shapes["calibration"] = torch.ones(3), {}
    outputs = [STAGES["fusion"].output]
    model = export_module(
        _TNormModule(rule), feeds, outputs, input_names=list(feeds), dynamic_shapes=shapes
    )
    return {"t_norm": model.SerializeToString()}


if __name__ == "__main__":
    write_shipped_traces(trace_subject)
