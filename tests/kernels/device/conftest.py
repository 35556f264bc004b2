from dataclasses import replace

import pytest
import torch

from strokewise.kernels.dispatch import INTERPRETED

# The interpreter has no bfloat16 arithmetic.
DTYPES = ["float32", "float16"] + ([] if INTERPRETED else ["bfloat16"])

if INTERPRETED:
    from triton.runtime.interpreter import interpreter_builder

    # The overflow conditions take a third of the interpreter's time, and it never asserts them.
    interpreter_builder.options = replace(interpreter_builder.options, sanitize_overflow=False)


@pytest.fixture(autouse=True)
def device():
    """The device on which the kernels run. Also seeds torch."""
    if not INTERPRETED and not torch.cuda.is_available():
        pytest.skip("needs a GPU, or TRITON_INTERPRET=1")
    torch.manual_seed(0)
    return torch.device("cpu" if INTERPRETED else "cuda")


@pytest.fixture(params=DTYPES)
def dtype(request):
    return getattr(torch, request.param)


@pytest.fixture(params=DTYPES[1:])
def half_dtype(request):
    return getattr(torch, request.param)


@pytest.fixture
def assert_close_for_dtype():
    """Asserts equality within the rounding error of `dtype`, relative to the largest value."""

    def assert_close(actual, expected, dtype=torch.float32):
        tolerance = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}[dtype]
        limit = tolerance * expected.abs().max().item()
        torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=limit)

    return assert_close


@pytest.fixture
def launches(replace_launch):
    """The names of the kernels launched so far."""
    from strokewise.kernels.launch import launch_kernel

    names = []

    def record_launch(kernel, *arguments, **constants):
        names.append(getattr(kernel, "base_fn", kernel).__name__)
        launch_kernel(kernel, *arguments, **constants)

    replace_launch(record_launch)
    return names
