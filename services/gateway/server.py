"""The gateway's configuration and lifecycle, from binding its port to draining its calls."""

import asyncio
import gc
import signal
import ssl
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from strokewise.common.cpu import count_usable_cores
from strokewise.common.errors import InputError
from strokewise.inference.picture_engine import PictureEngine
from strokewise.models.cache import ModelCache
from strokewise.models.model_file import read_picture_model
from strokewise.services import metrics
from strokewise.services.connection_limits import GRPC_SHARE, get_grpc_options
from strokewise.services.executor import BoundedExecutor
from strokewise.services.gateway.auth import Authenticator
from strokewise.services.gateway.dispatch import Dispatcher, Servicer
from strokewise.services.gateway.health import HealthMonitor, HealthServicer
from strokewise.services.gateway.reflection import ReflectionServicer
from strokewise.services.gateway.worker_link import WorkerLink
from strokewise.services.ingestion import IngestionServicer
from strokewise.services.jobs.servicer import TrainingServicer
from strokewise.services.jobs.worker import Worker
from strokewise.services.network import (
    find_free_port,
    format_address,
    is_loopback,
)
from strokewise.services.probes import serve_probes
from strokewise.services.recognition.batcher import MAX_BATCHES_PER_REPLICA, Batcher
from strokewise.services.recognition.servicer import PictureHandler, RecognitionServicer
from strokewise.services.registry.backend_config import BackendConfig
from strokewise.services.registry.backends import Backend
from strokewise.services.registry.model_manager import ModelManager
from strokewise.services.store.database import Database
from strokewise.services.web.origins import WebConfig
from strokewise.services.web.server import WebServer, get_page_url, open_web_listener
from strokewise.sketches.limits import MAX_ROW_BYTES

if sys.platform == "win32":
    from asyncio import run as run_event_loop
else:
    from uvloop import run as run_event_loop

DRAIN_TIMEOUT_SECONDS = 20.0
LIVENESS_TIMEOUT_SECONDS = 5.0

_GRPC_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_ROW_BYTES),
    ("grpc.enable_channelz", 0),  # its counters cost time in every call, and nothing reads them
    # Calls that the event loop has not accepted yet. Above these, gRPC cancels some, and then all.
    ("grpc.server.max_pending_requests", 12_000),
    ("grpc.server.max_pending_requests_hard_limit", 16_000),
    ("grpc.keepalive_time_ms", 60_000),  # detects dead clients, which frees their streams
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),  # allows clients' keepalive pings
)


@dataclass(frozen=True)
class ListenerConfig:
    """The gateway's address and TLS settings. Each field is the `serve` option of that name."""

    host: str
    port: int
    tls_cert: Path | None
    tls_key: Path | None
    behind_tls_proxy: bool
    connection_age: int  # seconds until a client must reconnect; its calls are not interrupted

    def check_security(self, has_tokens: bool) -> None:
        """Prevents the gateway from being exposed by accident.

        Raises:
            InputError: The TLS files are invalid, or `host` is not loopback and lacks a token
                or TLS.
        """
        if bool(self.tls_cert) != bool(self.tls_key):
            raise InputError("--tls-cert and --tls-key go together: pass both, or neither")
        self.create_ssl_context()  # for invalid files, gRPC would only report that it cannot bind
        if is_loopback(self.host):
            return
        if not has_tokens:
            raise InputError(
                f"--host {self.host} is reachable from other machines, so it needs a token: set "
                "STROKEWISE_CLASSIFY_TOKEN, STROKEWISE_INGEST_TOKEN or STROKEWISE_ADMIN_TOKEN"
            )
        if not (self.tls_cert or self.behind_tls_proxy):
            raise InputError(
                f"--host {self.host} is reachable from other machines, so it needs TLS: pass "
                "--tls-cert and --tls-key, or --behind-tls-proxy if a proxy terminates TLS"
            )

    def create_ssl_context(self) -> ssl.SSLContext | None:
        """Returns a server context, or None without TLS. Raises `InputError` for invalid files."""
        if not self.tls_cert:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.tls_cert, self.tls_key, password="")
        except OSError as error:
            raise InputError(
                f"{self.tls_cert} and {self.tls_key} are not a PEM certificate and its "
                f"unencrypted key: {error}"
            ) from None
        return context

    def bind_port(self, server: grpc.aio.Server) -> str:
        """Binds `server`, and returns its address."""
        address = format_address(self.host, self.port)
        if not (self.tls_cert and self.tls_key):
            return format_address(self.host, server.add_insecure_port(address))
        key_and_chain = self.tls_key.read_bytes(), self.tls_cert.read_bytes()
        port = server.add_secure_port(address, grpc.ssl_server_credentials([key_and_chain]))
        return format_address(self.host, port)


@dataclass(frozen=True)
class GatewayConfig:
    """The options of `strokewise serve`. A port, `web` or `index` that is None is turned off."""

    listener: ListenerConfig
    authenticator: Authenticator
    rate_limit: float | None  # see `Dispatcher`
    backend: BackendConfig
    database: Database
    data_dir: Path
    run_worker: bool
    health_port: int | None
    metrics_port: int | None
    web: WebConfig | None
    picture_model: Path | None  # None means the shipped one
    index: Path | None
    is_first_process: bool = True  # of `--workers`, which alone runs the jobs


@dataclass(frozen=True)
class _HealthChanged:
    """A health check has a different result, here or perhaps in another worker."""


@dataclass(frozen=True)
class _ShutdownRequested:
    """SIGTERM or SIGINT has arrived, or the supervisor has died."""


@dataclass(frozen=True)
class _FatalError:
    """A background thread has failed permanently."""

    error: Exception


_ControlEvent = _HealthChanged | _ShutdownRequested | _FatalError


def run_gateway(
    config: GatewayConfig,
    on_ready: Callable[[str, str | None], None],
    link: WorkerLink | None = None,
) -> None:
    """Serves until SIGTERM or SIGINT, then drains the calls in progress.

    Args:
        config: The gateway's options.
        on_ready: Called once, when the first model can answer, with the gRPC address and the
            page's URL. The URL is None without `config.web`.
        link: Given if this process is one of several workers, which share their ports.

    Raises:
        StrokewiseError: `config` is unsafe, a port is in use, or the base model cannot load.
    """
    config.listener.check_security(config.authenticator.has_tokens)
    if link is None:
        find_free_port(config.listener.port, config.listener.host)
    # A call acquires the GIL about ten times. During bulk ingestion each would take the default
    # switch interval of 5 ms.
    sys.setswitchinterval(0.001)
    run_event_loop(_serve_until_shutdown(config, on_ready, link))


async def _serve_until_shutdown(
    config: GatewayConfig, on_ready: Callable[[str, str | None], None], link: WorkerLink | None
) -> None:
    loop, host = asyncio.get_running_loop(), config.listener.host
    events: asyncio.Queue[_ControlEvent] = asyncio.Queue()

    def post_event(event: _ControlEvent) -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(events.put_nowait, event)

    def post_fatal_error(error: Exception) -> None:
        post_event(_FatalError(error))

    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: post_event(_ShutdownRequested()))
    options = (
        ("grpc.max_connection_age_ms", 1000 * config.listener.connection_age),
        ("grpc.so_reuseport", int(link is not None)),
    )
    server = grpc.aio.server(options=(*_GRPC_OPTIONS, *options, *get_grpc_options(GRPC_SHARE)))
    if config.metrics_port is not None:
        metrics.start_metrics_server(host, config.metrics_port)

    # The stack closes in reverse, so no batch is in flight when a Triton connection closes.
    with ExitStack() as stack:
        model_cache = ModelCache(config.data_dir / "models")
        backend = config.backend.create_backend(model_cache, post_fatal_error)
        stack.enter_context(closing(backend))
        model_manager = ModelManager(backend, config.database, model_cache, config.backend.model)
        monitor = HealthMonitor(
            model_manager, lambda: post_event(_HealthChanged()), post_fatal_error
        )
        worker_count = MAX_BATCHES_PER_REPLICA * backend.max_replica_count
        dispatcher = Dispatcher(config.authenticator, config.rate_limit)
        batcher = Batcher(worker_count, backend.get_replica_count, dispatcher.is_receiving)
        stack.callback(batcher.close, DRAIN_TIMEOUT_SECONDS)
        servicers = _create_servicers(config, backend, model_manager, batcher)
        health_servicer = _register_servicers(server, dispatcher, servicers)

        def is_ready() -> bool:
            return health_servicer.is_serving

        def poll_readiness() -> bool | None:
            post_event(_HealthChanged())
            return is_ready() if _is_loop_responsive(loop) else None

        stack.enter_context(
            serve_probes(host, config.health_port, is_ready, lambda: _is_loop_responsive(loop))
        )
        if config.run_worker and config.is_first_process:
            job_threads = max(1, count_usable_cores() - 1)  # one core is reserved for serving
            worker = Worker(config.database, config.data_dir, job_threads, config.backend.device)
            stack.enter_context(worker.run_in_background(after=monitor.migrated))
        if link:
            link.start_reporting(poll_readiness, lambda: post_event(_ShutdownRequested()))
        ports = _Ports(config, server, dispatcher, link)
        monitor.start()
        post_event(_HealthChanged())
        try:
            has_been_ready = False
            while True:
                match await events.get():
                    case _ShutdownRequested():
                        return
                    case _FatalError(error):
                        raise error
                    case _HealthChanged():
                        # A new worker takes no connection from ready ones while its model loads.
                        is_loading = not ports.address and monitor.model_error
                        if is_loading and health_servicer.has_ready_worker():
                            continue
                        await health_servicer.publish_statuses(monitor)
                        address = ports.address or await ports.start_listening()
                        if not has_been_ready and is_ready():
                            has_been_ready = True
                            # Full collections would stall all calls to scan the imported modules.
                            gc.freeze()
                            on_ready(address, ports.page_url)
        finally:
            monitor.stop()
            dispatcher.drain()
            await health_servicer.drain()
            await ports.stop_listening()


class _Ports:
    """The gRPC and HTTP ports. `address` and `page_url` are None until they listen."""

    def __init__(
        self,
        config: GatewayConfig,
        server: grpc.aio.Server,
        dispatcher: Dispatcher,
        link: WorkerLink | None,
    ) -> None:
        self.address: str | None = None
        self.page_url: str | None = None
        self._config, self._server, self._dispatcher, self._link = config, server, dispatcher, link
        self._web_server: WebServer | None = None

    async def start_listening(self) -> str:
        """Returns the gRPC address. Raises `ServiceError` if the page's port is in use."""
        listener, web = self._config.listener, self._config.web
        self.address = listener.bind_port(self._server)
        if web:
            inherited_socket = self._link.web_listener if self._link else None
            web_socket = inherited_socket or open_web_listener(web, listener.host)
            self.page_url = get_page_url(listener.host, web_socket, bool(listener.tls_cert))
            methods = self._dispatcher.methods
            self._web_server = WebServer(
                web,
                listener.host,
                methods,
                DRAIN_TIMEOUT_SECONDS,
                self._config.authenticator.has_tokens,
            )
            await self._web_server.start(web_socket, listener.create_ssl_context())
        await self._server.start()
        return self.address

    async def stop_listening(self) -> None:
        """Gives the calls in progress `DRAIN_TIMEOUT_SECONDS` to finish."""
        web_stops = [self._web_server.stop()] if self._web_server else []
        await asyncio.gather(self._server.stop(DRAIN_TIMEOUT_SECONDS), *web_stops)


def _create_servicers(
    config: GatewayConfig, backend: Backend, model_manager: ModelManager, batcher: Batcher
) -> list[Servicer]:
    picture_model = read_picture_model(config.picture_model)
    remote_embedder = backend.create_remote_embedder(picture_model)
    picture_engine = PictureEngine(
        picture_model, config.backend.threads, remote_embedder, config.backend.device
    )
    store_executor = BoundedExecutor(thread_count=6, max_pending=256)
    return [
        RecognitionServicer(model_manager, batcher, PictureHandler(picture_engine, config.index)),
        IngestionServicer(config.database, store_executor),
        TrainingServicer(config.database, store_executor, model_manager, config.run_worker),
    ]


def _register_servicers(
    server: grpc.aio.Server, dispatcher: Dispatcher, servicers: list[Servicer]
) -> HealthServicer:
    """Adds `servicers`, health and reflection to `server`, and returns the health servicer."""
    server.add_generic_rpc_handlers(list(map(dispatcher.register_servicer, servicers)))
    health_servicer = HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(health_servicer, server)
    names = [servicer.descriptor.full_name for servicer in servicers]
    reflection_servicer = ReflectionServicer([*names, health.SERVICE_NAME, reflection.SERVICE_NAME])
    reflection_pb2_grpc.add_ServerReflectionServicer_to_server(reflection_servicer, server)  # type: ignore[no-untyped-call]
    return health_servicer


def _is_loop_responsive(loop: asyncio.AbstractEventLoop) -> bool:
    callback_ran = threading.Event()
    with suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(callback_ran.set)
    return callback_ran.wait(LIVENESS_TIMEOUT_SECONDS)
