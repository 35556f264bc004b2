"""Writes model repositories: the launcher's, and exports for an existing Triton server."""

import re
import shutil
from importlib import import_module, metadata, resources
from pathlib import Path
from tempfile import TemporaryDirectory

from strokewise.common.errors import InputError
from strokewise.models.model_file import BUNDLED_MODELS, read_model
from strokewise.models.stages import STAGES
from strokewise.services.triton.devices import format_instance_group
from strokewise.services.triton.protocol import (
    CLASSIFY_NAME_FORMAT,
    ENSEMBLE_NAME,
    LOADER_NAME_FORMAT,
    PICTURE_NAME_FORMAT,
)

# The packages and libraries that the stages import, including those that build an engine.
PACKAGES = ("common", "sketches", "kernels", "models", "inference", "services")
LIBRARIES = (
    "filelock",
    "huggingface-hub",
    "llvmlite",
    "msgspec",
    "numba",
    "onnx",
    "onnxruntime",
    "onnxscript",
    "pillow",
    "platformdirs",
    "safetensors",
    "scikit-image",
    "timm",
    "torch",
    "torchvision",
    "transformers",
)
# These follow the server's Python. Servers on 3.12 may predate numpy 2, which later SciPy needs.
NUMPY_REQUIREMENTS = (
    'numpy==1.26.4; python_version == "3.12"',
    'scipy==1.17.1; python_version == "3.12"',
    'numpy==2.5.5; python_version > "3.12"',
    'scipy==1.18.1; python_version > "3.12"',
)

_MODEL_PY_TEMPLATE = """\
import sys
from pathlib import Path

ENSEMBLE_DIRECTORY = Path(__file__).resolve().parents[2] / "{prefix}" / "1"
sys.path.insert(0, str(ENSEMBLE_DIRECTORY))

from strokewise.services.triton import {module}


class TritonPythonModel({module}.TritonPythonModel):
    get_default_model_path = staticmethod(lambda: ENSEMBLE_DIRECTORY / "model.safetensors")
"""


def copy_bundled_repository(directory: Path, gpu_index: int | None) -> None:
    """Creates the repository `directory`, with the stages on that GPU or, for None, on the CPU."""
    bundled_directory = Path(str(resources.files("strokewise.deploy") / "triton"))
    for source in bundled_directory.glob("*/config.pbtxt"):
        name, config = source.parent.name, source.read_text()
        (directory / name / "1").mkdir(parents=True)
        if name in STAGES:
            config = re.sub(r"(?m)^instance_group .*", format_instance_group(gpu_index), config)
        (directory / name / source.name).write_text(config)
        if name != ENSEMBLE_NAME:
            shutil.copyfile(source.parent / "1" / "model.py", directory / name / "1" / "model.py")


def export_repository(directory: Path, model: Path | None, prefix: str) -> Path:
    """Adds the models to the repository `directory`, without changing its existing files.

    Args:
        directory: The model repository, which is created if necessary.
        model: The ensemble's default model file, or None for the shipped one.
        prefix: The ensemble's name, and the prefix of the other models' names.

    Returns:
        The requirements file for the server's Python.

    Raises:
        InputError: `prefix` is invalid, or one of the models' directories exists.
    """
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", prefix):
        raise InputError(f"{prefix!r} cannot be a prefix: use letters, digits, _ and -")
    exported_names = {ENSEMBLE_NAME: prefix}
    exported_names |= {
        name_format.format(prefix=ENSEMBLE_NAME): name_format.format(prefix=prefix)
        for name_format in (CLASSIFY_NAME_FORMAT, LOADER_NAME_FORMAT, PICTURE_NAME_FORMAT)
    }
    exported_names |= {stage: f"{prefix}_{stage}" for stage in STAGES}
    for name in exported_names.values():
        if (directory / name).exists():
            raise InputError(f"{directory / name} exists: remove it, or choose another --prefix")
    source = read_model(model).path
    directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=directory, prefix=".") as staging_directory:
        for bundled_name, name in exported_names.items():
            _write_model(bundled_name, Path(staging_directory, name), exported_names)
        ensemble_directory = Path(staging_directory, prefix, "1")
        shutil.copyfile(source, ensemble_directory / "model.safetensors")
        _copy_code(ensemble_directory / "strokewise")
        (ensemble_directory / "requirements.txt").write_text(
            "\n".join([*NUMPY_REQUIREMENTS, *map(_format_requirement, LIBRARIES), ""])
        )
        for name in exported_names.values():
            Path(staging_directory, name).rename(directory / name)
    return directory / prefix / "1" / "requirements.txt"


def _format_requirement(library: str) -> str:
    """Pins `library` to the installed release. One of an extra that is not installed has no pin."""
    try:
        return f"{library}=={metadata.version(library).partition('+')[0]}"
    except metadata.PackageNotFoundError:
        return library


def _write_model(bundled_name: str, directory: Path, exported_names: dict[str, str]) -> None:
    config = (
        resources.files("strokewise.deploy") / "triton" / bundled_name / "config.pbtxt"
    ).read_text()
    name_pattern = r'(?m)^(name: "| *model_name: ")(\w+)'
    (directory / "1").mkdir(parents=True)
    (directory / "config.pbtxt").write_text(
        re.sub(name_pattern, lambda match: match[1] + exported_names[match[2]], config)
    )
    if bundled_name != ENSEMBLE_NAME:
        module = (
            "stage_model"
            if bundled_name in STAGES
            else bundled_name.removeprefix(f"{ENSEMBLE_NAME}_") + "_model"
        )
        code = _MODEL_PY_TEMPLATE.format(prefix=exported_names[ENSEMBLE_NAME], module=module)
        (directory / "1" / "model.py").write_text(code)


def _copy_code(target: Path) -> None:
    # The export serves its own model.safetensors, so it needs no bundled stroke model.
    stroke_models = (path.name for path in BUNDLED_MODELS.values())
    ignore_files = shutil.ignore_patterns("__pycache__", "client", "store", *stroke_models)
    for name in PACKAGES:
        (source,) = import_module(f"strokewise.{name}").__path__
        shutil.copytree(source, target / name, ignore=ignore_files)
    (target / "__init__.py").touch()
