"""The HTTP server: the page's files, `POST /v1/CALL` and the WebSocket `/v1/Draw`."""

import asyncio
import mimetypes
import socket
import ssl
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from importlib import resources
from typing import Any

import orjson
from aiohttp import web
from grpc import StatusCode

from strokewise.common.errors import InputError, ServiceError, StrokewiseError
from strokewise.services import connection_limits as limits
from strokewise.services.errors import NotFoundError, OverloadError, get_status_code
from strokewise.services.memory_budget import EXEMPT_BYTES
from strokewise.services.network import get_local_address, open_listener
from strokewise.services.web.calls import CallAbortedError, PostContext, WebSocketContext
from strokewise.services.web.connections import Acceptor, get_connection
from strokewise.services.web.origins import WebConfig
from strokewise.sketches.limits import MEGABYTE

DEFAULT_PORT = 8080
# These read or change stored drawings. Without tokens, only this machine's users may call them.
DATASET_METHODS = (
    *("ListDatasets", "CountDrawings", "ListDrawings", "RelabelDrawings", "DeleteDrawings"),
    *("ReviewDataset", "ApplyDecisions"),
)
# Nothing that drops a data set, trains or changes the live model is offered to browsers.
EXPOSED_METHODS = (
    *("Classify", "BatchClassify", "ListLabels", "Explain", "Teach"),
    *("SearchPhotos", "CountPhotos", "ReadSketch", "Embed", "Ingest"),
    *("ClassifyBoard", "FitShape"),
    *DATASET_METHODS,
)
MAX_WEBSOCKET_MESSAGE_BYTES = 4 * MEGABYTE
MAX_PENDING_HANDSHAKES = 128  # WebSockets that have not sent their first message
HANDSHAKE_TIMEOUT_SECONDS = 10.0

_MIME_TYPES = mimetypes.MimeTypes()  # not the system's table, which may be wrong
_HTTP_STATUS = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.DEADLINE_EXCEEDED: 408,
    StatusCode.FAILED_PRECONDITION: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.UNAVAILABLE: 503,
}
_COMMON_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
    "Vary": "Origin",
}
_CORS_HEADERS = {
    "Access-Control-Allow-Headers": "Authorization, Content-Type",
    "Access-Control-Max-Age": "600",
}

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def open_web_listener(config: WebConfig, host: str) -> socket.socket:
    """Returns the page's listening socket. Raises `ServiceError` if its port cannot be bound."""
    try:
        return open_listener(
            DEFAULT_PORT if config.port is None else config.port, host, "--web-port"
        )
    except ServiceError:
        if config.port is not None:
            raise
        return open_listener(0, host, "--web-port")


def get_page_url(host: str, listener: socket.socket, has_tls: bool) -> str:
    """Returns the URL at which this machine reaches the page on `listener`."""
    return f"http{'s' * has_tls}://{get_local_address(host, listener.getsockname()[1])}/"


class WebServer:
    """Serves the drawing page, and `EXPOSED_METHODS` and `Draw` as JSON.

    Args:
        config: The port, and the allowed hosts and origins.
        host: The address that it listens on.
        methods: The descriptor and handler of each gRPC method, by name.
        drain_timeout_seconds: How long `stop` waits for the requests in progress.
        has_tokens: Whether the gateway authenticates its callers.
    """

    def __init__(
        self,
        config: WebConfig,
        host: str,
        methods: Mapping[str, tuple[Any, Callable[..., Any]]],
        drain_timeout_seconds: float,
        has_tokens: bool,
    ) -> None:
        self._has_tokens = has_tokens
        self._config, self._host, self._methods = config, host, methods
        self._pending_handshake_count = 0
        page_directory = resources.files(__package__) / "page"
        self._files = {
            file.name: file.read_bytes() for file in page_directory.iterdir() if file.is_file()
        }
        app = web.Application(middlewares=[_limit_connection, self._apply_origin_policy])
        app.router.add_get("/v1/Draw", self._handle_draw)
        app.router.add_post("/v1/{call}", self._handle_post)
        app.router.add_options("/v1/{call}", self._handle_preflight)
        app.router.add_get("/{name:[^/]*}", self._handle_static_file)
        self._runner = web.AppRunner(
            app, handler_cancellation=True, shutdown_timeout=drain_timeout_seconds
        )

    async def start(self, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
        """Starts accepting connections on `listener`, which `stop` closes."""
        await self._runner.setup()
        assert self._runner.server
        self._acceptor = Acceptor(self._runner.server, listener, tls)

    async def stop(self) -> None:
        """Stops listening, and drains the requests in progress."""
        await self._acceptor.stop()
        await self._runner.cleanup()

    @web.middleware
    async def _apply_origin_policy(
        self, request: web.Request, handler: Handler
    ) -> web.StreamResponse:
        """Checks Host and Origin, converts errors to JSON, and adds the response headers."""
        origin, cors_headers = request.headers.get("Origin"), {}
        response: web.StreamResponse
        try:
            self._config.check_request(request.headers.get("Host", ""), origin, self._host)
            if origin:
                cors_headers = {"Access-Control-Allow-Origin": origin} | _CORS_HEADERS
            response = await handler(request)
        except (CallAbortedError, StrokewiseError) as error:
            failure = _to_aborted_error(error)
            response = _make_json_response(
                orjson.dumps(failure.body), _HTTP_STATUS.get(failure.code, 500)
            )
        if not response.prepared:
            response.headers.update(_COMMON_HEADERS | cors_headers)
        return response

    async def _handle_static_file(self, request: web.Request) -> web.Response:
        name = request.match_info["name"] or "index.html"
        if name not in self._files:
            raise NotFoundError(f"there is no page {name[:200]!r}")
        content_type = _MIME_TYPES.guess_type(name)[0]
        return web.Response(body=self._files[name], content_type=content_type, charset="utf-8")

    async def _handle_preflight(self, request: web.Request) -> web.Response:
        return web.Response(status=204)

    async def _handle_post(self, request: web.Request) -> web.Response:
        if request.match_info["call"] not in EXPOSED_METHODS:
            raise NotFoundError(f"unknown method: the calls are {', '.join(EXPOSED_METHODS)}")
        if request.match_info["call"] in DATASET_METHODS and not self._has_tokens:
            self._config.check_is_local(request.headers)
        descriptor, handle_call = self._methods[request.match_info["call"]]
        context = PostContext(request, descriptor)
        body = await context.convert_response(await handle_call(None, context) or context.response)
        get_connection(request).reservation.resize(len(body))
        return _make_json_response(body)

    async def _handle_draw(self, request: web.Request) -> web.StreamResponse:
        if self._pending_handshake_count >= MAX_PENDING_HANDSHAKES:
            raise OverloadError(
                f"the server is at its limit of {MAX_PENDING_HANDSHAKES} pending WebSocket "
                "handshakes: retry later"
            )
        websocket = web.WebSocketResponse(
            timeout=1, heartbeat=60, compress=False, max_msg_size=MAX_WEBSOCKET_MESSAGE_BYTES
        )
        await websocket.prepare(request)
        descriptor, handle_call = self._methods["Draw"]
        context = WebSocketContext(request, descriptor, websocket)
        try:
            await self._wait_for_handshake(context)
            await handle_call(None, context)
        except (CallAbortedError, InputError, ServiceError) as error:
            failure = _to_aborted_error(error)
            with suppress(ConnectionError):
                await websocket.send_str(orjson.dumps(failure.body).decode())
            await websocket.close(code=4000 + failure.code.value[0])
        return websocket

    async def _wait_for_handshake(self, context: WebSocketContext) -> None:
        self._pending_handshake_count += 1
        try:
            await asyncio.wait_for(context.read_handshake(), HANDSHAKE_TIMEOUT_SECONDS)
        except TimeoutError:
            raise InputError(
                f"the first WebSocket message did not arrive within {HANDSHAKE_TIMEOUT_SECONDS:g} s"
            ) from None
        finally:
            self._pending_handshake_count -= 1


@web.middleware
async def _limit_connection(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Sends a large response itself, so that it stays in the budget until the client has it."""
    connection = get_connection(request)
    with connection.track_request(request):
        response = await handler(request)
        if not response.prepared and (response.content_length or 0) > EXEMPT_BYTES:
            try:
                async with asyncio.timeout(limits.TRANSFER_TIMEOUT_SECONDS):
                    await response.prepare(request)
                    await response.write_eof()
            except (TimeoutError, ConnectionError):
                connection.abort()
        return response


def _to_aborted_error(error: Exception) -> CallAbortedError:
    if isinstance(error, CallAbortedError):
        return error
    return CallAbortedError(get_status_code(error), str(error))


def _make_json_response(body: bytes, status: int = 200) -> web.Response:
    return web.Response(body=body, status=status, content_type="application/json")
