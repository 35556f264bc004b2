"""Quantizes a model's layers, and lays them out for the x86 kernels."""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np
from safetensors.numpy import save

from strokewise.common.arrays import AnyArray, FloatArray
from strokewise.inference.cpu_runner import X86_CODE, X86_STAGES
from strokewise.inference.export.folding import compute_norm_affine
from strokewise.inference.export.quantization import (
    compute_input_quantization,
    quantize_blocks,
    quantize_weights,
)
from strokewise.inference.export.weight_scales import (
    MAX_INT8_LEVEL,
    PEN_FEATURE_LAYERS,
    compute_min_scales,
)
from strokewise.inference.x86.network import X86Code
from strokewise.kernels.feature_constants import PEN_FEATURE_COUNT
from strokewise.kernels.x86.compiler import compile_kernels
from strokewise.kernels.x86.language import LANE_COUNT
from strokewise.kernels.x86.library import FUSE_KERNELS
from strokewise.kernels.x86.target import GROUP_BYTES, TARGETS, Target
from strokewise.models.config import BRANCHES, Config
from strokewise.models.model_file import Model

_RELU_LAYER_SUFFIXES = (".up", ".widen", ".look", *PEN_FEATURE_LAYERS)
PADDING_LOGIT = -1e20  # of the classes that fill the last panel


def build_x86_entries(
    config: Config, weights: Mapping[str, FloatArray], targets: Sequence[Target]
) -> dict[str, bytes]:
    """Returns the entries that make a `CpuRunner` use the x86 kernels, or none if it cannot.

    Args:
        config: The architecture.
        weights: The result of `fold_norms`.
        targets: The instruction sets to choose from, best first.
    """
    if not targets or not _fits_kernels(config, weights):
        return {}
    code = msgspec.msgpack.encode(X86Code(targets[0], compile_kernels(targets[0]), config))
    stages = {stage: _pack_stage(stage, config, weights, targets[0]) for stage in X86_STAGES}
    return {X86_CODE: code, **stages}


def pack_fusion(model: Model, target: Target) -> bytes:
    """Returns the safetensors file that `X86Fusion` takes. The rule must be in `FUSE_KERNELS`."""
    class_count, panel_width = len(model.card.labels), target.head_panel_width
    padding = 0, -class_count % panel_width
    tensors: dict[str, AnyArray] = {
        "class_count": np.array([class_count]),
        "kernel": np.array([FUSE_KERNELS[model.card.rule].value]),
        "calibration": model.weights["fusion.calibration"].astype(np.float32),
    }
    for branch in BRANCHES:
        weights, bias = model.get_head(branch)
        tensors[f"{branch}.bias"] = np.pad(bias, padding, constant_values=PADDING_LOGIT)
        levels, scales = quantize_blocks(np.pad(weights, (padding, (0, 0))))
        for name, array in ("levels", levels), ("scales", scales):
            panels = array.reshape(len(array) // panel_width, panel_width, -1)
            tensors[f"{branch}.{name}"] = np.ascontiguousarray(panels.swapaxes(1, 2))
    return save(tensors)


def _fits_kernels(config: Config, weights: Mapping[str, FloatArray]) -> bool:
    """Whether the network has the default design, whole tiles, and every input range."""
    widths = [config.width, config.feed_forward, config.tcn_hidden, config.read_out]
    widths += [config.surroundings, config.tcn_mixer, config.heads * config.head_width]
    return (
        config.design == "default"
        and config.head_width % LANE_COUNT == 0
        and all(width % target.panel_width == 0 for width in widths for target in TARGETS)
        and all(array.any() for name, array in weights.items() if name.endswith(".input_range"))
    )


def _pack_stage(
    stage: str, config: Config, weights: Mapping[str, FloatArray], target: Target
) -> bytes:
    """Returns the tensors of `stage` as a safetensors file."""
    tensors: dict[str, AnyArray] = {}
    for name in weights:
        layer, _, field = name.rpartition(".")
        if not name.startswith(f"{stage}."):
            continue
        if field == "input_range":  # which every `Projection` has
            packed = pack_layer(layer, _count_taps(layer, config, weights), weights, target)
            tensors |= {f"{layer}.{part}": array for part, array in packed.items()}
        elif field == "running_var":  # of a read-out, whose norm follows no layer
            tensors[layer] = np.stack(compute_norm_affine(weights, layer))
    return save(tensors)


def _count_taps(layer: str, config: Config, weights: Mapping[str, FloatArray]) -> int:
    if layer in PEN_FEATURE_LAYERS:
        return int(weights[f"{layer}.weight"].shape[1] // PEN_FEATURE_COUNT)
    return config.taps if layer.startswith("tcn.blocks.") and layer.endswith(".up") else 1


def pack_layer(
    layer: str, taps: int, weights: Mapping[str, FloatArray], target: Target
) -> dict[str, AnyArray]:
    """Returns the arguments `quantization`, `weights` and `scale_and_bias` of the kernels."""
    output_width = len(weights[f"{layer}.weight"])
    min_scales = compute_min_scales(layer, weights[f"{layer}.weight"])
    filters = weights[f"{layer}.weight"].reshape(output_width, taps, -1)
    filters = np.pad(filters, ((0, 0), (0, 0), (0, -filters.shape[2] % GROUP_BYTES)))
    levels, scales = quantize_weights(filters.reshape(output_width, -1), MAX_INT8_LEVEL, min_scales)

    input_scale, zero_point = compute_input_quantization(weights[f"{layer}.input_range"])
    scales = scales * input_scale
    bias = weights.get(f"{layer}.bias", 0) - scales * zero_point * levels.sum(axis=1)
    lower_bound = 0 if layer.endswith(_RELU_LAYER_SUFFIXES) else -np.inf
    panels = levels.reshape(-1, target.panel_width, taps, filters.shape[2] // 4, 4)
    return {
        "input": np.array([1 / input_scale, zero_point], np.float32),
        "levels": np.ascontiguousarray(panels.transpose(0, 2, 3, 1, 4)),
        "output": np.array([scales, bias, np.full(output_width, lower_bound)], np.float32),
    }
