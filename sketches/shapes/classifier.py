"""The small network that chooses among the fitted outlines. `training/shapes` is its recipe."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from safetensors import safe_open

from strokewise.common.arrays import AnyArray
from strokewise.common.errors import ModelError
from strokewise.sketches.shapes.candidates import Candidates, Fit

CLASSIFIER_PATH = Path(__file__).with_name("classifier.safetensors")
METADATA = {"strokewise-shapes": "1"}  # the version changes with the features or the layers


@cache
def read_weights(path: Path = CLASSIFIER_PATH) -> dict[str, AnyArray]:
    """Reads the weights. Raises `ModelError` if their format version is not this release's."""
    with safe_open(path, "numpy") as file:
        if (metadata := file.metadata()) != METADATA:
            raise ModelError(f"{path} has the format {metadata}, and this release reads {METADATA}")
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def choose_fit(candidates: Candidates, weights: Mapping[str, AnyArray]) -> Fit | None:
    """Returns the fit with the highest logit, or None if the last class, no shape, has it."""
    hidden = (weights["0.weight"] @ candidates.features + weights["0.bias"]).clip(min=0)
    *logits, rejection_logit = (weights["2.weight"] @ hidden + weights["2.bias"]).tolist()
    index = max((i for i, fit in enumerate(candidates.fits) if fit), key=logits.__getitem__)
    return candidates.fits[index] if logits[index] > rejection_logit else None
