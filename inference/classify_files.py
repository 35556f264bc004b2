"""Classifies the drawings in files, and reports invalid rows in order among the valid ones."""

from collections.abc import Callable, Iterable, Iterator
from os import PathLike

from strokewise.common.errors import InputError, MissingExtraError
from strokewise.inference.ranking import Answer
from strokewise.sketches.batch import MAX_GROUP_POINTS, MAX_GROUP_SKETCHES, count_points
from strokewise.sketches.io.readers import read_sketches
from strokewise.sketches.picture import Drawing, Picture
from strokewise.sketches.sketch import Sketch

RowResult = tuple[Drawing, Answer] | InputError

# The first results must not wait for a full group, or for numba to compile the simplifier.
FIRST_GROUP_SKETCHES = 64


def classify_files(
    paths: Iterable[str | PathLike[str]],
    check_drawing: Callable[[Drawing], None],
    classify_many: Callable[[list[Drawing]], Iterator[Answer]],
    report_results: Callable[[list[RowResult]], None],
) -> None:
    """Classifies every row of `paths`, one group at a time so that memory use is bounded.

    Args:
        paths: Inputs that `read_sketches` accepts.
        check_drawing: Raises `InputError` for a drawing that must not be classified.
        classify_many: Returns one answer per drawing. The drawings of a call have one type.
        report_results: Receives each group's results, in input order.
    """
    pending_rows: list[Drawing | InputError] = []
    point_count, max_row_count = 0, FIRST_GROUP_SKETCHES

    def flush_rows() -> None:
        nonlocal pending_rows, point_count
        rows, pending_rows, point_count = pending_rows, [], 0
        results: dict[int, RowResult] = {
            index: row for index, row in enumerate(rows) if isinstance(row, InputError)
        }
        error_count = len(results)
        try:
            for drawing_type in Sketch, Picture:
                drawings: dict[int, Drawing] = {
                    index: row for index, row in enumerate(rows) if isinstance(row, drawing_type)
                }
                is_mixed = len(drawings) + error_count < len(rows)
                results |= _classify_rows(drawings, classify_many, is_mixed)
        finally:  # report the finished rows even if the second model fails to load
            report_results([results[index] for index in sorted(results)])

    def add_row(row: Drawing | InputError) -> None:
        nonlocal point_count, max_row_count
        pending_rows.append(row)
        point_count += count_points(row) if isinstance(row, Drawing) else 0
        if len(pending_rows) >= max_row_count or point_count >= MAX_GROUP_POINTS:
            max_row_count = MAX_GROUP_SKETCHES
            flush_rows()

    try:
        for path in paths:
            for drawing in read_sketches(path, on_error=add_row):
                try:
                    check_drawing(drawing)
                except InputError as error:
                    add_row(error)
                else:
                    add_row(drawing)
    except MissingExtraError:  # at the first picture: the earlier rows still get their results
        flush_rows()
        raise
    flush_rows()


def _classify_rows(
    rows: dict[int, Drawing],
    classify_many: Callable[[list[Drawing]], Iterator[Answer]],
    is_mixed: bool,
) -> dict[int, RowResult]:
    """Classifies drawings of one type, keyed by row index.

    If the group has both types (`is_mixed`), a requested label may exist only in the other type's
    model, so an `InputError` becomes each row's result and is not raised.
    """
    if not rows:
        return {}
    try:
        pairs = zip(rows.values(), classify_many(list(rows.values())), strict=True)
        return dict(zip(rows, pairs, strict=True))
    except InputError as error:
        if not is_mixed:
            raise
        return {
            index: InputError(error.reason, source=row.source, id=row.id)
            for index, row in rows.items()
        }
