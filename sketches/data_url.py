"""Decodes a data URL (RFC 2397)."""

import base64
from urllib.parse import unquote_to_bytes

from strokewise.common.errors import InputError


def decode_data_url(url: str) -> tuple[str, bytes]:
    """Returns the media type and content of `url`. Raises `InputError` unless it is an image's."""
    header, _, payload = url.partition(",")
    media_type, *parameters = header[:200].lower().removeprefix("data:").split(";")
    if not payload:
        raise InputError("the data URL is empty, as it is for a canvas of no size")
    if not media_type.startswith("image/") and media_type != "application/octet-stream":
        raise InputError(f"the data URL holds {media_type[:40]!r}: give an image's")
    try:
        content = unquote_to_bytes(payload)
        if "base64" in parameters:
            # A form post turns + into a space. Surplus padding is ignored.
            content = base64.b64decode(content.replace(b" ", b"+") + b"==", b"-_")
    except ValueError as error:
        raise InputError(f"the data URL is cut off or damaged: {error}") from None
    return media_type, content
