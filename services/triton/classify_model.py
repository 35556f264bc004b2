"""The Triton model that any client may call: one raw sketch in, its best labels out.

Each batch becomes one call to the ensemble. That call is this model's own, so a client's
cancellation or deadline never reaches the ensemble, where it would crash the server.
"""

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import triton_python_backend_utils as backend

from strokewise.common.arrays import FloatArray
from strokewise.common.errors import InputError, ServiceError, StrokewiseError
from strokewise.inference.ranking import Ranker, select_top_k
from strokewise.models.model_file import read_card
from strokewise.services.triton import protocol
from strokewise.services.triton.shared_memory import restrict_shared_memory
from strokewise.sketches.batch import PackedBatch
from strokewise.sketches.normalise import pack_sketches, warm_up
from strokewise.sketches.sketch import Sketch, check_size

DEFAULT_TOP_K = 5


class _Call(NamedTuple):
    sketch: Sketch
    top_k: int


class TritonPythonModel:
    """The class that the Python backend looks up by name. Its config.pbtxt lists the tensors."""

    get_default_model_path = staticmethod(protocol.get_default_model_path)

    def initialize(self, arguments: dict[str, str]) -> None:
        """Called once by the backend. Reads the default model's labels, but no weights."""
        restrict_shared_memory()
        self._ensemble_name = arguments["model_name"].rpartition("_")[0]
        self._ranker = Ranker.from_card(read_card(self.get_default_model_path()))
        self._labels = np.array([label.encode() for label in self._ranker.labels], object)
        version = self._ranker.model_version.encode()
        self._model = protocol.encode_bytes(version)
        # The backend copies a tensor to shared memory once, however many responses hold it.
        self._version_tensor = backend.Tensor("version", np.array([[version]], object))
        self._accepted_tensors = {
            value: backend.Tensor("accepted", np.array([[value]])) for value in (False, True)
        }
        warm_up()

    def execute(self, requests: list[Any]) -> list[Any]:
        """Returns one response per request. An invalid request fails alone."""
        responses: list[Any] = [None] * len(requests)
        calls: dict[int, _Call] = {}
        for index, request in enumerate(requests):
            try:
                calls[index] = _decode_request(request)
            except InputError as error:
                responses[index] = _make_error_response(error, backend.TritonError.INVALID_ARG)
        if not calls:
            return responses
        batch = pack_sketches([call.sketch for call in calls.values()])
        try:
            scores = self._call_ensemble(batch)
            self._ranker.check_scores(scores)
        except StrokewiseError as error:
            code = backend.TritonError.INTERNAL
            return [response or _make_error_response(error, code) for response in responses]
        scores, classes = select_top_k(scores, max(call.top_k for call in calls.values()))
        labels, accepted = self._labels[classes], (scores[:, 0] >= self._ranker.threshold).tolist()
        for row in self._ranker.find_scenes(batch, scores[:, 0], classes[:, 0]):
            accepted[row] = False
        for row, (index, call) in enumerate(calls.items()):
            responses[index] = backend.InferenceResponse(
                [
                    backend.Tensor("labels", labels[row : row + 1, : call.top_k]),
                    backend.Tensor("scores", scores[row : row + 1, : call.top_k]),
                    self._accepted_tensors[accepted[row]],
                    self._version_tensor,
                ]
            )
        return responses

    def _call_ensemble(self, batch: PackedBatch) -> FloatArray:
        arrays = {"points": batch.points, "offsets": batch.offsets, "model": self._model}
        response = backend.InferenceRequest(
            model_name=self._ensemble_name,
            inputs=[backend.Tensor(*item) for item in arrays.items()],
            requested_output_names=["scores"],
            preferred_memory=backend.PreferredMemory(backend.TRITONSERVER_MEMORY_CPU, 0),
        ).exec()
        if response.has_error():
            raise ServiceError(response.error().message())
        scores: FloatArray = backend.get_output_tensor_by_name(response, "scores").as_numpy()
        return scores


def _decode_request(request: Any) -> _Call:
    arrays = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
    xy, stroke_lengths = arrays["xy"], arrays["stroke_lengths"]
    if len(xy) != 1:
        raise InputError(
            f"a request is one sketch, so xy must have the shape [1, points, 2], not {[*xy.shape]}"
        )
    top_k = arrays["top_k"].item() if "top_k" in arrays else DEFAULT_TOP_K
    if top_k < 1:
        raise InputError(f"top_k must be at least 1, not {top_k}")
    check_size(xy.shape[1], stroke_lengths.size)
    lengths = stroke_lengths[0].tolist()
    if min(lengths, default=0) < 0:
        raise InputError(f"stroke_lengths must not be negative, but has {min(lengths)}")
    if sum(lengths) != xy.shape[1]:
        raise InputError(
            f"stroke_lengths adds up to {sum(lengths):,}, but xy has {xy.shape[1]:,} points"
        )
    return _Call(Sketch.from_arrays(xy[0], [0, *accumulate(lengths)]), top_k)


def _make_error_response(error: Exception, code: Any) -> Any:
    return backend.InferenceResponse(error=backend.TritonError(str(error), code))
