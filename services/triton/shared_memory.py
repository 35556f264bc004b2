"""Keeps other users from reading the tensors that pass through a Triton server's Python backend."""

import re
from contextlib import suppress
from pathlib import Path


def restrict_shared_memory() -> None:
    """Sets mode 0600 on this process's regions. The backend makes them 0644, whatever the umask."""
    mappings = Path("/proc/self/maps").read_text(errors="replace")
    for region in set(re.findall(r"(?m) (/dev/shm/\S+)$", mappings)):
        with suppress(FileNotFoundError):
            Path(region).chmod(0o600)
