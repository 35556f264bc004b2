import os

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from benchmarks.kernels import __main__ as benchmark_cli
from benchmarks.kernels import operators, timing
from benchmarks.kernels.timing import BenchmarkContext, Result
from benchmarks.kernels.workers import run_benchmark
from strokewise.inference.sample_inputs import make_sample_batch
from strokewise.kernels.dispatch import INTERPRETED

pytestmark = [
    pytest.mark.skipif(not INTERPRETED, reason="on a GPU, `make gpu-check` runs the benchmarks"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),  # padding rows may hold NaN
]

# The others differ from one of these only in their sizes.
NAMES = [
    name
    for name in benchmark_cli.BENCHMARKS
    if not name.endswith(("-1", "small-1024", "large-1024"))
]


@pytest.mark.parametrize("name", NAMES)
def test_every_benchmark_agrees_with_its_baselines(device, monkeypatch, name):
    monkeypatch.setattr(
        "strokewise.inference.cuda_runner.make_sample_batch",
        lambda: make_sample_batch().take(np.array([1])),
    )
    if not name.startswith("network"):  # tracing a network with dynamic shapes is slow
        monkeypatch.setattr(timing, "BUCKET_BOUNDS", [(5,)])  # two buckets
    torch.compiler.reset()
    outcomes = run_benchmark(
        name, benchmark_cli.BENCHMARKS[name], BenchmarkContext(device, True), lambda: None
    )
    assert outcomes
    for outcome in outcomes:
        assert isinstance(outcome, Result), outcome
        assert list(outcome.seconds) == ["ours", "eager", "compiled"]


def test_a_baseline_that_disagrees_is_not_timed(device, monkeypatch):
    monkeypatch.setattr(operators, "linear", lambda x, *_: x[:, :345])
    benchmark, context = operators.compare_linear, BenchmarkContext(device, True)
    result, failure = run_benchmark("linear", benchmark, context, lambda: None)
    assert "| failed | failed |  |" in benchmark_cli.format_row(result)
    assert failure.startswith("linear, eager: RuntimeError: ours and the baseline differ")


def exit_abruptly(context):
    os._exit(1)


def test_a_crashed_worker_does_not_stop_the_others(monkeypatch, tmp_path):
    benchmarks = {"crash": exit_abruptly, "linear": operators.compare_linear, "other": None}
    monkeypatch.setattr(benchmark_cli, "BENCHMARKS", benchmarks)
    plot = tmp_path / "plots" / "kernels.png"
    result = CliRunner().invoke(benchmark_cli.main, ["--tiny", "--plot", plot, "crash", "lin*"])
    assert "FAILED crash: its process crashed" in result.stderr
    assert "1 of 2 benchmarks are incomplete" in result.stderr
    assert "| linear, batch 3 |" in result.stdout
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_an_unknown_benchmark_is_rejected():
    assert "no benchmark matches 'none'" in CliRunner().invoke(benchmark_cli.main, ["none"]).stderr
