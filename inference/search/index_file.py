"""The photo index's file format, and the journal that records an update in progress."""

import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple, Self

import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from strokewise.common.arrays import AnyArray, FloatArray
from strokewise.common.errors import InputError, ModelError, StrokewiseError
from strokewise.common.files import write_atomically
from strokewise.sketches.batch import compute_offsets

FORMAT_VERSION = 1
_METADATA_KEY = "strokewise-index"

SearchMethod = Literal["default", "paper"]


class IndexHeader(msgspec.Struct, frozen=True):
    """The JSON in an index's safetensors metadata."""

    model: str  # the version of the picture model
    method: SearchMethod
    root: bytes  # the directory that the entries' names are relative to
    format: int = FORMAT_VERSION


class _FormatField(msgspec.Struct):
    format: int


class IndexEntry(NamedTuple):
    """One photo. Its first three fields detect whether the photo has changed."""

    name: bytes  # the path relative to the root; for an archive, then a NUL and the member's name
    size: int  # in bytes
    stamp: int  # the file's modification time in nanoseconds, or the member's CRC-32
    scale: float
    codes: bytes  # the vector in int8, to be multiplied by `scale`

    @classmethod
    def from_vector(cls, name: bytes, size: int, stamp: int, vector: FloatArray) -> Self:
        """Returns an entry that stores `vector` in int8."""
        scale = float(np.abs(vector).max()) / 127 or 1.0
        return cls(name, size, stamp, scale, np.rint(vector / scale).astype(np.int8).tobytes())


@dataclass(frozen=True)
class IndexFile:
    """An index in memory. The fields after `header` are the stored tensors, a row per photo."""

    header: IndexHeader
    names: AnyArray  # uint8: the entries' names, concatenated
    offsets: AnyArray  # [photos + 1], into `names`
    stamps: AnyArray  # [photos, 2]: size and stamp
    scales: FloatArray
    squares: FloatArray  # each vector's squared norm
    codes: AnyArray  # int8 [photos, width]

    def get_name(self, row: int) -> bytes:
        """Returns the `IndexEntry.name` of the photo in `row`."""
        return self.names[self.offsets[row] : self.offsets[row + 1]].tobytes()

    def iterate_entries(self) -> Iterable[IndexEntry]:
        """Returns the entries in row order."""
        names = (self.names[start:end].tobytes() for start, end in pairwise(self.offsets.tolist()))
        columns = *self.stamps.T.tolist(), self.scales.tolist(), map(bytes, self.codes)
        return map(IndexEntry, names, *columns)


def read_index(path: Path) -> IndexFile:
    """Reads the index at `path`.

    Raises:
        InputError: The file is missing, corrupt, not an index, or of a later format.
    """
    if not path.is_file():
        raise InputError("no such index: `strokewise index` makes one", source=str(path))
    try:
        with safe_open(path, "np") as tensors:
            header_json = (tensors.metadata() or {})[_METADATA_KEY]
            format_version = msgspec.json.decode(header_json, type=_FormatField).format
            if format_version != FORMAT_VERSION:
                reason = f"an index of format {format_version} needs a newer strokewise"
                raise InputError(reason, source=str(path))
            arrays = {name: tensors.get_tensor(name) for name in tensors.keys()}  # noqa: SIM118
        return IndexFile(msgspec.json.decode(header_json, type=IndexHeader), **arrays)
    except (SafetensorError, msgspec.DecodeError, KeyError, TypeError):
        raise InputError("not a photo index, or a corrupt one", source=str(path)) from None


def write_index(path: Path, header: IndexHeader, entries: Sequence[IndexEntry]) -> None:
    """Atomically writes an index of `entries`, which must not be empty."""
    code_bytes = b"".join(entry.codes for entry in entries)
    codes = np.frombuffer(code_bytes, np.int8).reshape(len(entries), -1)
    scales = np.array([entry.scale for entry in entries], np.float32)
    arrays = {
        "names": np.frombuffer(b"".join(entry.name for entry in entries), np.uint8),
        "offsets": compute_offsets(np.array([len(entry.name) for entry in entries])),
        "stamps": np.array([(entry.size, entry.stamp) for entry in entries], np.int64),
        "scales": scales,
        "squares": np.einsum("ij,ij->i", codes, codes, dtype=np.float32) * scales**2,
        "codes": codes,
    }
    with write_atomically(path) as file:
        file.write(save(arrays, {_METADATA_KEY: msgspec.json.encode(header).decode()}))


def check_model_version(header: IndexHeader, model_version: str, path: Path) -> None:
    """Raises `ModelError` unless the index at `path` was made with the model `model_version`."""
    if header.model != model_version:
        raise ModelError(
            f"{path} was made with model {header.model}, and this is {model_version}: "
            "give that model, or index the photos into a new file"
        )


class Journal:
    """`INDEX.journal`, a SQLite file of entries that the index does not hold yet.

    An open journal is exclusively locked. It shows only the entries of `header`'s model and method.

    Raises:
        StrokewiseError: Another process has it open, or the file is unwritable or not a journal.
    """

    def __init__(self, index_path: Path, header: IndexHeader) -> None:
        self._path = index_path.with_name(f"{index_path.name}.journal")
        self._owner = header.model + header.method
        self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._connection = sqlite3.connect(self._path, timeout=0)
            other_tables_query = "select 1 from sqlite_master where name != 'entries'"
            if self._connection.execute(other_tables_query).fetchall():
                self._connection.close()
                raise StrokewiseError(f"{self._path} is not a strokewise journal: move it")
            self._connection.executescript(
                "pragma locking_mode = exclusive; begin exclusive; create table if not exists "
                "entries (owner, name, size, stamp, scale, codes); commit"
            )
        except sqlite3.Error as error:
            is_locked = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            reason = "another process is writing this index" if is_locked else str(error)
            raise StrokewiseError(f"{self._path}: {reason}") from None

    def iterate_entries(self) -> Iterable[IndexEntry]:
        """Returns the recorded entries, including those of an interrupted run."""
        rows = self._connection.execute("select * from entries where owner = ?", [self._owner])
        return (IndexEntry(*row[1:]) for row in rows)

    def add_entries(self, entries: Sequence[IndexEntry]) -> None:
        """Commits `entries` in one transaction. Raises `StrokewiseError` if the write fails."""
        try:
            with self._connection:
                rows = [(self._owner, *entry) for entry in entries]
                self._connection.executemany("insert into entries values (?, ?, ?, ?, ?, ?)", rows)
        except sqlite3.Error as error:
            raise StrokewiseError(f"{self._path}: {error}") from None

    def delete_file(self) -> None:
        """Deletes the journal's file. It must still be closed."""
        self._path.unlink()

    def close(self) -> None:
        """Releases the lock, and deletes the file if it has no entries."""
        is_empty = not self._connection.execute("select 1 from entries limit 1").fetchone()
        if is_empty:
            self._path.unlink(missing_ok=True)
        self._connection.close()
