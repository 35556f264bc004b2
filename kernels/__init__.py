"""Triton kernels as torch operators, each with a reference implementation in plain PyTorch."""
