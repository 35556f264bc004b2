"""Queries on data sets, which are named sets of labelled drawings.

A function that takes the `name` of an existing data set raises `NotFoundError` if there is none.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, and_, exists, func, select

from strokewise.common.errors import InputError, LimitError
from strokewise.services.errors import NotFoundError
from strokewise.services.records import Selection, StoredDrawing
from strokewise.services.store.database import ERASED_FLAG, Database
from strokewise.services.store.encoding import decode_strokes
from strokewise.services.store.schema import datasets, drawings, snapshots
from strokewise.services.validation import check_dataset_name
from strokewise.sketches.labels import check_text

MAX_PAGE_ROWS = 1_000
MAX_PAGE_BYTES = 2 << 20  # plus one drawing of the maximum size, this is under gRPC's 4 MB
MAX_SELECTION_NUMBERS = 10_000

_IS_IN_SNAPSHOT = exists().where(snapshots.c.drawing == drawings.c.number)


def add_drawings(database: Database, name: str, rows: Sequence[dict[str, Any]]) -> int:
    """Commits `rows` from `encode_row`, and returns how many were not duplicates.

    Creates the data set `name` if it does not exist.
    """
    if not rows:
        return 0
    with database.begin_transaction() as connection:
        try:
            dataset_id = get_dataset_id(connection, name, lock=True)
        except NotFoundError:
            database.insert_ignoring_duplicates(connection, datasets, [{"name": name}])
            dataset_id = get_dataset_id(connection, name, lock=True)
        for row in rows:
            row["dataset"] = dataset_id
        return database.insert_ignoring_duplicates(connection, drawings, rows)


def get_dataset_id(connection: Connection, name: str, lock: bool = False) -> int:
    """Returns the primary key of the data set `name`.

    Writers pass `lock` to lock its row, so that drawing numbers increase in commit order.
    """
    check_dataset_name(name)
    query = select(datasets.c.id).where(datasets.c.name == name)
    dataset_id: int | None = connection.scalar(query.with_for_update() if lock else query)
    if dataset_id is None:
        raise NotFoundError(f"there is no data set {name!r}: `strokewise datasets list` lists them")
    return dataset_id


def list_dataset_names(database: Database, after: str, page_size: int) -> Sequence[str]:
    """Returns up to `page_size` data set names that sort after `after`, in order."""
    check_text("page token", after)
    query = select(datasets.c.name).where(datasets.c.name > after).order_by(datasets.c.name)
    with database.open_connection() as connection:
        return connection.scalars(query.limit(page_size)).all()


def count_by_label(database: Database, name: str) -> dict[str, int]:
    """Returns the drawing count of each label."""
    with database.open_connection() as connection:
        query = select(drawings.c.label, func.count()).group_by(drawings.c.label)
        rows = connection.execute(
            query.where(drawings.c.dataset == get_dataset_id(connection, name))
        )
        return dict(rows.all())


def list_drawings(
    database: Database, name: str, selection: Selection, after: int, page_size: int = MAX_PAGE_ROWS
) -> list[StoredDrawing]:
    """Returns a page of selected drawings with numbers above `after`; empty only at the end."""
    with database.open_connection() as connection:
        query = select(drawings).where(_build_filter(get_dataset_id(connection, name), selection))
        return fetch_page(connection, query, drawings.c.number, after, page_size)


def list_held_out_drawings(
    database: Database, name: str, step: int, after: int
) -> list[StoredDrawing]:
    """Returns a page of held-out drawings whose numbers are multiples of `step` above `after`."""
    with database.open_connection() as connection:
        in_dataset = drawings.c.dataset == get_dataset_id(connection, name)
        query = select(drawings).where(
            in_dataset, drawings.c.number % step == 0, drawings.c.held_out
        )
        return fetch_page(connection, query, drawings.c.number, after)


def find_held_out_number(database: Database, name: str, count: int) -> int:
    """The highest number among the data set's first `count` held-out drawings, or 0."""
    with database.open_connection() as connection:
        query = select(drawings.c.number).where(
            drawings.c.dataset == get_dataset_id(connection, name), drawings.c.held_out
        )
        first_rows = query.order_by(drawings.c.number).limit(count).subquery()
        return connection.scalar(select(func.max(first_rows.c.number))) or 0


def iterate_drawings(
    fetch_page_after: Callable[[int], list[StoredDrawing]], after: int = 0
) -> Iterator[StoredDrawing]:
    """Yields the drawings of every page, without holding a transaction between pages.

    Args:
        fetch_page_after: Returns the page that follows a drawing number.
        after: The drawing number to start after.
    """
    while page := fetch_page_after(after):
        yield from page
        after = page[-1].number


def fetch_page(
    connection: Connection,
    query: Select[Any],
    key: ColumnElement[int],
    after: int,
    page_size: int = MAX_PAGE_ROWS,
) -> list[StoredDrawing]:
    """Returns the drawings of `query` whose `key` exceeds `after`, in `key` order.

    The page ends after `page_size` rows, or with the row that reaches `MAX_PAGE_BYTES`.
    """
    query = query.where(key > after).order_by(key)
    sizes = query.with_only_columns(func.length(drawings.c.strokes), maintain_column_froms=True)
    cumulative_bytes = accumulate(connection.scalars(sizes.limit(page_size)).all(), initial=0)
    row_count = sum(total < MAX_PAGE_BYTES for total in cumulative_bytes)
    return [_decode_row(row) for row in connection.execute(query.limit(min(row_count, page_size)))]


def _decode_row(row: Row[Any]) -> StoredDrawing:
    attributes = {name: getattr(row, name) for name in ("label", "id", "writer", "recognized")}
    return StoredDrawing(row.number, decode_strokes(row.strokes, **attributes), row.held_out)


def relabel_drawings(
    database: Database, name: str, selection: Selection, label: str
) -> tuple[int, int]:
    """Gives the selected drawings `label`, and deletes those that become duplicates.

    Returns:
        The relabelled count and the deleted count.

    Raises:
        InputError: `label` is invalid, or `selection` is empty.
    """
    label = parse_new_label(label)
    _check_selection_not_empty(selection)
    with database.begin_exclusive_transaction() as connection:
        dataset_id = get_dataset_id(connection, name, lock=True)
        return set_label(connection, dataset_id, _build_filter(dataset_id, selection), label)


def parse_new_label(label: str) -> str:
    """Returns `label` as it is stored. Raises `InputError` if it is empty or invalid."""
    check_text("label", label)
    if not label.strip():
        raise InputError("the new label is empty")
    return label.strip()


def set_label(
    connection: Connection, dataset_id: int, condition: ColumnElement[bool], label: str
) -> tuple[int, int]:
    """Does the work of `relabel_drawings` inside an exclusive transaction."""
    needs_relabel = and_(condition, drawings.c.label != label)
    other = drawings.alias()
    is_duplicate = exists().where(
        other.c.dataset == dataset_id,
        other.c.label == label,
        other.c.digest == drawings.c.digest,
    )
    first_numbers = select(func.min(drawings.c.number)).where(needs_relabel, ~is_duplicate)
    is_relabelled = drawings.c.number.in_(first_numbers.group_by(drawings.c.digest).correlate(None))
    relabelled_count = connection.execute(
        drawings.update().where(is_relabelled).values(label=label)
    ).rowcount
    return relabelled_count, remove_drawings(connection, needs_relabel)


def find_kept_numbers(database: Database, name: str) -> tuple[set[int], set[int]]:
    """Returns the drawings whose label a reviewer has confirmed, and those kept as duplicates."""
    with database.open_connection() as connection:
        query = select(drawings.c.number).where(
            drawings.c.dataset == get_dataset_id(connection, name)
        )
        return (
            set(connection.scalars(query.where(drawings.c.kept_label == drawings.c.label))),
            set(connection.scalars(query.where(drawings.c.kept_duplicate))),
        )


def delete_drawings(database: Database, name: str, selection: Selection) -> int:
    """Deletes the selected drawings and returns their count. An empty `selection` is an error."""
    _check_selection_not_empty(selection)
    with database.begin_exclusive_transaction() as connection:
        return remove_drawings(
            connection, _build_filter(get_dataset_id(connection, name, lock=True), selection)
        )


def delete_dataset(database: Database, name: str) -> int:
    """Deletes the data set `name`, and returns how many drawings it held."""
    with database.begin_exclusive_transaction() as connection:
        dataset_id = get_dataset_id(connection, name, lock=True)
        connection.execute(datasets.delete().where(datasets.c.id == dataset_id))
        return remove_drawings(connection, drawings.c.dataset == dataset_id)


def purge_deleted_drawings(connection: Connection) -> None:
    """Erases the deleted drawings that no snapshot references any more."""
    _erase_unreferenced(connection, drawings.c.dataset.is_(None))


def _erase_unreferenced(connection: Connection, condition: ColumnElement[bool]) -> int:
    if erased_count := connection.execute(
        drawings.delete().where(condition, ~_IS_IN_SNAPSHOT)
    ).rowcount:
        connection.info[ERASED_FLAG] = True
    return erased_count


def remove_drawings(connection: Connection, condition: ColumnElement[bool]) -> int:
    """Erases the matching drawings, or detaches and anonymizes those that a snapshot references."""
    detach = drawings.update().where(condition).values(dataset=None, id=None, writer=None)
    return _erase_unreferenced(connection, condition) + connection.execute(detach).rowcount


def _check_selection_not_empty(selection: Selection) -> None:
    if not selection:
        raise InputError("the selection is empty: select drawings by number, id, writer or label")


def _build_filter(dataset_id: int, selection: Selection) -> ColumnElement[bool]:
    conditions = [drawings.c.dataset == dataset_id]
    if "numbers" in selection:
        if len(selection["numbers"]) > MAX_SELECTION_NUMBERS:
            raise LimitError(
                f"the selection has {len(selection['numbers']):,} numbers, over the limit of "
                f"{MAX_SELECTION_NUMBERS:,}: split it"
            )
        conditions.append(drawings.c.number.in_(list(selection["numbers"])))
    for name in ("id", "writer", "label"):
        if isinstance(text := selection.get(name), str):
            check_text(name, text)
            conditions.append(drawings.c[name] == (text.strip() if name == "label" else text))
    return and_(*conditions)
