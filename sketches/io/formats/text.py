"""Reads text in lines of bounded length."""

import io
import json
from collections.abc import Iterator

from strokewise.common.errors import LimitError
from strokewise.sketches.limits import MAX_ROW_BYTES, MEGABYTE


def open_text(stream: io.BufferedReader) -> io.TextIOWrapper:
    """Decodes `stream` as UTF-8, UTF-16 or UTF-32, detected from its first bytes."""
    # With surrogateescape, an undecodable byte invalidates only the row that contains it.
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), "surrogateescape")


def read_numbered_lines(
    text: io.TextIOWrapper, name: str
) -> Iterator[tuple[int, str | LimitError]]:
    """Yields `(line_number, line)`, with a `LimitError` instead of a line over `MAX_ROW_BYTES`."""
    line_number = 0
    while line := text.readline(MAX_ROW_BYTES + 1):
        line_number += 1
        if len(line) <= MAX_ROW_BYTES or line[-1] == "\n":
            yield line_number, line
            continue
        yield line_number, make_row_size_error(f"{name}:{line_number}")
        while line and line[-1] != "\n":
            line = text.readline(MEGABYTE)


def make_row_size_error(source: str | None = None) -> LimitError:
    """Returns the error for a drawing that exceeds `MAX_ROW_BYTES`."""
    return LimitError(
        f"the drawing is over the limit of {MAX_ROW_BYTES // MEGABYTE} MB", source=source
    )


def read_document_bytes(stream: io.BufferedReader) -> bytes:
    """Reads `stream` to its end. Raises `LimitError` as soon as it exceeds `MAX_ROW_BYTES`."""
    document = bytearray()
    while chunk := stream.read1():
        document += chunk
        if len(document) > MAX_ROW_BYTES:
            raise make_row_size_error()
    return bytes(document)
