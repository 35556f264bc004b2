"""Loads the model that a gateway serves, and switches it after a promotion or rollback."""

import threading
import time
import zlib
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from strokewise.common.errors import ServiceError
from strokewise.models.cache import ModelCache
from strokewise.models.model_file import (
    read_model,
)
from strokewise.services import logs, metrics
from strokewise.services.registry.backends import Backend, LiveModel
from strokewise.services.registry.bundled_models import BundledModels
from strokewise.services.registry.model_registry import ModelRegistry
from strokewise.services.shared_state import SharedCounter
from strokewise.services.store.database import Database

if TYPE_CHECKING:
    from strokewise.inference.cpu_model import CpuModel

MODEL_LOADING_REASON = "the model is loading"
WORKER_SWITCH_TIMEOUT_SECONDS = 60.0
WORKER_POLL_INTERVAL_SECONDS = 0.05


class ModelManager:
    """Holds a gateway's loaded models. It is thread-safe.

    Args:
        backend: Runs the models.
        database: The store of models and promotions.
        model_cache: Local copies of model files.
        base_path: The gateway's `--model`, or None for the backend's default model.

    Attributes:
        registry: Resolves versions and their files.
        model: The model being served, or None until one has loaded.
    """

    def __init__(
        self, backend: Backend, database: Database, model_cache: ModelCache, base_path: Path | None
    ) -> None:
        self.registry = ModelRegistry(backend, database, model_cache, base_path)
        self.model: LiveModel | None = None
        self.unavailable_reason = MODEL_LOADING_REASON  # reported until a model has loaded
        self._backend = backend
        self._loaded_models: WeakValueDictionary[str, LiveModel] = WeakValueDictionary()
        self._switch_lock, self._cpu_model_lock = threading.Lock(), threading.Lock()
        self._cpu_model: CpuModel | None = None
        self._bundled_models = BundledModels(backend)
        self._version_hashes = SharedCounter("live_version")  # 0 for a worker without a model

    def get_live_model(self) -> LiveModel:
        """Returns the model being served, without blocking.

        Raises:
            ServiceError: No model has loaded yet. The message is `unavailable_reason`.
        """
        if self.model is None:
            raise ServiceError(self.unavailable_reason)
        return self.model

    async def select_model(self, name: str) -> LiveModel:
        """Returns the bundled model `name`, or the live model if `name` is empty.

        Raises:
            InputError: No bundled model has that name.
            ServiceError: As in `get_live_model`.
        """
        return await self._bundled_models.load_model(name) if name else self.get_live_model()

    def get_cached_cpu_model(self, version: str) -> "CpuModel | None":
        """Returns the in-process CPU model of `version` if it is loaded, without blocking."""
        cached = self._cpu_model
        if cached and cached.model.card.version == version:
            return cached
        return self._bundled_models.cpu_models.get(version)

    def sync_active_model(self) -> None:
        """Switches to the registry's active version. The previous model serves while it loads."""
        with self._switch_lock:
            version = self.registry.get_active_version()
            if self.model is None or self.model.version != version:
                self.model = self.load_model(version)
                self._version_hashes.set_part(1 + zlib.crc32(version.encode()))
                metrics.MODEL_INFO.info({"version": version})
                logs.info("serving a model", version=version)

    def wait_for_other_workers(self) -> None:
        """Waits up to `WORKER_SWITCH_TIMEOUT_SECONDS` until all workers serve the same version."""
        deadline = time.monotonic() + WORKER_SWITCH_TIMEOUT_SECONDS
        while len(set(self._version_hashes.list_parts()) - {0}) > 1 and time.monotonic() < deadline:
            time.sleep(WORKER_POLL_INTERVAL_SECONDS)

    def load_model(self, version: str) -> LiveModel:
        """Returns `version` loaded on the backend. Raises as `Backend.load_model` does."""
        model = self._loaded_models.get(version) or self._backend.load_model(
            self.registry.get_file(version)
        )
        self._loaded_models[version] = model
        return model

    def get_cpu_model(self, version: str) -> "CpuModel":
        """Returns `version` loaded in this process, whatever the backend. It may take seconds."""
        from strokewise.inference.cpu_model import CpuModel

        with self._cpu_model_lock:
            if cached := self.get_cached_cpu_model(version):
                return cached
            if bundled := self._bundled_models.load_cpu_model(version):  # it must evict no model
                return bundled
            self._cpu_model = CpuModel.from_model(read_model(self.registry.get_file(version)))
            return self._cpu_model
