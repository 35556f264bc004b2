"""Times reading and normalising drawings.

python -m benchmarks.reading DATA           # against common approaches, on raw ndjson
python -m benchmarks.reading DATA --scale   # each format at 10 and 100 thousand drawings
"""

import argparse
import csv
import gzip
import io
import json
import multiprocessing
import struct
import tempfile
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil
from simplification.cutil import simplify_coords

from benchmarks.harness import (
    ResultRow,
    format_spread,
    make_ratio_row,
    print_results,
    time_interleaved,
)
from strokewise import Recognizer, read_sketches
from strokewise.sketches.batch import group_drawings
from strokewise.sketches.io.writers import encode_ndjson_row, encode_svg
from strokewise.sketches.normalise import normalize_sketch, pack_sketches, warm_up


def read_ndjson(path):
    return [
        pack_sketches(group).points for group in group_drawings(read_sketches(path), 256, 100_000)
    ]


def read_ndjson_baseline(path):
    """json.loads, NumPy and a simplifier in Rust. It skips validation and Google's resampling."""
    packed = []
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as lines:
        for line in lines:
            strokes = [np.array(stroke[:2], np.float64).T for stroke in json.loads(line)["drawing"]]
            points = np.concatenate(strokes)
            corner = points.min(axis=0)
            scale = 255 / ((points.max(axis=0) - corner).max() or 1)
            simplified = [
                simplify_coords(np.ascontiguousarray((stroke - corner) * scale), 2.0)
                for stroke in strokes
            ]
            rows = np.ones((sum(map(len, simplified)), 3), np.float32)
            rows[:, :2] = np.concatenate(simplified).round()
            rows[np.cumsum([0, *map(len, simplified[:-1])]), 2] = 0
            packed.append(rows)
    return packed


def read_binary(path):
    return [sketch.points for sketch in read_sketches(path)]


def read_binary_baseline(path):
    """The struct loop that Google's data set suggests, into NumPy."""
    drawings = []
    with path.open("rb") as file:
        while header := file.read(17):
            strokes = []
            for _ in range(struct.unpack("<Q2sbIH", header)[-1]):
                (length,) = struct.unpack("<H", file.read(2))
                axes = [struct.unpack(f"{length}B", file.read(length)) for _ in "xy"]
                strokes.append(np.array(axes, np.float64).T)
            drawings.append(np.concatenate(strokes))
    return drawings


def encode_binary_record(sketch):
    strokes = [struct.pack("<H", len(s)) + s.T.astype(np.uint8).tobytes() for s in sketch.strokes]
    return struct.pack("<Q2sbIH", 0, b"ZZ", 1, 0, len(strokes)) + b"".join(strokes)


def compare_readers(title, readers, path, count, round_count, target=0):
    sizes = [sum(map(len, read(path))) for read in readers]
    if abs(sizes[0] / sizes[1] - 1) > 0.05:
        raise RuntimeError(f"the readers' point counts differ by over 5%: {sizes}")
    times = time_interleaved({read: partial(read, path) for read in readers}, round_count)
    microseconds, baseline_microseconds = (times[read] / count * 1e6 for read in readers)
    return make_ratio_row(
        title,
        format_spread(microseconds, 0, "µs"),
        format_spread(baseline_microseconds, 0, "µs"),
        baseline_microseconds / microseconds,
        target,
    )


def measure_reading(lines, directory, round_count):
    warm_up()
    ndjson_path, gzip_path, binary_path = (
        directory / name for name in ("a.ndjson", "a.ndjson.gz", "a.bin")
    )
    ndjson_path.write_bytes(b"".join(lines))
    gzip_path.write_bytes(gzip.compress(ndjson_path.read_bytes(), 6))
    binary_path.write_bytes(
        b"".join(encode_binary_record(normalize_sketch(s)) for s in read_sketches(ndjson_path))
    )
    recognizer = Recognizer.load(threads=1)
    candidates = {
        "read": partial(read_ndjson, ndjson_path),
        "all": lambda: list(recognizer.classify_many(read_sketches(ndjson_path))),
    }
    read_times, total_times = (
        t / len(lines) * 1e6 for t in time_interleaved(candidates, 2).values()
    )
    fraction = np.median(read_times / total_times)
    cells = (
        format_spread(read_times, 0, "µs"),
        f"{format_spread(total_times, 0, 'µs')}, file to labels",
        f"{fraction:.0%}",
    )
    return [
        compare_readers(
            "Read and normalise raw ndjson",
            (read_ndjson, read_ndjson_baseline),
            ndjson_path,
            len(lines),
            round_count,
            3,
        ),
        compare_readers(
            "The same, gzipped",
            (read_ndjson, read_ndjson_baseline),
            gzip_path,
            len(lines),
            round_count,
        ),
        compare_readers(
            "Read .bin", (read_binary, read_binary_baseline), binary_path, len(lines), round_count
        ),
        ResultRow("Reading's share of a bulk run", *cells, "under a third", fraction < 1 / 3),
    ]


def read_raw_lines(directory):
    """Each file's first rows, exactly as they were published."""
    lines = []
    for path in sorted(directory.glob("*.ndjson*")):
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            lines += [line.rstrip() + b"\n" for line in islice(file, 20)]
    if not lines:
        raise SystemExit(f"{directory} holds no ndjson files")
    return lines


def write_every_format(sketches, count, directory):
    def encode_repeatedly(encode):
        return list(islice(cycle([encode(sketch) for sketch in sketches]), count))

    def encode_stroke3(sketch):
        pen_lifts = np.isin(np.arange(len(sketch.points)), sketch.offsets - 1)
        return np.column_stack([np.diff(sketch.points, axis=0, prepend=0), pen_lifts]).astype(
            np.int16
        )

    rows = encode_repeatedly(encode_ndjson_row)
    (directory / "a.ndjson").write_bytes(b"".join(rows))
    (directory / "a.json").write_bytes(b"[" + b",".join(rows) + b"]")
    (directory / "a.bin").write_bytes(b"".join(encode_repeatedly(encode_binary_record)))
    table = io.StringIO()
    cells = encode_repeatedly(
        lambda sketch: [json.dumps(json.loads(encode_ndjson_row(sketch))["drawing"])]
    )
    csv.writer(table).writerows([["drawing"], *cells])
    (directory / "a.csv").write_text(table.getvalue(), newline="")
    np.savez(
        directory / "a.npz",
        train=np.array([a.copy() for a in encode_repeatedly(encode_stroke3)], object),
    )
    with zipfile.ZipFile(directory / "svg.zip", "w") as archive:
        for index, document in enumerate(encode_repeatedly(encode_svg)):
            archive.writestr(f"{index}.svg", document)


def measure_read_cost(path):
    """Read `path`, and return the CPU seconds and peak RSS in MB of this process."""
    process, peak = psutil.Process(), 0
    start = time.process_time()
    for index, _ in enumerate(read_sketches(path)):
        if index % 1000 == 0:
            peak = max(peak, process.memory_info().rss)
    return time.process_time() - start, peak / 2**20


def measure_scaling(lines, directory, counts):
    (directory / "raw.ndjson").write_bytes(b"".join(lines))
    sketches = [normalize_sketch(sketch) for sketch in read_sketches(directory / "raw.ndjson")]
    cells = {name: [] for name in ("a.ndjson", "a.json", "a.csv", "a.bin", "a.npz", "svg.zip")}
    spawn_context = multiprocessing.get_context("spawn")
    for count in counts:
        write_every_format(sketches, count, directory)
        for name, row in cells.items():
            with ProcessPoolExecutor(1, spawn_context) as pool:
                row.append(
                    "{:.2f} s, {:.0f} MB".format(
                        *pool.submit(measure_read_cost, directory / name).result()
                    )
                )
    print("| Format |", " | ".join(f"{count:,} drawings" for count in counts), "|")
    print("|---" * (len(counts) + 1) + "|")
    for name, row in cells.items():
        print(f"| {name.removeprefix('a.')} |", " | ".join(row), "|")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path, help="a directory of raw Quick, Draw! ndjson files")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--scale", type=int, nargs="*", metavar="DRAWINGS")
    arguments = parser.parse_args()
    lines = read_raw_lines(arguments.data)
    with tempfile.TemporaryDirectory() as directory:
        if arguments.scale is None:
            print_results(measure_reading(lines, Path(directory), arguments.rounds))
        else:
            measure_scaling(lines, Path(directory), arguments.scale or [10_000, 100_000])


if __name__ == "__main__":
    main()
