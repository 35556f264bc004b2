"""The names, status values and variables shared by a gateway and the models in a Triton server."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from strokewise.common.files import get_cache_directory
from strokewise.models.cache import ModelCache
from strokewise.models.model_file import SHIPPED_MODEL_PATH

ENSEMBLE_NAME = "strokewise"  # also the default prefix of the other models' names
CLASSIFY_NAME_FORMAT = "{prefix}_classify"
LOADER_NAME_FORMAT = "{prefix}_loader"
PICTURE_NAME_FORMAT = "{prefix}_picture"
CLASSIFY_INSTANCE_COUNT = 2  # as in its config.pbtxt
DEFAULT_VERSION = "own"  # an alias for the model that the server was started with
PING = b"ping"
STATUS_OK = b"ok"
STATUS_UNKNOWN_VERSION = b"unknown"
TOKEN_KEY = "token"

MODEL_VARIABLE = "STROKEWISE_MODEL"
THREADS_VARIABLE = "STROKEWISE_THREADS"
DEVICE_VARIABLE = "STROKEWISE_DEVICE"
PRELOAD_VARIABLE = "STROKEWISE_PRELOAD_PICTURES"


def get_default_model_path() -> Path:
    """Returns the model file that the server was started with."""
    return Path(os.environ.get(MODEL_VARIABLE) or SHIPPED_MODEL_PATH)


def get_device() -> str:
    """Returns the `--device` that the server was started with."""
    return os.environ.get(DEVICE_VARIABLE) or "auto"


def get_upload_cache() -> ModelCache:
    """Returns the cache of uploaded model files, which the loader writes and the stages read."""
    return ModelCache(get_cache_directory() / "models")


def encode_bytes(content: bytes) -> NDArray[np.uint8]:
    """Returns `content` as a uint8 tensor."""
    return np.frombuffer(content, np.uint8)
