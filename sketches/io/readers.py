"""Reads drawings from files, directories, zip archives and standard input."""

import gzip
import io
import os
import re
import sys
import zipfile
from collections.abc import Callable, Generator, Iterator
from functools import lru_cache
from importlib import import_module
from pathlib import Path, PurePath
from typing import IO, cast

from strokewise.common.errors import InputError, LimitError
from strokewise.sketches.io.discovery import (
    DECOMPRESSION_ERRORS,
    InputFile,
    find_files,
    format_path,
    get_format_suffix,
    make_read_error,
)
from strokewise.sketches.io.format_table import (
    FORMATS_BY_SUFFIX,
    GENERIC_SUFFIXES,
    PICTURE,
    Kind,
    describe_kind,
    detect_format,
    is_drawing_content,
)
from strokewise.sketches.io.label_directories import LABEL_FILE, read_directory_label
from strokewise.sketches.labels import normalize_label
from strokewise.sketches.limits import MAX_UPLOAD_BYTES, MEGABYTE
from strokewise.sketches.picture import Drawing, Picture
from strokewise.sketches.sketch import Sketch

ErrorHandler = Callable[[InputError], object] | None

PICTURE_SUFFIXES = PICTURE.suffixes
PICTURE_FORMATS = {
    suffix: format for suffix, format in FORMATS_BY_SUFFIX.items() if Kind.PICTURES in format.kind
}

_GZIP_MAGIC = b"\x1f\x8b\x08"
# Large enough for a header row. A read from a pipe returns only what has been written so far.
_BUFFER_BYTES = 1 << 16
# A browser names a download from Google's bucket for its whole path, and numbers a second copy.
_DOWNLOAD_NAME = re.compile(
    r"(?:full_(?:binary|simplified|raw|numpy_bitmap)|sketchrnn)_(.+?)(?:\.full)?(?: ?\(\d+\))?"
)


def read_sketches(path: str | os.PathLike[str], on_error: ErrorHandler = None) -> Iterator[Drawing]:
    """Lazily reads a `Sketch` or a `Picture` for each drawing in `path`.

    Directories are read in name order. Hidden files are skipped. So are files of other formats,
    whose number is logged as a warning, which goes to standard error by default.

    Args:
        path: A file, a directory, a zip archive, or `"-"` for standard input.
        on_error: Called with the error of each invalid drawing or file, after which reading
            continues.

    Raises:
        InputError: A drawing or file is invalid, and `on_error` is None.
    """
    for drawing in _read_path(path, Kind.ANY, on_error):
        try:
            if isinstance(drawing, Picture):
                drawing.get_traced_png()
        except InputError as error:
            _report_error(error, on_error)
        else:
            yield drawing


def read_strokes(
    path: str | os.PathLike[str], on_error: ErrorHandler = None, *, log_skipped: bool = True
) -> Iterator[Sketch]:
    """Like `read_sketches`, but skips the pictures in a directory or an archive."""
    return cast(Iterator[Sketch], _read_path(path, Kind.STROKES, on_error, log_skipped))


def read_pictures(
    path: str | os.PathLike[str], on_error: ErrorHandler = None, *, log_skipped: bool = True
) -> Iterator[Picture]:
    """Like `read_sketches`, but reads only pictures, and does not decode them."""
    return cast(Iterator[Picture], _read_path(path, Kind.PICTURES, on_error, log_skipped))


def read_uploaded_sketches(name: str, content: bytes) -> Generator[Sketch | InputError]:
    """Lazily reads a sketch or an error for each drawing in the uploaded file `name`.

    It yields at least one item.

    Raises:
        InputError: `content` is damaged, or decompresses to over `MAX_UPLOAD_BYTES`.
    """
    try:
        content = _decompress_upload(content)
    except InputError as error:
        error.source = name
        raise
    except (OSError, ValueError, *DECOMPRESSION_ERRORS) as error:
        raise make_read_error(error, name) from None
    file = InputFile(name, PurePath(name), lambda: io.BytesIO(content))
    return cast(Generator[Sketch | InputError], _read_file(file, Kind.STROKES, is_named=True))


def _decompress_upload(content: bytes) -> bytes:
    """Removes gzip compression, and checks a zip archive's size, so that the work is bounded."""
    if content.startswith(_GZIP_MAGIC):
        with gzip.GzipFile(fileobj=io.BytesIO(content)) as stream:
            content = stream.read(MAX_UPLOAD_BYTES + 1)
    size = len(content)
    if content.startswith(b"PK") and size <= MAX_UPLOAD_BYTES:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            size = sum(member.file_size for member in archive.infolist())
    if size > MAX_UPLOAD_BYTES or content.startswith(_GZIP_MAGIC):
        raise LimitError(
            f"the file is over the limit of {MAX_UPLOAD_BYTES // MEGABYTE} MB, decompressed"
        )
    return content


def _read_path(
    path: str | os.PathLike[str], kind: Kind, on_error: ErrorHandler, log_skipped: bool = True
) -> Iterator[Drawing]:
    name, is_empty = os.fspath(path), True
    skipped_count, first_skipped = 0, ""

    def count_skipped(file_name: str) -> None:
        nonlocal skipped_count, first_skipped
        if PurePath(file_name).name != LABEL_FILE:
            skipped_count, first_skipped = skipped_count + 1, first_skipped or file_name

    suffixes = {suffix for suffix, format in FORMATS_BY_SUFFIX.items() if format.kind & kind}
    stdin = InputFile("<stdin>", None, lambda: cast(IO[bytes], _NonClosingReader(sys.stdin.buffer)))
    files = find_files(Path(name), suffixes.union(GENERIC_SUFFIXES), count_skipped)
    named_files = "<stdin>", format_path(Path(name))
    for file in [stdin] if name == "-" else files:
        if isinstance(file, InputError):
            is_empty = False
            _report_error(file, on_error)
            continue
        is_skipped = True
        for item in _read_file(file, kind, is_named=file.name in named_files):
            is_empty = is_skipped = False
            if isinstance(item, InputError):
                _report_error(item, on_error)
            else:
                yield item
        if is_skipped:
            count_skipped(file.name)
    summary = f"passed over {skipped_count:,} file{'s' * (skipped_count != 1)}"
    if is_empty:
        reason = f"holds no drawings{f' ({summary})' * bool(skipped_count)}"
        error = InputError(f"{reason}: give {describe_kind(kind)}", source=format_path(name))
        _report_error(error, on_error)
    elif skipped_count and log_skipped:
        import logging

        expected = "drawings" if kind == Kind.ANY else str(kind.name).lower()
        logging.getLogger("strokewise").warning(
            "%s: %s without %s, such as %r", format_path(name), summary, expected, first_skipped
        )


def _report_error(error: InputError, on_error: ErrorHandler) -> None:
    error.__traceback__ = error.__context__ = None  # their frames retain the whole parsed row
    if on_error is None:
        raise error
    on_error(error)


def _read_file(file: InputFile, kind: Kind, is_named: bool) -> Generator[Drawing | InputError]:
    """Yields nothing for a file that holds no drawings of `kind`, unless the user named it."""
    name, logical_path, last_source = file.name, file.logical_path, None
    unexpected_type = {Kind.STROKES: Picture, Kind.PICTURES: Sketch}.get(kind)
    try:
        with file.open() as source_stream, _open_buffered(source_stream) as buffered_stream:
            is_gzip = buffered_stream.peek(3).startswith(_GZIP_MAGIC)
            stream = _open_gzip(buffered_stream) if is_gzip else buffered_stream
            suffix = get_format_suffix(logical_path) if logical_path else ""
            head = stream.peek(_BUFFER_BYTES)
            is_optional = not is_named and suffix in GENERIC_SUFFIXES
            if is_optional and not is_drawing_content(suffix, head, kind):
                return
            format = detect_format(suffix, head)
            if not format.kind & kind:
                raise _make_kind_error(kind)
            reader = import_module(f"strokewise.sketches.io.formats.{format.module_name}")
            for item in reader.read_drawings(stream, name):
                if type(item) is unexpected_type:
                    if is_named:
                        raise _make_kind_error(kind)
                    return
                if logical_path and not isinstance(item, InputError) and item.label is None:
                    item.label = (
                        read_directory_label(file)
                        if item.source == name
                        else infer_label(logical_path, is_whole_file=False)
                    )
                last_source = item.source
                yield item
    except InputError as error:
        error.source = error.source or name
        yield error
    except (OSError, *DECOMPRESSION_ERRORS) as error:
        yield make_read_error(error, name, last_source)
    else:
        if last_source is None:
            yield InputError("holds no drawings", source=name)


def _make_kind_error(kind: Kind) -> InputError:
    description = "is a picture" if kind == Kind.STROKES else "holds pen strokes"
    return InputError(f"this {description}: give {describe_kind(kind)}")


@lru_cache(maxsize=16)  # it is called for each unlabelled row of a file
def infer_label(logical_path: PurePath, is_whole_file: bool = True) -> str | None:
    """Returns the directory's name if the drawing is the whole file, else the file's stem."""
    if is_whole_file:
        return normalize_label(logical_path.parent.name) or None
    stem = re.sub(r"(?i)(\.full)?\.[^.]+(\.gz)?$", "", normalize_label(logical_path.name), count=1)
    download_name = _DOWNLOAD_NAME.fullmatch(stem)
    return download_name[1] if download_name else stem or None


def _open_gzip(stream: IO[bytes]) -> io.BufferedReader:
    return _open_buffered(cast(IO[bytes], gzip.GzipFile(fileobj=stream, mode="rb")))


def _open_buffered(stream: IO[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_NonClosingReader(stream), _BUFFER_BYTES)


class _NonClosingReader(io.RawIOBase):
    """Adapts a stream without closing it.

    Each read returns only the bytes that are available, so that a later error discards none of
    them.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._read = getattr(stream, "read1", stream.read)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def fileno(self) -> int:
        """Returns the descriptor of a seekable, uncompressed file."""
        if not (isinstance(self._stream, io.FileIO) and self._stream.seekable()):
            raise io.UnsupportedOperation("fileno")
        return self._stream.fileno()

    def seekable(self) -> bool:
        return self._stream.seekable()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)
