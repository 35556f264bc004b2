"""Access tokens and their scopes."""

import re
from typing import Literal, get_args

from strokewise.common.errors import InputError

Scope = Literal["classify", "ingest", "admin"]

SCOPES: tuple[Scope, ...] = get_args(Scope)
MIN_TOKEN_LENGTH = 16


def check_token(token: str) -> None:
    """Raises `InputError` if `token` is too short or is not printable ASCII without spaces."""
    if not re.fullmatch(f"[!-~]{{{MIN_TOKEN_LENGTH},}}", token):
        raise InputError(
            f"a token needs at least {MIN_TOKEN_LENGTH} ASCII characters and no space: "
            "`openssl rand -hex 24` generates one"
        )
