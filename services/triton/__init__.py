"""The gateway's clients of NVIDIA's Triton Inference Server, and the models that run inside it."""
