"""The review file: a CSV table of findings, in which people enter their decisions."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import get_args

from strokewise.common.errors import InputError, LimitError
from strokewise.common.files import write_atomically
from strokewise.services.review.keys import FindingKey, hash_text
from strokewise.services.review.records import MAX_DECISIONS, Action, Decision, Review
from strokewise.sketches.io.formats.items import parse_text_field
from strokewise.sketches.io.formats.text import open_text
from strokewise.sketches.limits import MEGABYTE

COLUMNS = (
    *("number", "action", "new_label", "label", "suggested_label", "confidence"),
    *("duplicate_of", "similarity", "key"),
)
MAX_FILE_BYTES = 64 * MEGABYTE
MAX_LINES_BEFORE_HEADER = 20  # a title, or Excel's "sep=;"

_DELIMITERS = ",;\t|"
_ACTIONS: dict[str, Action] = {action: action for action in get_args(Action)}
# Any other label could become a formula, a number, a date or a boolean in a spreadsheet.
_PLAIN_LABEL = re.compile(r"(?i)(?!(true|false)$)[^\W\d_]([^\W\d]|[ -])*")
_INTEGER = re.compile(r"(\d{1,18}|\d{1,3}(?:[,.'’\s]\d{3}){1,5})(?:[.,]0{1,2})?")


@dataclass(frozen=True)
class _Row:
    source: str
    cells: dict[str, str]  # by column, stripped


def write_review_file(path: Path, review: Review) -> None:
    """Writes one undecided row per finding, atomically."""
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS)
    writer.writeheader()
    for finding in (*review.wrong_labels, *review.duplicates):
        cells = {"number": finding.number, "label": _escape_cell(finding.label), "key": finding.key}
        # Whole percentages have no decimal separator for a locale to change.
        if finding.suggested_label:
            cells["suggested_label"] = _escape_cell(finding.suggested_label)
            cells["confidence"] = int(100 * finding.confidence)
        if finding.duplicate_of:
            cells["duplicate_of"] = finding.duplicate_of
            cells["similarity"] = int(100 * finding.similarity + 0.01)
        writer.writerow(cells)
    with write_atomically(path) as file:
        file.write(text.getvalue().encode("utf-8-sig"))  # Excel detects UTF-8 only by its BOM


def is_unedited_review_file(path: Path) -> bool:
    """Returns whether `path` is a review file without decisions, which is safe to replace."""
    with path.open("rb") as file:  # an added column may hold notes
        has_header = file.readline(1_000).rstrip() == ",".join(COLUMNS).encode("utf-8-sig")
    try:
        return has_header and not read_decisions(path)
    except InputError:
        return False


def read_decisions(
    path: Path, min_confidence: int | None = None, min_similarity: int | None = None
) -> list[Decision]:
    """Returns the decisions in a review file.

    Args:
        path: The file.
        min_confidence: Also relabel each undecided row with at least this percentage as suggested.
        min_similarity: Also delete each undecided duplicate with at least this percentage.

    Raises:
        InputError: The file or a row is invalid.
    """
    decisions: list[Decision] = []
    copies_by_original: dict[int, list[int]] = {}
    for row in _read_rows(path):
        try:
            if decision := _parse_decision(row.cells, min_confidence, min_similarity):
                decisions.append(decision)
            if row.cells["key"] and (original := _parse_integer(row.cells, "duplicate_of")):
                number = _parse_integer(row.cells, "number")
                copies_by_original.setdefault(original, []).append(number)
        except InputError as error:
            error.source = row.source
            raise
        if len(decisions) > MAX_DECISIONS:
            raise LimitError(
                f"it is over the limit of {MAX_DECISIONS:,} decisions", source=str(path)
            )
    # An original may be deleted only if a copy remains, which an earlier relabel may have merged.
    deleted_numbers = {decision.number for decision in decisions if decision.action == "delete"}
    for index, decision in enumerate(decisions):
        if decision.action == "delete" and (copies := copies_by_original.get(decision.number)):
            survivor = min(copies, key=deleted_numbers.__contains__)
            decisions[index] = replace(decision, duplicate_of=survivor)
    return decisions


def _parse_decision(
    cells: dict[str, str], min_confidence: int | None, min_similarity: int | None
) -> Decision | None:
    def is_accepted(column: str, minimum: int | None) -> bool:
        return bool(minimum and cells[column] and _parse_integer(cells, column) >= minimum)

    action_name, new_label = cells["action"].lower(), _unescape_cell(cells["new_label"])
    if not (cells["key"] or action_name or new_label):  # a note, or a total
        return None
    key = FindingKey.parse(cells["key"])
    label = _unescape_cell(cells["label"])
    # A spreadsheet that saves in a legacy encoding damages other labels, which is harmless here.
    if label.isascii() and "?" not in label and hash_text(label) != key.label_hash:
        raise InputError(
            f"the label column was changed to {label[:80]!r}: restore it, and enter the correct "
            "label under new_label"
        )
    if not action_name:
        if new_label or is_accepted("confidence", min_confidence):
            action_name = "relabel"
        elif is_accepted("similarity", min_similarity):
            action_name = "delete"
        else:
            return None
    if not (action := _ACTIONS.get(action_name)):
        raise InputError(f"the action {action_name[:40]!r} must be keep, relabel, delete or empty")
    if action != "relabel" and new_label:
        raise InputError(f"the action is {action}, but new_label is {new_label[:80]!r}: clear one")
    if action == "relabel":
        new_label = parse_text_field(new_label or _unescape_cell(cells["suggested_label"])) or ""
        if not new_label:
            raise InputError("the action is relabel, but new_label and suggested_label are empty")
    number, original = (_parse_integer(cells, column) for column in ("number", "duplicate_of"))
    return Decision(number, str(key), action, new_label, original)


def _parse_integer(cells: dict[str, str], column: str) -> int:
    """Accepts a spreadsheet's digit grouping, `.0` and `%`. An empty `duplicate_of` is 0."""
    if column == "duplicate_of" and not cells[column]:
        return 0
    if not (match := _INTEGER.fullmatch(cells[column].removesuffix("%").strip())):
        raise InputError(f"{column} must be a whole number, not {cells[column][:40]!r}")
    return int(re.sub(r"\D", "", match[1]))


def _escape_cell(label: str) -> str:
    return label if _PLAIN_LABEL.fullmatch(label) else f"'{label}"


def _unescape_cell(cell: str) -> str:
    return cell.removeprefix("'") or cell


def _read_rows(path: Path) -> Iterator[_Row]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise LimitError(
            f"it is over the limit of {MAX_FILE_BYTES // MEGABYTE} MB", source=str(path)
        )
    with path.open("rb") as stream, open_text(stream) as text:
        line_number = 0
        try:
            header_line_number, columns, delimiter = _read_header(text, path)
            reader = csv.reader(text, delimiter=delimiter, strict=True, skipinitialspace=True)
            line_number = header_line_number + 1
            for cells in reader:
                source, cells = f"{path}:{line_number}", [cell.strip() for cell in cells]
                line_number = header_line_number + reader.line_num + 1
                if any(cells[len(columns) :]):
                    raise InputError("the row has more cells than the header", source=source)
                if _normalize_names(cells) != columns:
                    cells_by_column = dict(zip(columns, cells, strict=False))
                    yield _Row(source, {name: cells_by_column.get(name, "") for name in COLUMNS})
        except (csv.Error, UnicodeError) as error:
            raise InputError(f"not valid CSV: {error}", source=f"{path}:{line_number}") from None


def _read_header(text: io.TextIOWrapper, path: Path) -> tuple[int, list[str], str]:
    """Returns the header's line number, its column names and the delimiter."""
    for line_number, line in enumerate(islice(text, MAX_LINES_BEFORE_HEADER + 1), 1):
        for delimiter in _DELIMITERS:
            columns = _normalize_names(next(csv.reader([line], delimiter=delimiter)))
            if {"number", "key"} <= set(columns):
                for name in COLUMNS:
                    if (count := columns.count(name)) != 1:
                        reason = f"the header must have one column {name!r}, and has {count}"
                        raise InputError(reason, source=f"{path}:{line_number}")
                return line_number, columns, delimiter
    raise InputError(
        f"not a review file: no header has the columns {', '.join(COLUMNS)}. Save the file of "
        "`strokewise datasets review` as CSV",
        source=str(path),
    )


def _normalize_names(cells: list[str]) -> list[str]:
    return ["_".join(cell.strip('\ufeff" ').lower().split()) for cell in cells]
