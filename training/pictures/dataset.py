"""Reads picture files into a cached dataset of traced sketches, with optional photos."""

import io
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
from PIL import Image
from tqdm import tqdm

from strokewise.common.arrays import IndexArray
from strokewise.common.errors import InputError
from strokewise.common.files import write_atomically
from strokewise.sketches.images import photos
from strokewise.sketches.io.discovery import find_files, get_format_suffix
from strokewise.sketches.io.readers import (
    PICTURE_FORMATS,
    PICTURE_SUFFIXES,
    infer_label,
    read_pictures,
    read_strokes,
)
from strokewise.training.data.dataset import locate_dataset_cache
from strokewise.training.data.splits import DataSource, InputErrorCollector, assign_splits
from strokewise.training.pictures.recipe import PhotoSettings


@dataclass(frozen=True)
class LabeledImages:
    """Encoded images, and the class index of each. `+` concatenates two sets."""

    files: Sequence[bytes]  # encoded PNG or JPEG, a few kilobytes each
    classes: IndexArray

    @classmethod
    def from_pairs(cls, rows: Iterable[tuple[bytes, str]], labels: Sequence[str]) -> Self:
        """Build a set from `(encoded image, label)` pairs. Class indices refer to `labels`."""
        indices, rows = {label: index for index, label in enumerate(labels)}, list(rows)
        return cls(
            [file for file, _ in rows], np.array([indices[label] for _, label in rows], np.int64)
        )

    def __len__(self) -> int:
        return len(self.files)

    def __add__(self, other: "LabeledImages") -> "LabeledImages":
        return LabeledImages([*self.files, *other.files], np.append(self.classes, other.classes))

    def select_rows(self, rows: IndexArray) -> "LabeledImages":
        """Return the images at the indices `rows`."""
        return LabeledImages([self.files[row] for row in rows], self.classes[rows])


@dataclass(frozen=True)
class PictureDataset:
    """Traced sketches and photo variants. Photos are never in a validation or test split."""

    labels: tuple[str, ...]
    sketches: LabeledImages
    validation: LabeledImages
    photos: dict[str, LabeledImages]  # by variant
    mix: bool
    fingerprint: str

    @property
    def train(self) -> LabeledImages:
        """The training sketches, followed by all photo variants if `mix` is true."""
        return sum(self.photos.values() if self.mix else (), self.sketches)


def is_picture_dataset(data: Path) -> bool:
    """Return whether `data` contains more picture files than stroke drawings."""
    if not data.exists():
        return False
    files = (file for file in find_files(data, PICTURE_FORMATS) if not isinstance(file, InputError))
    picture_count = sum(get_format_suffix(Path(file.name)) in PICTURE_FORMATS for file in files)
    sketches = read_strokes(data, lambda _: None, log_skipped=False)
    return sum(1 for _ in islice(sketches, picture_count)) < picture_count


def load_picture_dataset(
    source: DataSource, photo_directory: Path | None, settings: PhotoSettings, seed: int
) -> PictureDataset:
    """Load the traced pictures of `source`, from the cache if its files are unchanged.

    Args:
        source: The labeled pictures.
        photo_directory: Optional photos, each in a subdirectory named after its class.
        settings: Which variants to make of each photo.
        seed: Seeds the photos' augmentation.

    Raises:
        InputError: If a picture or photo is invalid, or no photo has one of the classes.
    """
    source = source.resolve_splits()
    cache_stem, fingerprint = locate_dataset_cache(source)
    cache_path = cache_stem.with_suffix(".pictures")
    try:
        cache_type = tuple[str, list[tuple[bytes, str, str]]]
        cached_fingerprint, rows = msgspec.msgpack.decode(cache_path.read_bytes(), type=cache_type)
    except (OSError, msgspec.DecodeError):
        cached_fingerprint = ""
    if cached_fingerprint != fingerprint:
        rows = _trace_pictures(source)
        with write_atomically(cache_path) as file:
            file.write(msgspec.msgpack.encode((fingerprint, rows)))
    labels = tuple(sorted({label for _, label, _ in rows}))
    sketches, validation = (
        LabeledImages.from_pairs(
            ((file, label) for file, label, split in rows if split == expected_split), labels
        )
        for expected_split in ("train", "validation")
    )
    photo_variants = (
        {}
        if photo_directory is None
        else _load_photo_variants(photo_directory, labels, settings, seed)
    )
    fingerprint += (
        "" if photo_directory is None else locate_dataset_cache(DataSource(photo_directory))[1]
    )
    return PictureDataset(labels, sketches, validation, photo_variants, settings.mix, fingerprint)


def _trace_pictures(source: DataSource) -> list[tuple[bytes, str, str]]:
    rows, errors = [], InputErrorCollector()
    for picture, split in assign_splits(source, read_pictures):
        try:
            if split != "strangers":
                rows.append((picture.get_traced_png(), str(picture.label), str(split)))
        except InputError as error:
            errors(error)
    errors.raise_if_any()
    return rows


def _load_photo_variants(
    directory: Path, labels: Sequence[str], settings: PhotoSettings, seed: int
) -> dict[str, LabeledImages]:
    rng, errors, skipped_count = np.random.default_rng(seed), InputErrorCollector(), 0
    rows: dict[photos.Variant, list[tuple[bytes, str]]] = {
        variant_name: [] for variant_name in settings.variants
    }
    for file in tqdm(
        find_files(directory, PICTURE_SUFFIXES), "reading", unit=" photos", disable=None
    ):
        try:
            if isinstance(file, InputError):
                raise file
            label = file.logical_path and infer_label(file.logical_path)
            if not label or label not in labels:
                skipped_count += 1
                continue
            image = photos.read_photo(file)
        except InputError as error:
            errors(error)
            continue
        for variant_name, variant_rows in rows.items():
            variant = photos.make_variant(image, variant_name)
            copies = [variant, *(photos.augment_photo(variant, rng) for _ in range(settings.turns))]
            variant_rows += [(_encode_image(copy), label) for copy in copies]
    errors.raise_if_any()
    if not any(rows.values()):
        raise InputError(
            "no photo is in a directory named after one of the dataset's classes",
            source=str(directory),
        )
    if skipped_count:
        print(f"{skipped_count:,} photos of other classes were skipped", file=sys.stderr)
    return {
        variant_name: LabeledImages.from_pairs(variant_rows, labels)
        for variant_name, variant_rows in rows.items()
    }


def _encode_image(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG" if image.mode == "1" else "JPEG", quality=95)
    return file.getvalue()
