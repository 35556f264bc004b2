"""Builds a sketch for each item of a document: a page, a library's entry or a labelled group."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from strokewise.common.errors import InputError
from strokewise.sketches.io.paint.marks import GroupedStrokes
from strokewise.sketches.labels import normalize_label
from strokewise.sketches.sketch import Points, Sketch


class Item(NamedTuple):
    """One drawing of a document. Its strokes are read lazily, so an invalid one fails alone."""

    read_strokes: Callable[[], Sequence[Points]]
    label: object = None
    id: object = None
    writer: object = None


def build_sketches(
    format_name: str, list_items: Callable[[], Sequence[Item]], source: str, is_list: bool = False
) -> Iterator[Sketch | InputError]:
    """Yields a sketch or an error per item.

    Args:
        format_name: Names the format in errors.
        list_items: Returns the document's items.
        source: The document's source. The item's number is appended if there are several.
        is_list: Append the number even to a lone item, whose default label is then the file's name.
    """
    try:
        with _convert_errors(format_name):
            items = list_items()
    except InputError as error:
        error.source = source
        yield error
        return
    if not items:
        yield InputError(f"the {format_name} document holds no drawings", source=source)
    for number, item in enumerate(items, 1):
        item_source = f"{source}:{number}" if is_list or len(items) > 1 else source
        id = None
        try:
            id = parse_text_field(item.id)
            label, writer = parse_text_field(item.label), parse_text_field(item.writer)
            with _convert_errors(format_name):
                strokes = item.read_strokes()
            if not any(map(len, strokes)):
                raise InputError(
                    f"the {format_name} drawing has no points: no line in it is visible"
                )
            groups = strokes.groups if isinstance(strokes, GroupedStrokes) else None
            yield Sketch(strokes, label, id, item_source, writer=writer, groups=groups)
        except InputError as error:
            error.source, error.id = item_source, id
            yield error


def parse_text_field(value: object) -> str | None:
    """Returns a label, id or writer as text, or None if it is blank."""
    if value is None:
        return None
    if not isinstance(value, str | int | float):
        raise InputError("the label and the id must be text")
    text = str(value).strip()
    if not text.isascii() and any("\ud800" <= character <= "\udfff" for character in text):
        raise InputError("the label, id or writer is not UTF-8 text: save the file as UTF-8")
    return normalize_label(text) or None


@contextmanager
def _convert_errors(format_name: str) -> Iterator[None]:
    """Readers index a parsed document directly, and a malformed one raises one of these types."""
    try:
        with np.errstate(all="ignore"):  # an overflow is reported as an infinite coordinate
            yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"the {format_name} drawing lacks {str(error)[:40]}") from None
    except RecursionError:
        raise InputError(f"the {format_name} drawing's groups are nested too deeply") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise InputError(
            f"the {format_name} drawing has a bad number, transform, colour or structure "
            f"({type(error).__name__})"
        ) from None
