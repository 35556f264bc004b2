"""Folds a model's norms into its weights, without torch."""

from collections.abc import Mapping

import numpy as np

from strokewise.common.arrays import AnyArray, FloatArray

BATCH_NORM_EPSILON = 1e-5  # the default of `torch.nn.BatchNorm1d`


def fold_norms(stored_weights: Mapping[str, AnyArray]) -> dict[str, FloatArray]:
    """Returns the float32 `state_dict` that `Network.freeze` gives for a model's weights."""
    weights = {name: tensor.astype(np.float32) for name, tensor in stored_weights.items()}
    for name in stored_weights:
        layer, _, field = name.rpartition(".")
        if field != "input_range":  # which every `Projection` has
            continue
        matrix = weights[f"{layer}.weight"]
        if f"{layer}.gain" in weights:
            matrix *= (weights.pop(f"{layer}.gain") / np.linalg.norm(matrix, axis=1))[:, None]
        if f"{layer}.norm.weight" in weights:
            scale, weights[f"{layer}.bias"] = compute_norm_affine(weights, f"{layer}.norm")
            matrix *= scale[:, None]
            for key in "weight", "bias", "running_mean", "running_var", "num_batches_tracked":
                del weights[f"{layer}.norm.{key}"]
    return weights


def compute_norm_affine(weights: Mapping[str, FloatArray], name: str) -> tuple[AnyArray, AnyArray]:
    """Returns the scale and the bias that the batch norm `name` applies in evaluation mode."""
    scale = weights[f"{name}.weight"] / np.sqrt(weights[f"{name}.running_var"] + BATCH_NORM_EPSILON)
    return scale, weights[f"{name}.bias"] - weights[f"{name}.running_mean"] * scale
