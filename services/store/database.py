"""Database connections and transactions, and every difference between SQLite and PostgreSQL."""

import errno
import random
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, exc, make_url
from sqlalchemy.dialects import postgresql, sqlite

from strokewise.common.errors import InputError, require_extra
from strokewise.services.errors import DiskFullError, StoreError
from strokewise.services.store.schema import turns

MAX_CONNECTIONS = 12  # per process
LOCK_TIMEOUT_SECONDS = 30
LOCK_POLL_INTERVAL_SECONDS = 0.005
PROBE_BYTES = 1 << 20
ERASED_FLAG = "erased"  # `Connection.info` key: the transaction has erased drawings

_SQLITE_SETTINGS = (
    "PRAGMA journal_mode = WAL",
    "PRAGMA synchronous = FULL",  # in WAL mode, a lower level can lose a commit on power loss
    "PRAGMA fullfsync = ON",  # on macOS, a plain fsync leaves the data in the drive's cache
    "PRAGMA foreign_keys = ON",
    "PRAGMA secure_delete = ON",
    # Writes to the digest index are random. These let commits amortize the cost of its pages.
    "PRAGMA cache_size = -32768",  # kB
    "PRAGMA wal_autocheckpoint = 32768",  # pages, so 128 MB
    f"PRAGMA journal_size_limit = {192 << 20}",
)
_POSTGRESQL_SETTINGS = (
    "SET synchronous_commit = on",
    f"SET lock_timeout = '{LOCK_TIMEOUT_SECONDS}s'",
    "SET idle_in_transaction_session_timeout = '60s'",  # releases a frozen process's locks
)
# These detect an unreachable server in seconds, where TCP's defaults take 15 minutes.
_POSTGRESQL_TIMEOUTS = {"connect_timeout": 3, "keepalives_idle": 5, "tcp_user_timeout": 10_000}
_POSTGRESQL_DISK_FULL = "53100"


class Database:
    """A thread-safe connection pool. Failures raise `StoreError`, which quotes no stored value.

    Args:
        url: A PostgreSQL or SQLite URL, or None for `strokewise.db` in `data_dir`.
        data_dir: The server's data directory.

    Raises:
        InputError: `url` is malformed or names another kind of database.
    """

    def __init__(self, url: str | None, data_dir: Path) -> None:
        self._arguments = url, data_dir
        default_url = URL.create("sqlite", database=str(data_dir.absolute() / "strokewise.db"))
        self.url = _parse_url(url) if url else default_url
        self.name = self.url.set(query={}).render_as_string(hide_password=True)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.file = Path(str(self.url.database)) if self.is_sqlite else None
        self._engine = self._create_engine()
        self._write_failed = False
        self._write_mutex = threading.Lock()

    def __reduce__(self) -> tuple[type["Database"], tuple[str | None, Path]]:
        """A copy in another process has its own pool."""
        return Database, self._arguments

    @contextmanager
    def open_connection(self) -> Iterator[Connection]:
        """Yields a connection for reading."""
        with self._translate_errors(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def begin_transaction(self) -> Iterator[Connection]:
        """Begins a write transaction, which is durable once the block has exited."""
        try:
            with self._lock_writers(), self._translate_errors(), self._engine.begin() as connection:
                if self.is_sqlite:  # upgrading a read to a write would ignore the busy timeout
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
        except StoreError:
            self._write_failed = True
            raise

    @contextmanager
    def begin_exclusive_transaction(self) -> Iterator[Connection]:
        """Begins a write transaction that holds the global row lock in `turns`.

        Exclusive transactions are therefore serialized across all processes.
        """
        with self.begin_transaction() as connection:
            connection.execute(turns.select().with_for_update())
            yield connection
            erased = connection.info.pop(ERASED_FLAG, False)
        if erased and self.is_sqlite:  # the erased rows would otherwise remain in the WAL
            with suppress(StoreError), self._lock_writers(), self.open_connection() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def check_health(self) -> None:
        """Raises `StoreError` unless reads work and, after a failed write, writes work again."""
        if self._write_failed:
            with self.begin_transaction() as connection:
                for ballast in (random.randbytes(PROBE_BYTES), None):
                    connection.execute(turns.update().values(ballast=ballast))
            self._write_failed = False
        with self.open_connection() as connection:
            connection.execute(turns.select()).all()

    def insert_ignoring_duplicates(
        self, connection: Connection, table: Table, rows: Sequence[dict[str, Any]]
    ) -> int:
        """Inserts the `rows` that violate no unique index, and returns their count.

        The values bypass SQLAlchemy's type conversion, so the driver must support their types.
        """
        insert = sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)
        statement = insert.on_conflict_do_nothing().inline()
        compiled = statement.compile(connection, column_keys=list(rows[0]))
        return connection.exec_driver_sql(str(compiled), rows).rowcount

    def close(self) -> None:
        """Closes the pooled connections."""
        self._engine.dispose()

    @contextmanager
    def _lock_writers(self) -> Iterator[None]:
        """For SQLite, excludes the commits and checkpoints of all other threads and processes.

        Before 3.51.3, a commit that resets the WAL while another connection starts a checkpoint can
        corrupt the database (sqlite.org/wal.html#walresetbug). SQLite's own write lock is not held
        during an automatic checkpoint. This lock is taken with every version, because processes
        that share the file may link different ones.
        """
        with ExitStack() as locks:
            if self.file is not None:
                timeout_error = StoreError(
                    f"the database stayed locked for {LOCK_TIMEOUT_SECONDS} seconds"
                )
                # Threads queue on the mutex, so only one per process polls the file.
                if not self._write_mutex.acquire(timeout=LOCK_TIMEOUT_SECONDS):
                    raise timeout_error
                locks.callback(self._write_mutex.release)
                path = f"{self.file.resolve()}-lock"
                try:
                    mode = self.file.stat().st_mode & 0o666 if self.file.exists() else 0o600
                    lock = FileLock(path, LOCK_TIMEOUT_SECONDS, mode)
                    locks.enter_context(lock.acquire(poll_interval=LOCK_POLL_INTERVAL_SECONDS))
                except Timeout:
                    raise timeout_error from None
                except OSError as error:
                    error_type = (
                        DiskFullError if error.errno in (errno.ENOSPC, errno.EDQUOT) else StoreError
                    )
                    raise error_type(f"cannot lock {path}: {error.strerror}") from None
            yield

    def _create_engine(self) -> Engine:
        connect_arguments: dict[str, Any] = {
            "timeout": LOCK_TIMEOUT_SECONDS,
            "isolation_level": None,
        }
        if not self.is_sqlite:
            connect_arguments = _POSTGRESQL_TIMEOUTS | dict(self.url.query)
        with require_extra("postgres", "PostgreSQL"):
            engine = create_engine(
                self.url,
                connect_args=connect_arguments,
                pool_size=MAX_CONNECTIONS,
                max_overflow=0,
                pool_use_lifo=True,
                pool_pre_ping=not self.is_sqlite,
                hide_parameters=True,
                paramstyle="named" if self.is_sqlite else None,
            )

        @event.listens_for(engine, "connect")
        def configure_connection(connection: Any, _: object) -> None:
            for setting in _SQLITE_SETTINGS if self.is_sqlite else _POSTGRESQL_SETTINGS:
                connection.execute(setting)
            connection.commit()

        return engine

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (exc.DBAPIError, exc.TimeoutError) as error:
            cause = getattr(error, "orig", error)
            is_full = getattr(cause, "sqlstate", None) == _POSTGRESQL_DISK_FULL or getattr(
                cause, "sqlite_errorcode", None
            ) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
            if is_full:
                raise DiskFullError("the database's disk is full") from None
            reason = str(cause).partition("\n")[0]  # later lines can quote a row
            raise StoreError(f"database error: {reason}") from None


def _parse_url(text: str) -> URL:
    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        url = None
    if (
        url and url.username and "@" in f"{url.host}{url.database}"
    ):  # the host would include part of the password, and errors show the host
        raise InputError("in --database, write a password's @ as %40, or give it in PGPASSWORD")
    if url and url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url and url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise InputError("--database takes postgresql://USER:PASSWORD@HOST:PORT/NAME or sqlite:///FILE")
