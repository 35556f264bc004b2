"""Divides a process's file descriptors among its ports, so that none can exhaust another's."""

import socket
import sys
from contextlib import suppress
from socketserver import TCPServer
from weakref import WeakSet

IDLE_TIMEOUT_SECONDS = 10.0  # for a handshake, for HTTP headers, and between a body's chunks
TRANSFER_TIMEOUT_SECONDS = 120.0  # for a whole request or response
TARGET_FILE_LIMIT = 10_240  # the most that every supported macOS allows
# Fractions of the limit on open files. The rest is for the database, models and subprocesses.
GRPC_SHARE, HTTP_SHARE, MONITORING_SHARE = 1 / 2, 1 / 4, 1 / 32


def get_connection_limit(share: float) -> int:
    """Returns `share` of the soft limit on open files, after raising that to the target."""
    if sys.platform == "win32":  # sockets have no such limit
        return int(share * TARGET_FILE_LIMIT)
    import resource

    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    target = min(TARGET_FILE_LIMIT, hard_limit) if hard_limit > 0 else TARGET_FILE_LIMIT
    if 0 < soft_limit < target:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (target, hard_limit))
            soft_limit = target
    return int(share * (soft_limit if soft_limit > 0 else target))


def get_grpc_options(share: float) -> list[tuple[str, int]]:
    """Returns gRPC options that limit connections to `share`, and time out idle handshakes."""
    return [
        ("grpc.max_allowed_incoming_connections", get_connection_limit(share)),
        ("grpc.server_handshake_timeout_ms", int(1000 * IDLE_TIMEOUT_SECONDS)),
    ]


def limit_metrics_server(server: TCPServer) -> None:
    """Limits and times out the connections of Prometheus's `server`, each of which is a thread."""
    max_connections = min(get_connection_limit(MONITORING_SHARE), 256)
    connections: WeakSet[socket.socket] = WeakSet()

    def verify_request(connection: socket.socket, _: object) -> bool:
        connection.settimeout(IDLE_TIMEOUT_SECONDS)
        connections.add(connection)
        return sum(other.fileno() >= 0 for other in connections) <= max_connections

    server.socket.listen(socket.SOMAXCONN)  # with its backlog of 5, a burst would delay scrapes
    server.verify_request = verify_request  # type: ignore[method-assign, assignment]
    server.handle_error = lambda *_: None  # type: ignore[method-assign]  # no traceback for a timeout
