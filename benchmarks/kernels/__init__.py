"""Microbenchmarks of the Triton kernels."""
