"""Runs the stages on the kernels of `kernels.x86`."""
