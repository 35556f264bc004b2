"""Finds the photos that are nearest to a drawing."""

import io
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from strokewise.common.arrays import AnyArray, FloatArray, IndexArray
from strokewise.common.errors import InputError
from strokewise.common.extras import check_extra
from strokewise.inference.picture_engine import PictureEngine
from strokewise.inference.ranking import Match
from strokewise.inference.search.index_file import SearchMethod, check_model_version, read_index
from strokewise.inference.search.search_space import compute_query_vector, expand_query
from strokewise.models.model_file import read_picture_model
from strokewise.sketches.images.photos import read_photo
from strokewise.sketches.io.discovery import DECOMPRESSION_ERRORS, InputFile, format_path
from strokewise.sketches.picture import Drawing

if TYPE_CHECKING:
    from strokewise.inference.search.indexer import IndexChanges

MIN_RERANK_COUNT = 512  # the candidates that the expanded query ranks again
BLOCK_BYTES = 1 << 18  # keeps a block of float32 vectors in a core's private cache

StrPath = str | PathLike[str]


class PhotoIndex:
    """An index of photos that is searched by drawing. Thread-safe. Open one with `load`."""

    def __init__(self, path: Path, engine: PictureEngine) -> None:
        self._file, self._engine = read_index(path), engine
        check_model_version(self._file.header, engine.model.card.version, path)

    @classmethod
    def load(
        cls,
        path: StrPath,
        model: StrPath | None = None,
        threads: int | None = None,
        device: str = "auto",
    ) -> Self:
        """Reads an index into memory.

        Args:
            path: The index file.
            model: The picture model that made the index. The default is the shipped one.
            threads: The maximum number of CPU threads per call. The default is one per core.
            device: `auto`, `cpu`, `cuda` or `cuda:N`.

        Raises:
            InputError: `path` is not a valid index.
            ModelError: `model` is invalid, or is not the model that made the index.
        """
        return cls(Path(path), PictureEngine(read_picture_model(model), threads, device=device))

    @staticmethod
    def update(
        photos: StrPath,
        path: StrPath,
        model: StrPath | None = None,
        method: SearchMethod | None = None,
        on_error: Callable[[InputError], object] | None = None,
        threads: int | None = None,
        device: str = "auto",
    ) -> "IndexChanges":
        """Creates an index, or embeds only the photos that changed. It replaces `path` atomically.

        Args:
            photos: A directory or a zip archive.
            path: The index file.
            model: The picture model. The default is the shipped one.
            method: `default` or `paper`. Without it, an existing index keeps its method.
            on_error: Receives the error of each unreadable file, which is then skipped.
            threads: The maximum number of CPU threads. The default is one per core.
            device: `auto`, `cpu`, `cuda` or `cuda:N`.

        Returns:
            The numbers of photos that were embedded, kept and dropped.

        Raises:
            InputError: `photos` has no readable photo, `path` exists and is not an index, or a
                file is unreadable and `on_error` is None.
            ModelError: `model` is invalid, or is not the model that made the index.
            StrokewiseError: Another process is updating the index.
        """
        check_extra("pictures", "indexing photos")
        from strokewise.inference.search.indexer import update_index

        def raise_error(error: InputError) -> None:
            raise error

        engine = PictureEngine(read_picture_model(model), threads, device=device)
        return update_index(Path(photos), Path(path), engine, method, on_error or raise_error)

    def iterate_photo_paths(self) -> Iterator[Path]:
        """Yields each indexed photo's file, or its archive."""
        root = Path(os.fsdecode(self._file.header.root))
        for row in range(len(self)):
            yield root / os.fsdecode(self._file.get_name(row).partition(b"\0")[0])

    def __len__(self) -> int:
        return len(self._file.codes)

    def search(
        self,
        drawing: Drawing,
        top_k: int = 9,
        thumbnails: bool = False,
        absolute_paths: bool = True,
    ) -> list[Match]:
        """Returns the photos that are nearest to a drawing, nearest first.

        Args:
            drawing: A `Sketch` or a `Picture`.
            top_k: The maximum number of matches.
            thumbnails: Whether to read each photo and fill in `Match.thumbnail`.
            absolute_paths: If false, paths are relative to the indexed directory.

        Raises:
            InputError: `drawing` is invalid, or `top_k` is below 1.
        """
        if top_k < 1:
            raise InputError(f"top_k must be at least 1, not {top_k}")
        rows, distances = self.find_nearest(self._engine.embed_drawings([drawing])[0], top_k)
        root = Path(os.fsdecode(self._file.header.root))
        matches = []
        for row, distance in zip(rows.tolist(), distances.tolist(), strict=True):
            name, _, member = map(os.fsdecode, self._file.get_name(row).partition(b"\0"))
            path = format_path(root / name if absolute_paths else name) + (member and f"/{member}")
            thumbnail = _read_thumbnail(root / name, member) if thumbnails else b""
            matches.append(Match(path, distance, thumbnail))
        return matches

    def find_nearest(self, embedding: FloatArray, top_k: int) -> tuple[IndexArray, FloatArray]:
        """Returns the rows and distances of the `top_k` photos nearest to a drawing's embedding."""
        file = self._file
        if file.header.method == "paper":
            return _scan_vectors(embedding, file.codes, file.scales, file.squares, top_k)
        query = compute_query_vector(self._engine, embedding)
        candidate_count = max(top_k, MIN_RERANK_COUNT)
        rows, _ = _scan_vectors(query, file.codes, file.scales, file.squares, candidate_count)
        codes, scales = file.codes[rows], file.scales[rows]
        query = expand_query(query, codes * scales[:, None])
        indices, distances = _scan_vectors(query, codes, scales, file.squares[rows], top_k)
        return rows[indices], distances


def _scan_vectors(
    query: FloatArray, codes: AnyArray, scales: FloatArray, squared_norms: FloatArray, top_k: int
) -> tuple[IndexArray, FloatArray]:
    """Returns the rows and Euclidean distances of the `top_k` nearest vectors, ties by row."""
    block_size = max(BLOCK_BYTES // query.nbytes, 1)
    # One product per row: BLAS would split a block's product among threads, which is slower.
    dot_products = [
        codes[start : start + block_size, None].astype("f") @ query
        for start in range(0, len(codes), block_size)
    ]
    squared_distances = (
        squared_norms + query @ query - 2 * scales * np.concatenate(dot_products)[:, 0]
    )
    rows = np.argpartition(squared_distances, min(top_k, len(codes)) - 1)[:top_k]
    rows = rows[np.lexsort((rows, squared_distances[rows]))]
    return rows, np.sqrt(squared_distances[rows].clip(0))


def _read_thumbnail(path: Path, member: str) -> bytes:
    """Returns a JPEG of the photo, or empty bytes if it is no longer readable."""
    buffer = io.BytesIO()
    with suppress(InputError, OSError, KeyError, *DECOMPRESSION_ERRORS), ExitStack() as stack:
        archive = stack.enter_context(zipfile.ZipFile(path)) if member else None
        open_photo = partial(archive.open, member) if archive else lambda: path.open("rb")
        read_photo(InputFile("", None, open_photo)).save(buffer, "JPEG", quality=80)
    return buffer.getvalue()
