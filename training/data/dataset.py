"""Reads stroke files into a cached, memory-mapped dataset."""

import hashlib
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import get_args

import msgspec
import numpy as np
from filelock import FileLock

from strokewise.common.arrays import IndexArray
from strokewise.common.errors import InputError
from strokewise.common.files import get_cache_directory, write_atomically
from strokewise.sketches.batch import compute_offsets
from strokewise.sketches.io.readers import read_strokes
from strokewise.sketches.sketch import Sketch
from strokewise.training.data.memmap import MemmapDrawings, MemmapWriter
from strokewise.training.data.splits import DataSource, SplitName, assign_splits

CACHE_VERSION = 3  # increment it when normalization or the file format changes


@dataclass(frozen=True)
class Dataset:
    """Normalized drawings by split. Their class indices refer to the sorted `labels`."""

    labels: tuple[str, ...]
    train: MemmapDrawings
    validation: MemmapDrawings
    excluded: MemmapDrawings  # drawings of unselected classes, which train rejection
    fingerprint: str  # changes when the files or the selection do
    balance_classes: bool = False  # whether training samples the classes uniformly

    @cached_property
    def rows_by_class(self) -> tuple[IndexArray, IndexArray]:
        """The training rows sorted by class, and the offset of each class among them."""
        classes = self.train.read_classes()
        counts = np.bincount(classes, minlength=len(self.labels))
        return np.argsort(classes, kind="stable"), compute_offsets(counts)


class _CacheIndex(msgspec.Struct):
    fingerprint: str
    labels: list[str]  # in order of first occurrence, which the records index
    sizes: dict[str, int]


def load_dataset(source: DataSource) -> Dataset:
    """Open the cached dataset of `source`, and rebuild it first if its files have changed.

    Raises:
        InputError: If a path does not exist, or as `assign_splits` does.
    """
    source = source.resolve_splits()
    directory, fingerprint = locate_dataset_cache(source)
    with FileLock(directory.with_suffix(".lock")):
        index = _read_index(directory)
        if index is None or index.fingerprint != fingerprint or str(source.data) == "-":
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            labels = _write_splits(directory, assign_splits(source, read_strokes))
            index = _CacheIndex(fingerprint, labels, _read_file_sizes(directory))
            with write_atomically(directory / "index.json") as file:
                file.write(msgspec.json.encode(index))
        return _open_dataset(directory, index.labels, _compute_digest([fingerprint, index.sizes]))


def locate_dataset_cache(source: DataSource) -> tuple[Path, str]:
    """Return the cache path of `source`, and a fingerprint that changes when its files do."""
    paths = [path for path in (source.data, source.validation) if path is not None]
    resolved_paths = [str(path.resolve()) for path in paths]
    selection = [resolved_paths, source.classes, source.per_class, source.hold_out]
    fingerprint = _compute_digest(
        [CACHE_VERSION, selection, [_read_file_metadata(path) for path in paths]]
    )
    directory = get_cache_directory() / "datasets" / _compute_digest(selection)
    directory.parent.mkdir(parents=True, exist_ok=True, mode=0o700)  # it contains users' drawings
    return directory, fingerprint


def write_dataset(directory: Path, drawings: Iterable[tuple[Sketch, bool]]) -> Dataset:
    """Normalize `(sketch, is_held_out)` pairs into `directory`, and open them as a dataset."""
    labels = _write_splits(
        directory,
        ((sketch, "validation" if is_held_out else "train") for sketch, is_held_out in drawings),
    )
    return _open_dataset(directory, labels, fingerprint="")


def _open_dataset(directory: Path, labels: list[str], fingerprint: str) -> Dataset:
    # Labels are sorted, so that the order of the files cannot change a model's classes.
    classes = np.argsort(sorted(range(len(labels)), key=labels.__getitem__))
    train, validation, excluded = (
        MemmapDrawings(directory / split, classes) for split in get_args(SplitName)
    )
    return Dataset(tuple(sorted(labels)), train, validation, excluded, fingerprint)


def _write_splits(directory: Path, drawings: Iterable[tuple[Sketch, SplitName]]) -> list[str]:
    """Write each split's files. Return the labels in the order that the records index."""
    writers = {split: MemmapWriter(directory / split) for split in get_args(SplitName)}
    indices: dict[str, int] = {}
    for sketch, split in drawings:
        index = 0 if split == "strangers" else indices.setdefault(str(sketch.label), len(indices))
        writers[split].add_sketch(sketch, index)
    for writer in writers.values():
        writer.flush()
    return list(indices)


def _read_file_metadata(path: Path) -> list[object]:
    if str(path) == "-":
        return []
    if not path.exists():
        raise InputError("no such file or directory", source=str(path))
    # A model file or run directory inside the data directory must not invalidate the cache.
    entries = (
        entry
        for entry in (sorted(path.rglob("*")) if path.is_dir() else [path])
        if entry.suffix != ".safetensors"
        and not any(part.endswith(".run") for part in entry.relative_to(path).parts)
    )
    stats = {entry: entry.stat() if entry.is_file() else None for entry in entries}
    return [
        (str(entry.relative_to(path)), stat and (stat.st_size, stat.st_mtime_ns))
        for entry, stat in stats.items()
    ]


def _read_index(directory: Path) -> _CacheIndex | None:
    try:
        index = msgspec.json.decode((directory / "index.json").read_bytes(), type=_CacheIndex)
    except (OSError, msgspec.DecodeError):
        return None
    return index if index.sizes == _read_file_sizes(directory) else None


def _read_file_sizes(directory: Path) -> dict[str, int]:
    files = sorted(file for file in directory.iterdir() if file.suffix in (".points", ".records"))
    return {file.name: file.stat().st_size for file in files}


def _compute_digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
