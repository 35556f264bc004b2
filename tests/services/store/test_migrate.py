import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from click.testing import CliRunner
from sqlalchemy import text

from strokewise import InputError, Sketch, StrokewiseError
from strokewise.cli.main import main
from strokewise.services.errors import StoreError
from strokewise.services.network import find_free_port
from strokewise.services.store.database import Database
from strokewise.services.store.encoding import decode_strokes, encode_row
from strokewise.services.store.migrate import (
    REVISIONS,
    VERSION_TABLE,
    get_revision,
    migrate_database,
)
from strokewise.services.store.schema import metadata
from tests.servers import STROKEWISE_COMMAND


def test_the_migrations_match_the_schema(database):
    with database.open_connection() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []


def test_concurrent_migrations_succeed(empty_database, tmp_path):
    url = empty_database.url.render_as_string(hide_password=False)
    command = [*STROKEWISE_COMMAND, "migrate", f"--database={url}", f"--data-dir={tmp_path}"]
    assert get_revision(empty_database) is None
    with ThreadPoolExecutor() as pool:
        outputs = set(pool.map(subprocess.check_output, [command] * 3))
    assert outputs == {f"{empty_database.name} is at revision {REVISIONS[-1]}\n".encode()}


def test_a_newer_releases_tables_are_refused(database):
    with database.begin_transaction() as connection:
        connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
    with pytest.raises(StrokewiseError, match="need a newer strokewise"):
        migrate_database(database)


def test_the_row_encoding_is_stable():
    row = encode_row(Sketch([[(1, 2), (3, -0.0)], [(0.5, 4)]], "cat"))
    stored = bytes.fromhex(
        "03000000 00000000 02000000 03000000 000000000000f03f 0000000000000040"
        "0000000000000840 0000000000000000 000000000000e03f 0000000000001040"
    )
    assert (row["strokes"], row["digest"].hex()) == (stored, "afe0b2d86f928521600b2417d5c74985")
    assert [stroke.tolist() for stroke in decode_strokes(stored).strokes] == [
        [[1, 2], [3, 0]],
        [[0.5, 4]],
    ]
    writers = [f"w{number}" for number in range(20)]
    held_out = [
        writer
        for writer in writers
        if encode_row(Sketch([[(0, 0)]], "cat", writer=writer))["held_out"]
    ]
    assert held_out == ["w2"]


@pytest.mark.parametrize(
    "url", ["mysql://a:secret@b/c", "secret", "sqlite://", "postgresql://a:secret@b:x/c"]
)
def test_a_bad_url_is_refused_without_being_shown(url, tmp_path):
    with pytest.raises(InputError, match="--database takes") as error:
        Database(url, tmp_path)
    assert "secret" not in str(error.value)


def test_a_password_that_would_be_taken_for_a_host_is_refused(tmp_path):
    with pytest.raises(InputError, match="%40"):
        Database("postgresql://user:se@cret@127.0.0.1/name", tmp_path)


def test_an_unreachable_server_gives_a_one_line_error_without_the_password(tmp_path):
    url = f"postgres://user:secret@127.0.0.1:{find_free_port()}/name"
    result = CliRunner().invoke(
        main, ["migrate", f"--database={url}", f"--data-dir={tmp_path}", "--wait=0.6"]
    )
    (line,) = result.stderr.splitlines()
    assert result.exit_code == 1
    assert "refused" in line
    assert "secret" not in line


def test_only_its_owner_can_read_a_new_sqlite_file(tmp_path):
    with closing(Database(None, tmp_path)) as database:
        migrate_database(database)
        assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}


def test_a_file_that_is_not_a_database_is_not_modified(tmp_path):
    (tmp_path / "strokewise.db").write_text("my notes" * 100)
    with (
        closing(Database(None, tmp_path)) as database,
        pytest.raises(StoreError, match="not a database"),
    ):
        migrate_database(database)
    assert (tmp_path / "strokewise.db").read_text() == "my notes" * 100
