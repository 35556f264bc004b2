"""The `strokewise migrate` command."""

from pathlib import Path

import click

from strokewise.cli import server_options


@click.command()
@server_options.database_option
@server_options.data_dir_option
@click.option(
    "--wait",
    type=click.FloatRange(0),
    default=0,
    metavar="SECONDS",
    help="Retry for this long while the database is unreachable.",
)
def migrate(database: str | None, data_dir: Path, wait: float) -> None:
    """Migrate the database's schema to this release. `serve` and `worker` also do so."""
    from strokewise.services.store.migrate import get_revision, migrate_database

    store = server_options.open_database(database, data_dir)
    migrate_database(store, wait)
    click.echo(f"{store.name} is at revision {get_revision(store)}")
