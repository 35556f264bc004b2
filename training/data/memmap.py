"""Normalized, labeled drawings on disk, read in batches through memory maps."""

import copy
import os
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Self

import numpy as np

from strokewise.common.arrays import AnyArray, IndexArray
from strokewise.sketches.batch import PackedBatch, gather_rows
from strokewise.sketches.normalise import pack_sketches
from strokewise.sketches.sketch import Sketch

RECORD_DTYPE = np.dtype([("start", "<i8"), ("length", "<i4"), ("label", "<i4")])
POINT_BYTES = 3  # x, y and the pen bit
MAX_BUFFERED_SKETCHES = 1024
MAX_BUFFERED_POINTS = 1_000_000


class MemmapDrawings:
    """Random access to the drawings that a `MemmapWriter` wrote.

    Args:
        stem: `{stem}.records` has one RECORD_DTYPE per drawing, and `{stem}.points` has their
            concatenated points.
        classes: Maps each stored label index to its class index.
    """

    def __init__(self, stem: Path, classes: IndexArray) -> None:
        # Kept open, so that a concurrent cache rebuild cannot change a running dataset.
        self._records = stem.with_suffix(".records").open("rb")
        self._points = stem.with_suffix(".points").open("rb")
        weakref.finalize(self, _close_files, self._records, self._points)
        self._classes = classes
        self._count = os.fstat(self._records.fileno()).st_size // RECORD_DTYPE.itemsize
        self._rows: IndexArray | None = None
        self._parent: MemmapDrawings | None = None

    def __len__(self) -> int:
        return self._count if self._rows is None else len(self._rows)

    def select_rows(self, rows: IndexArray) -> Self:
        """Return a view of the drawings at `rows`, which shares the open files."""
        view = copy.copy(self)
        view._parent = self  # keeps the owner of the open files alive
        view._rows = rows if self._rows is None else self._rows[rows]
        return view

    def take(self, rows: IndexArray) -> tuple[PackedBatch, IndexArray]:
        """Read the drawings at `rows` and their class indices."""
        records = self._read_records(rows)
        point_rows, offsets = gather_rows(records["start"], records["length"].astype(np.int64))
        points = np.memmap(self._points, np.uint8, "r").reshape(-1, POINT_BYTES).take(point_rows, 0)
        return PackedBatch(np.array(points, np.float32), offsets), self._classes[records["label"]]

    def read_classes(self) -> IndexArray:
        """Read every drawing's class index."""
        return self._classes.take(self._read_records(np.arange(len(self)))["label"])

    def iter_batches(self, batch_size: int) -> Iterator[tuple[PackedBatch, IndexArray]]:
        """Yield consecutive batches and their class indices. The last may be smaller."""
        for start in range(0, len(self), batch_size):
            yield self.take(np.arange(start, min(start + batch_size, len(self))))

    def _read_records(self, rows: IndexArray) -> AnyArray:
        # Mapped on each call: a persistent map would keep every touched page resident.
        records = np.memmap(self._records, RECORD_DTYPE, "r")
        return np.array(records[rows if self._rows is None else self._rows[rows]])


def _close_files(*files: IO[bytes]) -> None:
    for file in files:
        file.close()


class MemmapWriter:
    """Normalizes drawings and appends them to the files of `stem`, which it first truncates."""

    def __init__(self, stem: Path) -> None:
        self._paths = stem.with_suffix(".records"), stem.with_suffix(".points")
        for path in self._paths:
            path.write_bytes(b"")
        self._written_point_count = 0
        self._buffer: list[tuple[Sketch, int]] = []
        self._buffered_point_count = 0

    def add_sketch(self, sketch: Sketch, label: int) -> None:
        """Buffer `sketch` with the label index `label`. Call `flush` after the last one."""
        self._buffer.append((sketch, label))
        self._buffered_point_count += len(sketch.points)
        if (
            len(self._buffer) >= MAX_BUFFERED_SKETCHES
            or self._buffered_point_count > MAX_BUFFERED_POINTS
        ):
            self.flush()

    def flush(self) -> None:
        """Normalize and write the buffered sketches."""
        if self._buffer:
            sketches, labels = zip(*self._buffer, strict=True)
            self.write_batch(pack_sketches(sketches), labels)
        self._buffer, self._buffered_point_count = [], 0

    def write_batch(self, batch: PackedBatch, labels: Sequence[int]) -> None:
        """Append an already normalized `batch`, with a label index for each sketch."""
        records = np.empty(len(batch), RECORD_DTYPE)
        records["start"] = batch.offsets[:-1] + self._written_point_count
        records["length"], records["label"] = batch.lengths, labels
        for path, array in zip(self._paths, (records, batch.points.astype(np.uint8)), strict=True):
            with path.open("ab") as file:
                file.write(array.tobytes())
        self._written_point_count += len(batch.points)
