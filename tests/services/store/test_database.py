"""SQLite's durability settings, and the lock that keeps checkpoints apart from writers."""

import shutil
from contextlib import closing

import pytest
from sqlalchemy import event

from strokewise import Sketch
from strokewise.common.files import write_atomically
from strokewise.services.errors import StoreError
from strokewise.services.store import database as database_module
from strokewise.services.store import datasets
from strokewise.services.store.database import Database
from strokewise.services.store.encoding import encode_row
from strokewise.services.store.migrate import migrate_database


@pytest.fixture
def database(tmp_path):
    with closing(Database(None, tmp_path)) as database:
        migrate_database(database)
        yield database


@pytest.fixture
def try_write(database, tmp_path, monkeypatch):
    """Returns whether another `Database`, which opens the file through a symlink, can write."""
    monkeypatch.setattr(database_module, "LOCK_TIMEOUT_SECONDS", 0.05)
    (tmp_path / "link.db").symlink_to(database.file)

    def attempt_write():
        try:
            with other.begin_transaction():
                return True
        except StoreError as error:
            if "locked" not in str(error):
                raise
            return False

    with closing(Database(f"sqlite:///{tmp_path}/link.db", tmp_path)) as other:
        yield attempt_write


def add_drawing(database):
    datasets.add_drawings(database, "pets", [encode_row(Sketch([[(0, 0), (1, 1)]], "cat"))])


def test_commits_use_fullfsync(database):
    with database.open_connection() as connection:
        assert connection.exec_driver_sql("PRAGMA fullfsync").scalar() == 1


def test_a_replaced_file_uses_fullfsync_on_macos(tmp_path, monkeypatch):
    commands = []
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "darwin")
        patch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
        patch.setattr("fcntl.fcntl", lambda _, command: commands.append(command))
        with write_atomically(tmp_path / "file") as file:
            file.write(b"content")
    assert commands == [51]


def test_no_writer_starts_until_a_commit_has_returned(database, try_write, monkeypatch):
    """SQLite runs its automatic checkpoint inside COMMIT, after releasing its own write lock."""
    outcomes = []

    def commit_then_try_write(connection):
        connection.commit()
        outcomes.append(try_write())

    monkeypatch.setattr(database._engine.dialect, "do_commit", commit_then_try_write)
    add_drawing(database)
    assert outcomes == [False]
    assert try_write()


def test_no_writer_starts_during_the_checkpoint_after_a_deletion(database, try_write):
    outcomes = []

    @event.listens_for(database._engine, "before_cursor_execute")
    def try_write_at_checkpoint(connection, cursor, statement, *_):
        if "wal_checkpoint" in statement:
            outcomes.append(try_write())

    add_drawing(database)
    datasets.delete_dataset(database, "pets")
    assert outcomes == [False]
    assert try_write()


def test_a_lock_file_that_cannot_be_opened_is_a_store_error(database, tmp_path):
    shutil.rmtree(tmp_path)
    tmp_path.touch()
    with pytest.raises(StoreError, match="cannot lock"):
        add_drawing(database)
    tmp_path.unlink()
