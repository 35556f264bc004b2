"""sketch-rnn's `.npz` and `.npy` files: arrays of drawings, each in stroke-3 or stroke-5 rows."""

import io
import math
import pickle
import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from strokewise.common.errors import InputError, LimitError
from strokewise.sketches.io.formats.npy_header import NPY_MAGIC, is_pen_rows_shape, read_npy_header
from strokewise.sketches.io.formats.pen_rows import (
    NOT_PEN_ROWS_MESSAGE,
    ROW_WIDTHS,
    check_are_offsets,
    convert_pen_rows,
)
from strokewise.sketches.limits import MAX_NPZ_MEMBER_BYTES, MEGABYTE
from strokewise.sketches.sketch import Sketch, check_size

_SPLITS = ("train", "valid", "test")


def read_drawings(stream: io.BufferedReader, name: str) -> Iterator[Sketch | InputError]:
    """Yields each array's sketches, and an error for each invalid drawing or archive member."""
    if stream.peek(len(NPY_MAGIC)).startswith(NPY_MAGIC):
        array = _load_array(stream)
        if isinstance(array, np.ndarray) and array.ndim == 2:
            yield _parse_sketch(array, name, None, is_format_certain=False)
            return
        for drawing_number, rows in enumerate(array, 1):
            yield _parse_sketch(rows, f"{name}:{drawing_number}", None, is_format_certain=False)
        return
    with zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            key = member.filename.removesuffix(".npy")
            try:
                drawings = _load_member(archive, member)
            except InputError as error:
                error.source = f"{name}:{key}"
                yield error
                continue
            is_one_drawing = isinstance(drawings, np.ndarray) and drawings.ndim == 2
            for drawing_number, rows in enumerate([drawings] if is_one_drawing else drawings, 1):
                source = f"{name}:{key}:{drawing_number}"
                yield _parse_sketch(
                    rows, source, key if key in _SPLITS else None, not is_one_drawing
                )


def _parse_sketch(
    drawing: object, source: str, split: str | None, is_format_certain: bool
) -> Sketch | InputError:
    try:
        rows = drawing.to_numpy() if isinstance(drawing, _ArrayStub) else _convert_rows(drawing)
        points, offsets = convert_pen_rows(rows)
        if not is_format_certain:
            check_are_offsets(rows)
        return Sketch.from_arrays(points, offsets, source=source, split=split)
    except InputError as error:
        error.source = source
        return error
    except (TypeError, ValueError, AttributeError, OverflowError):
        return InputError(NOT_PEN_ROWS_MESSAGE, source=source)


def _convert_rows(rows: Any) -> NDArray[Any]:
    if isinstance(rows, np.ndarray):
        return rows
    check_size(len(rows), 0)
    return np.array([list(map(float, islice(row, max(ROW_WIDTHS) + 1))) for row in rows])


def _load_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    _check_array_size(member.file_size)
    with io.BufferedReader(archive.open(member)) as stream:  # type: ignore[type-var]
        return _load_array(stream)


def _check_array_size(byte_count: int) -> None:
    if byte_count > MAX_NPZ_MEMBER_BYTES:
        raise LimitError(
            f"over the limit of {MAX_NPZ_MEMBER_BYTES // MEGABYTE:,} MB for an array, decompressed"
        )


def _load_array(stream: IO[bytes]) -> Any:
    """Returns a sequence of drawings, or the two-dimensional array of one drawing."""
    bounded_stream = io.BufferedReader(_BoundedReader(stream))
    try:
        drawings = _read_drawing_array(bounded_stream)
        while bounded_stream.read(MEGABYTE):  # zipfile verifies the checksum at EOF
            pass
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(f"the array is damaged ({type(error).__name__})") from None
    return drawings


class _BoundedReader(io.RawIOBase):
    """Raises `LimitError` once an array exceeds its limit. A gzip stream declares no size."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._byte_count = stream, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._stream.read(min(len(buffer), MEGABYTE))
        self._byte_count += len(data)
        _check_array_size(self._byte_count)
        buffer[: len(data)] = data
        return len(data)


def _read_drawing_array(stream: IO[bytes]) -> Any:
    shape, is_fortran_order, dtype = read_npy_header(stream)
    if dtype.kind == "O" and len(shape) == 1:
        return list(_RestrictedUnpickler(stream, encoding="latin1").load().data)
    if not is_pen_rows_shape(shape) or dtype.kind not in "Oiuf" or shape[-2] == 0:
        raise InputError(NOT_PEN_ROWS_MESSAGE)
    if dtype.kind == "O":  # drawings of one length, as np.array stacks them
        values = _RestrictedUnpickler(stream).load().data
        return np.array([float(value) for value in values]).reshape(shape)
    _check_array_size(byte_count := math.prod(shape) * dtype.itemsize)
    array = np.frombuffer(stream.read(byte_count), dtype)
    return array.reshape(shape, order="F" if is_fortran_order else "C")


# Even NumPy's constructors are unsafe in a pickle, which can make them interpret arbitrary bytes as
# object pointers. These stubs replace them, and only record their arguments.
class _DtypeStub:
    def __init__(self, code: str, *_: object) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.byte_order = state[1]


class _ArrayStub:
    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, self.shape, self.dtype, self.fortran_order, self.data = state

    def to_numpy(self) -> NDArray[Any]:
        code = self.dtype.byte_order + self.dtype.code
        if not re.fullmatch(r"[<>|=]([iu][1248]|f[248])", code):
            raise ValueError(code)
        # Python 2 pickled bytes as text.
        data = self.data.encode("latin1") if isinstance(self.data, str) else self.data
        return np.frombuffer(data, code).reshape(
            self.shape, order="F" if self.fortran_order else "C"
        )


_ALLOWED_GLOBALS = {
    ("numpy.core.multiarray", "_reconstruct"): _ArrayStub,
    ("numpy._core.multiarray", "_reconstruct"): _ArrayStub,
    ("numpy", "ndarray"): _ArrayStub,
    ("numpy", "dtype"): _DtypeStub,
    ("_codecs", "encode"): str.encode,  # how protocol 2 encodes bytes
}


class _RestrictedUnpickler(pickle._Unpickler):
    """Resolves only `_ALLOWED_GLOBALS`.

    It extends the Python unpickler, because the C one allocates any size that a corrupt file
    declares.
    """

    dispatch: ClassVar[dict[int, Any]] = {
        code: load
        for code, load in pickle._Unpickler.dispatch.items()
        if code != pickle.BYTEARRAY8[0]  # allocates before it reads; np.save never writes it
    }

    def find_class(self, module: str, name: str) -> object:
        if (module, name) not in _ALLOWED_GLOBALS:
            qualified_name = f"{module}.{name}"
            raise InputError(f"holds {qualified_name!r}, which is not an array, and was not run")
        return _ALLOWED_GLOBALS[module, name]
