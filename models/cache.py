"""A directory of model files, each named by its version."""

import re
from dataclasses import dataclass
from pathlib import Path

from strokewise.common.errors import ModelError
from strokewise.common.files import prune_cache, touch_cache_entry, write_atomically
from strokewise.models.model_file import compute_model_version

MAX_CACHED_MODELS = 16
# Not `.safetensors`: the directory may also hold a user's models, even ones named by version.
SUFFIX = ".strokewise-cache"


@dataclass(frozen=True)
class ModelCache:
    """A content-addressed cache of the `MAX_CACHED_MODELS` most recently used model files."""

    directory: Path

    def find(self, version: str) -> Path | None:
        """Return the path of the model `version`, or None if it is missing or corrupt.

        Raises:
            ModelError: If `version` is not 12 hexadecimal digits.
        """
        path = self._get_path(version)
        if not path.is_file() or compute_model_version(path.read_bytes()) != version:
            return None
        touch_cache_entry(path)
        return path

    def add(self, content: bytes) -> Path:
        """Store the model file `content`, evict the least recently used, and return its path."""
        version = compute_model_version(content)
        if not self.find(version):
            with write_atomically(self._get_path(version), durable=False) as file:
                file.write(content)
            prune_cache(self.directory, f"*{SUFFIX}", MAX_CACHED_MODELS)
        return self._get_path(version)

    def _get_path(self, version: str) -> Path:
        if not re.fullmatch("[0-9a-f]{12}", version):
            raise ModelError(f"{version[:80]!r} is not a model's version: expected 12 hex digits")
        return self.directory / f"{version}{SUFFIX}"
