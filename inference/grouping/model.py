"""The grouping model: four small networks that decide which strokes form an object, and its file.

The networks use only operators that arrays and tensors share, so training runs the same code.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.numpy import save

from strokewise.common.arrays import matmul_without_blas
from strokewise.common.errors import ModelError
from strokewise.common.files import write_atomically
from strokewise.models.model_file import SHIPPED_MODEL_PATH

FORMAT_VERSION = 2  # changes with the features or the layers
GROUPING_MODEL_PATH = SHIPPED_MODEL_PATH.with_name("grouping.safetensors")
_METADATA_KEY = "strokewise-grouping"

Values = Any  # a NumPy array or a torch tensor


@dataclass(frozen=True, eq=False)
class GroupingModel:
    """The networks' weights, with the input standardization folded in.

    Attributes:
        weights: By `NETWORK.LAYER.weight`, [inputs, outputs], and `NETWORK.LAYER.bias`.
        labels: The classes of the classifier that it was trained with.
        scene_threshold: The logit of a band above which its sketch is a scene.
        matmul: The matrix product of the weights' library.
    """

    weights: Mapping[str, Values]
    labels: tuple[str, ...] = ()
    scene_threshold: float = 0.0
    matmul: Callable[[Values, Values], Values] = matmul_without_blas

    def score_gaps(self, features: Values, is_inner: Values) -> Values:
        """Returns the logit of a boundary between objects, for the gap after each stroke.

        Args:
            features: [strokes, features], of consecutive strokes.
            is_inner: [strokes - 1, 1], false between one board's last stroke and the next's first.
        """
        hidden = self._apply_layer("gaps.input", features).clip(min=0)
        # A convolution with three taps, so that neighbouring gaps compete for a boundary.
        mixed = self._apply_layer("gaps.hidden", hidden)
        mixed[1:] += self._apply_layer("gaps.previous", hidden[:-1]) * is_inner
        mixed[:-1] += self._apply_layer("gaps.next", hidden[1:]) * is_inner
        return self._apply_layer("gaps.output", mixed.clip(min=0))[:, 0]

    def score_rows(self, network: str, features: Values) -> Values:
        """Returns a logit for each row of `features`.

        The networks `pairs`, which reads geometry, and `rescoring`, which also reads class scores,
        score whether two groups are one object. `bands` scores whether a band separates objects.
        """
        for layer in "input", "hidden":
            features = self._apply_layer(f"{network}.{layer}", features).clip(min=0)
        return self._apply_layer(f"{network}.output", features)[:, 0]

    def _apply_layer(self, name: str, inputs: Values) -> Values:
        return self.matmul(inputs, self.weights[f"{name}.weight"]) + self.weights[f"{name}.bias"]


@cache
def read_grouping_model(path: Path = GROUPING_MODEL_PATH) -> GroupingModel:
    """Reads a grouping model. Raises `ModelError` if its format version is not this release's."""
    with safe_open(path, "numpy") as file:
        card = json.loads((file.metadata() or {}).get(_METADATA_KEY, "{}"))
        if (version := card.get("format")) != FORMAT_VERSION:
            raise ModelError(
                f"{path} has grouping format {version}, and this release reads {FORMAT_VERSION}"
            )
        weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    return GroupingModel(weights, tuple(card["labels"]), card["scene_threshold"])


def write_grouping_model(path: Path, model: GroupingModel, recipe: Mapping[str, object]) -> None:
    """Writes `model` atomically, with a record of the `recipe` that trained it."""
    card = {
        "format": FORMAT_VERSION,
        "labels": model.labels,
        "scene_threshold": model.scene_threshold,
        "recipe": recipe,
    }
    with write_atomically(path) as file:
        file.write(save(dict(model.weights), {_METADATA_KEY: json.dumps(card)}))
