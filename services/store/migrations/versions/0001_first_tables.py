"""The initial schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

RowNumber = sa.BigInteger().with_variant(sa.Integer, "sqlite")
Timestamp = sa.DateTime(timezone=True)


def _make_required_columns(**column_types: Any) -> list[sa.Column[Any]]:
    return [
        sa.Column(name, column_type, nullable=False) for name, column_type in column_types.items()
    ]


def _create_numbered_table(name: str, *columns: sa.Column[Any]) -> None:
    number = sa.Column("number", RowNumber, primary_key=True)
    op.create_table(name, number, *columns, sqlite_autoincrement=True)


def _make_job_column() -> sa.Column[int]:
    return sa.Column("job", RowNumber, sa.ForeignKey("jobs.number"), primary_key=True)


def upgrade() -> None:
    """Creates the tables and the one row of `turns`."""
    turns = op.create_table(
        "turns",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("ballast", sa.LargeBinary),
    )
    op.bulk_insert(turns, [{"id": 1}])
    op.create_table(
        "datasets",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sqlite_autoincrement=True,
    )
    _create_numbered_table(
        "drawings",
        sa.Column("dataset", sa.Integer),
        *_make_required_columns(label=sa.Text, digest=sa.LargeBinary, held_out=sa.Boolean),
        sa.Column("id", sa.Text),
        sa.Column("writer", sa.Text),
        sa.Column("recognized", sa.Boolean),
        *_make_required_columns(strokes=sa.LargeBinary),
    )
    op.create_index("drawings_once", "drawings", ["dataset", "label", "digest"], unique=True)
    op.create_index("drawings_in_order", "drawings", ["dataset", "number"])
    _create_numbered_table(
        "jobs",
        *_make_required_columns(dataset=sa.Text, recipe=sa.JSON),
        sa.Column("init", sa.Text),
        sa.Column("minutes", sa.Double),
        *_make_required_columns(
            state=sa.Text, drawings=sa.BigInteger, stage=sa.Text, progress=sa.Double
        ),
        *_make_required_columns(attempts=sa.Integer, crashes=sa.Integer, beats=sa.BigInteger),
        *_make_required_columns(model_version=sa.Text, error=sa.Text, create_time=Timestamp),
    )
    op.create_index("ix_jobs_state", "jobs", ["state"])
    op.create_table(
        "snapshots",
        _make_job_column(),
        sa.Column("drawing", RowNumber, primary_key=True),
        *_make_required_columns(label=sa.Text),
    )
    op.create_index("snapshots_by_drawing", "snapshots", ["drawing"])
    op.create_table(
        "checkpoints",
        _make_job_column(),
        sa.Column("stage", sa.Text, primary_key=True),
        *_make_required_columns(content=sa.LargeBinary),
    )
    _create_numbered_table(
        "models",
        sa.Column("version", sa.Text, nullable=False, unique=True),
        *_make_required_columns(label_count=sa.Integer, dataset=sa.Text, held_out=sa.BigInteger),
        sa.Column("top1", sa.Double),
        sa.Column("top5", sa.Double),
        *_make_required_columns(create_time=Timestamp, content=sa.LargeBinary),
    )
    _create_numbered_table(
        "promotions",
        *_make_required_columns(line=sa.Text),
        sa.Column("version", sa.Text, sa.ForeignKey("models.version"), nullable=False),
    )
    op.create_table(
        "requests",
        sa.Column("id", sa.Text, primary_key=True),
        *_make_required_columns(digest=sa.LargeBinary, outcome=sa.Text),
    )
