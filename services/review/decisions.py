"""Applies the decisions on a review's findings, all or none."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, exists, select

from strokewise.common.errors import InputError, LimitError
from strokewise.services.errors import PreconditionError
from strokewise.services.review.keys import FindingKey
from strokewise.services.review.records import MAX_DECISIONS, Decision, DecisionCounts
from strokewise.services.store import datasets
from strokewise.services.store.database import Database
from strokewise.services.store.schema import drawings


def apply_decisions(
    database: Database, name: str, decisions: Sequence[Decision], allow_new_labels: bool = False
) -> DecisionCounts:
    """Applies `decisions` to the data set `name` in one transaction. Repeating it changes nothing.

    Raises:
        InputError: A decision is invalid, is from another data set's review, or gives a label that
            the data set lacks without `allow_new_labels`.
        PreconditionError: A drawing has changed since the review, or a deletion would leave neither
            drawing of a duplicate pair.
    """
    decisions = _validate_decisions(decisions)
    with database.begin_exclusive_transaction() as connection:
        dataset_id = datasets.get_dataset_id(connection, name, lock=True)

        def match_drawings(selected: Collection[Decision]) -> ColumnElement[bool]:
            return _match_numbers(dataset_id, [decision.number for decision in selected])

        query = select(*drawings.c["number", "digest", "label", "kept_label", "kept_duplicate"])
        numbers = {n for decision in decisions for n in (decision.number, decision.duplicate_of)}
        query = query.where(_match_numbers(dataset_id, numbers))
        rows = {row.number: row for row in connection.execute(query)}
        pending = [decision for decision in decisions if _is_pending(name, decision, rows)]
        keeps = [decision for decision in pending if decision.action == "keep"]
        deletions = [decision for decision in pending if decision.action == "delete"]
        relabels_by_label = defaultdict(list)
        for decision in pending:
            if decision.action == "relabel":
                relabels_by_label[decision.label].append(decision)
        if not allow_new_labels:
            _check_labels_exist(connection, dataset_id, relabels_by_label)

        # Deletions come first, so that no drawing is merged into one that is then deleted.
        deleted_count = datasets.remove_drawings(connection, match_drawings(deletions))
        _check_originals_remain(connection, dataset_id, deletions)
        relabelled_count = merged_count = 0
        for label, relabels in relabels_by_label.items():
            counts = datasets.set_label(connection, dataset_id, match_drawings(relabels), label)
            relabelled_count, merged_count = relabelled_count + counts[0], merged_count + counts[1]
        update = drawings.update()
        connection.execute(
            update.where(match_drawings(decisions)).values(kept_label=drawings.c.label)
        )
        kept_duplicates = [decision for decision in keeps if decision.duplicate_of]
        connection.execute(
            update.where(match_drawings(kept_duplicates)).values(kept_duplicate=True)
        )
    unchanged_count = len(decisions) - len(pending)
    return DecisionCounts(
        len(keeps), relabelled_count, merged_count, deleted_count, unchanged_count
    )


def _validate_decisions(decisions: Sequence[Decision]) -> list[Decision]:
    """Returns one decision per drawing, with its label stripped."""
    if len(decisions) > MAX_DECISIONS:
        raise LimitError(f"the request is over the limit of {MAX_DECISIONS:,} decisions: split it")
    decisions_by_number: dict[int, Decision] = {}
    for decision in decisions:
        try:
            if decision.action == "relabel":
                decision = replace(decision, label=datasets.parse_new_label(decision.label))
            elif decision.label:
                raise InputError(f"only relabel takes a label, and the action is {decision.action}")
            FindingKey.parse(decision.key)
            if decisions_by_number.setdefault(decision.number, decision) != decision:
                raise InputError("it has two different decisions")
        except InputError as error:
            raise InputError(f"drawing {decision.number}: {error}") from None
    return list(decisions_by_number.values())


def _match_numbers(dataset_id: int, numbers: Collection[int]) -> ColumnElement[bool]:
    return and_(drawings.c.dataset == dataset_id, drawings.c.number.in_(numbers))


def _is_pending(name: str, decision: Decision, rows: Mapping[int, Sequence[Any]]) -> bool:
    """Checks the decision's key. False if the drawing is deleted, or already has the new label."""
    number, row, key = decision.number, rows.get(decision.number), FindingKey.parse(decision.key)
    _, digest, label, kept_label, kept_duplicate = row or (number, b"", "", None, None)
    current_key = FindingKey.from_drawing(
        name, number, digest, label, kept_label == label, bool(kept_duplicate)
    )
    if key.row_hash != current_key.row_hash:
        raise InputError(
            f"the key of drawing {number} is from another data set than {name!r}, or from another "
            "row; nothing was changed"
        )
    if row is None:
        return False
    if key.strokes_hash != current_key.strokes_hash:
        raise PreconditionError(
            f"drawing {number} has other strokes than the reviewed one, so the review is from "
            "another database; nothing was changed"
        )
    if label == decision.label:
        return False
    if key.label_hash != current_key.label_hash:
        original = rows.get(decision.duplicate_of)
        if decision.action == "delete" and original and original[2] == label:
            return True  # it was relabelled to its original's class, and is still a copy
        raise PreconditionError(
            f"drawing {number} has been relabelled {label!r} since the review; nothing was "
            "changed: remove that decision, or review again"
        )
    if key.kept_state != current_key.kept_state and decision.action != "keep":
        raise PreconditionError(
            f"drawing {number} has been kept since the review; nothing was changed: remove that "
            "decision, or review again with --include-kept"
        )
    return True


def _check_labels_exist(
    connection: Connection, dataset_id: int, relabels_by_label: Mapping[str, list[Decision]]
) -> None:
    """A new label is more often a typing error, or a spreadsheet's conversion, than a new class."""
    in_dataset = drawings.c.dataset == dataset_id
    for label, relabels in relabels_by_label.items():
        if not connection.scalar(select(exists().where(in_dataset, drawings.c.label == label))):
            labels = connection.scalars(select(drawings.c.label).where(in_dataset).distinct()).all()
            hint = "".join(
                f" (did you mean {match!r}?)" for match in get_close_matches(label, labels, 1)
            )
            raise InputError(
                f"drawing {relabels[0].number}: the data set has no label {label!r}{hint}; nothing "
                "was changed: correct it, or pass --new-labels (allow_new_labels)"
            )


def _check_originals_remain(
    connection: Connection, dataset_id: int, deletions: Sequence[Decision]
) -> None:
    copies = {decision.duplicate_of: decision for decision in deletions if decision.duplicate_of}
    query = select(drawings.c.number).where(_match_numbers(dataset_id, list(copies)))
    if missing := copies.keys() - set(connection.scalars(query)):
        decision = copies[min(missing)]
        raise PreconditionError(
            f"deleting drawing {decision.number} would leave neither it nor its duplicate "
            f"{decision.duplicate_of}; nothing was changed: keep one, or clear duplicate_of to "
            "delete both"
        )
