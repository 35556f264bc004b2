"""Quick, Draw!'s `.npy` files: a row of 28 by 28 pixels for each drawing."""

import io
import math
from collections.abc import Iterator

import numpy as np

from strokewise.common.errors import InputError
from strokewise.sketches.io.formats.npy_header import read_npy_header
from strokewise.sketches.picture import Picture

BITMAP_SHAPES = ((784,), (28, 28), (28, 28, 1), (1, 28, 28))


def read_drawings(stream: io.BufferedReader, name: str) -> Iterator[Picture]:
    """Yields a picture per bitmap. An invalid header or a truncated row raises `InputError`."""
    shape, is_fortran_order, dtype = read_npy_header(stream)
    is_single_bitmap = shape in BITMAP_SHAPES
    if not (is_single_bitmap or shape[1:] in BITMAP_SHAPES) or dtype.kind not in "buif":
        raise InputError(
            f"this NumPy array is {shape} of {dtype}: give bitmaps as rows of 784 or 28×28 "
            "numbers, or sketch-rnn strokes as rows of 3 or 5"
        )
    if is_fortran_order:
        raise InputError("the array is in column-major order: save numpy.ascontiguousarray of it")
    row_bytes = math.prod(BITMAP_SHAPES[0]) * dtype.itemsize
    for row_number in range(1, 2 if is_single_bitmap else shape[0] + 1):
        source = name if is_single_bitmap else f"{name}:{row_number}"
        row = stream.read(row_bytes)
        if len(row) < row_bytes:
            raise InputError("the file is cut off in this bitmap", source=source)
        yield Picture(np.frombuffer(row, dtype), source=source)
