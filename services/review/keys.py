"""A finding's key, which ties a decision to the data set, strokes and label that were reviewed."""

import re
from hashlib import sha256
from typing import NamedTuple, Self

from strokewise.common.errors import InputError

# The prefix is the format's version. It also keeps a spreadsheet from reading a key as a number.
_KEY_PATTERN = re.compile(r"v1-([0-9a-f]{8})-([0-9a-f]{8})-([0-9a-f]{8})-([0-3])")


class FindingKey(NamedTuple):
    """It has separate parts, so that an error can say what differs."""

    row_hash: str  # of the data set's name and the drawing's number
    strokes_hash: str
    label_hash: str
    kept_state: str  # bit 0: its label was confirmed; bit 1: it was kept as a duplicate

    @classmethod
    def from_drawing(
        cls,
        dataset: str,
        number: int,
        digest: bytes,
        label: str,
        is_kept_label: bool,
        is_kept_duplicate: bool,
    ) -> Self:
        """Returns the key of a stored drawing, whose strokes have `digest`."""
        kept_state = str(is_kept_label + 2 * is_kept_duplicate)
        return cls(hash_text(f"{dataset}/{number}"), digest[:4].hex(), hash_text(label), kept_state)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Inverts `str`. Raises `InputError` if `text` is not a key."""
        if not (match := _KEY_PATTERN.fullmatch(text.strip().lower())):
            raise InputError(f"the key {text[:40]!r} is not one that a review returned")
        return cls(*match.groups())

    def __str__(self) -> str:
        return "-".join(("v1", *self))


def hash_text(text: str) -> str:
    """Returns 8 hexadecimal digits."""
    return sha256(text.encode(errors="replace")).hexdigest()[:8]
