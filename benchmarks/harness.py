"""Interleaved timing, and the result table that the benchmarks print."""

import time
from dataclasses import dataclass
from functools import partial

import numpy as np

from strokewise.common.tables import format_table


@dataclass(frozen=True)
class ResultRow:
    """One row of a result table. `meets_target` matters only if `target` is set."""

    name: str
    measurement: str
    baseline: str
    result: str
    target: str = ""
    meets_target: bool = True


def make_ratio_row(name, measurement, baseline, ratios, target=0):
    """Return a row whose result is the median of `ratios`, to be at least `target` (0: none)."""
    ratio = np.median(ratios)
    return ResultRow(
        name,
        measurement,
        baseline,
        f"{ratio:.2f}x",
        f"{target:g}x" if target else "",
        ratio >= target,
    )


def print_results(rows):
    """Print `rows` as a table."""

    def format_verdict(row):
        return f"{row.target}: {'holds' if row.meets_target else 'MISSED'}" if row.target else ""

    cells = [
        [row.name, row.measurement, row.baseline, row.result, format_verdict(row)] for row in rows
    ]
    print(
        format_table(["Benchmark", "strokewise", "Baseline", "Result", "Target"], cells),
        end="\n\n",
        flush=True,
    )


def format_spread(values, digits, unit):
    """Format the median of `values`, with their 20th and 80th percentiles."""
    low, median, high = (f"{value:,.{digits}f}" for value in np.percentile(values, [20, 50, 80]))
    return f"{median} {unit} ({low} to {high})"


def run_interleaved(candidates, round_count):
    """Call each function in `candidates` once per round, and return its results by name."""
    results = {name: [] for name in candidates}
    for _ in range(round_count):
        for name, candidate in candidates.items():
            results[name].append(candidate())
    return results


def time_call(function):
    """Return the wall time of `function()` in seconds."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def time_interleaved(candidates, round_count):
    """Like `run_interleaved`, but return each function's wall times in seconds."""
    timers = {name: partial(time_call, candidate) for name, candidate in candidates.items()}
    return {name: np.array(times) for name, times in run_interleaved(timers, round_count).items()}
