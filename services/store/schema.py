"""The current table definitions. A change here needs a migration."""

from datetime import UTC, datetime

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

RowNumber = BigInteger().with_variant(Integer, "sqlite")  # SQLite autoincrements only INTEGER


class UtcDateTime(TypeDecorator[datetime]):
    """A UTC timestamp. Restores the time zone, which SQLite does not store."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or UTC)


def _get_utc_now() -> datetime:
    return datetime.now(UTC)


metadata = MetaData()

# The global lock, in one row. A transaction locks it before it changes jobs or the live model, or
# deletes drawings. `ballast` takes the test write of `Database.check_health`.
turns = Table(
    "turns",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("ballast", LargeBinary),
)

datasets = Table(
    "datasets",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    sqlite_autoincrement=True,
)

drawings = Table(
    "drawings",
    metadata,
    Column("number", RowNumber, primary_key=True),
    Column("dataset", Integer),  # NULL once deleted, while a snapshot still holds the drawing
    Column("label", Text, nullable=False),
    Column("digest", LargeBinary, nullable=False),  # of the strokes
    Column("held_out", Boolean, nullable=False),
    Column("id", Text),
    Column("writer", Text),
    Column("recognized", Boolean),
    Column("strokes", LargeBinary, nullable=False),
    Column("kept_label", Text),  # a review omits the drawing while this is its label
    Column("kept_duplicate", Boolean),  # if true, a review does not list it as a duplicate
    Index("drawings_once", "dataset", "label", "digest", unique=True),
    Index("drawings_in_order", "dataset", "number"),
    sqlite_autoincrement=True,
)

jobs = Table(
    "jobs",
    metadata,
    Column("number", RowNumber, primary_key=True),
    Column("dataset", Text, nullable=False),
    Column("recipe", JSON, nullable=False),
    Column("init", Text),
    Column("minutes", Double),
    Column("state", Text, nullable=False, default="queued", index=True),
    Column("drawings", BigInteger, nullable=False, default=0),
    Column("stage", Text, nullable=False, default=""),
    Column("progress", Double, nullable=False, default=0),
    Column("attempts", Integer, nullable=False, default=0),
    Column("crashes", Integer, nullable=False, default=0),
    Column("beats", BigInteger, nullable=False, default=0),  # the worker's heartbeat count
    Column("model_version", Text, nullable=False, default=""),
    Column("error", Text, nullable=False, default=""),
    Column("create_time", UtcDateTime, nullable=False, default=_get_utc_now),
    sqlite_autoincrement=True,
)

snapshots = Table(
    "snapshots",
    metadata,
    Column("job", RowNumber, ForeignKey(jobs.c.number), primary_key=True),
    Column("drawing", RowNumber, primary_key=True),
    Column("label", Text, nullable=False),
    Index("snapshots_by_drawing", "drawing"),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    Column("job", RowNumber, ForeignKey(jobs.c.number), primary_key=True),
    Column("stage", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

models = Table(
    "models",
    metadata,
    Column("number", RowNumber, primary_key=True),
    Column("version", Text, nullable=False, unique=True),
    Column("label_count", Integer, nullable=False),
    Column("dataset", Text, nullable=False),
    Column("held_out", BigInteger, nullable=False),
    Column("top1", Double),
    Column("top5", Double),
    Column("create_time", UtcDateTime, nullable=False, default=_get_utc_now),
    Column("content", LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)

# One stack per `line`, which is the version of the gateways' --model, or "" without one.
promotions = Table(
    "promotions",
    metadata,
    Column("number", RowNumber, primary_key=True),
    Column("line", Text, nullable=False),
    Column("version", Text, ForeignKey(models.c.version), nullable=False),
    sqlite_autoincrement=True,
)

requests = Table(
    "requests",
    metadata,
    Column("id", Text, primary_key=True),
    Column("digest", LargeBinary, nullable=False),
    Column("outcome", Text, nullable=False),
)
