"""The serving baseline: the stock network as one model of a Triton server, with dynamic batching.

It takes one raw sketch a call and uses strokewise's normalisation. It returns plain scores, and
so skips the gateway's ranking.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tritonclient.grpc import service_pb2

from strokewise.sketches.normalise import pack_sketches, warm_up
from strokewise.sketches.sketch import Sketch

METHOD = "/inference.GRPCInferenceService/ModelInfer"


@dataclass(frozen=True)
class ServerConfig:
    """One configuration of the baseline's Triton model."""

    instance_count: int
    thread_count: int
    max_batch_size: int  # calls that the dynamic batcher may combine
    padded_batch_size: int  # how many of those, sorted by length, are padded and run together

    @property
    def name(self) -> str:
        return (
            f"instances{self.instance_count}-threads{self.thread_count}"
            f"-batch{self.max_batch_size}-padded{self.padded_batch_size}"
        )


def write_repository(directory: Path, onnx_path: Path, configs: list[ServerConfig]) -> None:
    """Write one model for each of `configs`, so that one server can try them all."""
    for config in configs:
        (directory / config.name / "1").mkdir(parents=True)
        (directory / config.name / "1" / "model.py").write_text(
            f"import sys\nsys.path.append({str(Path(__file__).parents[2])!r})\n"
            "from benchmarks.baselines.serving import TritonPythonModel\n"
        )
        (directory / config.name / "config.pbtxt").write_text(f"""
            backend: "python"
            max_batch_size: {config.max_batch_size}
            dynamic_batching {{ }}
            input [
              {{ name: "points" data_type: TYPE_FP64 dims: [ -1, 2 ] allow_ragged_batch: true }},
              {{ name: "offsets" data_type: TYPE_INT64 dims: [ -1 ] allow_ragged_batch: true }}
            ]
            output [ {{ name: "scores" data_type: TYPE_FP32 dims: [ -1 ] }} ]
            instance_group [ {{ count: {config.instance_count} kind: KIND_CPU }} ]
            parameters {{ key: "onnx" value {{ string_value: {json.dumps(str(onnx_path))} }} }}
            parameters {{ key: "padded" value {{ string_value: "{config.padded_batch_size}" }} }}
            parameters {{ key: "threads" value {{ string_value: "{config.thread_count}" }} }}
        """)


def encode_request(sketch: Sketch, config: ServerConfig) -> bytes:
    request = service_pb2.ModelInferRequest(model_name=config.name)
    for name, datatype, array in (
        ("points", "FP64", sketch.points),
        ("offsets", "INT64", sketch.offsets),
    ):
        request.inputs.add(name=name, datatype=datatype, shape=[1, *array.shape])
        request.raw_input_contents.append(array.tobytes())
    return request.SerializeToString()


def decode_scores(response: bytes) -> np.ndarray:
    (scores,) = service_pb2.ModelInferResponse.FromString(response).raw_output_contents
    return np.frombuffer(scores, np.float32)


class TritonPythonModel:
    """The model of Triton's Python backend."""

    def initialize(self, arguments: dict[str, str]) -> None:
        from benchmarks.baselines.stock_onnx import OnnxBaseline

        parameters = json.loads(arguments["model_config"])["parameters"]
        config = {key: value["string_value"] for key, value in parameters.items()}
        self._baseline = OnnxBaseline(Path(config["onnx"]), int(config["threads"]))
        self._padded_batch_size = int(config["padded"])
        warm_up()

    def execute(self, requests: list[Any]) -> list[Any]:
        import triton_python_backend_utils as backend

        sketches = []
        for request in requests:
            arrays = {tensor.name(): tensor.as_numpy()[0] for tensor in request.inputs()}
            sketches.append(Sketch.from_arrays(arrays["points"], arrays["offsets"]))
        scores = self._baseline.compute_scores(
            pack_sketches(sketches), sort=True, batch_size=self._padded_batch_size
        )
        return [backend.InferenceResponse([backend.Tensor("scores", row[None])]) for row in scores]
