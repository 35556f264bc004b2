"""A worker process's connection to its supervisor."""

import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

from prometheus_client import REGISTRY, Metric

REPORT_INTERVAL_SECONDS = 0.5
ORPHAN_TIMEOUT_SECONDS = 30  # to drain after the supervisor has died; then SIGALRM kills the worker


@dataclass(frozen=True)
class WorkerReport:
    """A worker's periodic message, which also shows that its event loop is responsive."""

    is_ready: bool
    metrics: list[Metric]


@dataclass(frozen=True)
class WorkerLink:
    """What a worker gets from its supervisor, beside its configuration.

    Attributes:
        connection: Carries `WorkerReport`s, and the error that ends the worker. The supervisor
            never writes to it, so it becomes readable only when the supervisor dies.
        web_listener: The socket on which all workers accept HTTP connections, if any.
        reports_metrics: Whether the supervisor serves metrics.
    """

    connection: Connection
    web_listener: socket.socket | None
    reports_metrics: bool

    def start_reporting(
        self, poll_readiness: Callable[[], bool | None], on_orphaned: Callable[[], None]
    ) -> None:
        """Reports on a daemon thread until the supervisor dies, and then calls `on_orphaned`.

        `poll_readiness` returns None if the event loop does not respond, which omits the report.
        """

        def send_reports() -> None:
            with suppress(OSError):
                while not self.connection.poll(REPORT_INTERVAL_SECONDS):
                    if (is_ready := poll_readiness()) is not None:
                        metrics = list(REGISTRY.collect()) if self.reports_metrics else []
                        self.send_message(WorkerReport(is_ready, metrics))
            signal.alarm(ORPHAN_TIMEOUT_SECONDS)
            on_orphaned()

        threading.Thread(target=send_reports, daemon=True).start()

    def send_message(self, message: WorkerReport | Exception) -> None:
        """Sends `message` from any thread. Raises `OSError` if the supervisor has died."""
        with _send_lock:
            self.connection.send(message)


_send_lock = threading.Lock()
