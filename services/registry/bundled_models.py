"""The bundled stroke models, which a request may choose in place of the live model."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

from strokewise.common.errors import InputError
from strokewise.models.model_file import BUNDLED_MODELS, read_model
from strokewise.services.registry.backends import Backend, EmbeddedBackend, LiveModel

if TYPE_CHECKING:
    from strokewise.inference.cpu_model import CpuModel


class BundledModels:
    """Loads each bundled model at its first use, and keeps it.

    They run in the gateway's process: on `backend` if that is embedded, and else on the CPU.

    Attributes:
        cpu_models: Those that have been loaded for explanations or lessons, by version.
    """

    def __init__(self, backend: Backend) -> None:
        is_embedded = isinstance(backend, EmbeddedBackend)
        self._backend = backend if is_embedded else EmbeddedBackend(threads=1, device="cpu")
        self._loads: dict[str, asyncio.Task[LiveModel]] = {}
        self._paths_by_version: dict[str, Path] = {}
        self.cpu_models: dict[str, CpuModel] = {}

    async def load_model(self, name: str) -> LiveModel:
        """Returns the model `name`. Concurrent calls share one load, and a failed one is retried.

        Raises:
            InputError: No bundled model has that name. A caller's name is never used as a path.
            ModelError: The model's engine cannot be built.
        """
        if name not in BUNDLED_MODELS:
            raise InputError(
                f"the server has no model {name[:80]!r}: `model` must be empty, for the live "
                f"model, or one of {', '.join(BUNDLED_MODELS)}"
            )
        load = self._loads.get(name)
        if load is None or (load.done() and load.exception()):
            load = asyncio.create_task(asyncio.to_thread(self._load_file, BUNDLED_MODELS[name]))
            self._loads[name] = load
        return await asyncio.shield(load)

    def load_cpu_model(self, version: str) -> "CpuModel | None":
        """Adds `version` to `cpu_models` and returns it, if `load_model` has returned it."""
        from strokewise.inference.cpu_model import CpuModel

        if path := self._paths_by_version.get(version):
            self.cpu_models[version] = CpuModel.from_model(read_model(path))
        return self.cpu_models.get(version)

    def _load_file(self, path: Path) -> LiveModel:
        model = self._backend.load_model(path)
        self._paths_by_version[model.version] = path
        return model
