"""`serve --workers N`: runs N gateway processes on the same ports, and replaces those that fail.

The kernel spreads gRPC connections over the workers' SO_REUSEPORT sockets, and the workers accept
HTTP connections on one inherited socket. This process serves the probes and the metrics.
"""

import multiprocessing
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from strokewise.common.cpu import count_usable_cores
from strokewise.common.errors import InputError, ServiceError, StrokewiseError
from strokewise.services import logs, metrics
from strokewise.services.gateway.server import (
    DRAIN_TIMEOUT_SECONDS,
    LIVENESS_TIMEOUT_SECONDS,
    GatewayConfig,
    run_gateway,
)
from strokewise.services.gateway.worker_link import WorkerLink, WorkerReport
from strokewise.services.gateway.worker_metrics import WorkerMetrics
from strokewise.services.network import format_address, reserve_shared_port
from strokewise.services.probes import serve_probes
from strokewise.services.shared_state import SharedState, attach_worker
from strokewise.services.web.server import get_page_url, open_web_listener

POLL_INTERVAL_SECONDS = 0.1
RESTART_INTERVAL_SECONDS = 2.0  # between starts of one worker, so that a crash loop stays cheap
# A worker that sends no report for this long is killed. It is counted in polls, so that a
# suspended gateway loses no worker.
STALL_TIMEOUT_SECONDS = 60.0
START_TIMEOUT_SECONDS = 300.0  # until its first report
EXIT_TIMEOUT_SECONDS = DRAIN_TIMEOUT_SECONDS + 12  # and the time to requeue a job

_CONTEXT = multiprocessing.get_context("spawn")  # gRPC's threads do not survive a fork


def run_workers(
    config: GatewayConfig,
    worker_count: int,
    log_format: str,
    on_ready: Callable[[str, str | None], None],
) -> None:
    """Does what `run_gateway` does with `worker_count` processes, and raises its errors.

    `on_ready` is called once all of them can answer.
    """
    if sys.platform != "linux":  # elsewhere, SO_REUSEPORT gives every connection to one socket
        raise InputError(f"--workers {worker_count} needs Linux: run several gateways instead")
    listener = config.listener
    listener.check_security(config.authenticator.has_tokens)
    os.environ["PYTHONSAFEPATH"] = "1"  # or a new worker could import from the working directory
    with ExitStack() as stack:
        port = stack.enter_context(reserve_shared_port(listener.port, listener.host))
        web_listener, page_url = None, None
        if config.web:
            web_listener = stack.enter_context(open_web_listener(config.web, listener.host))
            page_url = get_page_url(listener.host, web_listener, bool(listener.tls_cert))
        supervisor = _Supervisor(
            _make_worker_configs(config, port, worker_count),
            web_listener,
            config.metrics_port is not None,
            log_format,
        )
        if config.metrics_port is not None:
            metrics.start_metrics_server(listener.host, config.metrics_port, supervisor.metrics)
        stack.enter_context(
            serve_probes(
                listener.host, config.health_port, supervisor.is_ready, supervisor.is_alive
            )
        )
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, lambda *_: supervisor.request_stop())
        with closing(supervisor):
            supervisor.run(lambda: on_ready(format_address(listener.host, port), page_url))


def _make_worker_configs(config: GatewayConfig, port: int, count: int) -> list[GatewayConfig]:
    """Divides the engine's threads among the workers. Only the first runs training jobs."""
    thread_count = config.backend.threads or count_usable_cores()
    return [
        replace(
            config,
            listener=replace(config.listener, port=port),
            backend=replace(config.backend, threads=max(1, (thread_count + index) // count)),
            is_first_process=index == 0,
            health_port=None,
            metrics_port=None,
        )
        for index in range(count)
    ]


@dataclass
class _Worker:
    process: BaseProcess
    connection: Connection
    is_ready: bool = False
    silent_poll_count: int = 0
    timeout_seconds: float = START_TIMEOUT_SECONDS
    error: Exception | None = None


class _Supervisor:
    """Keeps one worker running for each of `configs`. The probes may call it from any thread."""

    def __init__(
        self,
        configs: list[GatewayConfig],
        web_listener: socket.socket | None,
        has_metrics: bool,
        log_format: str,
    ) -> None:
        self.metrics = WorkerMetrics()
        self._configs, self._web_listener = configs, web_listener
        self._has_metrics, self._log_format = has_metrics, log_format
        self._state = SharedState(len(configs))
        self._workers: list[_Worker | None] = [None] * len(configs)
        self._next_start_times = [0.0] * len(configs)
        self._last_poll_time = time.monotonic()
        self._has_been_ready = self._is_stopping = False

    def is_ready(self) -> bool:
        """Returns whether the port is served. A worker's report covers all that listen on it."""
        return not self._is_stopping and any(worker and worker.is_ready for worker in self._workers)

    def is_alive(self) -> bool:
        """Returns whether failed workers are still being replaced, or the gateway is draining."""
        is_polling = time.monotonic() - self._last_poll_time < LIVENESS_TIMEOUT_SECONDS
        return is_polling or self._is_stopping

    def request_stop(self) -> None:
        """Makes `run` return."""
        self._is_stopping = True

    def run(self, on_ready: Callable[[], None]) -> None:
        """Supervises until `request_stop`. Raises the error of a worker that fails at startup."""
        while not self._is_stopping:
            for index, worker in enumerate(self._workers):
                if worker:
                    self._poll_worker(index, worker)
                elif time.monotonic() >= self._next_start_times[index]:
                    self._start_worker(index)
            if not self._has_been_ready and all(w and w.is_ready for w in self._workers):
                self._has_been_ready = True
                on_ready()
            self._last_poll_time = time.monotonic()
            time.sleep(POLL_INTERVAL_SECONDS)

    def close(self) -> None:
        """Drains the workers, and kills those that have not exited in `EXIT_TIMEOUT_SECONDS`."""
        self._is_stopping = True
        if self._web_listener:
            self._web_listener.close()
        workers = [worker for worker in self._workers if worker]
        for worker in workers:
            worker.process.terminate()
        deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS
        while time.monotonic() < deadline and (
            sentinels := [
                worker.process.sentinel for worker in workers if worker.process.is_alive()
            ]
        ):
            wait(sentinels, POLL_INTERVAL_SECONDS)
            for index, running in enumerate(self._workers):
                if running:  # or a worker could block on a full pipe
                    self._read_messages(index, running)
        for worker in workers:
            worker.process.kill()
            worker.process.join()

    def _start_worker(self, index: int) -> None:
        connection, worker_end = _CONTEXT.Pipe()
        link = WorkerLink(worker_end, self._web_listener, self._has_metrics)
        arguments = self._configs[index], link, self._state, index, self._log_format
        process = _CONTEXT.Process(target=_run_worker, args=arguments)
        with worker_end:
            process.start()
        self._workers[index] = _Worker(process, connection)
        self._next_start_times[index] = time.monotonic() + RESTART_INTERVAL_SECONDS

    def _poll_worker(self, index: int, worker: _Worker) -> None:
        exit_code = worker.process.exitcode  # first, so that its last message is read below
        worker.silent_poll_count += 1
        self._read_messages(index, worker)
        if exit_code is None:
            if worker.silent_poll_count * POLL_INTERVAL_SECONDS > worker.timeout_seconds:
                worker.error = ServiceError(
                    f"worker {index} did not respond for {worker.timeout_seconds:g} s"
                )
                worker.process.kill()
            return
        self._workers[index] = None
        self._state.reset_worker(index)
        self.metrics.retire_worker(index)
        worker.connection.close()
        worker.process.close()
        cause = f"signal {-exit_code}" if exit_code < 0 else f"exit status {exit_code}"
        error = worker.error or ServiceError(f"worker {index} ended with {cause}")
        if self._is_stopping:  # Ctrl-C reaches the workers too
            return
        if not self._has_been_ready:
            raise error
        logs.warning("replacing a worker", reason=str(error))

    def _read_messages(self, index: int, worker: _Worker) -> None:
        with suppress(EOFError, OSError):
            while worker.connection.poll():
                match worker.connection.recv():
                    case WorkerReport(is_ready, worker_metrics):
                        worker.is_ready, worker.silent_poll_count = is_ready, 0
                        worker.timeout_seconds = STALL_TIMEOUT_SECONDS
                        self.metrics.update_worker(index, worker_metrics)
                    case error:
                        worker.error = error


def _run_worker(
    config: GatewayConfig, link: WorkerLink, state: SharedState, index: int, log_format: str
) -> None:
    logs.configure_logging(log_format)
    attach_worker(state, index)
    try:
        run_gateway(config, lambda *_: None, link)
    except (StrokewiseError, OSError) as error:
        with suppress(OSError):
            link.send_message(error)
        sys.exit(1)
