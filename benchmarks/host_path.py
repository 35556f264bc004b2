"""Measures what classifying costs outside the network, which bounds the rate that a GPU can reach.

python -m benchmarks.host_path DRAWINGS
"""

import sys
from functools import partial

import numpy as np

from benchmarks.harness import (
    ResultRow,
    format_spread,
    make_ratio_row,
    print_results,
    time_interleaved,
)
from benchmarks.zero_cost_runner import ZeroCostRunner
from strokewise import Recognizer, read_sketches
from strokewise.inference.engine import Engine
from strokewise.models.model_file import read_model
from strokewise.sketches.normalise import warm_up
from strokewise.sketches.raw_batch import RawBatch

MAX_MICROSECONDS = 10
REPEAT_COUNT = 10


def make_zero_cost_recognizer(threads):
    recognizer = Recognizer(threads=threads)
    recognizer._stroke_engine = Engine(ZeroCostRunner(read_model()), recognizer._ranker)
    return recognizer


def measure_host_path(sketches, round_count=9):
    """Return the rows of `classify_arrays` and `classify_many`, on raw `sketches`."""
    warm_up()
    sketches = sketches * REPEAT_COUNT
    raw = RawBatch.from_sketches(sketches)
    arrays = raw.xy, raw.stroke_offsets, raw.sketch_offsets
    one_thread, two_threads = map(make_zero_cost_recognizer, (1, 2))
    candidates = {
        "arrays": partial(one_thread.classify_arrays, *arrays),
        "threads": partial(two_threads.classify_arrays, *arrays),
        "objects": lambda: sum(map(len, one_thread.classify_many(sketches))),
    }
    times = time_interleaved(candidates, round_count)
    costs = {name: seconds * 1e6 / len(sketches) for name, seconds in times.items()}
    cells = {name: format_spread(cost, 1, "µs") for name, cost in costs.items()}
    is_fast = np.median(costs["arrays"]) <= MAX_MICROSECONDS
    target = f"{MAX_MICROSECONDS} µs"
    speedups = costs["arrays"] / costs["threads"]
    return [
        ResultRow("classify_arrays, 1 thread", cells["arrays"], "", "", target, is_fast),
        make_ratio_row("classify_arrays, 2 threads", cells["threads"], "1 thread", speedups),
        ResultRow("classify_many, 1 thread", cells["objects"], "", ""),
    ]


if __name__ == "__main__":
    print_results(measure_host_path(list(read_sketches(sys.argv[1]))))
