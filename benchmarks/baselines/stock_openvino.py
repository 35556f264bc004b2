"""The stock network's ONNX export in OpenVINO."""

import sys
import threading

from benchmarks.baselines.stock_onnx import PaddedBaseline

sys.modules["openvino_telemetry"] = None  # otherwise importing openvino reports usage to Intel


class OpenVinoBaseline(PaddedBaseline):
    """Runs a call on `threads` threads, and up to `stream_count` calls at once.

    Its default precision applies: bfloat16 on a CPU that has it, and int8 for quantized layers.
    """

    def __init__(self, path, threads, stream_count=1):
        import openvino

        settings = {"INFERENCE_NUM_THREADS": threads * stream_count, "NUM_STREAMS": stream_count}
        self.model = openvino.Core().compile_model(str(path), "CPU", settings)
        self.local = threading.local()

    def run(self, points, mask):
        if not hasattr(self.local, "request"):
            self.local.request = self.model.create_infer_request()
        return self.local.request.infer({"points": points, "mask": mask}, share_inputs=True)[0]
