"""The Triton model that accepts model files from gateways, without the model control API."""

from pathlib import Path
from typing import Any

import triton_python_backend_utils as backend

from strokewise.inference.engine import Engine
from strokewise.inference.sample_inputs import make_probe_batch
from strokewise.services.triton import protocol
from strokewise.services.triton.shared_memory import restrict_shared_memory


class TritonPythonModel:
    """The class that the Python backend looks up by name."""

    get_default_model_path = staticmethod(protocol.get_default_model_path)

    def initialize(self, arguments: dict[str, str]) -> None:
        """Called once by the backend. Reads the default model's file."""
        restrict_shared_memory()
        self._default_model = self.get_default_model_path().read_bytes()

    def execute(self, requests: list[Any]) -> list[Any]:
        """Returns one `reply` per request, as this model's config.pbtxt describes."""
        replies = (
            self._handle_request(request.inputs()[0].as_numpy().tobytes()) for request in requests
        )
        tensors = (backend.Tensor("reply", protocol.encode_bytes(reply)) for reply in replies)
        return [backend.InferenceResponse([tensor]) for tensor in tensors]

    def _handle_request(self, request: bytes) -> bytes:
        if request == protocol.DEFAULT_VERSION.encode():
            return self._default_model
        if request == protocol.PING:
            return protocol.STATUS_OK
        path: Path | None = None
        try:
            path = protocol.get_upload_cache().add(request)
            # This caches the model's engine, so that the stages load it quickly.
            Engine.load(path, threads=1, device=protocol.get_device()).compute_scores(
                make_probe_batch()
            )
        except Exception as error:
            return (str(error).replace(str(path), "it") or repr(error)).encode(errors="replace")
        return protocol.STATUS_OK
