from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from sqlalchemy import func, select

from strokewise import InputError, Sketch
from strokewise.models.model_file import read_card
from strokewise.services.errors import NotFoundError, OverloadError, PreconditionError
from strokewise.services.store import datasets, jobs, leases, models, schema
from strokewise.services.store.encoding import encode_row
from strokewise.services.store.idempotency import IdempotencyKey
from strokewise.training.evaluation.metrics import AccuracyMetrics
from strokewise.training.recipe import Recipe

JOB_SPEC = jobs.JobSpec("pets", Recipe(seed=7), None, 2.5)
NO_IDEMPOTENCY_KEY = IdempotencyKey("", b"")


def make_rows(numbers, label, writer=None):
    return [encode_row(Sketch([[(0, 0), (n, 1)]], label, writer=writer)) for n in numbers]


@pytest.fixture(autouse=True)
def add_pets(database):
    datasets.add_drawings(
        database, "pets", make_rows(range(10), "cat") + make_rows(range(10, 20), "dog")
    )


def count_rows(database, table):
    with database.open_connection() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def acquire_first_job(database):
    return leases.acquire_lease(database, leases.list_unfinished_jobs(database)[0])


def test_a_job_spec_round_trips(database):
    number = jobs.enqueue_job(database, JOB_SPEC, NO_IDEMPOTENCY_KEY)
    assert jobs.get_job_spec(database, number) == JOB_SPEC
    job = jobs.get_job(database, number)
    assert (job.state, job.drawings, job.create_time.utcoffset() is not None) == (
        "queued",
        20,
        True,
    )


def test_a_snapshot_is_immutable_and_deleted_drawings_are_purged_with_it(database):
    def read_snapshot():
        drawings = datasets.iterate_drawings(partial(jobs.list_snapshot_drawings, database, number))
        return [(drawing.sketch.label, drawing.sketch.points.tolist()) for drawing in drawings]

    number = jobs.enqueue_job(database, JOB_SPEC, NO_IDEMPOTENCY_KEY)
    before = read_snapshot()
    datasets.add_drawings(database, "pets", make_rows([99], "cow"))
    datasets.relabel_drawings(database, "pets", {"label": "cat"}, "lion")
    assert datasets.delete_drawings(database, "pets", {"label": "dog"}) == 10
    assert datasets.count_by_label(database, "pets") == {"lion": 10, "cow": 1}
    assert datasets.add_drawings(database, "pets", make_rows([10], "dog")) == 1
    datasets.delete_dataset(database, "pets")
    assert len(before) == 20
    assert read_snapshot() == before

    assert jobs.cancel_job(database, number).state == "cancelled"
    assert count_rows(database, schema.drawings) == count_rows(database, schema.snapshots) == 0


def test_enqueue_is_idempotent(database):
    enqueue = partial(jobs.enqueue_job, database, JOB_SPEC)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(enqueue, [IdempotencyKey("id", b"same")] * 4))) == 1
    with pytest.raises(InputError, match="a different request"):
        enqueue(IdempotencyKey("id", b"other"))
    assert enqueue(NO_IDEMPOTENCY_KEY) != enqueue(NO_IDEMPOTENCY_KEY)
    assert count_rows(database, schema.jobs) == 3


def test_an_untrainable_dataset_is_rejected_before_queueing(database):
    datasets.add_drawings(database, "one", make_rows(range(9), "cat"))
    with pytest.raises(PreconditionError, match="at least 2 labels"):
        jobs.enqueue_job(database, jobs.JobSpec("one", Recipe(), None, None), NO_IDEMPOTENCY_KEY)
    writer = next(w for w in map(str, range(99)) if make_rows([0], "cow", w)[0]["held_out"])
    datasets.add_drawings(database, "pets", make_rows(range(9), "cow", writer))
    with pytest.raises(PreconditionError, match="'cow' is held out"):
        jobs.enqueue_job(database, JOB_SPEC, NO_IDEMPOTENCY_KEY)
    with pytest.raises(NotFoundError):
        jobs.enqueue_job(database, jobs.JobSpec("none", Recipe(), None, None), NO_IDEMPOTENCY_KEY)


def test_the_queue_has_a_limit(database):
    numbers = [
        jobs.enqueue_job(database, JOB_SPEC, NO_IDEMPOTENCY_KEY)
        for _ in range(jobs.MAX_UNFINISHED_JOBS)
    ]
    with pytest.raises(OverloadError, match="limit"):
        jobs.enqueue_job(database, JOB_SPEC, NO_IDEMPOTENCY_KEY)
    jobs.cancel_job(database, numbers[3])
    assert jobs.enqueue_job(database, JOB_SPEC, NO_IDEMPOTENCY_KEY) > numbers[-1]


def test_exactly_one_concurrent_worker_acquires_the_lease(database):
    jobs.enqueue_job(database, JOB_SPEC, NO_IDEMPOTENCY_KEY)
    with ThreadPoolExecutor(6) as pool:
        results = list(
            pool.map(
                partial(leases.acquire_lease, database), leases.list_unfinished_jobs(database) * 6
            )
        )
    assert sum(lease is not None for lease in results) == 1


def test_a_renewed_lease_does_not_expire(database):
    jobs.enqueue_job(database, JOB_SPEC, NO_IDEMPOTENCY_KEY)
    lease = acquire_first_job(database)
    (status,) = leases.list_unfinished_jobs(database)
    assert leases.renew_lease(database, lease, "tcn", 0.7)
    leases.expire_lease(database, status)
    assert leases.renew_lease(database, lease, "tcn", 0.8)


def test_writes_with_a_stale_lease_have_no_effect(database):
    number, card = jobs.enqueue_job(database, JOB_SPEC, NO_IDEMPOTENCY_KEY), read_card()
    stale_lease = acquire_first_job(database)
    leases.save_checkpoint(database, stale_lease, "tcn", b"first")
    leases.expire_lease(database, leases.list_unfinished_jobs(database)[0])
    current_lease = acquire_first_job(database)

    assert not leases.renew_lease(database, stale_lease, "tcn", 0.9)
    leases.save_checkpoint(database, stale_lease, "tcn", b"late")
    leases.record_success(database, stale_lease, b"late", card, AccuracyMetrics())
    for end_attempt in (
        partial(leases.record_failure, reason=""),
        partial(leases.record_crash, reason=""),
        leases.release_lease,
    ):
        end_attempt(database, stale_lease)
    assert leases.load_checkpoints(database, number) == {"tcn": b"first"}
    assert jobs.get_job(database, number).state == "running"

    leases.record_success(database, current_lease, b"model", card, AccuracyMetrics(3, 0.5, 1.0))
    assert jobs.cancel_job(database, number).state == "succeeded"
    assert models.read_model_content(database, card.version) == b"model"
    assert models.get_model(database, card.version).top1 == 0.5
    assert count_rows(database, schema.checkpoints) == 0


def test_crashes_count_towards_failure_but_releases_do_not(database):
    number = jobs.enqueue_job(database, JOB_SPEC, NO_IDEMPOTENCY_KEY)
    for _ in range(5):
        leases.release_lease(database, acquire_first_job(database))
    for _ in range(leases.MAX_CRASHES):
        leases.record_crash(database, acquire_first_job(database), "it ran out of memory")
    job = jobs.get_job(database, number)
    assert (job.state, job.attempts) == ("failed", 8)
    assert "out of memory" in job.error
