"""The header of a NumPy `.npy` array."""

from tokenize import TokenError
from typing import IO, Any

import numpy as np

from strokewise.common.errors import InputError
from strokewise.sketches.io.formats.pen_rows import ROW_WIDTHS

NPY_MAGIC = b"\x93NUMPY"


def read_npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Returns the shape, whether the order is column-major, and the dtype."""
    npy: Any = np.lib.format  # typed only in some versions of NumPy
    try:
        major_version, _ = npy.read_magic(stream)
        read_header = npy.read_array_header_1_0 if major_version == 1 else npy.read_array_header_2_0
        shape, is_fortran_order, dtype = read_header(stream)
    except InputError:
        raise
    except (ValueError, SyntaxError, TypeError, TokenError) as error:
        raise InputError(f"not a NumPy array: {str(error).splitlines()[0]}") from None
    return shape, is_fortran_order, dtype


def is_pen_rows_shape(shape: tuple[int, ...]) -> bool:
    """Returns whether `shape` is that of one or more drawings in stroke-3 or stroke-5 rows."""
    return len(shape) in (2, 3) and shape[-1] in ROW_WIDTHS and min(shape) >= 0
