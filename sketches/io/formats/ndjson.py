"""Newline-delimited JSON with one drawing per line, as Quick, Draw! publishes it."""

import io
from collections.abc import Iterable, Iterator

from strokewise.common.errors import InputError
from strokewise.sketches.io.formats import json_document
from strokewise.sketches.io.formats.rows import parse_json, parse_sketches
from strokewise.sketches.io.formats.text import open_text, read_numbered_lines
from strokewise.sketches.sketch import Sketch


def read_drawings(stream: io.BufferedReader, name: str) -> Iterator[Sketch | InputError]:
    """Yields a sketch or an error per line. A multi-line JSON document is also accepted."""
    with open_text(stream) as text:
        is_first = True
        for line_number, line in read_numbered_lines(text, name):
            if isinstance(line, InputError):
                yield line
            elif line.isspace():
                continue
            elif is_first and _is_document_start(line.strip()):
                yield from json_document.read_document(
                    text, name, prefix="\n" * (line_number - 1) + line
                )
            else:
                yield from _parse_row(line, f"{name}:{line_number}")
            is_first = False


def _is_document_start(line: str) -> bool:
    """Returns whether the first `line` starts pretty-printed JSON or a list of rows."""
    return line == "{" or (line.startswith("[") and not line.startswith("[["))


def _parse_row(line: str, source: str) -> Iterable[Sketch | InputError]:
    try:
        # Concatenated files may each start with a byte order mark.
        return parse_sketches(parse_json(line.removeprefix("\ufeff")), source)
    except InputError as error:
        error.source = source
        return (error,)
