"""Measures the accuracy, false positives and latency of `fit_shape`.

python -m benchmarks.shapes DATA [--split test] [--stretched-only]

DATA holds evaluation-only/flowchart-symbols.ndjson.gz and quickdraw/SPLIT/. The thresholds were
tuned on every second flowchart writer, in sorted order, and on quickdraw/train. The classifier
learned its squares, circles and triangles from quickdraw/extra.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import ResultRow, print_results
from strokewise import Sketch, fit_shape, read_sketches
from strokewise.sketches.limits import MAX_POINTS, MAX_STROKES

KINDS_BY_SYMBOL = {
    "process": {"rectangle"},
    "decision": {"diamond"},
    "data": {"parallelogram"},
    "connection": {"ellipse"},
    "terminator": {"ellipse", "rectangle"},  # drawn as an ellipse or as a rounded rectangle
    "arrow": {"arrow"},
}
KIND_BY_CLASS = {"square": "rectangle", "circle": "ellipse", "triangle": "triangle"}
MAX_STRETCH = 4


def fit_kind(sketch):
    shape = fit_shape(sketch)
    return shape and shape.kind


def make_rate_row(name, outcomes, minimum=None, maximum=None):
    """Return a row with the fraction of `outcomes` that are true, and its bound if it has one."""
    rate = np.mean(outcomes)
    target = f">= {minimum:.0%}" if minimum else f"<= {maximum:.0%}" if maximum else ""
    meets_target = (minimum or 0) <= rate <= (maximum or 1)
    count = f"{sum(outcomes):,} of {len(outcomes):,}"
    return ResultRow(name, count, "", f"{rate:.1%}", target, meets_target)


def measure_flowcharts(symbols):
    held_out_writers = sorted({symbol.writer for symbol in symbols})[1::2]
    results = [(symbol, fit_kind(symbol) in KINDS_BY_SYMBOL[symbol.label]) for symbol in symbols]
    held_out = [result for result in results if result[0].writer in held_out_writers]
    for group, group_results in ("held-out writers", held_out), ("all writers", results):
        closed = [is_correct for symbol, is_correct in group_results if symbol.label != "arrow"]
        arrows = [is_correct for symbol, is_correct in group_results if symbol.label == "arrow"]
        yield make_rate_row(f"Closed flowchart symbols, {group}", closed, 0.95)
        yield make_rate_row(f"Flowchart arrows, {group}", arrows, 0.8)
    mirrored = [
        fit_kind(Sketch.from_arrays(symbol.points * (-1, 1), symbol.offsets)) == "parallelogram"
        for symbol, _ in held_out
        if symbol.label == "data"
    ]
    yield make_rate_row("Mirrored parallelograms, held-out writers", mirrored)


def measure_stretched_shapes(doodles):
    """Fit each drawing at every integer stretch from 1 to `MAX_STRETCH`, along each axis."""
    scales = [scale for k in range(1, MAX_STRETCH + 1) for scale in ((k, 1), (1, k))]
    results = [
        (
            doodle,
            fit_kind(Sketch.from_arrays(doodle.points * scale, doodle.offsets))
            == KIND_BY_CLASS[doodle.label],
        )
        for doodle in doodles
        if doodle.label in KIND_BY_CLASS and doodle.recognized
        for scale in scales
    ]
    name = "Stretched squares, circles and triangles"
    yield make_rate_row(name, [is_correct for _, is_correct in results], 0.95)
    for label in KIND_BY_CLASS:
        yield make_rate_row(f"  {label}", [ok for doodle, ok in results if doodle.label == label])
    yield make_rate_row(
        "  of one stroke", [ok for doodle, ok in results if len(doodle.offsets) == 2]
    )


def measure_false_positives(doodles):
    """Count every class, so a square of four strokes that snaps counts against the target."""
    outcomes = [fit_shape(doodle) is not None for doodle in doodles if len(doodle.strokes) >= 3]
    yield make_rate_row("Doodles of three or more strokes that snap", outcomes, maximum=0.02)


def time_fits(sketches):
    """Return the CPU milliseconds of each sketch's fit, in the fastest of five passes over all."""
    durations = np.empty((5, len(sketches)))
    for pass_index, index in np.ndindex(durations.shape):
        start = time.thread_time()
        fit_shape(sketches[index])
        durations[pass_index, index] = time.thread_time() - start
    return 1000 * durations.min(axis=0)


def measure_latency(symbols, doodles):
    for name, sketches in ("flowchart symbols", symbols), ("doodles", doodles):
        durations = time_fits(sketches[:: max(1, len(sketches) // 400)])
        median, p99 = np.percentile(durations, [50, 99])
        result = f"{np.mean(durations):.2f} ms"
        details = f"median {median:.2f} ms, p99 {p99:.2f} ms"
        yield ResultRow(f"One fit, {name}", details, "", result, "< 2 ms", np.mean(durations) < 2)
    for point_count in MAX_POINTS // 10, MAX_POINTS:
        phases = np.linspace(0, 2 * np.pi, point_count)
        circle = np.column_stack([np.cos(phases), np.sin(phases)])
        zigzag = np.column_stack([phases, np.arange(point_count) % 2])
        stroke_count = MAX_STROKES * point_count // MAX_POINTS
        sketches = list(map(Sketch, ([circle], np.split(circle, stroke_count), [zigzag])))
        name = f"One fit, {point_count:,} points in up to {stroke_count:,} strokes"
        yield ResultRow(name, "slowest of 3 drawings", "", f"{time_fits(sketches).max():.1f} ms")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--stretched-only", action="store_true")
    arguments = parser.parse_args()
    symbols = list(read_sketches(arguments.data / "evaluation-only/flowchart-symbols.ndjson.gz"))
    directory = arguments.data / "quickdraw" / arguments.split
    if arguments.stretched_only:
        paths = (path for label in KIND_BY_CLASS for path in directory.glob(f"{label}.*"))
        print_results(measure_stretched_shapes([s for path in paths for s in read_sketches(path)]))
        return
    doodles = list(read_sketches(directory))
    print_results(
        [
            *measure_flowcharts(symbols),
            *measure_stretched_shapes(doodles),
            *measure_false_positives(doodles),
            *measure_latency(symbols, doodles),
        ]
    )


if __name__ == "__main__":
    main()
