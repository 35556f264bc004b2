"""Selects the backend that runs a gateway's models."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from strokewise.models.cache import ModelCache
from strokewise.models.model_file import read_model
from strokewise.services.registry.backends import Backend, EmbeddedBackend


@dataclass(frozen=True)
class BackendConfig:
    """The options of `strokewise serve` that select and configure its backend."""

    model: Path | None
    threads: int | None
    triton: str | None  # `local`, HOST:PORT, or None for the embedded engine
    triton_prefix: str
    triton_token: str | None = field(repr=False)
    device: str = "auto"  # also that of the gateway's training jobs

    def create_backend(
        self, model_cache: ModelCache, on_fatal_error: Callable[[Exception], None]
    ) -> Backend:
        """Starts the backend that `triton` selects.

        Args:
            model_cache: Holds the copy of `model` that a local Triton server reads.
            on_fatal_error: Called from another thread if a local Triton server cannot start.
        """
        if self.triton is None:
            return EmbeddedBackend(self.threads, self.device)
        if self.triton == "local":
            from strokewise.services.triton.supervisor import TritonSupervisor

            # Each restart gets the same bytes, even if the file or its cached copy has changed.
            get_model_path = partial(model_cache.add, read_model(self.model).path.read_bytes())
            return TritonSupervisor(get_model_path, self.threads, self.device, on_fatal_error)
        from strokewise.services.triton.pool import TritonPool, make_resolver

        return TritonPool(make_resolver(self.triton), self.triton_prefix, self.triton_token)
