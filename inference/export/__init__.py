"""Exporting, quantizing and caching the CPU engine's ONNX graphs."""
