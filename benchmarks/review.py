"""Measures `datasets review`: the planted errors that it finds, and its time and memory.

python -m benchmarks.review accuracy DATA [--split validation]
python -m benchmarks.review duplicates DATA [--split validation]
python -m benchmarks.review scale DRAWINGS [--sizes 10000 100000]

DATA holds quickdraw/, ink/ and evaluation-only/. `--split validation` names the data sets on which
the method was chosen, and `test` those that are reported. A planted label is that of a random
drawing of another class.

`scale` ingests rotated and jittered repeats of DRAWINGS into a gateway, and classifies during the
review. It needs Linux.
"""

import argparse
import gzip
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import orjson
import psutil

from benchmarks.embeddings import EDITS, add_noise, transform_strokes
from benchmarks.gateway import start_gateway
from strokewise import Client, Sketch, read_strokes
from strokewise.common.tables import format_table
from strokewise.services.review.records import Decision
from strokewise.services.review.reviewer import ReviewOptions, review_dataset
from strokewise.services.store.database import Database
from strokewise.services.store.datasets import add_drawings, iterate_drawings, list_drawings
from strokewise.services.store.encoding import encode_row
from strokewise.services.store.migrate import migrate_database
from strokewise.sketches.io.formats.rows import try_parse_sketch

NOISE_RATE = 0.05
MIN_CONFIDENCE = 0.9


def read_ink(path, split=None):
    with gzip.open(path) as lines:
        rows = [row for row in map(orjson.loads, lines) if split in (None, row.get("split"))]
    return [try_parse_sketch(row, "") for row in rows]


def relabel_sketch(sketch, label):
    return Sketch.from_arrays(sketch.points, sketch.offsets, label)


def sample_classes(sketches, rng, sizes):
    """Return `sizes[i]` drawings, or as many as it has, of each of `len(sizes)` random classes."""
    labels = rng.permutation(sorted({sketch.label for sketch in sketches}))
    shuffled = [sketches[index] for index in rng.permutation(len(sketches))]
    return [
        sketch
        for label, size in zip(labels, sizes, strict=False)
        for sketch in [sketch for sketch in shuffled if sketch.label == label][:size]
    ]


def list_datasets(data, split, rng):
    """Yield each row's title, and the data sets that it pools."""
    doodles = list(read_strokes(data / "quickdraw" / split))
    ink_split = "test" if split == "test" else "train"
    letters = read_ink(data / "ink/uji-penchars2.ndjson.gz", ink_split)
    digits = read_ink(data / "ink/pendigits.ndjson.gz", ink_split)
    yield "Quick, Draw!: all classes", [doodles]
    yield "Quick, Draw!: 20 classes", [sample_classes(doodles, rng, [99] * 20) for _ in range(10)]
    renamed = [relabel_sketch(sketch, f"my {sketch.label}") for sketch in doodles]
    yield "Quick, Draw!: all classes, renamed", [renamed]
    yield "Unseen: UJI characters", [letters]
    yield "Unseen: pen digits", [digits]
    if split == "test":
        yield (
            "Unseen: flowchart symbols",
            [read_ink(data / "evaluation-only/flowchart-symbols.ndjson.gz")],
        )
    yield "Unseen, small: UJI", [sample_classes(letters, rng, [20] * 5) for _ in range(20)]
    sizes = [max(1, 200 // rank**2 + 20 // rank) for rank in range(1, 41)]
    yield "Unseen, rare classes: UJI", [sample_classes(letters, rng, sizes) for _ in range(10)]
    yield (
        "Mixed: Quick, Draw! and UJI",
        [
            sample_classes(doodles, rng, [99] * 20) + sample_classes(letters, rng, [14] * 20)
            for _ in range(10)
        ],
    )


def review_sketches(sketches):
    """Return the review of a temporary data set, and each number's index in `sketches`."""
    with tempfile.TemporaryDirectory() as directory, closing(Database(None, Path(directory))) as db:
        migrate_database(db)
        rows = [encode_row(sketch) | {"id": str(index)} for index, sketch in enumerate(sketches)]
        add_drawings(db, "a", rows)
        stored = iterate_drawings(lambda after: list_drawings(db, "a", {}, after))
        indices = {drawing.number: int(drawing.sketch.id) for drawing in stored}
        limit = round(NOISE_RATE * len(sketches))
        return review_dataset(db, ReviewOptions("a", limit)), indices


def count_planted_labels(sketches, rng):
    """Return five counts: planted, found, rightly suggested, confident, and both of those."""
    true_labels = np.array([sketch.label for sketch in sketches])
    planted = rng.permutation(len(sketches))[: round(NOISE_RATE * len(sketches))]
    noisy = list(sketches)
    for index in planted:
        label = rng.choice(true_labels[true_labels != true_labels[index]])
        noisy[index] = relabel_sketch(sketches[index], str(label))
    review, indices = review_sketches(noisy)
    listed = np.array([indices[finding.number] for finding in review.wrong_labels])
    is_right = true_labels[listed] == [finding.suggested_label for finding in review.wrong_labels]
    is_confident = np.array([f.confidence >= MIN_CONFIDENCE for f in review.wrong_labels])
    masks = np.isin(listed, planted), is_right, is_confident, is_right & is_confident
    return np.array([len(planted), *map(np.sum, masks)])


def measure_accuracy(data, split):
    rng, rows = np.random.default_rng(0), []
    for title, datasets in list_datasets(data, split, rng):
        planted, found, right, confident, confident_right = sum(
            count_planted_labels(sketches, rng) for sketches in datasets
        )
        first = datasets[0]
        size = f"{len(datasets)} × {len(first):,} in {len({sketch.label for sketch in first})}"
        shares = (f"{count / planted:.0%}" for count in (found, right))
        rows.append([title, size, str(planted), *shares, f"{confident_right} of {confident}"])
    headers = "Data set", "Drawings in classes", "Planted", "In the top 5%", "With the true label"
    print(format_table([*headers, f"Right at confidence {MIN_CONFIDENCE:.0%}"], rows))


def measure_duplicates(data, split):
    print("Quick, Draw!")
    print_copies_found(list(read_strokes(data / "quickdraw" / split)))
    print("\nPen digits")
    print_copies_found(
        read_ink(data / "ink/pendigits.ndjson.gz", "test" if split == "test" else "train")
    )


def print_copies_found(sketches):
    rng = np.random.default_rng(0)
    originals = rng.permutation(len(sketches))[: 100 * len(EDITS)]
    copies = [
        Sketch([stroke + 1 for stroke in EDITS[edit](sketches[i].strokes, rng)], sketches[i].label)
        for i, edit in zip(originals, [*EDITS] * 100, strict=True)
    ]
    review, indices = review_sketches(sketches + copies)
    pairs = {
        tuple(sorted((indices[finding.number], indices[finding.duplicate_of])))
        for finding in review.wrong_labels + review.duplicates
        if finding.duplicate_of
    }
    is_found = np.array([(i, len(sketches) + n) in pairs for n, i in enumerate(originals)])
    for edit, share in zip(EDITS, is_found.reshape(100, -1).mean(0), strict=True):
        print(f"{edit}: {share:.0%} found")
    print(f"{len(pairs) - is_found.sum()} other pairs among {len(sketches):,} drawings")


def generate_repeats(sketches, count):
    rng = np.random.default_rng(0)
    for index in range(count):
        sketch, angle = sketches[index % len(sketches)], rng.uniform(-0.4, 0.4)
        rotation = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
        yield Sketch(add_noise(transform_strokes(sketch.strokes, rotation), rng), sketch.label)


def time_classification(client, sketch):
    time.sleep(0.02)
    start_time = time.perf_counter()
    client.classify(sketch)
    return 1000 * (time.perf_counter() - start_time)


def measure_scale(path, sizes):
    sketches, rows = list(read_strokes(path)), []
    with (
        start_gateway() as (address, pid),
        Client(address, timeout=7_200) as client,
        ThreadPoolExecutor() as pool,
    ):
        gateway = psutil.Process(pid)
        for size in sizes:
            client.ingest(name := f"size-{size}", generate_repeats(sketches, size))
            idle = [time_classification(client, sketches[0]) for _ in range(200)]
            cpu_start, start_time = sum(gateway.cpu_times()[2:4]), time.perf_counter()
            future, latencies, peak_bytes = pool.submit(client.review_dataset, name), [], 0
            while not future.done():
                latencies.append(time_classification(client, sketches[0]))
                with suppress(psutil.NoSuchProcess):
                    sizes_in_bytes = (child.memory_info().rss for child in gateway.children())
                    peak_bytes = max([peak_bytes, *sizes_in_bytes])
            seconds = time.perf_counter() - start_time
            cpu_seconds = sum(gateway.cpu_times()[2:4]) - cpu_start
            decisions = [
                Decision(finding.number, finding.key, "relabel", finding.suggested_label)
                for finding in future.result().wrong_labels
            ]
            start_time = time.perf_counter()
            client.apply_decisions(name, decisions)
            apply_seconds = time.perf_counter() - start_time
            percentiles = (
                "{:.1f}, {:.1f}".format(*np.percentile(times, [50, 99]))
                for times in (idle, latencies)
            )
            durations = (f"{value:.1f}" for value in (seconds, cpu_seconds, apply_seconds))
            rows.append([f"{size:,}", *durations, f"{peak_bytes / 2**20:.0f}", *percentiles])
    headers = "Drawings", "Review, s", "Its CPU, s", "Relabelling 5%, s", "Peak MB"
    print(format_table([*headers, "Classify p50, p99, ms: idle", "During the review"], rows))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measurement", choices=["accuracy", "duplicates", "scale"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    arguments = parser.parse_args()
    if arguments.measurement == "accuracy":
        measure_accuracy(arguments.data, arguments.split)
    elif arguments.measurement == "duplicates":
        measure_duplicates(arguments.data, arguments.split)
    else:
        measure_scale(arguments.data, arguments.sizes)


if __name__ == "__main__":
    main()
