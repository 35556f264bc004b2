"""Finds out which of the package's extras are installed, without importing their libraries."""

from importlib.util import find_spec

from strokewise.common.errors import MissingExtraError

# The top-level modules that each extra of pyproject.toml installs.
_IMAGING_MODULES = ("pillow_heif", "scipy", "skimage")
MODULES_BY_EXTRA = {
    "training": (*_IMAGING_MODULES, "onnxscript", "tensorboardX", "torch"),
    "gpu": ("torch", "triton"),
    "pictures": (*_IMAGING_MODULES, "onnxscript", "timm", "torch", "transformers"),
    "imaging": _IMAGING_MODULES,
    "parquet": ("arro3",),
    "triton-client": ("tritonclient",),
    "postgres": ("psycopg",),
    "reports": ("matplotlib",),
}


def has_extra(extra: str) -> bool:
    """Returns whether every module of `extra`, a key of `MODULES_BY_EXTRA`, is installed."""
    return all(map(find_spec, MODULES_BY_EXTRA[extra]))


def check_extra(extra: str, feature: str) -> None:
    """Raises `MissingExtraError` unless `extra` is installed. `feature` names what needs it."""
    if not has_extra(extra):
        raise MissingExtraError(extra, feature)
