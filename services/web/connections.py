"""Accepts the HTTP port's connections, and bounds their number, idle time and memory."""

import asyncio
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aiohttp import StreamReader, web

from strokewise.services import connection_limits as limits
from strokewise.services.errors import OverloadError
from strokewise.services.memory_budget import EXEMPT_BYTES, MemoryBudget, Reservation
from strokewise.sketches.limits import MEGABYTE

MAX_CONNECTIONS = 2_048  # twice the limit on Draw streams
MAX_BUFFERED_BYTES = 128 * MEGABYTE  # headers, bodies, WebSocket messages and responses together
ACCEPT_RETRY_SECONDS = 0.05


class Acceptor:
    """Accepts connections on `listener` for `server`, with TLS if `tls` is given.

    At the connection limit, it closes the longest-idle connection, or else the new one. It calls
    `accept` itself, since aiohttp sees a connection only after its TLS handshake.
    """

    def __init__(
        self, server: web.Server, listener: socket.socket, tls: ssl.SSLContext | None
    ) -> None:
        self.budget = MemoryBudget("http_bytes", "HTTP messages in transit", MAX_BUFFERED_BYTES)
        self.connections: set[Connection] = set()
        self.idle_connections: dict[Connection, None] = {}  # an ordered set, oldest first
        self._server, self._listener, self._tls = server, listener, tls
        self._max_connections = min(MAX_CONNECTIONS, limits.get_connection_limit(limits.HTTP_SHARE))
        self._handshakes: set[asyncio.Task[None]] = set()
        listener.setblocking(False)
        self._task = asyncio.create_task(self._accept_connections())

    async def stop(self) -> None:
        """Stops listening. Established connections stay open."""
        tasks = [self._task, *self._handshakes]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        self._listener.close()

    async def _accept_connections(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                client_socket, _ = await loop.sock_accept(self._listener)
            except OSError:  # the peer has reset it, or there is no file descriptor left
                await asyncio.sleep(ACCEPT_RETRY_SECONDS)
                continue
            if len(self.connections) >= self._max_connections:
                if not self.idle_connections:
                    client_socket.close()
                    continue
                next(iter(self.idle_connections)).abort()
            connection = Connection(self._server, self, client_socket)
            handshake = asyncio.create_task(connection.connect(self._tls))
            self._handshakes.add(handshake)
            handshake.add_done_callback(self._handshakes.discard)


class Connection(web.RequestHandler):
    """One HTTP connection, with a header timeout and a share of the acceptor's memory budget.

    `reservation` covers what the current request or WebSocket has in memory. Headers and
    WebSocket frames are charged to it here, and a body by the code that reads it.
    """

    def __init__(
        self, server: web.Server, acceptor: Acceptor, client_socket: socket.socket
    ) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]  # which turns it off
            auto_decompress=False,
            read_bufsize=EXEMPT_BYTES,
        )
        self.reservation = Reservation(acceptor.budget)
        self._acceptor, self._socket = acceptor, client_socket
        self._body: StreamReader | None = None
        self._header_timer: asyncio.TimerHandle | None = None
        acceptor.connections.add(self)
        acceptor.idle_connections[self] = None
        self._start_header_timer()

    async def connect(self, tls: ssl.SSLContext | None) -> None:
        """Attaches the socket to the event loop. A failed TLS handshake aborts the connection."""
        try:
            await self._loop.connect_accepted_socket(lambda: self, self._socket, ssl=tls)
        except OSError:
            self.abort()

    @contextmanager
    def track_request(self, request: web.Request) -> Iterator[None]:
        """Within the block, the connection is not idle. After it, its memory is released."""
        self._cancel_header_timer()
        self._acceptor.idle_connections.pop(self, None)
        self._body = request.content
        if request.body_exists:  # the reader counts all of it, including what came with the headers
            self.reservation.resize(
                min(self.reservation.size, sum(len(k) + len(v) for k, v in request.raw_headers))
            )
        try:
            with self.reservation:
                yield
        finally:
            if self in self._acceptor.connections:
                self._acceptor.idle_connections[self] = None

    def abort(self) -> None:
        """Closes the connection at once, even during a TLS handshake or with unsent data."""
        self._unregister_connection()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if self.transport:
            self.transport.abort()

    def data_received(self, data: bytes) -> None:
        """Charges headers and WebSocket frames to the budget, and aborts if they do not fit."""
        if data and (self._body is None or self._body.is_eof()):
            is_first_chunk = self.reservation.size == 0
            # That chunk may hold the start of a body, which should get a 429, not a reset.
            size = min(len(data), EXEMPT_BYTES) if is_first_chunk else len(data)
            try:
                self.reservation.resize(self.reservation.size + size)
            except OverloadError:
                return self.abort()
            if self in self._acceptor.idle_connections:
                self._start_header_timer()
        super().data_received(data)

    def connection_lost(self, exc: BaseException | None) -> None:
        """Releases the connection's slot and memory."""
        self._unregister_connection()
        super().connection_lost(exc)

    def _unregister_connection(self) -> None:
        self._cancel_header_timer()
        self.reservation.resize(0)
        self._acceptor.connections.discard(self)
        self._acceptor.idle_connections.pop(self, None)

    def _start_header_timer(self) -> None:
        if self._header_timer is None:
            self._header_timer = self._loop.call_later(limits.IDLE_TIMEOUT_SECONDS, self.abort)

    def _cancel_header_timer(self) -> None:
        if self._header_timer is not None:
            self._header_timer.cancel()
            self._header_timer = None


def get_connection(request: web.Request) -> Connection:
    """Returns the connection on which `request` arrived."""
    assert isinstance(request.protocol, Connection)
    return request.protocol
