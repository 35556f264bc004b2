"""Stores any label as a directory, and reads it back.

A directory is named for its label. If the label cannot be a file name, the name is an approximation
that ends in a hash of the label, and the directory's `label.txt` has the exact text.
"""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

from strokewise.common.files import write_atomically
from strokewise.sketches.io.discovery import DECOMPRESSION_ERRORS, InputFile, is_hidden
from strokewise.sketches.labels import normalize_label
from strokewise.sketches.limits import MAX_ROW_BYTES

LABEL_FILE = "label.txt"
MAX_NAME_BYTES = 255

_UNSAFE_NAME_PATTERN = re.compile(r'[\0-\x1f\x7f-\x9f/\\:*?"<>|]|^[.~]|[. ]\Z')
_HASH_SUFFIX_PATTERN = re.compile(r"~[0-9a-f]{12}\Z")


def sanitize_file_name(text: str) -> str:
    """Truncates `text` to a file name that is not hidden and cannot escape its directory."""
    return _UNSAFE_NAME_PATTERN.sub("_", text[:50])


def create_label_directory(parent: Path, label: str) -> Path:
    """Creates and returns the directory for `label` in `parent`.

    Call it once per label: an existing directory is assumed to belong to another label.
    """
    is_valid_name = not (
        _UNSAFE_NAME_PATTERN.search(label)
        or _HASH_SUFFIX_PATTERN.search(label)
        or is_hidden(label)
        or len(label.encode()) > MAX_NAME_BYTES
    )
    if is_valid_name:
        with suppress(FileExistsError):  # `a` beside `A`, on a case-insensitive file system
            (parent / label).mkdir(parents=True)
            return parent / label
    directory = parent / (sanitize_file_name(label) + _hash_label(label))
    with write_atomically(directory / LABEL_FILE, durable=False) as file:
        file.write(label.encode())
    return directory


def read_directory_label(file: InputFile) -> str | None:
    """Returns the label of the directory that holds `file`."""
    name = file.logical_path.parent.name if file.logical_path else ""
    if file.open_sibling and _HASH_SUFFIX_PATTERN.search(name):
        with (
            suppress(OSError, KeyError, *DECOMPRESSION_ERRORS),
            file.open_sibling(LABEL_FILE) as stream,
        ):
            label = stream.read(MAX_ROW_BYTES).decode()
            if name.endswith(_hash_label(label)):
                return label
    return normalize_label(name) or None


def _hash_label(label: str) -> str:
    return "~" + hashlib.sha256(label.encode()).hexdigest()[:12]
