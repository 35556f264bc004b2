"""One stage of the ensemble, as the Triton server's Python backend runs it.

The server crashes when one branch of an ensemble reports an error, so only the last stage reports
any. Each earlier stage outputs a status instead: the model version that it ran, or an error
message. A stage runs only if its input statuses all name one version, so no answer mixes two.

On a GPU, one stage's output reaches the next in device memory, through DLPack.
"""

import json
import os
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as backend

from strokewise.common.cpu import count_usable_cores
from strokewise.common.errors import DeviceError, ModelError
from strokewise.inference.stage_runner import Stage, load_stage
from strokewise.models.model_file import read_card, read_model
from strokewise.models.stages import STAGES
from strokewise.services.triton import protocol
from strokewise.services.triton.batch_validation import check_normalised
from strokewise.services.triton.devices import get_instance_device
from strokewise.services.triton.installation import SERVER_VERSION_VARIABLE, check_numpy
from strokewise.services.triton.shared_memory import restrict_shared_memory

MAX_UPLOADED_VERSIONS = 4  # kept loaded, in addition to the default model
_ERROR_PREFIX = "failed: "


class TritonPythonModel:
    """The class that the Python backend looks up by name. The model's name ends in the stage's."""

    get_default_model_path = staticmethod(protocol.get_default_model_path)

    def initialize(self, arguments: dict[str, str]) -> None:
        """Called once by the backend. Loads this stage of the default model."""
        restrict_shared_memory()
        check_numpy(os.environ.get(SERVER_VERSION_VARIABLE))
        self._name = arguments["model_name"].rpartition("_")[2]
        self._signature = STAGES[self._name]
        self._device = get_instance_device(arguments)
        # The two branches run concurrently and do nearly all the work, so each gets half the cores.
        self._threads = max(
            1, int(os.environ.get(protocol.THREADS_VARIABLE) or count_usable_cores()) // 2
        )
        self._default_version = read_card(self.get_default_model_path()).version
        self._default_stage = self._load_stage(self.get_default_model_path())
        self._get_uploaded_stage = lru_cache(MAX_UPLOADED_VERSIONS)(self._load_uploaded_stage)
        inputs = (entry["name"] for entry in json.loads(arguments["model_config"])["input"])
        self._status_input_names = [name for name in inputs if name.endswith("status")]

    def execute(self, requests: list[Any]) -> list[Any]:
        """Returns one response per request, with the stage's output and a status."""
        return [self._handle_request(request) for request in requests]

    def _handle_request(self, request: Any) -> Any:
        try:
            tensors = {tensor.name(): tensor for tensor in request.inputs()}
            status = self._resolve_version(tensors)
            is_default = status == self._default_version
            stage = self._default_stage if is_default else self._get_uploaded_stage(status)
            output = self._run_stage(stage, tensors)
        except Exception as error:
            if self._signature.output == "scores":
                return backend.InferenceResponse(error=backend.TritonError(str(error)))
            output = backend.Tensor(self._signature.output, np.zeros((1, 1), np.float32))
            status = f"{_ERROR_PREFIX}{self._name}: {error}"
        status_bytes = protocol.encode_bytes(status.encode(errors="replace"))
        return backend.InferenceResponse([output, backend.Tensor("status", status_bytes)])

    def _run_stage(self, stage: Stage, tensors: dict[str, Any]) -> Any:
        name, upstream_names = self._signature.output, self._signature.upstream_inputs
        inputs = {
            key: _read_tensor(tensors[key], stage.uses_torch and key in upstream_names)
            for key in self._signature.inputs
        }
        if "points" in inputs:
            check_normalised(inputs["points"], inputs["offsets"])
        output = stage.run(*inputs.values())
        if not stage.uses_torch:
            return backend.Tensor(name, np.ascontiguousarray(output))
        if name == "scores":  # every caller reads them on the host
            return backend.Tensor(name, output.numpy(force=True))
        from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

        return backend.Tensor.from_dlpack(name, to_dlpack(output))

    def _resolve_version(self, tensors: dict[str, Any]) -> str:
        statuses = sorted(
            {_read_tensor(tensors[name]).tobytes().decode() for name in self._status_input_names}
        )
        for status in statuses:
            if status.startswith(_ERROR_PREFIX):
                raise ModelError(status.removeprefix(_ERROR_PREFIX))
        if len(statuses) > 1:
            raise ModelError(f"the stages ran different models: {' and '.join(statuses)}")
        return self._default_version if statuses[0] == protocol.DEFAULT_VERSION else statuses[0]

    def _load_uploaded_stage(self, version: str) -> Stage:
        path = protocol.get_upload_cache().find(version)
        if path is None:
            raise ModelError(f"the loader has not been given model {version}")
        return self._load_stage(path)

    def _load_stage(self, path: Path) -> Stage:
        model = read_model(path)
        try:
            return load_stage(model, self._name, self._threads, self._device)
        except DeviceError as error:
            if protocol.get_device() != "auto":
                raise
            print(f"strokewise's {self._name} stage is using the CPU: {error}", file=sys.stderr)
            return load_stage(model, self._name, self._threads, "cpu")


def _read_tensor(tensor: Any, keep_on_gpu: bool = False) -> Any:
    """Returns a numpy array, or with `keep_on_gpu` a torch view of a tensor in device memory.

    Any input may be in host memory: the server falls back to it when its CUDA pool is full.
    """
    if tensor.is_cpu():
        return tensor.as_numpy()
    from torch.utils.dlpack import from_dlpack

    view = from_dlpack(tensor.to_dlpack())
    return view if keep_on_gpu else view.numpy(force=True)
