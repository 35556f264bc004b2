"""Sketch recognition from pen strokes and pictures. docs/api.md describes the public names."""

from importlib import import_module
from typing import TYPE_CHECKING

from strokewise.common.telemetry import disable_telemetry

disable_telemetry()

if TYPE_CHECKING:
    from strokewise.common.errors import InputError, ServiceError, StrokewiseError
    from strokewise.inference.boards.objects import BoardObject
    from strokewise.inference.explanation import Explanation
    from strokewise.inference.ranking import Answer, Match, Prediction
    from strokewise.inference.recognizer import Recognizer
    from strokewise.inference.search.photo_index import PhotoIndex
    from strokewise.services.client import AsyncClient, Client
    from strokewise.sketches.io.readers import read_sketches, read_strokes
    from strokewise.sketches.picture import Picture
    from strokewise.sketches.shapes.fit import fit_shape
    from strokewise.sketches.shapes.shape import Shape
    from strokewise.sketches.sketch import Sketch
    from strokewise.training.few_shot import teach

__all__ = [
    "Answer",
    "AsyncClient",
    "BoardObject",
    "Client",
    "Explanation",
    "InputError",
    "Match",
    "PhotoIndex",
    "Picture",
    "Prediction",
    "Recognizer",
    "ServiceError",
    "Shape",
    "Sketch",
    "StrokewiseError",
    "fit_shape",
    "read_sketches",
    "read_strokes",
    "teach",
]

# Each name is imported on first use, so that a program loads only the modules that it needs.
_MODULE_BY_NAME = {
    "Answer": "inference.ranking",
    "AsyncClient": "services.client",
    "BoardObject": "inference.boards.objects",
    "Client": "services.client",
    "Explanation": "inference.explanation",
    "InputError": "common.errors",
    "Match": "inference.ranking",
    "PhotoIndex": "inference.search.photo_index",
    "Picture": "sketches.picture",
    "Prediction": "inference.ranking",
    "Recognizer": "inference.recognizer",
    "ServiceError": "common.errors",
    "Shape": "sketches.shapes.shape",
    "Sketch": "sketches.sketch",
    "StrokewiseError": "common.errors",
    "fit_shape": "sketches.shapes.fit",
    "read_sketches": "sketches.io.readers",
    "read_strokes": "sketches.io.readers",
    "teach": "training.few_shot",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'strokewise' has no attribute {name!r}")
    return getattr(import_module(f"strokewise.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
