"""Prevents a command's output from overwriting one of its inputs."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from strokewise.common.errors import InputError
from strokewise.common.files import check_is_not_directory
from strokewise.sketches.io.discovery import InputFile, exclude_from_directories, find_files
from strokewise.sketches.io.format_table import FORMATS_BY_SUFFIX

InputPath = str | os.PathLike[str] | None


@contextmanager
def protect_inputs(
    output: Path,
    inputs: Iterable[InputPath],
    is_earlier_output: Callable[[Path], bool] = lambda _: False,
) -> Iterator[None]:
    """Raises `InputError` if writing `output` would replace one of `inputs`, or a drawing in one.

    Each input is a file, a directory, `-` for standard input, or None. The command's earlier output
    may be in an input directory: inside the block, reading that directory skips it.
    """
    check_is_not_directory(output)
    if output.is_file():
        status = output.stat()
        is_replaceable = status.st_size == 0 or is_earlier_output(output)
        for name in (os.fspath(path) for path in inputs if path is not None):
            should_walk = not is_replaceable and Path(name).is_dir()
            if _contains_file(Path(name), status) if should_walk else _is_same_file(name, status):
                raise InputError(
                    f"{output} is an input: choose an output that is not among the inputs"
                )
    with exclude_from_directories(output):
        yield


def _contains_file(directory: Path, status: os.stat_result) -> bool:
    """Walks `directory` as the readers do, so it follows the same symlinks."""
    paths = (
        file.path
        for file in find_files(directory, FORMATS_BY_SUFFIX)
        if isinstance(file, InputFile)
    )
    return any(_is_same_file(str(path), status) for path in paths)


def _is_same_file(name: str, status: os.stat_result) -> bool:
    with suppress(OSError, ValueError):  # the reader reports a missing input
        other_status = os.fstat(sys.stdin.fileno()) if name == "-" else Path(name).stat()
        return os.path.samestat(status, other_status)
    return False
