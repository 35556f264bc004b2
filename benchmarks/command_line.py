"""Measures the `strokewise` command's startup time, and its memory on a long file.

python -m benchmarks.command_line DRAWINGS [--rows N]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import ResultRow, format_spread, print_results, time_interleaved
from strokewise import read_sketches
from strokewise.sketches.io.writers import encode_ndjson_row
from strokewise.sketches.normalise import normalize_sketch, pack_sketches

STROKEWISE_EXECUTABLE = str(Path(sys.executable).with_name("strokewise"))


def run_command(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def measure_peak_megabytes(*command):
    """Run `command` and poll its peak RSS. The kernel's figure would include this process."""
    process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(f"{command} failed")
    return peak / 2**20


def write_rows(path, sketches, count):
    """Write `count` ndjson rows, cycling through the normalised `sketches`."""
    rows = [encode_ndjson_row(normalize_sketch(sketch)) for sketch in sketches]
    with path.open("wb") as file:
        file.writelines(islice(cycle(rows), count))


def measure_startup(sketch, round_count=7):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "one.ndjson")
        path.write_bytes(encode_ndjson_row(sketch))
        candidates = {
            "Warm `classify` of one sketch": partial(
                run_command, STROKEWISE_EXECUTABLE, "classify", path
            ),
            "`--help`": partial(run_command, STROKEWISE_EXECUTABLE, "--help"),
            "torch": partial(run_command, sys.executable, "-c", "import torch"),
        }
        time_interleaved(candidates, 1)
        times = time_interleaved(candidates, round_count)
    torch_seconds = times.pop("torch")
    baseline = f"{format_spread(1000 * torch_seconds, 0, 'ms')}, `import torch`"
    fractions = {title: np.median(seconds / torch_seconds) for title, seconds in times.items()}
    return [
        ResultRow(
            title,
            format_spread(1000 * times[title], 0, "ms"),
            baseline,
            f"{fraction:.0%}",
            "under a third",
            fraction < 1 / 3,
        )
        for title, fraction in fractions.items()
    ]


def measure_memory(sketches, row_count):
    """Use the shortest tenth of `sketches`: a leak would show on any, and these run fastest."""
    sketches = sorted(sketches, key=lambda sketch: len(pack_sketches([sketch]).points))[
        : len(sketches) // 10 + 1
    ]
    with tempfile.TemporaryDirectory() as directory:
        peaks = []
        for count in (row_count // 100, row_count):
            write_rows(path := Path(directory, "rows.ndjson"), sketches, count)
            peaks.append(measure_peak_megabytes(STROKEWISE_EXECUTABLE, "classify", "--json", path))
    small_peak, large_peak = peaks
    baseline = f"{small_peak:.0f} MB at {row_count // 100:,} rows"
    title = f"Memory of `classify`, {row_count:,} rows"
    return ResultRow(
        title,
        f"{large_peak:.0f} MB",
        baseline,
        f"{large_peak / small_peak:.2f}x",
        "flat",
        large_peak < 1.2 * small_peak,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("drawings")
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    drawings = list(read_sketches(arguments.drawings))
    print_results([*measure_startup(drawings[0]), measure_memory(drawings, arguments.rows)])
