"""Bearer-token authentication, and authorization by scope."""

import hashlib
import hmac
from collections.abc import Iterable, Mapping
from typing import Any

import grpc

from strokewise.services.errors import ScopeError, TokenError
from strokewise.services.tokens import Scope, check_token


class Authenticator:
    """Checks each call's token. If no token is configured, every caller has every scope.

    Args:
        tokens: The tokens that grant each scope. `admin` includes the other scopes.

    Raises:
        InputError: A token is too short, or has an invalid character.
    """

    def __init__(self, tokens: Mapping[Scope, Iterable[str]]) -> None:
        self._digests: list[tuple[bytes, Scope]] = []
        for scope, scope_tokens in tokens.items():
            for token in scope_tokens:
                check_token(token)
                self._digests.append((_hash_token(token), scope))
        self.has_tokens = bool(self._digests)

    def authorize_call(self, scope: Scope, context: "grpc.aio.ServicerContext[Any, Any]") -> bytes:
        """Checks that the call's token grants `scope`.

        Returns:
            The token's digest, which identifies the client. Empty if no token is configured.

        Raises:
            TokenError: The token is missing or unknown.
            ScopeError: The token does not grant `scope`.
        """
        if not self.has_tokens:
            return b""
        header = dict(context.invocation_metadata() or ()).get("authorization", "")
        scheme, _, token = str(header).partition(" ")
        if scheme.lower() != "bearer":
            raise TokenError("the call needs a token, as `authorization: Bearer TOKEN`")
        # Digests have a fixed length and all are compared, so there is no timing side channel.
        digest = _hash_token(token.strip())
        granted_scopes = {
            granted for known, granted in self._digests if hmac.compare_digest(known, digest)
        }
        if not granted_scopes:
            raise TokenError("the server does not know this token")
        if not granted_scopes & {scope, "admin"}:
            raise ScopeError(f"the call needs a token with the {scope} scope")
        return digest


def _hash_token(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
