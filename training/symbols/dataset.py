"""Selects, relabels and splits the handwriting data sets for the two training stages."""

import gzip
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from strokewise.common.files import write_atomically
from strokewise.training.symbols.classes import find_label
from strokewise.training.symbols.synthesis import Strokes, synthesize_drawings

type Split = Literal["train", "validation", "test"]

# The number of times that each training row is written. UJI is the only source of capital letters,
# and has 2 rows for each writer and class.
REPEAT_COUNTS = {"uji-penchars2": 4, "pendigits": 1, "detexify": 1, "omniglot": 1}
VALIDATION_INTERVAL = 8  # one training writer in this many, or one row of a set without writers
# Braille is filled dots, and the others repeat the shapes of Latin and Greek letters.
EXCLUDED_ALPHABETS = ("Braille", "Cyrillic", "Greek")


class InkRow(msgspec.Struct, frozen=True):
    """A row of a handwriting data set. `drawing` has each stroke's x values and y values."""

    word: str
    drawing: list[tuple[list[float], list[float]]]
    writer: str | None = None
    split: str | None = None  # the authors' split


def read_splits(ink_directory: Path, name: str) -> Iterator[tuple[InkRow, Split]]:
    """Yield each row of `{name}.ndjson.gz` with its split.

    The authors' test writers and Omniglot's evaluation alphabets are `test`. No writer is in two
    splits.
    """
    content = gzip.decompress((ink_directory / f"{name}.ndjson.gz").read_bytes())
    rows = msgspec.json.Decoder(InkRow).decode_lines(content)
    test_splits = ("test", "evaluation")
    writers = sorted({row.writer for row in rows if row.writer and row.split not in test_splits})
    validation_writers = set(writers[VALIDATION_INTERVAL - 1 :: VALIDATION_INTERVAL])
    row_counts: Counter[str] = Counter()
    for row in rows:
        row_counts[row.word] += 1
        if row.split in test_splits:
            yield row, "test"
        elif row.writer:
            yield row, "validation" if row.writer in validation_writers else "train"
        else:
            yield row, "train" if row_counts[row.word] % VALIDATION_INTERVAL else "validation"


def write_training_data(ink_directory: Path, output_directory: Path) -> dict[str, int]:
    """Write the training files, and return each one's row count by its name.

    `pretraining.ndjson` has the symbols and Omniglot's other background characters, which make the
    embedding general. `symbols.ndjson` has only the symbols. Both stages use `validation.ndjson`.
    """
    symbols: dict[Split, list[tuple[str, Strokes]]] = {"train": [], "validation": []}
    repeated: list[tuple[str, Strokes]] = []
    auxiliary: list[tuple[str, Strokes]] = []
    for name, repeat_count in REPEAT_COUNTS.items():
        for row, split in read_splits(ink_directory, name):
            label = find_label(row.word)
            if split == "test":
                continue
            if label is not None:
                drawing = label, _convert_strokes(row)
                symbols[split].append(drawing)
                repeated += [drawing] * (repeat_count - 1 if split == "train" else 0)
            elif (name, split) == ("omniglot", "train") and not row.word.startswith(
                EXCLUDED_ALPHABETS
            ):
                auxiliary.append((row.word, _convert_strokes(row)))
    rng = np.random.default_rng(0)
    train, validation = ([*rows, *synthesize_drawings(rows, rng)] for rows in symbols.values())
    files = {
        "pretraining.ndjson": train + repeated + auxiliary,
        "symbols.ndjson": train + repeated,
        "validation.ndjson": validation,
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    for file_name, drawings in files.items():
        _write_drawings(output_directory / file_name, drawings)
    return {file_name: len(drawings) for file_name, drawings in files.items()}


def _convert_strokes(row: InkRow) -> Strokes:
    return [np.array(x) + 1j * np.array(y) for x, y in row.drawing]


def _write_drawings(path: Path, drawings: Sequence[tuple[str, Strokes]]) -> None:
    rows = (
        {"word": label, "drawing": [(xy.real.tolist(), xy.imag.tolist()) for xy in strokes]}
        for label, strokes in drawings
    )
    with write_atomically(path) as file:
        file.write(msgspec.json.Encoder().encode_lines(rows))
