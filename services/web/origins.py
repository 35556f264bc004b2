"""Host and Origin checks. Any site that a user visits can send requests to a local port."""

import ipaddress
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from strokewise.common.errors import InputError
from strokewise.services.errors import PreconditionError, ScopeError
from strokewise.services.network import is_loopback

_PROXY_HEADERS = ("Forwarded", "Via", "X-Forwarded-For", "X-Real-IP")


@dataclass(frozen=True)
class WebConfig:
    """The HTTP server's options.

    Attributes:
        port: The port to bind. None means 8080, or any free port if that is in use.
        hosts: The allowed `Host` names, besides `localhost`, the bound host and IP addresses.
        origins: The other origins whose pages may call.

    Raises:
        InputError: An origin is malformed.
    """

    port: int | None
    hosts: Sequence[str]
    origins: Sequence[str]

    def __post_init__(self) -> None:
        for origin in self.origins:
            if not re.fullmatch(r"(?i)[a-z][a-z0-9+.-]*://[^/\s*]+/?", origin):
                raise InputError(f"--web-origin {origin!r} is not like https://app.example.com")

    def check_request(self, host: str, origin: str | None, listen_host: str) -> None:
        """Raises `ScopeError` unless the `host` and `origin` headers are allowed.

        An unlisted host name may be a DNS rebinding attack. An IP address cannot be one.
        """
        allowed_hosts = {_parse_host_name(name) for name in ("localhost", listen_host, *self.hosts)}
        if _parse_host_name(host) not in allowed_hosts and not _is_ip_address(
            _parse_host_name(host)
        ):
            raise ScopeError(f"the Host {host[:200]!r} is not allowed: add it with --web-host")
        same_origins = {f"{scheme}://{host}" for scheme in ("http", "https")}
        if origin is not None and _normalize_origin(origin) not in map(
            _normalize_origin, (*same_origins, *self.origins)
        ):
            raise ScopeError(
                f"the Origin {origin[:200]!r} is not allowed: add it with --web-origin"
            )

    def check_is_local(self, headers: Mapping[str, str]) -> None:
        """Raises `PreconditionError` if a request may be from another site, or through a proxy.

        A proxy need not add a header, so any listed host or origin but loopback counts as one.
        """
        host = headers.get("Host", "")
        hosts = (
            host,
            *self.hosts,
            *(origin.partition("://")[2].rstrip("/") for origin in self.origins),
        )
        if (
            headers.get("Origin", f"://{host}").partition("://")[2] != host
            or any(name in headers for name in _PROXY_HEADERS)
            or not all(is_loopback(_parse_host_name(name)) for name in hosts)
        ):
            raise PreconditionError(
                "stored drawings need a token on a server that other sites or machines may reach: "
                "start it with STROKEWISE_ADMIN_TOKEN"
            )


def _parse_host_name(host: str) -> str:
    return re.sub(r"^\[(.*)\](:\d+)?$|^([^:]*):\d+$", r"\1\3", host.lower())


def _normalize_origin(origin: str) -> str:
    """Returns `origin` as a browser sends it: in lower case, without a default port."""
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin.lower().rstrip("/"))


def _is_ip_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
