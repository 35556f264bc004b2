"""CI runs no benchmark, so a renamed module or constant would otherwise go unnoticed."""

from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULE_NAMES = [f"benchmarks.{path.stem}" for path in sorted(ROOT.glob("benchmarks/[a-z]*.py"))]


@pytest.mark.parametrize("name", MODULE_NAMES)
def test_benchmark_imports(name, monkeypatch):
    from strokewise.inference import engine

    monkeypatch.setattr(engine, "load_runner", engine.load_runner)  # `zero_cost` replaces it
    assert import_module(name).__doc__
