"""The checks of `strokewise doctor`, one per component of a server. They change no stored data."""

import os
import platform
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from strokewise.common.cpu import count_usable_cores
from strokewise.common.errors import DeviceError, MissingExtraError, StrokewiseError
from strokewise.common.extras import MODULES_BY_EXTRA, check_extra, has_extra
from strokewise.common.files import get_cache_directory
from strokewise.inference.cpu_runner import X86_CODE
from strokewise.inference.device import has_nvidia_driver, resolve_device
from strokewise.inference.engine import Engine
from strokewise.inference.export.cache import load_stroke_graphs
from strokewise.inference.sample_inputs import make_probe_batch
from strokewise.models.hub import is_available_locally
from strokewise.models.model_file import Model, read_any_model, read_model, read_picture_model
from strokewise.services.client import Client
from strokewise.services.registry.backend_config import BackendConfig
from strokewise.services.store.database import Database
from strokewise.services.store.migrate import REVISIONS, get_revision
from strokewise.services.triton.installation import find_wheel
from strokewise.sketches.sketch import Sketch

MIN_FREE_BYTES = 100_000_000


class CheckResult(NamedTuple):
    """The outcome of one check. `message` describes the component, or else its error."""

    component: str
    ok: bool
    message: str


def run_checks(
    config: BackendConfig,
    database: str | None,
    data_dir: Path,
    connect: Callable[[], Client] | None,
) -> Iterator[CheckResult]:
    """Checks each component in turn. A failure is yielded, not raised.

    Args:
        config: The model, device and Triton server to check.
        database: The database URL, or None for the SQLite file in `data_dir`.
        data_dir: The server's data directory.
        connect: Opens a client of a gateway to check, if any.
    """
    picture_model = None
    with suppress(StrokewiseError):  # the "model" check reports it
        if not isinstance(read_any_model(config.model), Model):
            picture_model, config = config.model, replace(config, model=None)
    checks: dict[str, Callable[[], str]] = {
        "versions": _describe_versions,
        "extras": _describe_extras,
        "model": partial(_describe_model, config.model),
        "pictures": partial(_describe_picture_model, picture_model),
        "cache": partial(_check_directory, get_cache_directory()),
        "data": partial(_check_directory, data_dir),
        "database": partial(_check_database, database, data_dir),
    }
    if config.triton in (None, "local"):
        checks["device"] = partial(_describe_device, config.device)
        checks["engine"] = partial(_check_engine, config.model, config.device)
    if config.triton:
        checks["triton"] = partial(_check_triton, config, config.triton)
    if connect:
        checks["server"] = partial(_check_server, connect)
    for component, check in checks.items():
        try:
            yield CheckResult(component, True, check())
        except (StrokewiseError, OSError) as error:
            yield CheckResult(component, False, str(error))


def _describe_versions() -> str:
    names = "strokewise", "numpy", "torch", "onnxruntime", "grpcio"
    installed = (next(iter(metadata.distributions(name=name)), None) for name in names)
    versions = (f"{package.name} {package.version}" for package in installed if package)
    return ", ".join([*versions, f"Python {platform.python_version()}"])


def _describe_extras() -> str:
    return ", ".join(f"{name}: {'yes' if has_extra(name) else 'no'}" for name in MODULES_BY_EXTRA)


def _describe_model(path: Path | None) -> str:
    model = read_model(path)
    return f"{model.card.version}, {len(model.card.labels)} labels, {model.path}"


def _describe_picture_model(path: Path | None) -> str:
    card = read_picture_model(path).card
    if not has_extra("pictures"):
        return str(MissingExtraError("pictures", "running the picture model here"))
    backbones = (
        backbone.name
        + ("" if is_available_locally(backbone) else " (to be downloaded at its first use)")
        for backbone in card.backbones
    )
    return f"{card.version}, {len(card.labels)} labels, on {', '.join(backbones)}"


def _check_directory(directory: Path) -> str:
    existing_ancestor = next(
        path for path in (directory, *directory.absolute().parents) if path.exists()
    )
    if not existing_ancestor.is_dir() or not os.access(existing_ancestor, os.W_OK):
        raise StrokewiseError(f"{directory} cannot be written")
    free_bytes = shutil.disk_usage(existing_ancestor).free
    if free_bytes < MIN_FREE_BYTES:
        raise StrokewiseError(
            f"{directory} has only {free_bytes / 1e6:.0f} MB free, "
            f"under the minimum of {MIN_FREE_BYTES / 1e6:.0f} MB"
        )
    return f"{directory}, {free_bytes / 1e9:.1f} GB free"


def _check_database(url: str | None, data_dir: Path) -> str:
    with closing(Database(url, data_dir)) as database:
        is_new = database.file and not database.file.exists()
        revision = None if is_new else get_revision(database)
        latest = REVISIONS[-1]
        state = f"at revision {latest}" if revision == latest else "`serve` will set up its tables"
        return f"{database.name}, {state}"


def _describe_device(requested: str) -> str:
    """Raises `DeviceError` if `auto` would fall back to the CPU despite an NVIDIA driver."""
    if requested == "cpu":
        return "cpu, as --device asks"
    try:
        return resolve_device("cuda" if requested == "auto" else requested)
    except DeviceError as error:
        if requested == "auto" and not has_nvidia_driver():
            return f"cpu ({error})"
        raise DeviceError(f"{error} (--device cpu does without a GPU)") from None


def _check_engine(path: Path | None, device: str) -> str:
    # Resolved first, so that a GPU on which the model fails raises the reason.
    engine = Engine.load(path, device=resolve_device(device))
    engine.compute_scores(make_probe_batch())
    if engine.device != "cpu":
        return f"Triton kernels in half precision on {engine.device}"
    model = read_model(path)
    runtime = "x86 kernels" if X86_CODE in load_stroke_graphs(model) else "ONNX Runtime"
    precision = "int8" if model.card.int8 else "float32"
    return f"{runtime} in {precision} on the CPU, {count_usable_cores()} cores"


def _check_triton(config: BackendConfig, address: str) -> str:
    check_extra("triton-client", "--triton")
    if address == "local":
        return f"NVIDIA's wheel in {find_wheel().site_packages}"
    from strokewise.services.triton.client import TritonClient
    from strokewise.services.triton.pool import make_resolver

    descriptions = []
    for replica in sorted(make_resolver(address)()):
        with closing(TritonClient(replica, config.triton_prefix, config.triton_token)) as client:
            descriptions.append(f"{replica} answers (its default model is {client.probe_model()})")
    return "; ".join(descriptions)


def _check_server(connect: Callable[[], Client]) -> str:
    with connect() as client:
        return f"answers with model {client.classify(Sketch([[(0, 0)]])).model}"
