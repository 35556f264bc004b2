"""Resolves model versions: which one is active, and where its file is.

The base model is the one that the gateway was started with. Promotions form a stack on top of it,
in the database. Gateways with the same `--model`, or with none, share one stack.
"""

from functools import lru_cache
from pathlib import Path

from strokewise.common.errors import InputError, ModelError
from strokewise.models.cache import ModelCache
from strokewise.models.model_file import (
    BUNDLED_MODELS,
    compute_model_version,
    read_card,
    read_model,
)
from strokewise.services.records import StoredModel
from strokewise.services.registry.backends import Backend
from strokewise.services.store import models
from strokewise.services.store.database import Database
from strokewise.sketches.labels import check_text

_compute_cached_version = lru_cache(2)(compute_model_version)


class ModelRegistry:
    """The model versions that a gateway can serve.

    Args:
        backend: Supplies the base model when `base_path` is None.
        database: The store of models and promotions.
        model_cache: Local copies of model files.
        base_path: The gateway's `--model`.

    Attributes:
        line: The key of this gateway's promotion stack: the version at `base_path`, or "".
    """

    def __init__(
        self, backend: Backend, database: Database, model_cache: ModelCache, base_path: Path | None
    ) -> None:
        self.database = database
        self._model_cache = model_cache
        self._backend = backend
        # Held in memory, as a user may overwrite the file with their next model.
        self._base_content = base_path and read_model(base_path).path.read_bytes()
        self.line = _compute_cached_version(self._base_content) if self._base_content else ""

    def get_active_version(self) -> str:
        """Returns the version that the database says this gateway should serve."""
        with self.database.open_connection() as connection:
            promoted_versions = models.get_promoted_versions(connection, self.line)
        return self.resolve_active_version(promoted_versions)

    def resolve_active_version(self, promoted_versions: list[str]) -> str:
        """Returns the active version given `promoted_versions`, which has the newest first."""
        return promoted_versions[0] if promoted_versions else self.get_base_version()

    def get_base_version(self) -> str:
        """Returns the version of the base model."""
        return _compute_cached_version(self._read_base_content())

    def get_file(self, version: str) -> Path:
        """Returns the path of a cached copy of `version`, or raises `NotFoundError`."""
        if cached_path := self._model_cache.find(version):
            return cached_path
        is_base = version == self.get_base_version()
        content = (
            self._read_base_content()
            if is_base
            else models.read_model_content(self.database, version)
        )
        return self._model_cache.add(content)

    def resolve_stored_version(self, name: str) -> str:
        """Returns the version that `name` refers to, and ensures that the database has its file.

        Args:
            name: A version, `live`, or the name of a bundled model.

        Raises:
            NotFoundError: There is no such model.
        """
        version = self.get_active_version() if name == "live" else name
        if name in BUNDLED_MODELS:  # a caller's name is never a path on the server
            return self.register_model(read_model(BUNDLED_MODELS[name]).path.read_bytes()).version
        if version == self.get_base_version():
            return self.register_model(self._read_base_content()).version
        return models.get_model(self.database, version).version

    def register_model(self, content: bytes) -> StoredModel:
        """Stores the model file `content` unless it is stored, and returns its metadata.

        Raises:
            InputError: `content` is not a valid model file.
        """
        path = self._model_cache.add(content)
        try:
            card = read_card(path)
            for label in card.labels:
                check_text("label", label)
        except (InputError, ModelError) as error:
            path.unlink(missing_ok=True)
            raise InputError(str(error).removeprefix(f"{path}: ")) from None
        with self.database.begin_exclusive_transaction() as connection:
            models.add_model(connection, content, card)
        return models.get_model(self.database, card.version)

    def _read_base_content(self) -> bytes:
        return self._base_content or self._backend.read_default_model()
