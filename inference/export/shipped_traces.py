"""The traces that the package ships, so that the models of its presets run without torch.

A trace is a set of float32 ONNX graphs whose weights are inputs. It depends only on a network's
config, or on a fusion rule. `make traces` writes them, and `make traces-check` runs this module.
"""

import hashlib
import sys
import zlib
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path

import msgspec

from strokewise.common.files import write_atomically
from strokewise.kernels.fusion_rules import RULES
from strokewise.models.config import PRESETS, Config

Graphs = dict[str, bytes]  # serialized ONNX models, by name
TraceSubject = Config | str  # a network's config, or the name of a fusion rule

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[2]
TRACE_DIRECTORY = Path(__file__).with_name("traces")
SHIPPED_PRESETS = ("default", "small", "large")

# Glob patterns, relative to the package, of the source files that determine a trace.
_SOURCE_PATTERNS = ("models/*.py", "kernels/*.py", "inference/export/trace.py")
_UNTRACED_SOURCE_PATTERNS = (
    "*_triton.py",
    "kernels/launch.py",
    "models/backbone.py",
    "models/cache.py",
    "models/download.py",
    "models/hub.py",
    "models/model_file.py",
    "models/shapes.py",
    "models/validation.py",
)
_DIGEST_FILE_NAME = "sources.sha256"


def clear_training_settings(subject: TraceSubject) -> TraceSubject:
    """Returns `subject` without its dropout, which does not change a trace."""
    return subject if isinstance(subject, str) else msgspec.structs.replace(subject, dropout=0.0)


def read_shipped_trace(subject: TraceSubject) -> Graphs | None:
    """Returns None if no trace of `subject` is shipped, or the traced source code has changed."""
    path = _get_trace_paths().get(clear_training_settings(subject))
    if path is None or are_traces_stale():
        return None
    return msgspec.msgpack.decode(zlib.decompress(path.read_bytes()), type=Graphs)


def write_shipped_traces(trace_subject: Callable[[TraceSubject], Graphs]) -> None:
    """Replaces the files of `TRACE_DIRECTORY` with the results of `trace_subject`."""
    digest = _compute_source_digest()
    traces = {path: trace_subject(subject) for subject, path in _get_trace_paths().items()}
    for path in TRACE_DIRECTORY.glob("*.trace"):
        path.unlink()
    for path, graphs in traces.items():
        with write_atomically(path) as file:
            file.write(zlib.compress(msgspec.msgpack.encode(graphs), 9))
    (TRACE_DIRECTORY / _DIGEST_FILE_NAME).write_text(f"{digest}\n")


def are_traces_stale() -> bool:
    """Whether the traced source files differ from those that the shipped traces came from."""
    return (TRACE_DIRECTORY / _DIGEST_FILE_NAME).read_text().strip() != _compute_source_digest()


def _get_trace_paths() -> dict[TraceSubject, Path]:
    subjects: dict[str, TraceSubject] = {f"network-{n}": PRESETS[n] for n in SHIPPED_PRESETS}
    subjects |= {f"rule-{rule}": rule for rule in RULES}
    return {
        clear_training_settings(subject): TRACE_DIRECTORY / f"{name}.trace"
        for name, subject in subjects.items()
    }


def _compute_source_digest() -> str:
    digest = hashlib.sha256()
    for pattern in _SOURCE_PATTERNS:
        for path in sorted(PACKAGE_DIRECTORY.glob(pattern)):
            name = path.relative_to(PACKAGE_DIRECTORY).as_posix()
            if not any(fnmatch(name, untraced) for untraced in _UNTRACED_SOURCE_PATTERNS):
                digest.update(path.read_text("utf-8").encode())  # any newline convention
    return digest.hexdigest()


if __name__ == "__main__" and are_traces_stale():
    sys.exit("The shipped traces are stale: run make traces")
