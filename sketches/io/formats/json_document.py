"""JSON documents: one drawing, a list of rows, or a concatenation of such values."""

import io
import json
import re
from collections import deque
from collections.abc import Iterator
from itertools import count
from typing import Any

from strokewise.common.errors import InputError, LimitError
from strokewise.sketches.io.formats.rows import check_bracket_count, is_row, parse_sketches
from strokewise.sketches.io.formats.text import make_row_size_error, open_text
from strokewise.sketches.limits import MAX_JSON_BYTES, MAX_ROW_BYTES, MEGABYTE
from strokewise.sketches.sketch import Sketch

_WHITESPACE = re.compile(r"[\s\ufeff]*")
# A list of objects is a list of rows, unless the objects are strokes or points.
_LIST_OF_OBJECTS = re.compile(r"\[\s*(?=\{)")
_DECODER = json.JSONDecoder()


def read_drawings(stream: io.BufferedReader, name: str) -> Iterator[Sketch | InputError]:
    """Yields a sketch or an error per value. Invalid JSON raises `InputError`."""
    with open_text(stream) as text:
        yield from read_document(text, name)


def read_document(
    text: io.TextIOWrapper, name: str, prefix: str = ""
) -> Iterator[Sketch | InputError]:
    """Like `read_drawings`. `prefix` is what the caller has already consumed from `text`."""
    parser = _IncrementalParser(text, prefix)
    row_numbers = count(1)
    is_first = True
    while parser.peek_character():
        if parser.is_at_list_of_rows():
            for row in parser.read_list_items():
                yield from parse_sketches(row, f"{name}:{next(row_numbers)}")
        else:
            value, row_number = parser.read_value(), next(row_numbers)
            is_only_value = is_first and not parser.peek_character()
            yield from parse_sketches(value, name if is_only_value else f"{name}:{row_number}")
        is_first = False


class _IncrementalParser:
    """Parses one value at a time, since parsed JSON takes many times the memory of its text.

    The rows that precede a syntax error are therefore not lost.
    """

    def __init__(self, text: io.TextIOWrapper, prefix: str) -> None:
        self._chunks: deque[str] = deque()
        self._window, self._position = prefix, 0
        self._consumed_line_count = 0
        character_count = len(prefix)
        while chunk := text.read(MEGABYTE):
            self._chunks.append(chunk)
            character_count += len(chunk)
            if character_count > MAX_JSON_BYTES:
                raise LimitError(
                    f"over the limit of {MAX_JSON_BYTES // MEGABYTE} MB for a JSON document: "
                    "save it as .ndjson, a drawing a line"
                )

    def peek_character(self) -> str:
        """Skips whitespace, and returns the next character, or an empty string at the end."""
        while True:
            whitespace = _WHITESPACE.match(self._window, self._position)
            assert whitespace is not None
            self._position = whitespace.end()
            if not self._chunks or len(self._window) - self._position > MEGABYTE:
                return self._window[self._position : self._position + 1]
            self._advance_window(1)

    def read_value(self) -> Any:
        self.peek_character()
        value, self._position = self._decode_value(0)
        return value

    def is_at_list_of_rows(self) -> bool:
        opening = _LIST_OF_OBJECTS.match(self._window, self._position)
        if opening is None:
            return False
        first, _ = self._decode_value(len(opening[0]))
        return is_row(first) or not first.keys() & {"points", "paths", "x"}

    def read_list_items(self) -> Iterator[Any]:
        separator = "["
        while separator != "]":
            self._position += 1
            yield self.read_value()
            separator = self.peek_character()
            if separator not in (",", "]"):
                raise self._make_syntax_error("Expecting ',' or ']'", self._position)
        self._position += 1

    def _advance_window(self, chunk_count: int) -> None:
        self._consumed_line_count += self._window.count("\n", 0, self._position)
        new_chunks = [self._chunks.popleft() for _ in range(min(len(self._chunks), chunk_count))]
        self._window, self._position = "".join([self._window[self._position :], *new_chunks]), 0

    def _decode_value(self, offset: int) -> tuple[Any, int]:
        """Returns the value `offset` characters ahead and its end, growing the window as needed."""
        while True:
            start = self._position + offset
            try:
                value, end = _DECODER.raw_decode(self._window, start)
            except json.JSONDecodeError as error:
                is_near_end = error.pos > len(self._window) - len("-Infinity,")
                if not (self._chunks and (is_near_end or error.msg.startswith("Unterminated"))):
                    raise self._make_syntax_error(error.msg, error.pos) from None
            except (ValueError, RecursionError):
                raise self._make_syntax_error(
                    "Nested too deeply, or a number too long", start
                ) from None
            else:
                if end - start > MAX_ROW_BYTES:
                    raise make_row_size_error()
                return value, end
            pending_text = self._window[start:]
            if len(pending_text) > MAX_ROW_BYTES:
                raise make_row_size_error()
            check_bracket_count(pending_text)
            self._advance_window(len(pending_text) // MEGABYTE + 1)

    def _make_syntax_error(self, reason: str, position: int) -> InputError:
        line = self._consumed_line_count + self._window.count("\n", 0, position) + 1
        if position >= len(self._window):
            return InputError(f"the JSON is cut off at line {line}")
        return InputError(f"not valid JSON: {reason}: line {line}")
