"""Idempotency keys, which make a retried request execute once."""

from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import Connection

from strokewise.common.errors import InputError
from strokewise.services.store.database import Database
from strokewise.services.store.schema import requests
from strokewise.sketches.labels import check_text


class IdempotencyKey(NamedTuple):
    """Identifies a request across its retries."""

    id: str  # if empty, the request executes every time
    digest: bytes  # of the request's content


def find_recorded_outcome(connection: Connection, key: IdempotencyKey) -> str | None:
    """Returns the outcome of an earlier request with this `key`, or None.

    Raises:
        InputError: `key.id` is invalid, or was used for a request with another digest.
    """
    check_text("request id", key.id)
    row = connection.execute(requests.select().where(requests.c.id == key.id)).first()
    if row and row.digest != key.digest:
        raise InputError(f"the request id {key.id!r} belongs to a different request")
    return row.outcome if row else None


def execute_once(
    database: Database, key: IdempotencyKey, action: Callable[[Connection], str]
) -> str:
    """Returns the recorded outcome for `key`, or runs `action` and records its outcome.

    The action and the record share one exclusive transaction.
    """
    with database.begin_exclusive_transaction() as connection:
        outcome = find_recorded_outcome(connection, key)
        if outcome is None:
            outcome = action(connection)
            if key.id:
                connection.execute(requests.insert().values(**key._asdict(), outcome=outcome))
        return outcome
