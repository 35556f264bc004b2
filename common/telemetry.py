"""Disables the telemetry of dependencies, in this process and its subprocesses."""

import os
import sys

# ONNX Runtime stores a device id and uploads events. The Hugging Face clients add details of the
# environment to their requests, and report transfer statistics. Each reads its variable at import.
_OPT_OUT_VARIABLES = ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY")


def disable_telemetry() -> None:
    """Sets the opt-out variables, and disables telemetry in libraries that are already imported."""
    os.environ.update(dict.fromkeys(_OPT_OUT_VARIABLES, "1"))
    if onnxruntime := sys.modules.get("onnxruntime"):
        onnxruntime.disable_telemetry_events()
    if hub_constants := sys.modules.get("huggingface_hub.constants"):
        vars(hub_constants)["HF_HUB_DISABLE_TELEMETRY"] = True
