"""The picture model, as the Triton server's Python backend runs it."""

import os
import threading
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import triton_python_backend_utils as backend

from strokewise.common.arrays import FloatArray
from strokewise.models.model_file import (
    SHIPPED_PICTURE_MODEL_PATH,
    compute_model_version,
    read_picture_model,
)
from strokewise.services.triton import protocol
from strokewise.services.triton.shared_memory import restrict_shared_memory
from strokewise.sketches.picture import Picture
from strokewise.sketches.sketch import Sketch

if TYPE_CHECKING:
    from strokewise.inference.picture_engine import PictureEngine

MAX_LOADED_VERSIONS = 2
_PLACEHOLDER = np.zeros((1, 1), np.float32)


class TritonPythonModel:
    """The class that the Python backend looks up by name. A backbone loads on first use."""

    def initialize(self, arguments: dict[str, str]) -> None:
        """Called once by the backend. Preloads the shipped model if `PRELOAD_VARIABLE` is set."""
        restrict_shared_memory()
        self._default_version = compute_model_version(SHIPPED_PICTURE_MODEL_PATH.read_bytes())
        self._get_engine = lru_cache(MAX_LOADED_VERSIONS)(self._load_engine)
        if os.environ.get(protocol.PRELOAD_VARIABLE):
            embed, warm_up_sketch = (
                self._get_engine(self._default_version).embed_drawings,
                Sketch([[(0, 0), (1, 1)]]),
            )
            threading.Thread(target=embed, args=([warm_up_sketch],), daemon=True).start()

    def execute(self, requests: list[Any]) -> list[Any]:
        """Returns one response per request. Errors are reported in its `status` tensor."""
        return [self._handle_request(request) for request in requests]

    def _handle_request(self, request: Any) -> Any:
        inputs = {tensor.name(): tensor.as_numpy().tobytes() for tensor in request.inputs()}
        try:
            status, embedding, scores = self._run_model(inputs["model"], inputs["picture"])
        except Exception as error:
            reason = (str(error) or repr(error)).encode(errors="replace")
            status, embedding, scores = reason, _PLACEHOLDER, _PLACEHOLDER
        outputs = {
            "embedding": embedding,
            "scores": scores,
            "status": protocol.encode_bytes(status),
        }
        return backend.InferenceResponse([backend.Tensor(*output) for output in outputs.items()])

    def _run_model(self, model: bytes, traced_png: bytes) -> tuple[bytes, FloatArray, FloatArray]:
        if model == protocol.PING:
            return protocol.STATUS_OK, _PLACEHOLDER, _PLACEHOLDER
        if len(model) > len(self._default_version):
            version = protocol.get_upload_cache().add(model).stem
        else:
            version = (
                self._default_version
                if model == protocol.DEFAULT_VERSION.encode()
                else model.decode()
            )
        try:
            engine = self._get_engine(version)
        except LookupError:
            return protocol.STATUS_UNKNOWN_VERSION, _PLACEHOLDER, _PLACEHOLDER
        embedding = engine.embed_drawings([Picture.from_traced_png(traced_png)])
        return protocol.STATUS_OK, embedding, engine.compute_scores(embedding)

    def _load_engine(self, version: str) -> "PictureEngine":
        from strokewise.inference.picture_engine import PictureEngine

        upload_cache = protocol.get_upload_cache()
        path = (
            SHIPPED_PICTURE_MODEL_PATH
            if version == self._default_version
            else upload_cache.find(version)
        )
        if path is None:
            raise LookupError(version)
        threads = int(os.environ.get(protocol.THREADS_VARIABLE) or 0)
        model = read_picture_model(path)
        return PictureEngine(model, threads or None, device=protocol.get_device())
