"""A picture in any format that `images.decode` reads."""

import io
from collections.abc import Iterator

from strokewise.sketches.images.decode import read_image_bytes
from strokewise.sketches.picture import Picture


def read_drawings(stream: io.BufferedReader, name: str) -> Iterator[Picture]:
    """Yields the file as one picture, which is not decoded yet."""
    yield Picture(read_image_bytes(stream), source=name)
