"""Assigns drawings to the training, validation and calibration splits. Imports no torch."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import Literal, Self

from tqdm import tqdm

from strokewise.common.errors import InputError
from strokewise.sketches.io.readers import ErrorHandler
from strokewise.sketches.labels import require_label
from strokewise.sketches.picture import Drawing
from strokewise.sketches.sketch import Sketch

SPLIT_DIRECTORY_NAMES = {
    "train": ("train",),
    "valid": ("validation", "valid", "val"),
    "test": ("test",),
}
MAX_EXCLUDED_PER_CLASS = 100
MAX_REPORTED_ERRORS = 3


# "strangers" holds drawings of unselected classes. These values name files in the dataset cache.
SplitName = Literal["train", "validation", "strangers"]
type Reader[DrawingType] = Callable[[Path, ErrorHandler], Iterator[DrawingType]]


@dataclass(frozen=True)
class DataSource:
    """The files to train on, optionally limited to `classes` and to `per_class` drawings each."""

    data: Path
    validation: Path | None = None
    classes: Sequence[str] | None = None
    per_class: int | None = None
    hold_out: bool = True  # if false, no split is made here: cross-validation makes its own

    def resolve_splits(self) -> Self:
        """Return a copy that points at the split directories of `data`, if it has any."""
        validation = self.validation or find_split_directory(self.data, "valid")
        data = find_split_directory(self.data, "train") or self.data
        return replace(self, data=data, validation=validation)


class InputErrorCollector:
    """An `on_error` callback that collects invalid rows, to report them in one error."""

    def __init__(self) -> None:
        self._messages: list[str] = []
        self._omitted_count = 0

    def __call__(self, error: InputError) -> None:
        if len(self._messages) < MAX_REPORTED_ERRORS:
            self._messages.append(str(error))
        else:
            self._omitted_count += 1

    def raise_if_any(self) -> None:
        """Raise an `InputError` that lists the first errors and counts the rest, if any exist."""
        if self._messages:
            suffix = f"; and {self._omitted_count:,} more" if self._omitted_count else ""
            raise InputError(f"nothing was trained: {'; '.join(self._messages)}{suffix}")


def find_split_directory(data: Path, split: str) -> Path | None:
    """Return the directory of `split` (`train`, `valid` or `test`) in `data`, or None.

    `data` has splits only if `train/` has a sibling split. Alone, `train/` is a class directory:
    Quick, Draw! has a class of that name.
    """
    directories = {
        kind: data / name
        for kind, names in SPLIT_DIRECTORY_NAMES.items()
        for name in reversed(names)
        if (data / name).is_dir()
    }
    return directories.get(split) if "train" in directories and len(directories) > 1 else None


def is_held_out(index: int) -> bool:
    """Return whether a class's drawing at `index` is for validation, when no split is given.

    That is 1 in 5 of the first 150, so that small datasets can be calibrated, then 1 in 25 up to
    5,000.
    """
    return index % (5 if index < 150 else 25) == 4 and index < 5000


def assign_splits[DrawingType: Drawing](
    source: DataSource, read: Reader[DrawingType]
) -> Iterator[tuple[DrawingType, SplitName]]:
    """Yield each selected drawing of `source`, as `read` decodes it, with its split.

    Raises:
        InputError: After reading, if a row is invalid or unlabeled, a class has no training
            drawing, or there are fewer than 2 classes.
    """
    stored_labels: set[str] = set()
    excluded_counts: Counter[str] = Counter()
    selected_counts: Counter[str] = Counter()
    seen_labels: set[str] = set()
    selected_labels = None if source.classes is None else set(source.classes)
    rows = _read_labeled(read, source.data, is_validation_path=False)
    if source.validation is not None:
        rows = chain(rows, _read_labeled(read, source.validation, is_validation_path=True))
    for sketch, label, is_validation in tqdm(rows, "reading", unit=" drawings", disable=None):
        seen_labels.add(label)
        if selected_labels is not None and label not in selected_labels:
            if not is_validation and excluded_counts[label] < MAX_EXCLUDED_PER_CLASS:
                excluded_counts[label] += 1
                yield sketch, "strangers"
            continue
        if not is_validation:
            if selected_counts[label] == source.per_class:
                continue
            needs_holdout = source.hold_out and source.validation is None and sketch.split is None
            is_validation = needs_holdout and is_held_out(selected_counts[label])
            selected_counts[label] += 1
        stored_labels.add(label)
        yield sketch, "validation" if is_validation else "train"
    _check_classes(source, read, set(selected_counts), stored_labels, seen_labels)


def _read_labeled[DrawingType: Drawing](
    read: Reader[DrawingType], path: Path, is_validation_path: bool
) -> Iterator[tuple[DrawingType, str, bool]]:
    """Yield `(drawing, label, is_validation)`, then raise one error for all invalid rows."""
    errors = InputErrorCollector()
    for sketch in read(path, errors):
        try:
            label = require_label(sketch)
        except InputError as error:
            errors(error)
            continue
        if sketch.split in (None, "valid") or (sketch.split == "train" and not is_validation_path):
            yield sketch, label, is_validation_path or sketch.split == "valid"
    errors.raise_if_any()


def _check_classes(
    source: DataSource,
    read: Reader[Drawing],
    trained_labels: set[str],
    stored_labels: set[str],
    seen_labels: set[str],
) -> None:
    location = str(source.data)
    expected = source.classes
    if expected is None:
        expected = [
            *stored_labels,
            *(name for name in _find_empty_classes(source.data, read) if name not in seen_labels),
        ]
    if missing := sorted(set(expected) - trained_labels):
        matches = get_close_matches(missing[0], seen_labels - {missing[0]}, n=1)
        hint = f" (did you mean {matches[0]!r}?)" if matches and source.classes else ""
        names = ", ".join(map(repr, missing[:10]))
        raise InputError(f"no training drawings of the class {names}{hint}", source=location)
    if len(trained_labels) < 2:
        raise InputError(
            f"training needs at least 2 classes, not {len(trained_labels)}", source=location
        )


def _find_empty_classes(data: Path, read: Reader[Drawing]) -> Iterator[str]:
    """Yield the names of class directories with no drawing. The reader reports empty files."""
    for entry in sorted(data.iterdir()) if data.is_dir() else ():
        is_class = (
            entry.is_dir() and not entry.name.startswith((".", "__")) and entry.suffix != ".run"
        )
        if is_class and next(read(entry, lambda _: None), None) is None:
            yield entry.name


def hash_strokes(sketch: Sketch) -> str:
    """Return 8 hex digits that hash the coordinates. Stored models depend on the exact value."""
    points = (sketch.points + 0.0).astype("<f8")  # -0.0 becomes 0.0
    return sha256(sketch.offsets.astype("<i8").tobytes() + points.tobytes()).hexdigest()[:8]


def is_for_calibration(sketch: Sketch) -> bool:
    """Split held-out drawings in half: jobs calibrate on these, and promotion uses the rest."""
    return int(hash_strokes(sketch), 16) % 2 == 0
