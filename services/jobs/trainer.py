"""The subprocess of one job: `python -m strokewise.services.jobs.trainer JOB DIR DEVICE`.

It reads the job's snapshot, writes its files to DIR, and prints one JSON `ProgressReport` per line.
An empty line is a heartbeat, which shows that the process is getting CPU time.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
from tenacity import Retrying, retry_if_exception_type, wait_fixed

from strokewise.common.errors import StrokewiseError
from strokewise.services.errors import StoreError
from strokewise.sketches.sketch import Sketch
from strokewise.training.evaluation.metrics import AccuracyMetrics, measure_held_out_accuracy

DATABASE_VARIABLE = "STROKEWISE_DATABASE"
INIT_FILE_NAME = "init.safetensors"
MODEL_FILE_NAME = "trained.safetensors"
RETRY_INTERVAL_SECONDS = 1.0
# On Linux, this is a third of a gateway thread's scheduler weight: a quarter of a shared core.
# A higher value, or SCHED_IDLE, lets a busy gateway starve the job.
NICE_INCREMENT = 5
HEARTBEAT_CPU_SECONDS = 1.0


class ProgressReport(msgspec.Struct, frozen=True):
    """One line of the trainer's output: the current stage, and the progress from 0 to 1."""

    stage: str
    progress: float
    # The final report sets exactly one of these.
    metrics: AccuracyMetrics | None = None
    error: str | None = None


def _run_job(job_number: int, directory: Path, device: str) -> AccuracyMetrics:
    start_time = time.monotonic()
    # Imported here, so that it happens at low priority.
    from strokewise.services.store import datasets, jobs
    from strokewise.services.store.database import Database

    database = Database(os.environ[DATABASE_VARIABLE], directory)
    spec = _read_with_retry(lambda: jobs.get_job_spec(database, job_number))

    def read_snapshot() -> Iterator[tuple[Sketch, bool]]:
        snapshot = datasets.iterate_drawings(
            lambda after: _read_with_retry(
                lambda: jobs.list_snapshot_drawings(database, job_number, after)
            )
        )
        return ((drawing.sketch, drawing.held_out) for drawing in snapshot)

    init_path, model_path = directory / INIT_FILE_NAME, directory / MODEL_FILE_NAME
    if spec.recipe is None:
        from strokewise.training.few_shot_job import add_classes

        _send_report(ProgressReport("fitting", 0))
        add_classes(
            lambda: (sketch for sketch, is_held_out in read_snapshot() if not is_held_out),
            init_path,
            model_path,
        )
        _send_report(ProgressReport("measuring", 1))
        return measure_held_out_accuracy(model_path, read_snapshot(), device)

    from strokewise.training.trainer import run_training_job

    return run_training_job(
        read_snapshot,
        model_path,
        spec.recipe,
        init_path if spec.init else None,
        spec.minutes,
        start_time,
        lambda stage, progress: _send_report(ProgressReport(stage, progress)),
        device,
    )


def _read_with_retry[Result](read: Callable[[], Result]) -> Result:
    """Calls `read` until the database is available. The worker kills a job that must stop."""
    retrying = Retrying(
        retry=retry_if_exception_type(StoreError), wait=wait_fixed(RETRY_INTERVAL_SECONDS)
    )
    return retrying(read)


def _send_report(report: ProgressReport) -> None:
    os.write(1, msgspec.json.encode(report) + b"\n")


def _exit_when_stdin_closes() -> None:
    os.read(0, 1)
    os._exit(1)


def _send_heartbeats() -> None:
    last_cpu_seconds = time.process_time()
    while True:
        time.sleep(HEARTBEAT_CPU_SECONDS)
        if time.process_time() - last_cpu_seconds >= HEARTBEAT_CPU_SECONDS:
            last_cpu_seconds = time.process_time()
            os.write(1, b"\n")


def _lower_priority() -> None:
    if sys.platform != "win32":
        os.nice(NICE_INCREMENT)


if __name__ == "__main__":
    _lower_priority()
    for target in (_exit_when_stdin_closes, _send_heartbeats):
        threading.Thread(target=target, daemon=True).start()
    try:
        _send_report(
            ProgressReport(
                "", 1, metrics=_run_job(int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
            )
        )
    except (StrokewiseError, OSError) as error:
        _send_report(ProgressReport("", 0, error=str(error)))
