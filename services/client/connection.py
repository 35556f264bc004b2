"""A client's gRPC channel: TLS, the token, retries, and the translation of status codes."""

import json
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub
from tenacity import Retrying, retry_if_exception, wait_fixed

from strokewise.common.errors import ServiceError
from strokewise.services.errors import TransferTimeoutError, get_error_type
from strokewise.services.network import CHANNEL_OPTIONS, is_loopback, parse_host
from strokewise.services.tokens import check_token
from strokewise.sketches.limits import MAX_ROW_BYTES
from strokewise.v1 import ingestion_pb2, recognition_pb2, training_pb2
from strokewise.v1.recognition_pb2_grpc import RecognitionServiceStub

SLOW_CALL_TIMEOUT_SECONDS = 900.0  # for a call that loads a model or scans a data set
HEALTH_CHECK_INTERVAL_SECONDS = 0.5  # during such a call, or while a stream has no response
RETRY_INTERVAL_SECONDS = 0.2

# A server that is stopping cancels the calls that it has not yet dispatched.
_RETRYABLE_CODES = ("UNAVAILABLE", "CANCELLED")
_RETRY_POLICY = {  # about 3 s in all
    "maxAttempts": 5,
    "initialBackoff": "0.2s",
    "maxBackoff": "2s",
    "backoffMultiplier": 2,
    "retryableStatusCodes": _RETRYABLE_CODES,
}
# Under a retry policy, gRPC can lose a stream's pending read when the connection breaks, and then
# not even the deadline ends it. So streams have no policy. `Ingest` is sent as a unary call.
_STREAMING_METHODS = [
    {"service": service.full_name, "method": method.name}
    for module in (ingestion_pb2, recognition_pb2, training_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
    if method.server_streaming and method.name != "Ingest"
]
_SERVICE_CONFIG = {
    "methodConfig": [{"name": [{}], "retryPolicy": _RETRY_POLICY}, {"name": _STREAMING_METHODS}],
    "loadBalancingConfig": [{"round_robin": {}}],  # when the name resolves to several gateways
}
_OPTIONS = (
    *CHANNEL_OPTIONS,
    ("grpc.service_config", json.dumps(_SERVICE_CONFIG)),
    ("grpc.per_rpc_retry_buffer_size", MAX_ROW_BYTES),  # or large calls would not be retried
    ("grpc.keepalive_time_ms", 30_000),  # detects a lost server on a stream, which has no deadline
    ("grpc.http2.max_pings_without_data", 0),
)


class Endpoint:
    """What `Client` and `AsyncClient` share: their arguments, stubs and errors. See `Client`."""

    _channel: Any

    def __init__(
        self,
        address: str = "127.0.0.1:50051",
        timeout: float = 60.0,
        *,
        token: str | None = None,
        tls: bool | None = None,
        ca: str | PathLike[str] | None = None,
        model: str | None = None,
    ) -> None:
        self._model_name = model
        self._address = address
        self._timeout = timeout
        self._slow_call_timeout = max(timeout, SLOW_CALL_TIMEOUT_SECONDS)
        self._metadata: tuple[tuple[str, str], ...] = ()
        if token:
            check_token(token.strip())
            self._metadata = (("authorization", f"Bearer {token.strip()}"),)
        if tls is None:
            tls = bool(ca or (token and not is_loopback(parse_host(address))))
        certificates = Path(ca).read_bytes() if tls and ca else None
        self._credentials = grpc.ssl_channel_credentials(certificates) if tls else None
        self._prepare_calls()

    def _prepare_calls(self) -> None:
        """Completes a subclass's construction, so that it needs no copy of the signature."""

    def _open_channel(self, grpc_api: Any) -> Any:
        """`grpc_api` is `grpc` or `grpc.aio`."""
        if self._credentials:
            return grpc_api.secure_channel(self._address, self._credentials, _OPTIONS)
        return grpc_api.insecure_channel(self._address, _OPTIONS)

    @cached_property
    def _health(self) -> Any:
        return HealthStub(self._channel)

    @cached_property
    def _recognition(self) -> Any:
        return RecognitionServiceStub(self._channel)

    def _make_error(self, reason: object) -> ServiceError:
        return ServiceError(f"no answer from `strokewise serve` at {self._address}: {reason}")

    def _make_timeout_error(self) -> ServiceError:
        return self._make_error(f"no reply within timeout={self._timeout:g} s")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            error_type, reason = get_error_type(error.code()), error.details()
            if error_type in (ServiceError, TransferTimeoutError):
                raise self._make_error(reason) from None
            raise error_type(reason) from None


@contextmanager
def ignore_server_errors() -> Iterator[None]:
    """Suppresses every gRPC error that shows that the server was reached."""
    try:
        yield
    except grpc.RpcError as error:
        if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
            raise


class Connection(Endpoint):
    """The blocking channel and call helpers that the parts of `Client` share."""

    _channel: grpc.Channel

    def _prepare_calls(self) -> None:
        self._has_responded = False
        self._channel = self._open_channel(grpc)

    def close(self) -> None:
        """Closes the channel, which cancels the calls in progress."""
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _call_unary[Response](
        self,
        method: Callable[..., Response],
        request: Any,
        is_slow: bool = False,
        timeout: float | None = None,
    ) -> Response:
        with self._translate_errors():
            timeout = self._timeout if timeout is None else timeout
            response = self._send_request(method, request, timeout, is_slow)
        self._has_responded = True
        return response

    def _call_store[Response](
        self, method: Callable[..., Response], request: Any, is_slow: bool = False
    ) -> Response:
        """Makes a unary call that needs the database, with the retries of `_call_with_retry`."""
        return self._call_with_retry(
            lambda timeout: self._send_request(method, request, timeout, is_slow), is_slow
        )

    def _send_request[Response](
        self, method: Callable[..., Response], request: Any, timeout: float, is_slow: bool
    ) -> Response:
        """A slow call may outlast `timeout`, but only while the server answers health checks."""
        if not is_slow:
            return method(request, timeout=timeout, metadata=self._metadata)
        call = method.future(  # type: ignore[attr-defined]
            request, timeout=self._slow_call_timeout, metadata=self._metadata
        )
        with self._monitor_health(call):
            response: Response = call.result()
        return response

    def _iterate_pages[Response](
        self, method: Callable[..., Response], request: Any
    ) -> Iterator[Response]:
        while True:
            response: Any = self._call_store(method, request)
            yield response
            if not response.next_page_token:
                return
            request.page_token = response.next_page_token

    def _iterate_stream[Response](
        self, method: Callable[..., Iterator[Response]], request: Any
    ) -> Iterator[Response]:
        """Yields a stream's responses. After a disconnect, resends `request` as it is by then."""
        call: Any = None

        def read_response(timeout: float) -> Response | None:
            nonlocal call
            if call is None:
                self._wait_for_connection(timeout)
                call = method(request, metadata=self._metadata)
            try:
                with self._monitor_health(call):
                    return next(call, None)
            except grpc.RpcError:
                call = None
                raise

        try:
            while (response := self._call_with_retry(read_response, is_slow=True)) is not None:
                yield response
        finally:
            if call:
                call.cancel()

    def _call_with_retry[Response](
        self, attempt: Callable[[float], Response], is_slow: bool = False
    ) -> Response:
        """Calls `attempt(timeout)` again while the server or its database restarts.

        The attempts share one timeout, which for a slow call starts at the first failure. Until
        the server has answered once, the address may be wrong, so there is no retry.
        """
        timeout = self._timeout
        deadline = math.inf if is_slow else time.monotonic() + timeout
        retried_error: grpc.RpcError | None = None

        def should_retry(error: BaseException) -> bool:
            nonlocal timeout, deadline, retried_error
            if not isinstance(error, grpc.RpcError):
                return False
            now = time.monotonic()
            deadline = min(deadline, now + self._timeout)
            timeout = deadline - now - RETRY_INTERVAL_SECONDS
            if not (self._has_responded and error.code().name in _RETRYABLE_CODES and timeout > 0):
                return False
            retried_error = error
            return True

        retrying = Retrying(
            retry=retry_if_exception(should_retry), wait=wait_fixed(RETRY_INTERVAL_SECONDS)
        )
        with self._translate_errors():
            try:
                response = retrying(lambda: attempt(timeout))
            except grpc.RpcError as error:
                if retried_error and error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                    raise retried_error from None  # unlike the timeout, it names the cause
                raise
        self._has_responded = True
        return response

    def _wait_for_connection(self, timeout: float) -> None:
        """Gives a stream the retries of a unary call, through a health check with any response."""
        with ignore_server_errors():
            self._health.Check(HealthCheckRequest(), timeout=timeout, metadata=self._metadata)

    @contextmanager
    def _monitor_health(self, call: Any) -> Iterator[None]:
        """Cancels `call` on Ctrl-C, or when a health check gets no reply within the timeout."""
        finished, timed_out = threading.Event(), threading.Event()

        def check_health() -> None:
            while not finished.wait(HEALTH_CHECK_INTERVAL_SECONDS):
                try:
                    with suppress(ValueError):  # the channel is closed, which also ends `call`
                        self._wait_for_connection(self._timeout)
                except grpc.RpcError as error:
                    is_timeout = error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
                    if is_timeout and not finished.is_set():
                        timed_out.set()
                        call.cancel()
                        return

        try:
            threading.Thread(target=check_health, daemon=True).start()
            yield
        except BaseException as error:
            call.cancel()
            if timed_out.is_set() and isinstance(error, Exception):
                raise self._make_timeout_error() from None
            raise
        finally:
            finished.set()
