"""Validation of the store's request fields: data set names, page sizes and page tokens."""

import re
from collections.abc import Sequence

from strokewise.common.errors import InputError

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1_000
MAX_CURSOR = 2**63 - 1  # the initial cursor of a newest-first listing

_DATASET_NAME_PATTERN = re.compile(r"[^\W_][\w.-]{0,63}")


def check_dataset_name(name: str) -> None:
    """Raises `InputError` unless `name` is a valid data set name."""
    if not _DATASET_NAME_PATTERN.fullmatch(name):
        raise InputError(
            f"{name[:80]!r} cannot name a data set: use up to 64 letters, digits, _, - and ., "
            "starting with a letter or digit"
        )


def resolve_page_size(requested_size: int) -> int:
    """Returns `requested_size`, capped at `MAX_PAGE_SIZE`, or `DEFAULT_PAGE_SIZE` for 0."""
    return min(requested_size or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)


def parse_page_token(token: str, default: int) -> int:
    """Returns the cursor in `token`, or `default` if empty. Raises `InputError` if invalid."""
    if token and not re.fullmatch("[0-9]{1,18}", token):
        raise InputError(
            f"page_token {token[:80]!r} is invalid: pass the previous page's next_page_token"
        )
    return int(token) if token else default


def make_next_page_token(keys: Sequence[object], page_size: int) -> str:
    """Returns the last of a full page's `keys` as a token, or an empty one after the last page."""
    return str(keys[-1]) if len(keys) == page_size else ""
