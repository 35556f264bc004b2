"""The training job queue: the operations of its workers.

A lease is a job's attempt number. Once the job is cancelled or taken over, the lease is stale, and
writes that use it have no effect.
"""

from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, select

from strokewise.models.model_file import ModelCard
from strokewise.services.records import UNFINISHED_STATES
from strokewise.services.store import models
from strokewise.services.store.database import Database
from strokewise.services.store.jobs import finish_job
from strokewise.services.store.schema import checkpoints, jobs
from strokewise.training.evaluation.metrics import AccuracyMetrics

MAX_CRASHES = 3


class JobStatus(NamedTuple):
    """An unfinished job's row at one moment. `beats` increments with each worker heartbeat."""

    number: int
    state: str
    attempts: int
    beats: int


class Lease(NamedTuple):
    """A worker's exclusive right to run a job, which is valid while `attempt` is the latest."""

    job: int
    attempt: int


def list_unfinished_jobs(database: Database) -> list[JobStatus]:
    """Returns the status of each queued or running job, oldest first."""
    query = select(*(jobs.c[name] for name in JobStatus._fields)).order_by(jobs.c.number)
    with database.open_connection() as connection:
        return [
            JobStatus(*row)
            for row in connection.execute(query.where(jobs.c.state.in_(UNFINISHED_STATES)))
        ]


def acquire_lease(database: Database, status: JobStatus) -> Lease | None:
    """Leases a queued job. Returns None if its row has changed since `status` was read."""
    lease = Lease(status.number, status.attempts + 1)
    values = {"state": "running", "attempts": lease.attempt, "stage": "starting"}
    update = jobs.update().where(_match_status(status)).values(values)
    with database.begin_exclusive_transaction() as connection:
        return lease if connection.execute(update).rowcount else None


def expire_lease(database: Database, status: JobStatus) -> None:
    """Counts a crash of a running job, unless it has sent a heartbeat since `status` was read."""
    with database.begin_exclusive_transaction() as connection:
        _requeue_or_fail(connection, _match_status(status), "its worker died")


def renew_lease(database: Database, lease: Lease, stage: str, progress: float) -> bool:
    """Records a heartbeat with `stage` and `progress`. Returns False if `lease` is stale."""
    update = jobs.update().where(_match_lease(lease))
    with database.begin_transaction() as connection:
        heartbeat = update.values(beats=jobs.c.beats + 1, stage=stage, progress=progress)
        return bool(connection.execute(heartbeat).rowcount)


def save_checkpoint(database: Database, lease: Lease, stage: str, content: bytes) -> None:
    """Replaces the job's checkpoint of `stage` with `content`."""
    with database.begin_transaction() as connection:
        if _lock_if_leased(connection, lease):
            key = {"job": lease.job, "stage": stage}
            connection.execute(checkpoints.delete().filter_by(**key))
            connection.execute(checkpoints.insert(), key | {"content": content})


def load_checkpoints(database: Database, job: int) -> dict[str, bytes]:
    """Returns the job's checkpoint files by stage."""
    with database.open_connection() as connection:
        rows = connection.execute(checkpoints.select().where(checkpoints.c.job == job))
        return {row.stage: row.content for row in rows}


def record_success(
    database: Database, lease: Lease, content: bytes, card: ModelCard, metrics: AccuracyMetrics
) -> None:
    """Stores the trained model file `content`, and marks the job as succeeded."""
    with database.begin_exclusive_transaction() as connection:
        if dataset := connection.scalar(select(jobs.c.dataset).where(_match_lease(lease))):
            models.add_model(connection, content, card, dataset, metrics)
            finish_job(
                connection, lease.job, "succeeded", model_version=card.version, stage="", progress=1
            )


def record_failure(database: Database, lease: Lease, reason: str) -> None:
    """Marks the job as failed with `reason`. It is not retried."""
    with database.begin_exclusive_transaction() as connection:
        if _lock_if_leased(connection, lease):
            finish_job(connection, lease.job, "failed", error=reason)


def record_crash(database: Database, lease: Lease, reason: str) -> None:
    """Requeues the job, or marks it as failed with `reason` at its `MAX_CRASHES`th crash."""
    with database.begin_exclusive_transaction() as connection:
        _requeue_or_fail(connection, _match_lease(lease), reason)


def release_lease(database: Database, lease: Lease) -> None:
    """Requeues the job without counting a crash."""
    with database.begin_exclusive_transaction() as connection:
        connection.execute(jobs.update().where(_match_lease(lease)).values(state="queued"))


def _requeue_or_fail(connection: Connection, condition: ColumnElement[bool], reason: str) -> None:
    """Counts a crash, and requeues the job unless that makes `MAX_CRASHES`."""
    update = jobs.update().where(condition).values(state="queued", crashes=jobs.c.crashes + 1)
    row = connection.execute(update.returning(jobs.c.number, jobs.c.crashes)).first()
    if row and row.crashes >= MAX_CRASHES:
        error = f"it crashed {MAX_CRASHES} times; the last time, {reason}"
        finish_job(connection, row.number, "failed", error=error)


def _match_status(status: JobStatus) -> ColumnElement[bool]:
    return and_(*(jobs.c[name] == value for name, value in status._asdict().items()))


def _match_lease(lease: Lease) -> ColumnElement[bool]:
    return and_(
        jobs.c.number == lease.job, jobs.c.attempts == lease.attempt, jobs.c.state == "running"
    )


def _lock_if_leased(connection: Connection, lease: Lease) -> bool:
    return (
        connection.scalar(select(jobs.c.number).where(_match_lease(lease)).with_for_update())
        is not None
    )
