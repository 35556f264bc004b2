"""Creates a photo index, or updates it incrementally."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from tqdm import tqdm

from strokewise.common.errors import InputError
from strokewise.inference.picture_engine import PictureEngine
from strokewise.inference.search.index_file import (
    IndexEntry,
    IndexHeader,
    Journal,
    SearchMethod,
    check_model_version,
    read_index,
    write_index,
)
from strokewise.inference.search.search_space import compute_photo_vectors
from strokewise.sketches.images.photos import make_variant, read_photo
from strokewise.sketches.io.discovery import InputFile, find_files, make_read_error
from strokewise.sketches.io.readers import PICTURE_SUFFIXES

BATCH_SIZE = 16  # photos per write to the journal

Fingerprint = tuple[bytes, int, int]  # an entry's name, size and stamp


class IndexChanges(NamedTuple):
    """The numbers of photos that an update embedded, kept unchanged and dropped."""

    embedded: int
    kept: int
    dropped: int


def update_index(
    photos: Path,
    index_path: Path,
    engine: PictureEngine,
    method: SearchMethod | None,
    on_error: Callable[[InputError], object],
) -> IndexChanges:
    """Implements `PhotoIndex.update`, which documents the arguments and errors."""
    if not photos.exists():
        raise InputError("no such file or directory", source=str(photos))
    photos = photos.resolve()
    root = photos if photos.is_dir() else photos.parent
    model_version = engine.model.card.version
    old_index = read_index(index_path) if index_path.exists() else None
    old_entries: dict[Fingerprint, IndexEntry] = {}
    if old_index:
        check_model_version(old_index.header, model_version, index_path)
        method = method or old_index.header.method
        if method == old_index.header.method:
            old_entries = {entry[:3]: entry for entry in old_index.iterate_entries()}
    header = IndexHeader(model_version, method or "default", os.fsencode(root))
    with closing(Journal(index_path, header)) as journal:
        entries = old_entries | {entry[:3]: entry for entry in journal.iterate_entries()}
        fingerprints: list[Fingerprint] = []
        embedded_count = 0
        for batch in _iterate_new_photos(photos, root, entries, fingerprints, on_error):
            images = [image for _, image in batch]
            if method == "paper":
                vectors = engine.embed_images([make_variant(image, "edges") for image in images])
            else:
                vectors = compute_photo_vectors(engine, engine.embed_images(images))
            new_entries = [
                IndexEntry.from_vector(*fingerprint, vector)
                for (fingerprint, _), vector in zip(batch, vectors, strict=True)
            ]
            journal.add_entries(new_entries)
            entries |= {entry[:3]: entry for entry in new_entries}
            embedded_count += len(new_entries)
        if not fingerprints:  # an unmounted disk must not erase the index
            raise InputError("holds no photo that can be read", source=str(photos))
        write_index(index_path, header, [entries[fingerprint] for fingerprint in fingerprints])
        journal.delete_file()
    dropped_names = {name for name, _, _ in old_entries} - {name for name, _, _ in fingerprints}
    return IndexChanges(embedded_count, len(fingerprints) - embedded_count, len(dropped_names))


def _iterate_new_photos(
    photos: Path,
    root: Path,
    entries: dict[Fingerprint, IndexEntry],
    fingerprints: list[Fingerprint],
    on_error: Callable[[InputError], object],
) -> Iterator[list[tuple[Fingerprint, Image.Image]]]:
    """Yields batches of the photos that are not in `entries`.

    It appends the fingerprint of every readable photo, new or not, to `fingerprints`.
    """
    file_count = sum(1 for _ in find_files(photos, PICTURE_SUFFIXES))
    files = find_files(photos, PICTURE_SUFFIXES)
    batch = []
    for file in tqdm(files, total=file_count, unit=" photos", disable=None):
        try:
            if isinstance(file, InputError):
                raise file
            fingerprint = _get_fingerprint(file, root)
            if fingerprint not in entries:
                batch.append((fingerprint, read_photo(file)))
            fingerprints.append(fingerprint)
        except InputError as error:
            on_error(error)
        if len(batch) == BATCH_SIZE:
            yield batch
            batch = []
    if batch:
        yield batch


def _get_fingerprint(file: InputFile, root: Path) -> Fingerprint:
    assert file.path is not None
    name = os.fsencode(file.path.relative_to(root))
    if member := file.member:
        return name + b"\0" + member.filename.encode(), member.file_size, member.CRC
    try:
        status = file.path.stat()
    except OSError as error:
        raise make_read_error(error, file.name) from None
    return name, status.st_size, status.st_mtime_ns
