"""Quick, Draw!'s `.bin` files."""

import io
import struct
from collections.abc import Iterator
from itertools import count

import numpy as np

from strokewise.common.errors import InputError
from strokewise.sketches.limits import MAX_POINTS
from strokewise.sketches.sketch import Sketch, check_size

_HEADER = struct.Struct("<Q2sbIH")  # key, country, recognized, time, strokes


def read_drawings(stream: io.BufferedReader, name: str) -> Iterator[Sketch | InputError]:
    """Yields a sketch or an error per record. A truncated or invalid header raises `InputError`."""
    byte_offset = 0
    for record_number in count(1):
        if not stream.peek(1):
            return
        source = f"{name}:{record_number}"
        try:
            key, _, recognized, _, stroke_count = _HEADER.unpack(stream.read(_HEADER.size))
            # Records have no delimiter to resynchronise on, so an invalid header ends the file.
            if recognized not in (0, 1):
                raise InputError(f"not a Quick, Draw! drawing at byte {byte_offset}", source=source)
            xs, ys, offsets = _read_strokes(stream, stroke_count)
        except struct.error:
            reason = f"the file is cut off in the drawing that starts at byte {byte_offset}"
            raise InputError(reason, source=source) from None
        byte_offset += _HEADER.size + 2 * stroke_count + 2 * offsets[-1]
        try:
            check_size(offsets[-1], stroke_count, source, str(key))
            points = np.frombuffer(xs + ys, np.uint8).reshape(2, len(xs)).T
            yield Sketch.from_arrays(points, offsets, None, str(key), source, bool(recognized))
        except InputError as error:
            yield error


def _read_strokes(
    stream: io.BufferedReader, stroke_count: int
) -> tuple[bytearray, bytearray, list[int]]:
    xs, ys, offsets = bytearray(), bytearray(), [0]
    for _ in range(stroke_count):
        (length,) = struct.unpack("<H", stream.read(2))
        coordinates = stream.read(2 * length)
        if len(coordinates) < 2 * length:
            raise struct.error
        offsets.append(offsets[-1] + length)
        if offsets[-1] <= MAX_POINTS:  # over the limit, only skip to the end of the record
            xs += coordinates[:length]
            ys += coordinates[length:]
    return xs, ys, offsets
