"""The tests in device/ run the kernels, so they need a GPU or Triton's interpreter.

The interpreter is chosen for a whole process, and would run every other test on the kernels.
test_interpreter.py therefore runs device/ in a subprocess.
"""

import pkgutil
from importlib import import_module

import pytest
import torch

from strokewise import kernels
from strokewise.kernels.dispatch import INTERPRETED

collect_ignore = [] if INTERPRETED or torch.cuda.is_available() else ["device"]


@pytest.fixture
def replace_launch(monkeypatch):
    """A function that redirects every kernel launch to its argument."""
    names = [module.name for module in pkgutil.iter_modules(kernels.__path__)]
    modules = [
        import_module(f"{kernels.__name__}.{name}") for name in names if name.endswith("_triton")
    ]

    def patch_modules(launch):
        for module in modules:
            monkeypatch.setattr(module, "launch_kernel", launch)

    return patch_modules
