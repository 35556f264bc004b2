"""The pipeline of every call: authorization, limits, parsing, error mapping and metrics."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from functools import cache
from typing import Any, Protocol

import grpc
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from strokewise.common.errors import InputError, LimitError, ServiceError
from strokewise.services import connection_limits, logs, metrics
from strokewise.services.errors import OverloadError, TransferTimeoutError, get_status_code
from strokewise.services.gateway.auth import Authenticator
from strokewise.services.memory_budget import MemoryBudget, Reservation
from strokewise.services.rate_limit import ClientRateLimiter
from strokewise.services.shared_state import CounterName, SharedCounter
from strokewise.services.tokens import Scope
from strokewise.sketches.limits import MEGABYTE

DEFAULT_RATE_LIMIT = 500  # calls per second per client, if tokens are configured
MAX_CALLS = 1_024  # unary calls in progress; about a second of work for one core
MAX_REQUEST_BYTES = 128 * MEGABYTE  # of all calls in progress together
MAX_STREAMS = 128
MAX_DRAW_STREAMS = 1_024  # counted separately: they are cheap, and must not starve other streams
MAX_ANONYMOUS_REQUEST_BYTES = 4_096
MAX_STATUS_DETAILS_LENGTH = 2_000  # clients reject trailers over 8 kB
TIMEOUT_CHECK_INTERVAL_SECONDS = 1.0
STREAM_DRAIN_SECONDS = 3.0  # a stream may never end, so shutdown cannot wait for it

Context = grpc.aio.ServicerContext  # it takes no type arguments at run time


class Servicer(Protocol):
    """Implements each method of `descriptor`.

    A server-streaming method is an async generator. Any other may return its response serialized.
    """

    @property
    def descriptor(self) -> Any:
        """The protobuf descriptor of the service."""

    def get_required_scope(self, method: str) -> Scope:
        """Returns the token scope that a call to `method` needs."""


class StreamLimiter:
    """Allows at most `max_streams` open streams over all workers, and ends them on shutdown."""

    def __init__(self, counter_name: CounterName, max_streams: int) -> None:
        self._stream_count = SharedCounter(counter_name)
        self._max_streams = max_streams
        self._timeouts: set[asyncio.Timeout] = set()  # one for each open stream

    @asynccontextmanager
    async def track_stream(self) -> AsyncIterator[None]:
        """Counts the block as one open stream.

        Raises:
            OverloadError: `max_streams` are already open.
            ServiceError: `drain` has ended the block.
        """
        if not self._stream_count.try_add(1, self._max_streams):
            raise OverloadError(
                f"the server is at its limit of {self._max_streams:,} open streams: retry later"
            )
        try:
            async with asyncio.timeout(None) as timeout:
                self._timeouts.add(timeout)
                try:
                    yield
                finally:
                    self._timeouts.remove(timeout)
        except TimeoutError:
            raise ServiceError("the server is stopping") from None
        finally:
            self._stream_count.add(-1)

    def drain(self) -> None:
        """Ends every open stream after `STREAM_DRAIN_SECONDS`."""
        for timeout in self._timeouts:
            timeout.reschedule(asyncio.get_running_loop().time() + STREAM_DRAIN_SECONDS)


class Dispatcher:
    """Wraps servicers' methods in the call pipeline. Only the event loop's thread may use it.

    Args:
        authenticator: Checks each call's token.
        rate_limit: Calls per second per client, or 0 for no limit. None means
            `DEFAULT_RATE_LIMIT` if tokens are configured, and otherwise no limit.

    Attributes:
        methods: The descriptor and wrapped handler of each registered method, by name.
        is_draining: Whether `drain` has been called.
    """

    def __init__(self, authenticator: Authenticator, rate_limit: float | None) -> None:
        if rate_limit is None and authenticator.has_tokens:
            rate_limit = DEFAULT_RATE_LIMIT
        self._authenticator = authenticator
        self._rate_limiter = ClientRateLimiter(rate_limit) if rate_limit else None
        self._active_call_count = SharedCounter("calls")
        self._budget = MemoryBudget("request_bytes", "requests in progress", MAX_REQUEST_BYTES)
        self._reader = _RequestReader()
        self._streams = StreamLimiter("streams", MAX_STREAMS)
        self._draw_streams = StreamLimiter("draw_streams", MAX_DRAW_STREAMS)
        self.methods: dict[str, tuple[Any, Callable[..., Any]]] = {}
        self.is_draining = False

    def register_servicer(self, servicer: Servicer) -> grpc.GenericRpcHandler:
        """Adds the servicer's methods to `methods`, and returns their gRPC handler."""
        handlers = {
            method.name: self._create_method_handler(servicer, method)
            for method in servicer.descriptor.methods
        }
        return grpc.method_handlers_generic_handler(servicer.descriptor.full_name, handlers)

    def is_receiving(self) -> bool:
        """Returns whether the single request of any call is still being read."""
        return bool(self._reader.deadlines)

    def drain(self) -> None:
        """Rejects new calls, and ends open streams after `STREAM_DRAIN_SECONDS`."""
        self.is_draining = True
        self._streams.drain()
        self._draw_streams.drain()

    def _create_method_handler(
        self, servicer: Servicer, descriptor: Any
    ) -> "grpc.RpcMethodHandler[bytes, bytes]":
        """Registers the method with gRPC as taking a stream of raw bytes.

        A call can then be rejected before its request is read, and a malformed request is
        reported as INVALID_ARGUMENT.
        """
        name, scope = descriptor.name, servicer.get_required_scope(descriptor.name)
        method, request_type = getattr(servicer, name), GetMessageClass(descriptor.input_type)
        stream_limiter = self._draw_streams if name == "Draw" else self._streams

        async def handle_unary(context: "Context[bytes, bytes]") -> bytes:
            with Reservation(self._budget) as reservation:
                request = await self._reader.read_request(request_type, context, reservation)
                self._check_capacity()
                # Counted only after the read, so that stalled clients cannot fill `MAX_CALLS`.
                self._active_call_count.add(1)
                try:
                    response: Message | bytes = await method(request)
                finally:
                    self._active_call_count.add(-1)
            return response if isinstance(response, bytes) else response.SerializeToString()

        async def handle_streaming(context: "Context[bytes, bytes]") -> None:
            async with stream_limiter.track_stream():
                with Reservation(self._budget) as reservation:
                    argument: Message | AsyncIterator[Message] = (
                        _RequestStream(request_type, context)
                        if descriptor.client_streaming
                        else await self._reader.read_request(request_type, context, reservation)
                    )
                    async with aclosing(method(argument)) as responses:
                        async for response in responses:
                            await context.write(response.SerializeToString())

        handler = self._wrap_handler(
            name, scope, handle_streaming if descriptor.server_streaming else handle_unary
        )
        self.methods[name] = descriptor, handler
        if descriptor.server_streaming:
            return grpc.stream_stream_rpc_method_handler(handler)
        return grpc.stream_unary_rpc_method_handler(handler)

    def _wrap_handler(
        self, name: str, scope: Scope, handler: Callable[[Any], Awaitable[Any]]
    ) -> Callable[..., Any]:
        """Adds admission, the mapping of errors to status codes, and metrics to `handler`."""
        latency_histogram = metrics.CALL_SECONDS.labels(name)
        get_call_counter = cache(lambda status: metrics.CALLS.labels(name, status))

        async def handle_call(_: object, context: "Context[bytes, bytes]") -> Any:
            start_time, status = time.perf_counter(), "CANCELLED"
            try:
                self._admit_call(scope, context)
                response = await handler(context)
                status = "OK"
                return response
            except Exception as error:
                if context.done():  # the client has disconnected, which is not a server error
                    return None
                code, details = get_status_code(error), str(error)
                if code == grpc.StatusCode.INTERNAL:
                    logs.exception("a call failed", method=name)
                status = code.name
            finally:
                latency_histogram.observe(time.perf_counter() - start_time)
                get_call_counter(status).inc()
            await context.abort(code, details[:MAX_STATUS_DETAILS_LENGTH])

        return handle_call

    def _admit_call(self, scope: Scope, context: "Context[bytes, bytes]") -> None:
        token_digest = self._authenticator.authorize_call(scope, context)
        if self._rate_limiter:
            peer_host = context.peer().rpartition(":")[0]
            self._rate_limiter.admit_call(token_digest + peer_host.encode())
        if self.is_draining:
            raise ServiceError("the server is stopping")
        self._check_capacity()

    def _check_capacity(self) -> None:
        if self._active_call_count.get_total() >= MAX_CALLS:
            raise OverloadError(
                f"the server is at its limit of {MAX_CALLS:,} calls in progress: retry later"
            )


def check_anonymous_request(request: Message) -> None:
    """Raises `LimitError` if `request` exceeds `MAX_ANONYMOUS_REQUEST_BYTES`.

    Health and reflection need no token, and keep a request in memory while its stream is open.
    """
    if (size := request.ByteSize()) > MAX_ANONYMOUS_REQUEST_BYTES:
        raise LimitError(
            f"the request has {size:,} bytes, over the limit of {MAX_ANONYMOUS_REQUEST_BYTES:,}"
        )


def _parse_request(request_type: type[Message], request: object) -> Message:
    if isinstance(request, bytes):
        try:
            return request_type.FromString(request)
        except DecodeError:
            pass
    raise InputError(f"the request is not a {request_type.__name__}")


class _RequestReader:
    """Reads the request of each call that is not client-streaming, with a timeout.

    One periodic timer serves all reads. An `asyncio.timeout` for each would cost more than parsing.

    Attributes:
        deadlines: When each read in progress times out, by its task.
    """

    def __init__(self) -> None:
        self.deadlines: dict[asyncio.Task[Any], float] = {}
        self._loop = asyncio.get_running_loop()
        self._cancel_late_reads()

    async def read_request(
        self,
        request_type: type[Message],
        context: "Context[bytes, bytes]",
        reservation: Reservation,
    ) -> Message:
        """Returns the parsed request, and resizes `reservation` to it."""
        task, timeout = asyncio.current_task(), connection_limits.TRANSFER_TIMEOUT_SECONDS
        assert task
        self.deadlines[task] = time.monotonic() + timeout
        try:
            request = await context.read()
        except asyncio.CancelledError:
            if task in self.deadlines or task.uncancel():  # something else has cancelled it
                raise
            raise TransferTimeoutError(f"the request did not arrive within {timeout:g} s") from None
        finally:
            self.deadlines.pop(task, None)
        if isinstance(request, bytes):
            reservation.resize(len(request))
        return _parse_request(request_type, request)

    def _cancel_late_reads(self) -> None:
        now = time.monotonic()
        for task in [task for task, deadline in self.deadlines.items() if deadline <= now]:
            del self.deadlines[task]
            task.cancel()
        self._loop.call_later(TIMEOUT_CHECK_INTERVAL_SECONDS, self._cancel_late_reads)


class _RequestStream(AsyncIterator[Message]):
    """Parses a call's requests. A generator would keep each in memory until the next arrives."""

    def __init__(self, request_type: type[Message], context: "Context[bytes, bytes]") -> None:
        self._request_type, self._context = request_type, context

    async def __anext__(self) -> Message:
        request = await self._context.read()
        if not isinstance(request, bytes):
            raise StopAsyncIteration
        return _parse_request(self._request_type, request)
