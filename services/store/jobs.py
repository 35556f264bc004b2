"""The training job queue: the operations of its clients. `leases` has those of its workers."""

from dataclasses import dataclass, fields
from typing import Any

import msgspec
from sqlalchemy import Connection, case, func, literal, select

from strokewise.services.errors import NotFoundError, OverloadError, PreconditionError
from strokewise.services.records import UNFINISHED_STATES, Job, JobState, StoredDrawing
from strokewise.services.store import datasets
from strokewise.services.store.database import Database
from strokewise.services.store.idempotency import IdempotencyKey, execute_once
from strokewise.services.store.schema import checkpoints, drawings, jobs, snapshots
from strokewise.training.recipe import Recipe

MAX_UNFINISHED_JOBS = 16
MAX_ADDED_LABELS = 2_000

_SELECT_JOBS = select(*(jobs.c[field.name] for field in fields(Job)))


@dataclass(frozen=True)
class JobSpec:
    """The parameters of a training job.

    Attributes:
        dataset: The name of the data set to train on.
        recipe: The training settings, or None to add the data set's classes to those of `init`.
        init: The version of the model to start from, or None to train from scratch.
        minutes: The time limit, or None to run the whole schedule.
    """

    dataset: str
    recipe: Recipe | None
    init: str | None
    minutes: float | None


def enqueue_job(database: Database, spec: JobSpec, idempotency_key: IdempotencyKey) -> int:
    """Snapshots the data set, queues a job once per `idempotency_key`, and returns its number.

    Raises:
        NotFoundError: The data set does not exist.
        OverloadError: `MAX_UNFINISHED_JOBS` jobs are unfinished.
        PreconditionError: There are too few or too many labels, or one has only held-out drawings.
    """

    def insert_job(connection: Connection) -> str:
        count_unfinished = select(func.count()).where(jobs.c.state.in_(UNFINISHED_STATES))
        if connection.execute(count_unfinished).scalar_one() >= MAX_UNFINISHED_JOBS:
            raise OverloadError(
                f"the queue is at its limit of {MAX_UNFINISHED_JOBS} jobs: cancel one, or wait"
            )
        in_dataset = drawings.c.dataset == datasets.get_dataset_id(
            connection, spec.dataset, lock=True
        )
        training_count = func.sum(case((drawings.c.held_out, 0), else_=1))
        by_label = select(drawings.c.label, func.count(), training_count).group_by(drawings.c.label)
        label_rows = connection.execute(by_label.where(in_dataset)).all()
        _check_labels(spec, {label: count for label, _, count in label_rows})
        insert = jobs.insert().values(
            **msgspec.to_builtins(spec), drawings=sum(count for _, count, _ in label_rows)
        )
        number = connection.execute(insert.returning(jobs.c.number)).scalar_one()
        snapshot_rows = select(literal(number), drawings.c.number, drawings.c.label).where(
            in_dataset
        )
        connection.execute(snapshots.insert().from_select(list(snapshots.c), snapshot_rows))
        return str(number)

    return int(execute_once(database, idempotency_key, insert_job))


def _check_labels(spec: JobSpec, training_counts: dict[str, int]) -> None:
    found = f"and {spec.dataset!r} has {len(training_counts):,}"
    if spec.recipe is None:
        if not 1 <= len(training_counts) <= MAX_ADDED_LABELS:
            raise PreconditionError(f"--add takes 1 to {MAX_ADDED_LABELS:,} labels, {found}")
    elif len(training_counts) < 2:
        raise PreconditionError(f"training needs at least 2 labels, {found}")
    if held_out_labels := sorted(label for label, count in training_counts.items() if not count):
        raise PreconditionError(
            f"every drawing of {', '.join(map(repr, held_out_labels[:10]))} is held out, which "
            "leaves none to train on: add more, by other writers if they name theirs"
        )


def get_job(database: Database, number: int) -> Job:
    """Returns the job `number`, or raises `NotFoundError`."""
    with database.open_connection() as connection:
        row = connection.execute(_SELECT_JOBS.where(jobs.c.number == number)).first()
    if row is None:
        raise NotFoundError(f"there is no job {number}: `strokewise jobs list` lists them")
    return Job(*row)


def list_jobs(database: Database, before: int, page_size: int) -> list[Job]:
    """Returns up to `page_size` jobs with numbers below `before`, newest first."""
    query = _SELECT_JOBS.where(jobs.c.number < before).order_by(jobs.c.number.desc())
    with database.open_connection() as connection:
        return [Job(*row) for row in connection.execute(query.limit(page_size))]


def count_by_state(database: Database) -> dict[JobState, int]:
    """Returns the job count of each state that has a job."""
    with database.open_connection() as connection:
        rows = connection.execute(select(jobs.c.state, func.count()).group_by(jobs.c.state))
        return dict(rows.all())


def cancel_job(database: Database, number: int) -> Job:
    """Cancels the job `number` unless it has finished, and returns it."""
    with database.begin_exclusive_transaction() as connection:
        finish_job(connection, number, "cancelled")
    return get_job(database, number)


def finish_job(connection: Connection, number: int, state: JobState, **outcome: Any) -> None:
    """Sets an unfinished job's final `state`, and deletes its snapshot and checkpoints.

    `outcome` gives other columns to set. `connection` must be in an exclusive transaction.
    """
    update = jobs.update().where(jobs.c.number == number, jobs.c.state.in_(UNFINISHED_STATES))
    connection.execute(update.values(state=state, **outcome))
    for table in (snapshots, checkpoints):
        connection.execute(table.delete().where(table.c.job == number))
    datasets.purge_deleted_drawings(connection)


def find_job_spec(database: Database, version: str) -> JobSpec | None:
    """Returns the parameters of the first job that produced the model `version`, if any did."""
    query = select(func.min(jobs.c.number)).where(jobs.c.model_version == version)
    with database.open_connection() as connection:
        number = connection.scalar(query)
    return None if number is None else get_job_spec(database, number)


def get_job_spec(database: Database, number: int) -> JobSpec:
    """Returns the parameters that the job `number` was queued with."""
    with database.open_connection() as connection:
        row = connection.execute(jobs.select().where(jobs.c.number == number)).one()
    return msgspec.convert(row, JobSpec, from_attributes=True)


def list_snapshot_drawings(database: Database, number: int, after: int) -> list[StoredDrawing]:
    """Returns the page of a job's snapshot that follows `after`, with the snapshot's labels."""
    columns = (column for column in drawings.c if column is not drawings.c.label)
    query = select(*columns, snapshots.c.label).where(
        snapshots.c.job == number, snapshots.c.drawing == drawings.c.number
    )
    with database.open_connection() as connection:
        return datasets.fetch_page(connection, query, snapshots.c.drawing, after)
