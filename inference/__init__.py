"""The recognizer and the engines that run a model's four stages."""

from strokewise.common.telemetry import disable_telemetry

disable_telemetry()  # an exported Triton repository has this package without the top-level one
