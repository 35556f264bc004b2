"""Kaggle's Quick, Draw! tables: a header, and JSON strokes in the column `drawing`."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

from strokewise.common.errors import InputError, LimitError
from strokewise.sketches.io.formats.rows import try_parse_sketch
from strokewise.sketches.io.formats.text import open_text, read_numbered_lines
from strokewise.sketches.limits import MAX_ROW_BYTES
from strokewise.sketches.sketch import Sketch

NumberedLines = Iterator[tuple[int, str | LimitError]]

_DELIMITERS = ",;\t|"
_MAX_LINES_BEFORE_HEADER = 20  # a title, or Excel's "sep=;"
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_INTEGER_AS_FLOAT = re.compile(r"\s*(\d+)\.0+\s*")  # pandas writes a column with gaps as floats


def read_drawings(stream: io.BufferedReader, name: str) -> Iterator[Sketch | InputError]:
    """Yields a sketch or an error per record. A missing or invalid header raises `InputError`."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES + 1))
    with open_text(stream) as text:
        lines = read_numbered_lines(text, name)
        columns, delimiter = _read_header(lines)
        for line_number, cells in _read_records(lines, delimiter, name):
            if isinstance(cells, InputError):
                yield cells
            elif any(cell.strip() for cell in cells) and not _is_repeated_header(cells, columns):
                yield _parse_record(columns, cells, f"{name}:{line_number}")


def _read_header(lines: NumberedLines) -> tuple[list[str], str]:
    for _, line in islice(lines, _MAX_LINES_BEFORE_HEADER + 1):
        if isinstance(line, InputError):
            raise line
        for delimiter in _DELIMITERS:
            columns = _normalize_column_names(next(csv.reader([line], delimiter=delimiter)))
            if columns.count("drawing") > 1:
                raise InputError('two columns are named "drawing": rename one')
            if "drawing" in columns:
                return columns, delimiter
    raise InputError('no column is named "drawing": add a header such as key_id,word,drawing')


def _normalize_column_names(cells: list[str]) -> list[str]:
    return [cell.strip('\ufeff" ').strip().lower().replace(" ", "_") for cell in cells]


def _is_repeated_header(cells: list[str], columns: list[str]) -> bool:
    """Returns whether `cells` repeats the header, as in concatenated files."""
    return _normalize_column_names([cell[:80] for cell in cells]) == columns


def _read_records(
    lines: NumberedLines, delimiter: str, name: str
) -> Iterator[tuple[int, list[str] | InputError]]:
    """Yields each record's line number and cells.

    A quoted cell may span lines, but an unclosed quote invalidates only its own line.
    """
    record_lines: list[tuple[int, str | LimitError]] = []

    def read_lines() -> Iterator[str]:
        record_size = 0
        for line_number, line in lines:
            record_size = record_size if record_lines else 0
            record_lines.append((line_number, line))
            if (
                isinstance(line, InputError)
                or (record_size := record_size + len(line)) > MAX_ROW_BYTES + 1
            ):
                raise csv.Error
            yield line

    def parse_lines(source: Iterator[str]) -> Iterator[list[str]]:
        # Skipping the spaces after a delimiter lets a quote there open a cell.
        return csv.reader(source, delimiter=delimiter, strict=True, skipinitialspace=True)

    def parse_single_line(line_number: int, line: str | LimitError) -> list[str] | InputError:
        try:
            return line if isinstance(line, InputError) else next(parse_lines(iter([line])))
        except csv.Error as error:
            return InputError(f"not valid CSV, or cut off: {error}", source=f"{name}:{line_number}")

    while True:
        try:
            for cells in parse_lines(read_lines()):
                yield record_lines[0][0], cells
                record_lines.clear()
            return
        except csv.Error:
            yield from (
                (line_number, parse_single_line(line_number, line))
                for line_number, line in record_lines
            )
            record_lines.clear()


def _parse_record(columns: list[str], cells: list[str], source: str) -> Sketch | InputError:
    column_count = max(column_number for column_number, column in enumerate(columns, 1) if column)
    if len(cells) < column_count or any(cell.strip() for cell in cells[len(columns) :]):
        reason = f"the row has {len(cells)} cells, and the header has {column_count}"
        return InputError(reason, source=source)
    row = dict(zip(columns, cells, strict=False))
    for column in row.keys() & {"key_id", "writer", "recognized"}:
        if match := _INTEGER_AS_FLOAT.fullmatch(row[column]):
            row[column] = match[1]
    recognized = _BOOLEANS.get(row.get("recognized", "").strip().lower())
    return try_parse_sketch({**row, "recognized": recognized}, source)
