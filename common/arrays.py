"""NumPy type aliases, and a matrix product that does not use BLAS."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

AnyArray = NDArray[Any]
FloatArray = NDArray[np.float32]
IndexArray = NDArray[np.int64]


def matmul_without_blas(rows: AnyArray, matrix: AnyArray) -> FloatArray:
    """Returns `rows @ matrix`. BLAS's threads would keep spin-waiting on the engine's cores."""
    product: FloatArray = np.einsum("...i,ij->...j", rows, matrix)
    return product
