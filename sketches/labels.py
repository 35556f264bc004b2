"""Validates labels and other short user text that is stored, or printed to a terminal."""

import re
import unicodedata
from collections.abc import Sequence

from strokewise.common.errors import InputError, LimitError
from strokewise.sketches.limits import MAX_TEXT_LENGTH
from strokewise.sketches.picture import Drawing

MISSING_LABEL_MESSAGE = (
    'the drawing has no label (give it a "word", or put it in a directory named for its class)'
)

# PostgreSQL cannot store NUL. The others could inject terminal escape sequences or output lines.
_CONTROL_CHARACTER = re.compile("[\0-\x1f\x7f-\x9f\ud800-\udfff]")


def check_text(field_name: str, text: str | None) -> None:
    """Raises `InputError` if `text` is too long or has a control character."""
    if text is None:
        return
    if len(text) > MAX_TEXT_LENGTH:
        raise LimitError(
            f"the {field_name} is over the limit of {MAX_TEXT_LENGTH} characters: "
            f"it has {len(text)}"
        )
    if not text.isprintable() and _CONTROL_CHARACTER.search(text):
        raise InputError(f"the {field_name} holds a control character: {text!r}")


def normalize_label(label: str) -> str:
    """Returns `label` in Unicode NFC. macOS may store a name's accents as separate characters."""
    return unicodedata.normalize("NFC", label)


def index_labels(labels: Sequence[str]) -> dict[str, int]:
    """Returns each label's index, also by its NFC form, which is how a file's labels are read."""
    indices = {label: index for index, label in enumerate(labels)}
    return {normalize_label(label): index for label, index in indices.items()} | indices


def require_label(drawing: Drawing) -> str:
    """Returns the label of a drawing that is to define a class, or raises `InputError`."""
    try:
        if drawing.label is None or not (label := str(drawing.label)):
            raise InputError(MISSING_LABEL_MESSAGE)
        check_text("label", label)
    except InputError as error:
        error.source, error.id = drawing.source, drawing.id
        raise
    return label


def escape_label(label: str) -> str:
    r"""Replaces each control character with its Python escape sequence, such as `\x1b`."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], label)


def escape_labels(labels: Sequence[str]) -> tuple[str, ...]:
    """Applies `escape_label`. A result that equals another label gains trailing backslashes."""
    used_labels, escaped_labels = set(labels), []
    for label in labels:
        escaped = escape_label(label)
        while escaped != label and escaped in used_labels:
            escaped += "\\"
        used_labels.add(escaped)
        escaped_labels.append(escaped)
    return tuple(escaped_labels)
