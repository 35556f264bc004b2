"""The working directories of training jobs. Their parent may also hold a user's files."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from filelock import FileLock, Timeout

LOCK_NAME = ".strokewise.lock"
# Holds its directory's name, so that a user's renamed copy of the directory does not match.
MARKER_NAME = ".strokewise-job"


@dataclass(frozen=True)
class JobDirectories:
    """Creates and removes the `job-*` directories in `parent`."""

    parent: Path

    @contextmanager
    def create(self) -> Iterator[Path]:
        """Yields a new directory, which is locked during the block and removed after it."""
        self.parent.mkdir(exist_ok=True)
        directory = Path(mkdtemp(prefix="job-", dir=self.parent))
        try:
            with FileLock(directory / LOCK_NAME):
                # Written under the lock, so that no other worker sees an abandoned directory.
                (directory / MARKER_NAME).write_bytes(os.fsencode(directory.name))
                yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)

    def remove_abandoned(self) -> None:
        """Removes the directories of killed workers, which hold copies of users' drawings."""
        for directory in filter(_has_marker, self.parent.glob("job-*")):
            with suppress(Timeout, FileNotFoundError):
                FileLock(directory / LOCK_NAME).acquire(blocking=False).lock.release()
                shutil.rmtree(directory, ignore_errors=True)


def _has_marker(directory: Path) -> bool:
    try:
        return (directory / MARKER_NAME).read_bytes() == os.fsencode(directory.name)
    except OSError:
        return False
