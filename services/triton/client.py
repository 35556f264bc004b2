"""A client of strokewise's models on one Triton server."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from strokewise.common.arrays import AnyArray, FloatArray
from strokewise.common.errors import ModelError, ServiceError, require_extra
from strokewise.inference.sample_inputs import make_probe_batch
from strokewise.services.network import CHANNEL_OPTIONS
from strokewise.services.triton import protocol
from strokewise.sketches.batch import PackedBatch

with require_extra("triton-client", "--triton"):
    import tritonclient.grpc as triton
    from tritonclient.utils import InferenceServerException, np_to_triton_dtype

PROBE_TIMEOUT_SECONDS = 20.0  # a probe waits behind a few batches at most
LOAD_TIMEOUT_SECONDS = 600.0
PING_TIMEOUT_SECONDS = 5.0


@dataclass(frozen=True, eq=False)
class ModelArtifact:
    """A model file and its version, for upload to replicas."""

    version: str
    content: bytes = field(repr=False)


@contextmanager
def _ignore_busy_errors() -> Iterator[None]:
    try:
        yield
    except ServiceError as error:
        if not any(text in str(error) for text in ("Deadline Exceeded", "maximum queue size")):
            raise


class TritonClient:
    """A connection to one Triton server. A failed call raises `ServiceError`.

    Calls to the ensemble have no deadline, because the server crashes when one expires there.

    Args:
        address: The server's gRPC address.
        prefix: The ensemble's name, which is also the prefix of the other models' names.
        token: The server's `--triton-token`.
        probe_timeout_seconds: After a probe this slow, the client reconnects, which fails all calls
            in progress.
    """

    def __init__(
        self,
        address: str,
        prefix: str = protocol.ENSEMBLE_NAME,
        token: str | None = None,
        probe_timeout_seconds: float = PROBE_TIMEOUT_SECONDS,
    ) -> None:
        self.address = address
        self._prefix = prefix
        self._headers = {f"triton-grpc-protocol-{protocol.TOKEN_KEY}": token} if token else None
        self._probe_timeout_seconds = probe_timeout_seconds
        self._client = self._create_client()
        self._probe_executor = ThreadPoolExecutor(1)

    def compute_scores(self, version: str, batch: PackedBatch) -> FloatArray:
        """Returns the `[sketches, classes]` scores of the model `version` for `batch`."""
        scores: FloatArray = self._call_ensemble(version, batch).as_numpy("scores")
        return scores

    def probe_model(self, version: str = protocol.DEFAULT_VERSION, sketch_count: int = 1) -> str:
        """Scores a probe batch of `sketch_count` sketches, and returns the version that ran."""
        call = self._probe_executor.submit(
            self._call_ensemble, version, make_probe_batch(sketch_count)
        )
        try:
            return str(
                call.result(self._probe_timeout_seconds).as_numpy("version").tobytes().decode()
            )
        except TimeoutError:
            # Only closing the channel unblocks the threads that wait on a stalled server.
            stalled, self._client = self._client, self._create_client()
            stalled.close()
            raise self._make_error(f"no reply in {self._probe_timeout_seconds:g} s") from None

    def upload_model(self, content: bytes) -> None:
        """Uploads a model file, and returns once calls can use it without blocking other calls.

        Raises:
            ModelError: The server cannot load it.
        """
        if (reply := self._call_loader(content)) != protocol.STATUS_OK:
            raise ModelError(f"on the Triton server at {self.address}: {reply.decode()}")

    def compute_embedding(self, model: ModelArtifact, traced_png: bytes) -> FloatArray:
        """Returns a traced picture's embedding. Sends the model file only if the server lacks it.

        Raises:
            ModelError: The server cannot load or run `model`.
        """
        for model_reference in (model.version.encode(), model.content):
            result = self._call_picture_model(model_reference, traced_png)
            status = result.as_numpy("status").tobytes()
            if status == protocol.STATUS_OK:
                embedding: FloatArray = result.as_numpy("embedding")
                return embedding
            if status != protocol.STATUS_UNKNOWN_VERSION:
                break
        raise ModelError(f"on the Triton server at {self.address}: {status.decode()}")

    def check_auxiliary_models(self) -> None:
        """Raises if the loader's or the picture model's process has died. A timeout means busy."""
        for call_model in (self._call_loader, partial(self._call_picture_model, protocol.PING)):
            with _ignore_busy_errors():
                call_model(protocol.PING, PING_TIMEOUT_SECONDS)

    def check_classify_model(self) -> None:
        """Raises if a process of the classify model has died. A timeout or full queue means busy.

        Idle instances take calls in turn, so this makes one call for each.
        """
        name = protocol.CLASSIFY_NAME_FORMAT.format(prefix=self._prefix)
        dot = {"xy": np.zeros((1, 1, 2), np.float32), "stroke_lengths": np.ones((1, 1), np.int32)}
        with _ignore_busy_errors():
            for _ in range(protocol.CLASSIFY_INSTANCE_COUNT):
                self._run_inference(name, PING_TIMEOUT_SECONDS, **dot)

    def read_default_model(self) -> bytes:
        """Returns the model file that the server was started with."""
        return self._call_loader(protocol.DEFAULT_VERSION.encode())

    def close(self) -> None:
        """Closes the connection."""
        self._client.close()
        self._probe_executor.shutdown()

    def _create_client(self) -> triton.InferenceServerClient:
        # A shared subchannel would hand a new client the stalled connection.
        options = [*CHANNEL_OPTIONS, ("grpc.use_local_subchannel_pool", 1)]
        return triton.InferenceServerClient(self.address, channel_args=options)

    def _call_ensemble(self, version: str, batch: PackedBatch) -> Any:
        model = protocol.encode_bytes(version.encode())
        return self._run_inference(
            self._prefix, None, points=batch.points, offsets=batch.offsets, model=model
        )

    def _call_loader(self, request: bytes, timeout_seconds: float = LOAD_TIMEOUT_SECONDS) -> bytes:
        loader = protocol.LOADER_NAME_FORMAT.format(prefix=self._prefix)
        result = self._run_inference(
            loader, timeout_seconds, request=protocol.encode_bytes(request)
        )
        return bytes(result.as_numpy("reply").tobytes())

    def _call_picture_model(
        self, model: bytes, picture: bytes, timeout_seconds: float = LOAD_TIMEOUT_SECONDS
    ) -> Any:
        tensors = {"model": protocol.encode_bytes(model), "picture": protocol.encode_bytes(picture)}
        return self._run_inference(
            protocol.PICTURE_NAME_FORMAT.format(prefix=self._prefix), timeout_seconds, **tensors
        )

    def _run_inference(self, name: str, timeout_seconds: float | None, **arrays: AnyArray) -> Any:
        inputs = [
            triton.InferInput(
                key, array.shape, np_to_triton_dtype(array.dtype)
            ).set_data_from_numpy(array)
            for key, array in arrays.items()
        ]
        try:
            return self._client.infer(
                name, inputs, client_timeout=timeout_seconds, headers=self._headers
            )
        except InferenceServerException as error:
            raise self._make_error(error.message()) from None
        except ValueError as error:  # the probe has just closed this client
            raise self._make_error(str(error)) from None

    def _make_error(self, reason: str) -> ServiceError:
        reason = " ".join(reason.split())
        return ServiceError(f"the Triton server at {self.address} cannot answer: {reason}")
