"""Caches exported ONNX graphs, so that only a model's first use builds them."""

import hashlib
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from os import PathLike
from pathlib import Path

import msgspec
import onnxruntime
from safetensors.numpy import save

from strokewise.common.arrays import AnyArray
from strokewise.common.cpu import describe_cpu
from strokewise.common.errors import ModelError
from strokewise.common.extras import check_extra
from strokewise.common.files import (
    get_cache_directory,
    prune_cache,
    touch_cache_entry,
    write_atomically,
)
from strokewise.inference.export.shipped_traces import (
    PACKAGE_DIRECTORY,
    SHIPPED_PRESETS,
    Graphs,
    TraceSubject,
    clear_training_settings,
    read_shipped_trace,
)
from strokewise.kernels.fusion_rules import check_rule
from strokewise.models.model_file import Backbone, Model, read_model

MAX_ENTRIES_BY_KIND = {"engine": 32, "head": 64, "trace": 32, "backbone": 8}

KEY_LENGTH = 24
KEY_GLOB = "[0-9a-f]" * KEY_LENGTH  # pruning must match no file that a user has named

# Glob patterns, relative to the package, of the source files that determine the graphs.
STROKE_SOURCES = (
    "models/*.py",
    "kernels/*.py",
    "kernels/x86/*.py",
    "inference/export/*.py",
    "inference/cpu_runner.py",
    "inference/x86/*.py",
)
BACKBONE_SOURCES = ("models/backbone.py", "inference/export/*.py", "inference/sample_inputs.py")

_CHECKSUM_BYTES = 4


def prepare_engine(path: str | PathLike[str] | None = None) -> None:
    """Caches the CPU engine of the stroke model at `path` now, rather than at its first use."""
    load_stroke_graphs(read_model(path))


def load_stroke_graphs(model: Model) -> Graphs:
    """Returns the graphs that `CpuRunner` takes, and builds those that are not cached.

    The fusion graph has a separate entry, so models that differ only in classes share the rest.

    Raises:
        ModelError: The export fails, or disagrees with its reference.
    """
    card = model.card
    shared_weights = {
        name: weight for name, weight in model.weights.items() if not name.startswith("fusion.")
    }
    key = compute_cache_key((card.config, card.rule, card.int8), shared_weights, STROKE_SOURCES)
    graphs = load_or_build("engine", key, lambda: _build_stroke_engine(model))

    def build_head() -> Graphs:
        from strokewise.inference.export.fusion_graph import build_fusion_entry

        return build_fusion_entry(model, graphs)

    return graphs | load_or_build("head", f"{key}-{card.version}", build_head)


def load_traces(model: Model) -> Graphs:
    """Returns the traces of the model's network and fusion rule, whose weights are inputs.

    A trace that is not shipped is exported with torch, in a subprocess, and cached.

    Raises:
        ModelError: The rule is unknown, or the export fails or disagrees with the PyTorch network.
        MissingExtraError: A trace is neither shipped nor cached, and torch is not installed.
    """
    try:
        check_rule(model.card.rule)
    except ValueError as error:
        raise ModelError(f"{model.path}: {error}") from None

    def build_trace(subject: TraceSubject) -> Graphs:
        presets = ", ".join(SHIPPED_PRESETS)
        check_extra("training", f"{model.path}: a network that is not one of {presets}")
        return build_in_subprocess("trace", subject, str(model.path))

    def load_trace(subject: TraceSubject) -> Graphs:
        return read_shipped_trace(subject) or load_or_build(
            "trace",
            compute_cache_key(clear_training_settings(subject), {}, STROKE_SOURCES),
            lambda: build_trace(subject),
        )

    return load_trace(model.card.config) | load_trace(model.card.rule)


def load_backbone_graph(backbone: Backbone, tuned_weights: Mapping[str, AnyArray]) -> bytes:
    """Returns the graph that embeds one image, and builds it if it is not cached.

    Raises:
        ModelError: The download or the export fails, or the graph disagrees with the network.
    """

    def build_graphs() -> Graphs:
        from strokewise.models.hub import fetch_backbone

        fetch_backbone(backbone)  # the subprocess would hide the download's progress bar
        request = backbone, save(dict(tuned_weights))
        return build_in_subprocess("backbone", request, backbone.name)

    key = compute_cache_key(backbone, tuned_weights, BACKBONE_SOURCES)
    return load_or_build("backbone", key, build_graphs)["embed"]


def compute_cache_key(
    settings: object, weights: Mapping[str, AnyArray], source_patterns: Iterable[str]
) -> str:
    """Returns a hash of the arguments, ONNX Runtime's version and the CPU's instruction set.

    Args:
        settings: Any value that msgspec can encode as JSON.
        weights: Tensors by name.
        source_patterns: Glob patterns, relative to the package, of source files to hash.

    Raises:
        ModelError: A pattern matches no file.
    """
    digest = hashlib.sha256(
        msgspec.json.encode((settings, onnxruntime.__version__, describe_cpu()))
    )
    for name in sorted(weights):
        digest.update(name.encode() + weights[name].tobytes())
    for pattern in source_patterns:
        paths = sorted(PACKAGE_DIRECTORY.glob(pattern))
        if not paths:  # the key would no longer change with that code
            raise ModelError(
                f"no file in {PACKAGE_DIRECTORY} matches {pattern}: reinstall strokewise"
            )
        for path in paths:
            digest.update(path.read_bytes())
    return digest.hexdigest()[:KEY_LENGTH]


def load_or_build(kind: str, key: str, build_graphs: Callable[[], Graphs]) -> Graphs:
    """Returns a cache entry. If it is missing or corrupt, one process builds and stores it.

    Args:
        kind: A key of `MAX_ENTRIES_BY_KIND`, and the suffix of the entry's file.
        key: The stem of the entry's file.
        build_graphs: Computes the entry. With a read-only cache, it is called every time.
    """
    path = get_cache_directory() / "engines" / f"{key}.{kind}"
    graphs = _read_entry(path)
    if graphs is None:
        from filelock import FileLock

        with ExitStack() as stack:
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                stack.enter_context(FileLock(path.with_suffix(".lock")))
            graphs = _read_entry(path)  # the lock's previous holder may have built it
            if graphs is None:
                graphs = build_graphs()
                with suppress(OSError), write_atomically(path) as file:
                    payload = msgspec.msgpack.encode(graphs)
                    file.write(zlib.crc32(payload).to_bytes(_CHECKSUM_BYTES) + payload)
                    prune_cache(path.parent, f"{KEY_GLOB}.{kind}", MAX_ENTRIES_BY_KIND[kind])
    touch_cache_entry(path)
    return graphs


def build_in_subprocess(kind: str, request: object, model_name: str) -> Graphs:
    """Runs `strokewise.inference.export.build` in a subprocess, and returns its graphs.

    Args:
        kind: `trace` or `backbone`.
        request: The builder's arguments, which are sent as MessagePack.
        model_name: Identifies the model in an error message.

    Raises:
        ModelError: The subprocess fails. The message has the last line of its stderr.
    """
    import subprocess

    if sys.stderr.isatty():
        print("Preparing the model for this CPU. This happens once.", file=sys.stderr)
    # -P keeps the working directory, which may hold untrusted code, off the import path.
    command = [sys.executable, "-P", "-m", "strokewise.inference.export.build", kind]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    if PACKAGE_DIRECTORY.name == "strokewise":  # an exported Triton repository is not installed
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    payload = msgspec.msgpack.encode(request)
    result = subprocess.run(command, input=payload, capture_output=True, env=environment)
    if result.returncode:
        lines = result.stderr.decode(errors="replace").strip().splitlines()
        reason = lines[-1] if lines else f"exit status {result.returncode}"
        raise ModelError(f"cannot prepare {model_name}: {reason.removeprefix(f'{model_name}: ')}")
    return msgspec.msgpack.decode(result.stdout, type=Graphs)


def _build_stroke_engine(model: Model) -> Graphs:
    from strokewise.inference.export.stroke_graphs import build_stroke_graphs
    from strokewise.kernels.x86.library import list_host_targets

    traces = load_traces(model)
    try:
        return build_stroke_graphs(model, traces, list_host_targets())
    except ModelError as error:
        raise ModelError(f"cannot prepare {model.path}: {error}") from None


def _read_entry(path: Path) -> Graphs | None:
    """Returns None if the file is unreadable, or its leading CRC-32 does not match its payload."""
    try:
        content = memoryview(path.read_bytes())
    except OSError:
        return None
    checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    is_intact = len(payload) > 0 and zlib.crc32(payload).to_bytes(_CHECKSUM_BYTES) == checksum
    return msgspec.msgpack.decode(payload, type=Graphs) if is_intact else None
