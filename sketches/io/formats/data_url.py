"""Text files of data URLs, as a canvas's `toDataURL()` returns them. Each URL starts a line."""

import io
import json
import re
from collections.abc import Iterator

from strokewise.common.errors import InputError
from strokewise.sketches.data_url import decode_data_url
from strokewise.sketches.io.formats import xml_document
from strokewise.sketches.io.formats.text import read_document_bytes
from strokewise.sketches.picture import Drawing, Picture

_URL_BOUNDARY = re.compile(r"""(?i)\n(?=["']?data:)""")


def read_drawings(stream: io.BufferedReader, name: str) -> Iterator[Drawing | InputError]:
    """Yields a picture, an SVG's sketch or an error per URL."""
    document = read_document_bytes(stream)
    urls = _URL_BOUNDARY.split(document.decode(json.detect_encoding(document), "replace").strip())
    for number, url in enumerate(urls, 1):
        source = name if len(urls) == 1 else f"{name}:{number}"
        try:
            media_type, content = decode_data_url(url.strip().strip("\"'"))
            if media_type == "image/svg+xml":
                yield from xml_document.read_drawings(
                    io.BufferedReader(io.BytesIO(content)), source
                )
            else:
                yield Picture(content, source=source)
        except InputError as error:
            error.source = source
            yield error
