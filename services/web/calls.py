"""Adapters that present an HTTP request or a WebSocket as a gRPC servicer context.

The dispatcher's authorization, limits, errors and metrics therefore apply to both. Messages are
in protobuf's JSON format, and method names follow `grpc.aio.ServicerContext`.
"""

import asyncio
from collections.abc import Callable
from typing import Any, NoReturn

import orjson
from aiohttp import WSMsgType, web
from google.protobuf import json_format
from google.protobuf.message_factory import GetMessageClass
from grpc import StatusCode

from strokewise.common.errors import InputError, LimitError
from strokewise.services import connection_limits as limits
from strokewise.services.errors import TransferTimeoutError
from strokewise.services.executor import BoundedExecutor
from strokewise.services.web.connections import get_connection
from strokewise.sketches.limits import MAX_ROW_BYTES, MEGABYTE

MAX_INLINE_BYTES = 8_000  # converting more would block the event loop
LARGE_MESSAGE_BYTES = MEGABYTE  # converted one at a time: parsed JSON takes many times its size
MAX_JSON_CONTAINERS = 200_000  # objects and arrays; the largest valid request has a fifth of that
MAX_FRAME_HEADER_BYTES = 14

_CONVERSION_EXECUTOR = BoundedExecutor(thread_count=2, max_pending=128)
_LARGE_CONVERSION_EXECUTOR = BoundedExecutor(thread_count=1, max_pending=128)


class CallAbortedError(Exception):
    """A failed call, with its gRPC status as `code` and its JSON error object as `body`."""

    def __init__(self, code: StatusCode, details: str) -> None:
        self.code, self.body = code, {"status": code.name, "error": details}


class _CallContext:
    def __init__(self, request: web.Request, descriptor: Any) -> None:
        self.authorization = request.headers.get("Authorization", "")
        self._request = request
        self._reservation = get_connection(request).reservation
        self._request_type = GetMessageClass(descriptor.input_type)
        self._response_type = GetMessageClass(descriptor.output_type)

    def invocation_metadata(self) -> list[tuple[str, str]]:
        return [("authorization", self.authorization)]

    def peer(self) -> str:
        """Returns the client's address in gRPC's format, so that both share one rate limit."""
        address = self._request.remote or ""
        return f"ipv6:%5B{address}%5D:0" if ":" in address else f"ipv4:{address}:0"

    def done(self) -> bool:
        transport = self._request.transport
        return transport is None or transport.is_closing()

    async def abort(self, code: StatusCode, details: str) -> NoReturn:
        raise CallAbortedError(code, details)

    async def convert_response(self, response: bytes) -> bytes:
        """Converts a serialized protobuf response to JSON."""

        def convert_message() -> bytes:
            message = self._response_type.FromString(response)
            fields = json_format.MessageToDict(message, always_print_fields_with_no_presence=True)
            return orjson.dumps(fields)

        return await _run_conversion(convert_message, len(response))

    async def _convert_request(self, text: bytes) -> bytes:
        """Converts a JSON request to serialized protobuf."""

        def convert_message() -> bytes:
            try:
                message = json_format.ParseDict(parse_json_object(text), self._request_type())
            except (json_format.ParseError, TypeError, OverflowError) as error:
                raise InputError(" ".join(str(error).split())[:500]) from None
            return message.SerializeToString()

        return await _run_conversion(convert_message, len(text))


class PostContext(_CallContext):
    """The context of a POST, which has one request. `response` is a stream's last response."""

    response = b""
    _is_read = False

    async def read(self) -> bytes | None:
        """Returns the body as serialized protobuf, and None on later calls.

        Raises:
            InputError: The body is too large, or is not the request's JSON.
            TransferTimeoutError: The body does not arrive in time.
            OverloadError: The body does not fit in the memory budget.
        """
        if self._is_read:
            return None
        self._is_read = True
        if self._request.content_type != "application/json":
            raise InputError("send the request with Content-Type: application/json")
        _check_body_size(self._request.content_length or 0)
        try:
            async with asyncio.timeout(limits.TRANSFER_TIMEOUT_SECONDS):
                body = await self._read_body()
        except TimeoutError:
            raise TransferTimeoutError(
                f"the request's body paused for {limits.IDLE_TIMEOUT_SECONDS:g} s, or took over "
                f"{limits.TRANSFER_TIMEOUT_SECONDS:g} s"
            ) from None
        return await self._convert_request(body)

    async def _read_body(self) -> bytes:
        chunks = bytearray()
        try:
            while chunk := await asyncio.wait_for(
                self._request.content.readany(), limits.IDLE_TIMEOUT_SECONDS
            ):
                _check_body_size(len(chunks) + len(chunk))
                self._reservation.resize(self._reservation.size + len(chunk))
                chunks += chunk
            return bytes(chunks)
        finally:
            chunks.clear()  # a traceback would otherwise keep it until a garbage collection

    async def write(self, response: bytes) -> None:
        """Keeps `response`, replacing the previous one."""
        self.response = response


class WebSocketContext(_CallContext):
    """The context of a WebSocket, which carries a bidirectional stream."""

    def __init__(
        self, request: web.Request, descriptor: Any, socket: web.WebSocketResponse
    ) -> None:
        super().__init__(request, descriptor)
        self._socket = socket
        self._first_request: bytes | None = None
        self._message_bytes = 0  # of the last message, as charged to the connection's reservation

    async def read_handshake(self) -> None:
        """Reads the first message, which holds any token: browsers cannot set WebSocket headers."""
        fields = parse_json_object(await self._receive_message() or b"{}")
        if "token" in fields:
            self.authorization = f"Bearer {fields.pop('token') or ''}"
            if not fields:
                return self._release_message()
        self._first_request = orjson.dumps(fields)

    async def read(self) -> bytes | None:
        """Returns the next request as serialized protobuf, or None once the socket has closed."""
        await asyncio.sleep(0)  # yields, so that a backlog of messages cannot starve other tasks
        text, self._first_request = self._first_request or await self._receive_message(), None
        if text is None:
            return None
        message = await self._convert_request(text)
        self._release_message()
        return message

    async def write(self, response: bytes) -> None:
        """Sends a serialized protobuf `response` as a JSON text frame."""
        await self._socket.send_frame(await self.convert_response(response), WSMsgType.TEXT)

    def done(self) -> bool:
        """Returns whether the client has disconnected."""
        return self._socket.closed or super().done()

    async def _receive_message(self) -> bytes | None:
        message = await self._socket.receive()
        if message.type not in (WSMsgType.TEXT, WSMsgType.BINARY):
            return None
        text: bytes = message.data.encode() if message.type == WSMsgType.TEXT else message.data
        self._message_bytes = len(text) + MAX_FRAME_HEADER_BYTES
        return text

    def _release_message(self) -> None:
        self._reservation.resize(max(self._reservation.size - self._message_bytes, 0))


def _check_body_size(size: int) -> None:
    if size > MAX_ROW_BYTES:
        raise LimitError(f"the request body is over the limit of {MAX_ROW_BYTES // MEGABYTE} MB")


def parse_json_object(text: bytes) -> dict[str, Any]:
    """Parses `text`. Raises `InputError` unless it is a JSON object within the container limit."""
    if text.count(b"{") + text.count(b"[") > MAX_JSON_CONTAINERS:
        raise LimitError(
            f"the request is over the limit of {MAX_JSON_CONTAINERS:,} JSON objects and arrays"
        )
    try:
        fields = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise InputError(f"the request is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InputError("the request must be a JSON object")
    return fields


async def _run_conversion[Result](convert_message: Callable[[], Result], size: int) -> Result:
    if size < MAX_INLINE_BYTES:
        return convert_message()
    executor = _CONVERSION_EXECUTOR if size < LARGE_MESSAGE_BYTES else _LARGE_CONVERSION_EXECUTOR
    return await executor.run(convert_message)
