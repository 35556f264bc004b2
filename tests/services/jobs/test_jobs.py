"""Training jobs, with real workers and trainers that are killed."""

import os
import signal
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import psutil
import pytest
from click.testing import CliRunner

from strokewise import InputError, Recognizer
from strokewise.cli.main import main
from strokewise.common.errors import StrokewiseError
from strokewise.models.model_file import read_card
from strokewise.services.errors import NotFoundError
from strokewise.services.jobs import worker as worker_module
from strokewise.services.jobs.worker import JobAttempt, Worker
from strokewise.services.store import datasets, jobs
from strokewise.services.store.database import Database
from strokewise.services.store.encoding import encode_row
from strokewise.services.store.idempotency import IdempotencyKey
from strokewise.services.store.migrate import migrate_database
from strokewise.training.data.splits import is_for_calibration
from strokewise.training.few_shot_record import read_few_shot_record
from strokewise.training.recipe import Recipe
from strokewise.training.trainer import StepCounter
from tests.servers import STROKEWISE_COMMAND, TRAINING_SERVICE, has_exited, stop_process, wait_until
from tests.synthetic_data import LABELS, TINY_NETWORK, draw_sketch, draw_sketches, write_config


@pytest.fixture
def make_config(tmp_path):
    def make_text(**schedule):
        return write_config(
            tmp_path / "tiny.toml", network=TINY_NETWORK, schedule=schedule
        ).read_text()

    return make_text


def draw_arrows():
    rng = np.random.default_rng(0)
    return [draw_sketch(label, rng) for label in LABELS * 40]


def ingest_arrows(client):
    client.ingest("arrows", draw_arrows())


def find_trainer(process):
    children = psutil.Process(process.pid).children()
    return next((child for child in children if not has_exited(child)), None)


def wait_for_job(client, number, condition):
    for job in client.watch_job(number):
        if condition(job):
            return job
    pytest.fail(f"it ended as {job}")


@pytest.fixture(scope="module")
def server(start_gateway):
    with start_gateway() as gateway:
        ingest_arrows(gateway.client)
        yield gateway


def test_jobs_run_in_order_at_low_priority_and_can_be_cancelled(server, make_config):
    client = server.client
    first, second, third = (
        client.start_job("arrows", config=make_config(epochs=1e6)) for _ in range(3)
    )
    wait_for_job(client, first.number, lambda job: job.stage == "transformer")
    trainer = find_trainer(server.process)
    # Linux gives a thread 5 nice levels down a third of the weight, and SCHED_IDLE 0.3% of it.
    assert trainer.nice() == min(psutil.Process(server.process.pid).nice() + 5, 19)
    assert os.SCHED_IDLE not in {os.sched_getscheduler(thread.id) for thread in trainer.threads()}
    assert [job.state for job in client.jobs()][:3] == ["queued", "queued", "running"]

    assert (
        client.cancel_job(second.number).state
        == client.cancel_job(first.number).state
        == "cancelled"
    )
    wait_until(lambda: has_exited(trainer))
    wait_for_job(client, third.number, lambda job: job.state == "running")
    client.cancel_job(third.number)
    assert [job.attempts for job in client.jobs()][:3] == [1, 0, 1]
    wait_until(lambda: not list((server.log_path.parent / "data" / "jobs").glob("job-*")))


def test_adding_from_the_same_dataset_again_refits_from_the_original_base(server, tmp_path):
    client, base = server.client, read_card("small")

    def add_classes(init):
        *_, job = client.watch_job(client.start_job("growing", init, add=True).number)
        client.export_model(job.model_version, tmp_path / "model")
        return read_card(tmp_path / "model")

    client.ingest("growing", draw_sketches(["up"], 20, 0))
    first = add_classes("small")
    assert first.labels == (*base.labels, "up")
    client.ingest("growing", draw_sketches(["down"], 20, 1))
    second = add_classes(first.version)
    assert second.labels == (*base.labels, "down", "up")
    record = read_few_shot_record(second)
    training_count = sum(not drawing.held_out for drawing in client.drawings("growing"))
    assert (record.base, record.examples) == (base.version, training_count)

    # A job's model keeps the accuracy that the job measured.
    stored = list(client.models())
    comparison = client.compare_models(first.version, second.version, "arrows")
    assert comparison.second.external_ancestor == base.version
    assert list(client.models()) == stored


def test_a_failed_job_reports_its_error(server, make_config, tmp_path):
    make_config(rate=1e30)
    arguments = f"jobs start --dataset=arrows --wait --config={tmp_path}/tiny.toml"
    result = CliRunner().invoke(main, f"{arguments} --server={server.address}")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "failed: training diverged" in result.stderr


def test_a_job_whose_time_limit_leaves_no_training_fails(server, make_config):
    job = server.client.start_job("arrows", minutes=0.001, config=make_config())
    *_, job = server.client.watch_job(job.number)
    assert (job.state, job.model_version) == ("failed", "")
    assert "--minutes ran out after 1 of at least 10 steps" in job.error


def test_steps_of_an_earlier_attempt_count_towards_the_minimum(tmp_path):
    StepCounter(tmp_path, min_steps=2).record_step("tcn", is_last=False)
    resumed = StepCounter(tmp_path, min_steps=2)
    resumed.record_step("tcn", is_last=True)
    with pytest.raises(StrokewiseError, match="1 of at least 2"):
        resumed.record_step("transformer", is_last=True)


def run_job_in_process(directory, device="auto"):
    """Queues a job, and returns it once a worker in this process has ended it."""
    with closing(Database(None, directory)) as database:
        migrate_database(database)
        datasets.add_drawings(
            database, "arrows", list(map(encode_row, draw_sketches(LABELS, 5, 0)))
        )
        number = jobs.enqueue_job(
            database, jobs.JobSpec("arrows", Recipe(), None, None), IdempotencyKey("", b"")
        )
        migrated = threading.Event()
        migrated.set()
        with Worker(database, directory, 1, device).run_in_background(after=migrated):
            wait_until(lambda: jobs.get_job(database, number).is_finished)
        return jobs.get_job(database, number)


def test_a_trainer_uses_its_workers_device(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("strokewise.services.jobs.worker.check_device", lambda _: None)
    job = run_job_in_process(tmp_path, "cuda:1")
    assert (job.state, job.error.partition(": ")[0]) == ("failed", "cannot use device cuda:1")


def test_a_job_whose_trainer_gets_no_cpu_fails(tmp_path, monkeypatch):
    start_trainer = JobAttempt._start_trainer

    def start_suspended(self):
        process = start_trainer(self)
        process.send_signal(signal.SIGSTOP)
        return process

    monkeypatch.setattr(JobAttempt, "_start_trainer", start_suspended)
    monkeypatch.setattr(worker_module, "HEARTBEAT_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(worker_module, "STALL_TIMEOUT_SECONDS", 0.05)
    job = run_job_in_process(tmp_path)
    assert (job.state, job.attempts) == ("failed", 3)
    assert "no progress" in job.error


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"minutes": 0}, "over 0"),
        ({"minutes": float("nan")}, "over 0"),
        ({"config": "[schedule]\nepocs = 1"}, "epocs"),
        ({"config": "a = " + "[" * 50_000}, "config"),
        ({"config": "schedule.epochs = inf"}, "epochs"),
        ({"config": "#" * 70_000}, "limit"),
        ({"init": "shipped", "config": "[network]\nwidth = 64"}, "cannot change the architecture"),
        ({"init": "nothing"}, "no model"),
        ({"add": True, "minutes": 5}, "omit --config and --minutes"),
        ({"add": True, "config": "seed = 1"}, "omit --config and --minutes"),
    ],
)
def test_an_invalid_job_spec_is_rejected_before_queueing(server, options, reason):
    before = len(list(server.client.jobs()))
    with pytest.raises(InputError, match=reason):
        server.client.start_job("arrows", **options)
    assert len(list(server.client.jobs())) == before


def test_an_unknown_job_is_not_found(server):
    for call in (server.client.cancel_job, server.client.watch_job):
        with pytest.raises(NotFoundError, match="no job 999"):
            list(call(999))


@contextmanager
def run_worker(database, directory):
    """Runs a worker process that shares only `database` with the gateway."""
    directory.mkdir(exist_ok=True)
    command = [
        *STROKEWISE_COMMAND,
        "worker",
        f"--database={database}",
        f"--data-dir={directory}",
        "--threads=1",
    ]
    with (directory / "log").open("w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            process.data_directory = directory
            yield process
        finally:
            stop_process(process)
            print((directory / "log").read_text())


@pytest.mark.postgresql
def test_a_job_survives_failures_of_its_trainer_database_and_two_workers(
    start_gateway, postgresql, make_config, tmp_path
):
    database = postgresql.create_database()
    with ExitStack() as stack:
        gateway = stack.enter_context(start_gateway(f"--database={database}", "--no-worker"))
        client = gateway.client
        workers = [stack.enter_context(run_worker(database, tmp_path / name)) for name in "abc"]

        def wait_for_attempt(attempt):
            wait_for_job(client, number, lambda job: job.attempts == attempt)
            (worker,) = wait_until(
                lambda: [w for w in workers if w.poll() is None and find_trainer(w)]
            )
            return worker, find_trainer(worker)

        ingest_arrows(client)
        number = client.start_job("arrows", config=make_config(least_steps=200)).number
        client.delete_drawings("arrows", label="ring")  # too late to change the snapshot

        # The next worker restores the first stage's checkpoint from the database.
        worker, trainer = wait_for_attempt(1)
        pattern = "jobs/job-*/tcn"  # the second stage's log directory
        wait_until(lambda: list(worker.data_directory.glob(pattern)), timeout_seconds=600)
        trainer.kill()

        worker, trainer = wait_for_attempt(2)
        wait_for_job(client, number, lambda job: job.stage in ("starting", "tcn"))
        trainer.suspend()
        postgresql.stop()
        try:
            wait_until(lambda: gateway.get_health_status(TRAINING_SERVICE) == "NOT_SERVING")
        finally:
            postgresql.start()
        wait_until(lambda: gateway.get_health_status(TRAINING_SERVICE) == "SERVING")
        assert wait_for_attempt(2) == (worker, trainer)

        worker.terminate()
        assert (worker.wait(60), has_exited(trainer)) == (0, True)

        worker, trainer = wait_for_attempt(3)
        worker.kill()
        wait_until(lambda: has_exited(trainer))
        assert list(worker.data_directory.glob("jobs/job-*"))

        updates = list(client.watch_job(number))
        assert (updates[-1].state, updates[-1].attempts) == ("succeeded", 4)
        assert "transformer" not in {job.stage for job in updates}
        assert len({job.progress for job in updates}) > 2
        (model,) = client.models()
        client.export_model(model.version, tmp_path / "model")
        comparison = client.compare_models(model.version, model.version, "arrows")
        assert comparison.first.external_ancestor == ""

        stack.enter_context(run_worker(database, worker.data_directory))
        wait_until(lambda: not list(worker.data_directory.glob("jobs/job-*")))
    assert list(Recognizer.load(tmp_path / "model").labels) == LABELS
    assert (model.version, model.dataset) == (updates[-1].model_version, "arrows")
    assert 20 < model.held_out < 45
    held_out = [sketch for sketch in draw_arrows() if encode_row(sketch)["held_out"]]
    assert model.held_out == len(held_out)
    calibrated_count = read_card(tmp_path / "model").training["validation_drawings"]
    assert 0 < calibrated_count == sum(map(is_for_calibration, held_out)) < len(held_out)
    assert model.top1 > 0.9
