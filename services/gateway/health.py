"""The gRPC health service, and the periodic checks that determine its statuses."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, get_args

from grpc_health.v1 import health, health_pb2

from strokewise.common.errors import DeviceError, ModelError, ServiceError, StrokewiseError
from strokewise.inference.sample_inputs import make_probe_batch
from strokewise.services import logs, metrics
from strokewise.services.errors import get_status_code
from strokewise.services.gateway.dispatch import StreamLimiter, check_anonymous_request
from strokewise.services.records import JobState
from strokewise.services.registry.model_manager import MODEL_LOADING_REASON, ModelManager
from strokewise.services.shared_state import SharedCounter
from strokewise.services.store import jobs
from strokewise.services.store.migrate import migrate_database
from strokewise.sketches.normalise import warm_up

MAX_WATCH_STREAMS = 1_024  # counted separately from other streams, since they need no token
CHECK_INTERVAL_SECONDS = 1.0
RETRY_INTERVAL_SECONDS = 0.2
BAD_MODEL_RETRY_SECONDS = 30.0  # each attempt to load a model occupies a core for seconds

_DATABASE_OPENING = "the database is being opened"


class HealthMonitor:
    """Polls the database, the active model version and the engine.

    Each check has its own thread, because each can block independently of the others.

    Args:
        model_manager: The manager to keep in sync with the registry's active version.
        on_change: Called from a check's thread when `model_error` or `store_error` changes.
        on_fatal_error: Called from a check's thread with an error that retrying cannot fix.

    Attributes:
        model_error: Why the live model cannot answer, or None if it can.
        store_error: Why the database cannot be used, or None if it can.
        migrated: Set once the database's schema is up to date.
    """

    def __init__(
        self,
        model_manager: ModelManager,
        on_change: Callable[[], None],
        on_fatal_error: Callable[[Exception], None],
    ) -> None:
        self.model_error: str | None = MODEL_LOADING_REASON
        self.store_error: str | None = _DATABASE_OPENING
        self.migrated = threading.Event()
        self._model_manager = model_manager
        self._on_change, self._on_fatal_error = on_change, on_fatal_error
        self._stop_event = threading.Event()
        self._sync_error: str | None = None
        self._update_unavailable_reason()

    def start(self) -> None:
        """Starts the checks' daemon threads."""
        for check in (self._check_store, self._sync_model, self._check_model):
            threading.Thread(target=self._run_check_loop, args=(check,), daemon=True).start()

    def stop(self) -> None:
        """Signals the threads to exit, without waiting for them."""
        self._stop_event.set()

    def _run_check_loop(self, check: Callable[[], float]) -> None:
        """Repeats `check`, which returns the seconds to wait before its next run."""
        try:
            while not self._stop_event.wait(check()):
                pass
        except Exception as error:
            self._on_fatal_error(error)

    def _check_store(self) -> float:
        database, reason = self._model_manager.registry.database, None
        try:
            if not self.migrated.is_set():
                migrate_database(database)
                self.migrated.set()
            database.check_health()
            counts = jobs.count_by_state(database)
            for state in get_args(JobState):
                metrics.JOBS.labels(state).set(counts.get(state, 0))
        except ServiceError as error:
            reason = str(error)
        previous_reason, self.store_error = self.store_error, reason
        self._update_unavailable_reason()
        self._report_change("the store", previous_reason, reason)
        return CHECK_INTERVAL_SECONDS

    def _sync_model(self) -> float:
        warm_up()
        self.migrated.wait()
        manager, registry = self._model_manager, self._model_manager.registry
        reason, delay = None, CHECK_INTERVAL_SECONDS
        try:
            manager.sync_active_model()
        except (ServiceError, OSError) as error:
            reason, delay = str(error), delay if manager.model else RETRY_INTERVAL_SECONDS
        except (ModelError, DeviceError) as error:
            # A bad base model is fatal. After a bad promotion, the gateway stays up for a rollback.
            with suppress(ServiceError):
                if not manager.model and (
                    registry.get_active_version() == registry.get_base_version()
                ):
                    raise
            reason, delay = str(error), BAD_MODEL_RETRY_SECONDS
        if reason and reason != self._sync_error:
            logs.warning("cannot load the active model", reason=reason)
        self._sync_error = reason
        self._update_unavailable_reason()
        return delay

    def _check_model(self) -> float:
        model, reason = self._model_manager.model, None
        if model is None:
            return RETRY_INTERVAL_SECONDS / 4
        try:
            model.compute_scores(make_probe_batch())
        except StrokewiseError as error:
            reason = str(error)
        except Exception as error:
            reason = f"the engine failed: {error}"
        previous_reason, self.model_error = self.model_error, reason
        self._report_change("recognition", previous_reason, reason)
        return RETRY_INTERVAL_SECONDS if reason else CHECK_INTERVAL_SECONDS

    def _update_unavailable_reason(self) -> None:
        reason = self._sync_error or self.store_error or MODEL_LOADING_REASON
        self._model_manager.unavailable_reason = reason

    def _report_change(
        self, component: str, previous_reason: str | None, reason: str | None
    ) -> None:
        if reason == previous_reason or self._stop_event.is_set():
            return
        if reason:
            logs.warning(f"{component} is not serving", reason=reason)
        elif previous_reason not in (MODEL_LOADING_REASON, _DATABASE_OPENING):
            logs.info(f"{component} is serving")
        self._on_change()


class HealthServicer(health.aio.HealthServicer):
    """The standard health service, with limits on its `Watch` streams.

    A connection may reach any worker, so a service is SERVING only while all listening ones are.

    Attributes:
        is_serving: Whether the overall status is SERVING.
    """

    def __init__(self) -> None:
        super().__init__()
        self.is_serving = False
        self._streams = StreamLimiter("watch_streams", MAX_WATCH_STREAMS)
        self._ready_worker_count = SharedCounter("ready_workers")
        self._model_failure_count = SharedCounter("model_failures")
        self._store_failure_count = SharedCounter("store_failures")

    def has_ready_worker(self) -> bool:
        """Returns whether the model of any listening worker can answer."""
        return self._ready_worker_count.get_total() > 0

    async def publish_statuses(self, monitor: HealthMonitor) -> None:
        """Sets the status of every service from `monitor`'s and the other workers' checks."""
        self._ready_worker_count.set_part(int(not monitor.model_error))
        self._model_failure_count.set_part(int(bool(monitor.model_error)))
        self._store_failure_count.set_part(int(bool(monitor.store_error)))
        self.is_serving = not self._model_failure_count.get_total()
        has_store = not self._store_failure_count.get_total()
        for service_name, is_serving in {
            health.OVERALL_HEALTH: self.is_serving,
            "strokewise.v1.RecognitionService": self.is_serving,
            "strokewise.v1.IngestionService": has_store,
            "strokewise.v1.TrainingService": has_store,
        }.items():
            statuses = health_pb2.HealthCheckResponse
            await self.set(service_name, statuses.SERVING if is_serving else statuses.NOT_SERVING)

    async def drain(self) -> None:
        """Reports NOT_SERVING permanently, and schedules the end of the `Watch` streams."""
        self.is_serving = False
        self._streams.drain()
        await self.enter_graceful_shutdown()

    async def Watch(self, request: health_pb2.HealthCheckRequest, context: Any) -> None:
        """Streams a service's status, unless the request or the stream count is over its limit."""
        try:
            check_anonymous_request(request)
            async with self._streams.track_stream():
                await super().Watch(request, context)
        except StrokewiseError as error:
            await context.abort(get_status_code(error), str(error))
