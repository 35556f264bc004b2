"""The cache directory, its eviction, and atomic file writes."""

import os
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from strokewise.common.errors import InputError


def get_cache_directory() -> Path:
    """Returns `$STROKEWISE_CACHE` if it is set, or else the platform's user cache directory."""
    if override := os.environ.get("STROKEWISE_CACHE"):
        return Path(override)
    from platformdirs import user_cache_path

    return user_cache_path("strokewise")


def touch_cache_entry(path: Path) -> None:
    """Updates the modification time of `path`, by which `prune_cache` orders entries."""
    with suppress(OSError):  # a cache may be read-only
        os.utime(path)


def prune_cache(directory: Path, pattern: str, max_file_count: int) -> None:
    """Deletes all but the `max_file_count` most recently used files that match glob `pattern`."""
    with suppress(FileNotFoundError):  # another process is pruning concurrently
        for path in sorted(directory.glob(pattern), key=lambda path: path.stat().st_mtime)[
            :-max_file_count
        ]:
            path.unlink()


@contextmanager
def write_atomically(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """Opens a temporary file, and renames it to `path` if the block succeeds.

    If `path` is a symlink, its target is replaced. An existing file keeps its permissions. A device
    or a pipe is written directly.

    Args:
        path: The destination. Missing parent directories are created.
        durable: Whether to flush the content to disk before the rename.
    """
    if path.exists() and not path.is_file():
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with temporary_path.open("xb") as file:
            copy_permissions(path, temporary_path)  # before any content can be read
            yield file
            if durable:
                file.flush()
                sync_to_disk(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def sync_to_disk(descriptor: int) -> None:
    """Like `os.fsync`, but also flushes the drive's cache on macOS, which `os.fsync` does not."""
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # a network file system may not support it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def copy_permissions(source: Path, target: Path) -> None:
    """Copies the mode, and the group and owner where allowed. A missing `source` is ignored."""
    with suppress(FileNotFoundError):
        status = source.stat()
        if hasattr(os, "chown"):
            with suppress(OSError):
                os.chown(target, -1, status.st_gid)
                os.chown(target, status.st_uid, -1)
        with suppress(PermissionError):  # a FAT or network file system may have no modes
            target.chmod(stat.S_IMODE(status.st_mode))


def check_is_not_directory(output_path: Path) -> None:
    """Raises `InputError` if `output_path` is a directory."""
    if output_path.is_dir():
        raise InputError("this is a directory: the output must be a file", source=str(output_path))
