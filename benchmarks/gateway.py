"""Starts a gateway to benchmark, with a temporary data directory."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager

from strokewise.services.codec import encode_sketch
from strokewise.v1 import recognition_pb2 as pb

CLASSIFY_METHOD = "/strokewise.v1.RecognitionService/Classify"
ENGINE_MODULES = {"zero-cost": "benchmarks.zero_cost", "real": "strokewise.cli"}


@contextmanager
def start_server(module, *arguments):
    """Run `module`, whose first line ends with its address. Yield that and its process id."""
    command = [sys.executable, "-m", module, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1], process.pid
        finally:
            process.terminate()


@contextmanager
def start_gateway(*options, module="strokewise.cli"):
    """Run `strokewise serve` with `options`, and yield its address and process id."""
    with (
        tempfile.TemporaryDirectory() as directory,
        start_server(module, "serve", "--port=0", f"--data-dir={directory}", *options) as server,
    ):
        yield server


def encode_classify_requests(sketches):
    """Return a serialized `ClassifyRequest` for each sketch."""
    return [
        pb.ClassifyRequest(sketch=encode_sketch(sketch)).SerializeToString() for sketch in sketches
    ]
