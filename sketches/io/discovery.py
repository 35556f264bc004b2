"""Finds input files in directories and zip archives."""

import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, NamedTuple

from strokewise.common.errors import InputError

# zipfile raises RuntimeError for an encrypted member or an unsupported compression method.
DECOMPRESSION_ERRORS = (
    EOFError,
    UnicodeError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
)

SkipHandler = Callable[[str], object]

_excluded_paths: ContextVar[tuple[Path, ...]] = ContextVar("excluded_paths", default=())


class InputFile(NamedTuple):
    """A file on disk, a member of a zip archive, or a stream."""

    name: str  # for messages
    logical_path: PurePath | None  # determines the format, and the default label
    open: Callable[[], IO[bytes]]  # valid until the walk advances
    path: Path | None = None  # the file on disk, or its archive
    member: zipfile.ZipInfo | None = None
    open_sibling: Callable[[str], IO[bytes]] | None = None  # by name, in the same directory


def find_files(
    path: Path, suffixes: Container[str], on_skip: SkipHandler = lambda _: None
) -> Iterator[InputFile | InputError]:
    """Yields `path` if it is a file, or the files in it if it is a directory or a zip archive.

    Directories and archives are walked in name order, and only files that are not hidden and have
    one of `suffixes` are yielded. `on_skip` receives the name of each other file that is not
    hidden. An unreadable directory or archive yields an `InputError`.
    """
    if path.is_dir():
        return _walk_directory(path, suffixes, on_skip, ())
    return _expand_file(path, suffixes, on_skip)


@contextmanager
def exclude_from_directories(path: Path) -> Iterator[None]:
    """Makes directory walks skip the file `path`, inside the block and on this thread."""
    token = _excluded_paths.set((*_excluded_paths.get(), path.resolve()))
    try:
        yield
    finally:
        _excluded_paths.reset(token)


def get_format_suffix(path: PurePath) -> str:
    """Returns the lowercase suffix of `path`, ignoring a final `.gz`."""
    stem, dot, suffix = path.name.lower().removesuffix(".gz").rpartition(".")
    return dot + suffix if stem else ""


def format_path(path: str | Path) -> str:
    """Returns `path` as valid Unicode, for JSON and gRPC. Undecodable bytes are replaced."""
    return os.fsencode(path).decode(errors="replace")


def make_read_error(error: Exception, name: str, last_source: str | None = None) -> InputError:
    """Converts an I/O or decompression error into an `InputError`.

    Args:
        error: The exception that reading raised.
        name: The file's name, which becomes the error's `source`.
        last_source: The `source` of the last drawing that was read from the file, if any.
    """
    if isinstance(error, OSError) and error.strerror:
        return InputError(error.strerror, source=name)
    location = (
        f" after row {last_source.rpartition(':')[2]}"
        if last_source and last_source != name
        else ""
    )
    return InputError(f"cut off or damaged{location}: {error}", source=name)


def _walk_directory(
    directory: Path, suffixes: Container[str], on_skip: SkipHandler, ancestors: tuple[Path, ...]
) -> Iterator[InputFile | InputError]:
    try:
        resolved_path = directory.resolve()
        # a symlink cycle
        entries = [] if resolved_path in ancestors else sorted(directory.iterdir())
        subdirectories = set(filter(Path.is_dir, entries))
    except OSError as error:
        yield make_read_error(error, format_path(directory))
        return
    excluded_paths = _excluded_paths.get()
    for entry in entries:
        if is_hidden(entry.name):
            continue
        suffix = get_format_suffix(entry)
        if entry in subdirectories:
            yield from _walk_directory(entry, suffixes, on_skip, (*ancestors, resolved_path))
        elif (suffix in suffixes or suffix == ".zip") and not entry.is_fifo():
            if excluded_paths and Path(os.path.realpath(entry)) in excluded_paths:
                continue
            yield from _expand_file(entry, suffixes, on_skip)
        else:
            on_skip(format_path(entry))


def _expand_file(
    path: Path, suffixes: Container[str], on_skip: SkipHandler
) -> Iterator[InputFile | InputError]:
    name = format_path(path)
    if get_format_suffix(path) == ".zip":
        yield from _walk_archive(path, name, suffixes, on_skip)
        return
    # Not resolved: a symlink's label comes from its own location, not its target's.
    logical_path = PurePath(format_path(os.path.normpath(path.absolute())))
    yield InputFile(
        name,
        logical_path,
        lambda: path.open("rb", buffering=0),
        path,
        open_sibling=lambda sibling: path.with_name(sibling).open("rb"),
    )


def _walk_archive(
    path: Path, name: str, suffixes: Container[str], on_skip: SkipHandler
) -> Iterator[InputFile | InputError]:
    try:
        archive = zipfile.ZipFile(path)
    except (OSError, *DECOMPRESSION_ERRORS) as error:
        yield make_read_error(error, name)
        return
    archive_stem = PurePath(name).stem
    with archive:
        for member in sorted(archive.infolist(), key=lambda member: member.filename):
            member_path = PurePosixPath(member.filename.replace("\\", "/"))
            has_hidden_part = any(is_hidden(part) for part in member_path.parts if part != "..")
            if member.is_dir() or has_hidden_part:
                continue
            if get_format_suffix(member_path) not in suffixes:
                on_skip(f"{name}/{member_path}")
            else:
                logical_path = archive_stem / member_path
                yield InputFile(
                    f"{name}/{member_path}",
                    logical_path,
                    partial(archive.open, member),
                    path,
                    member,
                    partial(_open_sibling, archive, member_path),
                )


def _open_sibling(archive: zipfile.ZipFile, member: PurePosixPath, name: str) -> IO[bytes]:
    return archive.open(str(member.with_name(name)))


def is_hidden(name: str) -> bool:
    """Returns whether `name` is a dotfile, an Office lock file or macOS's archive metadata."""
    return name.startswith((".", "~$")) or name == "__MACOSX"
