"""Helpers for the tests that call a real Triton server."""

import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import numpy as np
import psutil
import tritonclient.grpc as triton
from tritonclient.utils import np_to_triton_dtype

from strokewise.common.errors import ServiceError
from strokewise.inference.ranking import Answer, Prediction
from strokewise.services import triton_server
from strokewise.services.network import find_free_port
from strokewise.services.triton.client import TritonClient
from tests.servers import wait_until


@contextmanager
def run_standalone_server():
    """Starts a server as the docs say, and yields its address, launcher and health address."""
    port, health_port = find_free_port(), find_free_port()
    options = [f"--port={port}", f"--health-port={health_port}"]
    with subprocess.Popen([sys.executable, "-m", triton_server.__name__, *options]) as launcher:
        try:
            with closing(TritonClient(f"127.0.0.1:{port}")) as client:
                wait_until(lambda: try_probe(client))
            yield f"127.0.0.1:{port}", psutil.Process(launcher.pid), f"127.0.0.1:{health_port}"
        finally:
            launcher.terminate()


def try_probe(client):
    with suppress(ServiceError):
        return client.probe_model()


def filter_by_name(processes, name):
    return [process for process in processes if name in process.name()]


def find_stub_process(processes, model):
    return next(
        (process for process in processes if f"/{model}/1/model.py" in " ".join(process.cmdline())),
        None,
    )


def make_inputs(**arrays):
    return [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array
        )
        for name, array in arrays.items()
    ]


def encode_inputs(sketch, top_k=None):
    """Returns the inputs of `strokewise_classify`."""
    return make_inputs(
        xy=np.float32([sketch.points]),
        stroke_lengths=np.int32([np.diff(sketch.offsets)]),
        **({} if top_k is None else {"top_k": np.int32([[top_k]])}),
    )


def read_answer(result):
    """Returns a result of `strokewise_classify` as an `Answer`."""
    (labels,), (scores,) = result.as_numpy("labels"), result.as_numpy("scores")
    ((accepted,),), ((version,),) = result.as_numpy("accepted"), result.as_numpy("version")
    predictions = map(Prediction, map(bytes.decode, labels), scores.tolist())
    return Answer(predictions, bool(accepted), version.decode())
