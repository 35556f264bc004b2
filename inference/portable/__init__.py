"""The ONNX export for users: one graph in standard operators, which runs without strokewise."""
