import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from strokewise.common import cpu
from strokewise.common.errors import ModelError
from strokewise.inference.cpu_runner import CpuRunner
from strokewise.inference.export import cache
from strokewise.inference.export.cache import compute_cache_key
from strokewise.inference.sample_inputs import make_probe_batch
from strokewise.models.model_file import read_model, write_model


def test_source_pattern_must_match_a_file():
    with pytest.raises(ModelError, match=r"matches models/renamed\.py"):
        compute_cache_key(None, {}, ["models/*.py", "models/renamed.py"])


def test_key_depends_on_the_vector_extensions_only(tmp_path, monkeypatch):
    monkeypatch.setattr(cpu, "CPU_INFO", tmp_path / "cpuinfo")

    def compute_key(flags):
        cpu.CPU_INFO.write_text(f"processor\t: 0\nflags\t\t: {flags}\n")
        return compute_cache_key(None, {}, ())

    assert compute_key("avx2 fma") == compute_key("fma hypervisor avx2")
    assert compute_key("avx2 fma") != compute_key("avx2 fma avx512_vnni")


def test_stroke_sources_cover_the_code_that_the_export_runs():
    program = (
        "import sys, strokewise.inference.export.build;"
        "import strokewise.inference.export.stroke_graphs;"
        "packages = 'strokewise.models.', 'strokewise.kernels.', 'strokewise.inference.export.';"
        "print(*(m.__file__ for n, m in sys.modules.items() if n.startswith(packages)), sep='\\n')"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    imported = {Path(line).resolve() for line in output.splitlines()}
    root = cache.PACKAGE_DIRECTORY
    hashed = {path for pattern in cache.STROKE_SOURCES for path in root.glob(pattern)}
    assert root / "models" / "network.py" in imported
    assert imported <= hashed


class TestEngineEntries:
    @pytest.fixture
    def built_models(self, tmp_path, monkeypatch):
        graphs, built_models = cache.load_stroke_graphs(read_model()), []
        monkeypatch.setenv("STROKEWISE_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(
            cache, "_build_stroke_engine", lambda model: built_models.append(model) or graphs
        )
        return built_models

    def test_corrupt_entry_is_rebuilt(self, built_models, tmp_path):
        first = cache.load_stroke_graphs(read_model())
        cache.prepare_engine()
        assert len(built_models) == 1
        (path,) = tmp_path.rglob("*.engine")
        path.write_bytes(path.read_bytes()[:-9] + b"something")
        assert cache.load_stroke_graphs(read_model()) == first
        assert len(built_models) == 2

    def test_engine_loads_with_an_unwritable_cache(self, built_models, tmp_path):
        (tmp_path / "cache").write_text("a file at the cache directory's path")
        runner = CpuRunner(cache.load_stroke_graphs(read_model()), 1)
        np.testing.assert_allclose(runner.compute_scores(make_probe_batch()).sum(), 1, rtol=1e-5)

    def test_copied_model_shares_an_entry_and_new_weights_do_not(self, built_models, tmp_path):
        _, card, weights = read_model()
        cache.prepare_engine()
        write_model(tmp_path / "m", card, weights)
        cache.prepare_engine(tmp_path / "m")
        assert len(built_models) == 1
        write_model(tmp_path / "m", card, weights | {"tcn.geometry.out.bias": np.zeros(128, "f")})
        cache.prepare_engine(tmp_path / "m")
        assert len(built_models) == 2
