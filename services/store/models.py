"""Queries on stored model files and their promotions."""

from dataclasses import fields

from sqlalchemy import Connection, exists, func, select

from strokewise.models.model_file import ModelCard
from strokewise.services.errors import NotFoundError
from strokewise.services.records import StoredModel
from strokewise.services.store.database import Database
from strokewise.services.store.schema import jobs, models, promotions
from strokewise.sketches.labels import check_text
from strokewise.training.evaluation.metrics import AccuracyMetrics

_SELECT_MODELS = select(*(models.c[field.name] for field in fields(StoredModel)))


def add_model(
    connection: Connection,
    content: bytes,
    card: ModelCard,
    dataset: str = "",
    metrics: AccuracyMetrics | None = None,
) -> None:
    """Stores the model file `content`, unless its version is already stored.

    Args:
        connection: A connection in an exclusive transaction.
        content: The model file.
        card: Its model card.
        dataset: The data set that a job trained it on, if any.
        metrics: Its accuracy on that data set's held-out drawings.
    """
    if connection.scalar(select(models.c.number).where(models.c.version == card.version)):
        return
    attributes = {"content": content, "version": card.version, "label_count": len(card.labels)}
    accuracy = _encode_metrics(dataset, metrics or AccuracyMetrics())
    connection.execute(models.insert(), attributes | accuracy)


def record_metrics(
    database: Database, version: str, dataset: str, metrics: AccuracyMetrics
) -> None:
    """Replaces the accuracy of the model `version`, unless a job produced and measured it."""
    is_from_job = exists().where(jobs.c.model_version == version)
    update = models.update().where(models.c.version == version, ~is_from_job)
    with database.begin_transaction() as connection:
        connection.execute(update.values(_encode_metrics(dataset, metrics)))


def _encode_metrics(dataset: str, metrics: AccuracyMetrics) -> dict[str, object]:
    return {
        "dataset": dataset,
        "held_out": metrics.count,
        "top1": metrics.top1,
        "top5": metrics.top5,
    }


def find_external_ancestor(database: Database, version: str) -> str:
    """Follows the jobs' `init` from `version`, and returns the first model that no job produced.

    Returns "" if the chain ends at a job that trained from scratch.
    """
    with database.open_connection() as connection:
        query = select(jobs.c.model_version, jobs.c.init).where(jobs.c.state == "succeeded")
        inits: dict[str, str | None] = dict(connection.execute(query).all())
    while version in inits:
        version = inits.pop(version) or ""
    return version


def get_model(database: Database, version: str) -> StoredModel:
    """Returns a stored model's metadata, or raises `NotFoundError`."""
    check_text("version", version)
    with database.open_connection() as connection:
        row = connection.execute(_SELECT_MODELS.where(models.c.version == version)).first()
    if row is None:
        raise NotFoundError(f"there is no model {version!r}: `strokewise models list` lists them")
    return StoredModel(*row)


def read_model_content(database: Database, version: str) -> bytes:
    """Returns a stored model's file, or raises `NotFoundError`."""
    get_model(database, version)
    with database.open_connection() as connection:
        query = select(models.c.content).where(models.c.version == version)
        content: bytes = connection.execute(query).scalar_one()
        return content


def list_models(database: Database, before: int, page_size: int) -> dict[int, StoredModel]:
    """Returns up to `page_size` models with numbers below `before`, by number, newest first."""
    query = _SELECT_MODELS.add_columns(models.c.number).where(models.c.number < before)
    with database.open_connection() as connection:
        rows = connection.execute(query.order_by(models.c.number.desc()).limit(page_size))
        return {row.number: StoredModel(*row[:-1]) for row in rows}


def get_promoted_versions(connection: Connection, line: str) -> list[str]:
    """Returns the top two versions of the promotion stack `line`, the live one first."""
    query = select(promotions.c.version).where(promotions.c.line == line)
    return list(connection.scalars(query.order_by(promotions.c.number.desc()).limit(2)))


def push_promotion(connection: Connection, line: str, version: str) -> None:
    """Pushes `version` onto the promotion stack `line`."""
    connection.execute(promotions.insert().values(line=line, version=version))


def pop_promotion(connection: Connection, line: str) -> None:
    """Removes the top of the promotion stack `line`."""
    last_number = select(func.max(promotions.c.number)).where(promotions.c.line == line)
    connection.execute(
        promotions.delete().where(promotions.c.number == connection.scalar(last_number))
    )
