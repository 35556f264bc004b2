"""Network addresses, listening sockets and gRPC channel options."""

import ipaddress
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from strokewise.common.errors import ServiceError

LOOPBACK = "127.0.0.1"

CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),  # a batch's answers can exceed the default 4 MB
    ("grpc.enable_http_proxy", 0),  # $http_proxy would be sent drawings meant for loopback
    # By default a restarted server would go unnoticed for up to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
)
DISABLE_REUSEPORT_OPTION = ("grpc.so_reuseport", 0)  # or two servers could share a port

_LOOPBACK_BY_WILDCARD = {"0.0.0.0": LOOPBACK, "::": "::1"}


def format_address(host: str, port: int) -> str:
    """Returns `HOST:PORT`, with an IPv6 `host` in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def get_local_address(host: str, port: int) -> str:
    """Returns the address at which this machine reaches a server bound to `host` and `port`."""
    return format_address(_LOOPBACK_BY_WILDCARD.get(host, host), port)


def parse_host(address: str) -> str:
    """Returns the host of `HOST:PORT`, without IPv6 brackets."""
    return address.rpartition(":")[0].strip("[]")


def is_loopback(host: str) -> bool:
    """Returns whether `host` is `localhost` or a loopback address. It does no DNS lookup."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def find_free_port(port: int = 0, host: str = LOOPBACK, option: str = "--port") -> int:
    """Returns `port` if it can be bound, or any free port for 0.

    gRPC's own bind error gives no reason, so servers call this first.

    Raises:
        ServiceError: As in `open_listener`.
    """
    with open_listener(port, host, option) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def reserve_shared_port(port: int, host: str) -> Iterator[int]:
    """Yields `find_free_port`'s result, and holds it for this user's SO_REUSEPORT sockets."""
    port = find_free_port(port, host)
    with socket.socket(_get_family(host)) as reservation:  # it never listens
        for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
            reservation.setsockopt(socket.SOL_SOCKET, option, 1)
        reservation.bind((host, port))
        yield port


def open_listener(port: int, host: str, option: str) -> socket.socket:
    """Returns a socket that listens on `host` and `port`.

    Raises:
        ServiceError: The address cannot be bound. The message names `option`, the port's flag.
    """
    family = _get_family(host)
    try:
        return socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0].lower()
        raise ServiceError(
            f"cannot listen on {format_address(host, port)} ({reason}): change --host or {option}"
        ) from None


def _get_family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET
