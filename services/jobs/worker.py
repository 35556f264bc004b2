"""Runs queued training jobs one at a time, and requeues those whose worker has died.

Each attempt runs in a trainer subprocess, whose reports the worker copies into the database. The
trainer does not write there itself: it has a lower priority, so a lock that it held could block
ingestion.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from strokewise.common.extras import has_extra
from strokewise.inference.device import check_device
from strokewise.models.model_file import read_card
from strokewise.services import logs
from strokewise.services.errors import StoreError
from strokewise.services.jobs import trainer
from strokewise.services.jobs.directories import JobDirectories
from strokewise.services.jobs.trainer import ProgressReport
from strokewise.services.store import jobs, leases, models
from strokewise.services.store.database import Database
from strokewise.services.store.leases import JobStatus, Lease
from strokewise.services.store.migrate import migrate_database

HEARTBEAT_INTERVAL_SECONDS = 1.0
# A trainer that prints nothing for this long is starved or deadlocked. It is counted in heartbeats,
# so that neither a database outage nor a suspended machine counts.
STALL_TIMEOUT_SECONDS = 300.0
# Measured on the observing worker's clock, and only while it can write to the database. So clocks
# need not be synchronized, and an outage expires no live worker's lease.
LEASE_TIMEOUT_SECONDS = 15.0
LIVENESS_TIMEOUT_SECONDS = 120.0
STOP_TIMEOUT_SECONDS = 10.0


class JobAttempt:
    """One attempt at a job: supervises its trainer, and stores the reports and checkpoints.

    Args:
        database: The store.
        lease: The worker's lease on the job.
        directory: An empty working directory for the trainer.
        threads: The trainer's CPU thread count.
        device: The trainer's `--device`.
    """

    def __init__(
        self, database: Database, lease: Lease, directory: Path, threads: int, device: str
    ) -> None:
        self._database, self._lease, self._directory, self._threads = (
            database,
            lease,
            directory,
            threads,
        )
        self._report = ProgressReport("starting", jobs.get_job(database, lease.job).progress)
        self._device = device
        self._silent_beat_count = 0
        self._last_output_line = ""
        self._saved_mtimes: dict[Path, int] = {}  # of each checkpoint, when last saved

    def run(self, stop_event: threading.Event, on_heartbeat: Callable[[str | None], None]) -> None:
        """Returns when the job has finished or been requeued, or the lease is stale.

        Args:
            stop_event: When set, the trainer is killed and the job is requeued.
            on_heartbeat: Called after each heartbeat, with the database's error message or None.
        """
        self._restore_files()
        with self._start_trainer() as process:
            reader = threading.Thread(target=self._read_output, args=(process.stdout,), daemon=True)
            reader.start()
            try:
                while not stop_event.is_set():
                    reader.join(HEARTBEAT_INTERVAL_SECONDS)
                    try:
                        if not self._send_heartbeat(None if reader.is_alive() else process.wait()):
                            return
                        on_heartbeat(None)
                    # Training continues, and its result is stored later.
                    except StoreError as error:
                        on_heartbeat(str(error))
                        stop_event.wait(HEARTBEAT_INTERVAL_SECONDS)
            finally:
                process.kill()
                reader.join()
        self._save_checkpoints()
        leases.release_lease(self._database, self._lease)

    def _restore_files(self) -> None:
        if init := jobs.get_job_spec(self._database, self._lease.job).init:
            (self._directory / trainer.INIT_FILE_NAME).write_bytes(
                models.read_model_content(self._database, init)
            )
        for stage, content in leases.load_checkpoints(self._database, self._lease.job).items():
            path = self._directory / f"{stage}.checkpoint"
            path.write_bytes(content)
            self._saved_mtimes[path] = path.stat().st_mtime_ns

    def _start_trainer(self) -> "subprocess.Popen[bytes]":
        # -P keeps the working directory off the import path. The URL may hold a password, so it is
        # passed in the environment.
        command = [
            sys.executable,
            "-P",
            "-m",
            trainer.__name__,
            str(self._lease.job),
            str(self._directory),
            self._device,
        ]
        environment = os.environ | {
            trainer.DATABASE_VARIABLE: self._database.url.render_as_string(hide_password=False),
            "OMP_NUM_THREADS": str(self._threads),
        }
        return subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,  # the trainer exits on EOF, so also if this process is killed
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,  # only the worker receives a terminal's Ctrl-C
        )

    def _read_output(self, lines: Iterable[bytes]) -> None:
        for line in lines:
            self._silent_beat_count = 0
            if line.isspace():  # a heartbeat
                continue
            try:
                self._report = msgspec.json.decode(line, type=ProgressReport)
            except msgspec.DecodeError:
                self._last_output_line = line.decode(errors="replace").strip()
                logs.info("trainer output", job=self._lease.job, text=self._last_output_line)

    def _send_heartbeat(self, exit_status: int | None) -> bool:
        """Renews the lease and stores any outcome. Returns whether the attempt continues."""
        database, lease, report = self._database, self._lease, self._report
        if not leases.renew_lease(database, lease, report.stage, report.progress):
            logs.info("a job was cancelled or taken over", job=lease.job)
        elif exit_status is None:
            self._save_checkpoints()
            self._silent_beat_count += 1
            if self._silent_beat_count * HEARTBEAT_INTERVAL_SECONDS <= STALL_TIMEOUT_SECONDS:
                return True
            reason = f"its trainer made no progress for {STALL_TIMEOUT_SECONDS:g} seconds"
            leases.record_crash(database, lease, reason)
            logs.warning("a job's trainer stalled", job=lease.job, reason=reason)
        elif report.metrics is not None:
            path = self._directory / trainer.MODEL_FILE_NAME
            card = read_card(path)
            leases.record_success(database, lease, path.read_bytes(), card, report.metrics)
            logs.info("a job succeeded", job=lease.job, version=card.version)
        elif report.error is not None:
            leases.record_failure(database, lease, report.error)
            logs.warning("a job failed", job=lease.job, reason=report.error)
        else:
            cause = f"signal {-exit_status}" if exit_status < 0 else self._last_output_line
            with suppress(StoreError):
                self._save_checkpoints()
            leases.record_crash(database, lease, f"its trainer ended with {cause}")
            logs.warning("a job's trainer crashed", job=lease.job, reason=cause)
        return False

    def _save_checkpoints(self) -> None:
        for path in self._directory.glob("*.checkpoint"):
            if (mtime := path.stat().st_mtime_ns) != self._saved_mtimes.get(path):
                # A failed save is not retried until the next checkpoint.
                self._saved_mtimes[path] = mtime
                leases.save_checkpoint(self._database, self._lease, path.stem, path.read_bytes())


class Worker:
    """Polls the job queue, and runs one job at a time.

    Args:
        database: The store.
        data_dir: The directory whose `jobs` subdirectory takes the working files.
        threads: Each trainer's CPU thread count.
        device: Each trainer's `--device`.

    Attributes:
        stop_event: Set it to make `run` return.
        last_error: Why the worker cannot run jobs now, or None.

    Raises:
        DeviceError: `device` names a GPU that cannot be used.
    """

    def __init__(
        self, database: Database, data_dir: Path, threads: int, device: str = "auto"
    ) -> None:
        check_device(device)
        self.stop_event = threading.Event()
        self.last_error: str | None = "the database is being opened"
        self._database = database
        self._directories = JobDirectories(data_dir / "jobs")
        self._threads, self._device = threads, device
        self._first_seen_times: dict[JobStatus, float] = {}
        self._last_heartbeat_time = time.monotonic()

    def is_alive(self) -> bool:
        """Returns whether the loop has advanced within `LIVENESS_TIMEOUT_SECONDS`."""
        return time.monotonic() - self._last_heartbeat_time < LIVENESS_TIMEOUT_SECONDS

    def run(self) -> None:
        """Runs jobs until `stop_event` is set. A job in progress is then requeued."""
        is_migrated = False
        while not self.stop_event.is_set():
            try:
                if not is_migrated:
                    migrate_database(self._database)
                    is_migrated = True
                self._directories.remove_abandoned()
                lease = self._acquire_next_job()
                self._record_heartbeat(None)
                if lease:
                    self._run_job(lease)
                    continue
            except (StoreError, OSError) as error:
                self._first_seen_times = {}
                self._record_heartbeat(str(error))
            self.stop_event.wait(HEARTBEAT_INTERVAL_SECONDS)

    @contextmanager
    def run_in_background(self, after: threading.Event) -> Iterator[None]:
        """Calls `run` on a thread once `after` is set, and stops it when the block exits.

        Without the training extra it does nothing, as it would fail every job that it leased.
        """
        if not has_extra("training"):
            yield
            return

        def wait_and_run() -> None:
            after.wait()
            self.run()

        thread = threading.Thread(target=wait_and_run, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self.stop_event.set()
            thread.join(STOP_TIMEOUT_SECONDS if after.is_set() else 0)

    def _record_heartbeat(self, error_message: str | None) -> None:
        if error_message and error_message != self.last_error:
            logs.warning("the worker is waiting", reason=error_message)
        self.last_error, self._last_heartbeat_time = error_message, time.monotonic()

    def _acquire_next_job(self) -> Lease | None:
        """Leases the oldest queued job, unless an older job's lease has to be expired first."""
        now = time.monotonic()
        statuses = leases.list_unfinished_jobs(self._database)
        self._first_seen_times = {
            status: self._first_seen_times.get(status, now) for status in statuses
        }
        if any(
            now - first_seen_time > 3 * HEARTBEAT_INTERVAL_SECONDS
            for first_seen_time in self._first_seen_times.values()
        ):
            with self._database.begin_exclusive_transaction():
                pass
            # The lock wait may also have delayed other workers' heartbeats.
            if time.monotonic() - now > HEARTBEAT_INTERVAL_SECONDS:
                self._first_seen_times = dict.fromkeys(statuses, now)
        for status, first_seen_time in self._first_seen_times.items():
            if status.state == "running" and now - first_seen_time > LEASE_TIMEOUT_SECONDS:
                logs.warning("a job's lease expired", job=status.number)
                leases.expire_lease(self._database, status)
                return None
            if status.state == "queued" and (lease := leases.acquire_lease(self._database, status)):
                self._first_seen_times = {}
                return lease
        return None

    def _run_job(self, lease: Lease) -> None:
        logs.info("took a job", job=lease.job, attempt=lease.attempt)
        try:
            with self._directories.create() as directory:
                attempt = JobAttempt(self._database, lease, directory, self._threads, self._device)
                attempt.run(self.stop_event, self._record_heartbeat)
        except OSError as error:
            leases.record_failure(self._database, lease, f"its worker cannot write: {error}")
        except StoreError:
            raise
        except Exception as error:  # such as a job that a newer release has queued
            logs.exception("cannot run a job", job=lease.job)
            leases.record_crash(self._database, lease, str(error))
