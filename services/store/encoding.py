"""The stored form of a drawing: its stroke bytes, its digest and its held-out flag.

Existing rows depend on all of this module, so a change needs a migration.
"""

import struct
from hashlib import sha256
from typing import Any

import numpy as np

from strokewise.common.errors import InputError
from strokewise.sketches.labels import check_text
from strokewise.sketches.sketch import Sketch

DIGEST_BYTES = 16
HELD_OUT_THRESHOLD = 40  # of the 256 values of a hash's first byte: 15.6%


def encode_row(sketch: Sketch) -> dict[str, Any]:
    """Returns the `drawings` columns for `sketch`, except its number and data set.

    Raises:
        InputError: The label is missing, or the label, id or writer is invalid.
    """
    if not sketch.label or sketch.label.isspace():
        raise InputError("the drawing has no label")
    check_text("label", sketch.label)
    check_text("id", sketch.id)
    check_text("writer", sketch.writer)
    strokes = encode_strokes(sketch)
    digest = sha256(strokes).digest()[:DIGEST_BYTES]
    split_hash = sha256(sketch.writer.encode()).digest() if sketch.writer else digest
    return {
        "label": sketch.label.strip(),
        "digest": digest,
        "held_out": split_hash[0] < HELD_OUT_THRESHOLD,
        "id": sketch.id,
        "writer": sketch.writer,
        "recognized": sketch.recognized,
        "strokes": strokes,
    }


def encode_strokes(sketch: Sketch) -> bytes:
    """Little-endian: the count of offsets and the offsets in int32, then the points in float64."""
    offsets = sketch.offsets.tolist()
    points = (sketch.points + 0.0).astype("<f8", copy=False)  # -0.0 becomes 0.0
    return struct.pack(f"<{len(offsets) + 1}i", len(offsets), *offsets) + points.tobytes()


def decode_strokes(strokes: bytes, **attributes: Any) -> Sketch:
    """Inverts `encode_strokes`. `attributes` are the sketch's label, id and other metadata."""
    offset_count = int.from_bytes(strokes[:4], "little")
    points = np.frombuffer(strokes, "<f8", offset=4 + 4 * offset_count).reshape(-1, 2)
    return Sketch.from_arrays(points, np.frombuffer(strokes, "<i4", offset_count, 4), **attributes)
