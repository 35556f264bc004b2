"""Measures the time from starting `strokewise` to its first answer, with every cache empty.

python -m benchmarks.first_answer DRAWINGS [--executable PATH] [--rounds N]

DRAWINGS is a directory of raw drawings. Give the `strokewise` of an install from a wheel as
--executable, to measure that install.
"""

import argparse
import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.command_line import STROKEWISE_EXECUTABLE
from benchmarks.harness import ResultRow, format_spread, print_results, run_interleaved
from strokewise import Client, read_sketches, teach

EXAMPLES = Path(__file__).parents[1] / "examples"
TARGET_SECONDS = 2


def time_first_answer(executable, arguments, has_writable_home=True):
    """Return the wall and CPU seconds until the first line, or for `serve` the first gRPC reply."""
    (sketch,) = read_sketches(EXAMPLES / "house.json")
    with tempfile.TemporaryDirectory() as directory:
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": directory if has_writable_home else os.devnull,
            "NUMBA_CACHE_DIR": directory,
            "STROKEWISE_DEVICE": "cpu",
        }
        start_time = time.perf_counter()
        with subprocess.Popen(
            [executable, *arguments], stdout=subprocess.PIPE, env=environment, cwd=directory
        ) as process:
            line = process.stdout.readline().decode()
            if not line:
                raise RuntimeError(f"{arguments} printed nothing")
            if arguments[0] == "serve":
                with Client(line.split()[-1]) as client:
                    client.classify(sketch)
            seconds = time.perf_counter() - start_time, sum(psutil.Process(process.pid).cpu_times())
            process.terminate()
    return seconds


def measure_first_answers(drawings, executable=STROKEWISE_EXECUTABLE, round_count=5):
    with tempfile.TemporaryDirectory() as directory:
        taught_model = Path(directory, "taught.safetensors")
        teach(read_sketches(EXAMPLES / "ladder.ndjson"), taught_model, add=True, on_losses=len)
        measure = partial(partial, time_first_answer, executable)
        classify = "classify", EXAMPLES / "house.json"
        candidates = {
            "`classify`": measure(classify),
            "`classify`, read-only home": measure(classify, has_writable_home=False),
            "`classify --model small`": measure([*classify, "--model=small"]),
            "`classify`, a taught model": measure([*classify, "--model", taught_model]),
            "`classify`, a directory": measure(["classify", Path(drawings).resolve()]),
            "`serve`, then a gRPC call": measure(["serve", "--port=0", "--web-port=0"]),
        }
        results = run_interleaved(candidates, round_count)
    rows = []
    for name, seconds in results.items():
        wall_seconds, cpu_seconds = np.array(seconds).T
        rows.append(
            ResultRow(
                f"First answer of {name}",
                format_spread(wall_seconds, 2, "s"),
                "",
                f"{np.median(cpu_seconds):.2f} s of CPU",
                f"under {TARGET_SECONDS} s",
                np.median(wall_seconds) < TARGET_SECONDS,
            )
        )
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("drawings")
    parser.add_argument("--executable", type=os.path.abspath, default=STROKEWISE_EXECUTABLE)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print_results(measure_first_answers(arguments.drawings, arguments.executable, arguments.rounds))
