"""Upgrades a database's schema to this release."""

import os
from pathlib import Path

from sqlalchemy import Connection, func, inspect, select, text
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from strokewise.common.errors import StrokewiseError
from strokewise.services.errors import StoreError
from strokewise.services.store.database import Database

MIGRATIONS_DIRECTORY = Path(__file__).with_name("migrations")
REVISIONS = sorted(
    path.name.split("_")[0] for path in MIGRATIONS_DIRECTORY.glob("versions/[0-9]*.py")
)
RETRY_INTERVAL_SECONDS = 0.5
VERSION_TABLE = "strokewise_version"  # not the default, which another program may be using
_ADVISORY_LOCK_KEY = int.from_bytes(b"strokewi")  # unlikely to collide with another program's


def migrate_database(database: Database, timeout_seconds: float = 0) -> None:
    """Applies the pending migrations in one transaction. Concurrent calls are safe.

    Raises:
        StoreError: The database still fails after `timeout_seconds` of retries.
        StrokewiseError: Its schema is from a newer release.
    """
    retrying = Retrying(
        retry=retry_if_exception_type(StoreError),
        stop=stop_after_delay(timeout_seconds),
        wait=wait_fixed(RETRY_INTERVAL_SECONDS),
        reraise=True,
    )
    retrying(_upgrade_schema, database)


def _upgrade_schema(database: Database) -> None:
    if database.file and not database.file.exists():
        os.close(os.open(database.file, os.O_CREAT, 0o600))  # SQLite's default is world-readable
    if get_revision(database) == REVISIONS[-1]:
        return
    from alembic import command
    from alembic.config import Config

    with database.begin_transaction() as connection:
        if not database.is_sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK_KEY)))
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
        command.upgrade(config, "head")


def get_revision(database: Database) -> str | None:
    """Returns the schema revision, or None for a database without tables.

    Raises:
        StrokewiseError: The revision is from a newer release.
    """
    with database.open_connection() as connection:
        revision = _read_version_table(connection)
    if revision not in (None, *REVISIONS):
        raise StrokewiseError(
            f"{database.name} has tables of revision {revision}, which need a newer strokewise"
        )
    return revision


def _read_version_table(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    revision: str | None = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    return revision
