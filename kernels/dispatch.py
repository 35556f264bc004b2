"""Chooses between a Triton kernel and its reference, without importing Triton."""

import os
from importlib.util import find_spec

import torch
from torch import Tensor

_HAS_TRITON = find_spec("triton") is not None
# Triton reads this when a kernel is defined, so it cannot change while a process runs.
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


def uses_kernels(tensor: Tensor) -> bool:
    """Return whether `tensor` is on CUDA or Triton is interpreted, except in an ONNX export."""
    return _HAS_TRITON and (tensor.is_cuda or INTERPRETED) and not torch.onnx.is_in_onnx_export()


def uses_fused_kernels(weight: Tensor, *tensors: Tensor | None) -> bool:
    """Return whether multi-layer kernels apply: `weight` is half, and no gradient is needed."""
    is_half = weight.dtype in (torch.float16, torch.bfloat16)
    return is_half and uses_kernels(weight) and not needs_gradient(weight, *tensors)


def needs_gradient(*tensors: Tensor | None) -> bool:
    """Return whether autograd would record an operation on any of `tensors`."""
    return torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad for tensor in tensors
    )
