"""Measures boards, shapes and symbols: every figure of their pages in docs/.

    python -m benchmarks.whiteboard DATA [--only boards|shapes|symbols] [--split validation]

DATA holds quickdraw/, ink/ and evaluation-only/. `--split validation` measures boards on
Quick, Draw!'s validation drawings and FrISS's train and val pages, for choosing between designs.
"""

import argparse
import gzip
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import ResultRow, print_results
from strokewise import Recognizer, Sketch, read_strokes
from strokewise.inference.engine import Engine
from strokewise.sketches.normalise import pack_sketches, warm_up
from strokewise.training.boards.composition import Board, BoardComposer

MIN_INK_OVERLAP = 0.75  # intersection over union, for an object to count as found
BOARD_COUNT = 500


def read_friss_pages(data_directory, splits):
    """Return the FrISS pages of `splits` as boards."""
    boards = []
    with gzip.open(data_directory / "evaluation-only" / "friss-pages.ndjson.gz") as file:
        for row in map(json.loads, file):
            if row["split"] in splits:
                objects = np.zeros(len(row["drawing"]), np.int64)
                for index, item in enumerate(row["objects"]):
                    objects[item["strokes"]] = index
                boards.append(Board(Sketch([np.transpose(s) for s in row["drawing"]]), objects))
    return boards


def measure_object_f1(recognizer, boards):
    """Return the F1 of the objects found on all `boards` together, from 0 to 100."""
    match_count = object_count = 0
    for sketch, true_objects in boards:
        lengths = np.array([np.hypot(*np.diff(s, axis=0).T).sum() for s in sketch.strokes]) + 1e-9
        objects = recognizer.classify_board(sketch)
        true_lengths = np.bincount(true_objects, lengths)
        for item in objects:
            stroke_lengths = lengths[item.strokes]
            shared = np.bincount(true_objects[item.strokes], stroke_lengths, len(true_lengths))
            overlaps = shared / (true_lengths + stroke_lengths.sum() - shared)
            match_count += overlaps.max() >= MIN_INK_OVERLAP
        object_count += len(objects) + np.count_nonzero(true_lengths)
    return 200 * match_count / object_count


def measure_cpu_seconds(function, repeat_count):
    """Return the median CPU time of `function()`."""
    times = []
    for _ in range(repeat_count):
        start_time = time.process_time()
        function()
        times.append(time.process_time() - start_time)
    return float(np.median(times))


def make_row(name, value, unit, baseline="", at_least=None, under=None):
    target = f"at least {at_least}" if at_least else f"under {under}" if under else ""
    meets_target = value >= at_least if at_least else not under or value < under
    return ResultRow(name, f"{value:.4g}{unit}", baseline, "", target, meets_target)


def measure_grouping(recognizer, drawings, pages):
    composer = BoardComposer(drawings, seed=0)
    boards = [composer.compose_doodles(3 + index % 6) for index in range(BOARD_COUNT)]
    whole = 100 * np.mean([len(recognizer.classify_board(drawing)) == 1 for drawing in drawings])
    return [
        make_row(f"F1, {len(pages)} FrISS pages", measure_object_f1(recognizer, pages), "", "", 60),
        make_row("F1, composed boards", measure_object_f1(recognizer, boards), "", "", 93),
        make_row(f"{len(drawings):,} single drawings that stay one object", whole, "%", "", 95),
    ]


def measure_scene_rejection(recognizer, drawings, pages):
    def measure_acceptance(sketches):
        """Return the percentage that is accepted, and the one that reaches the threshold."""
        answers = list(recognizer.classify_many(sketches))
        flags = [(answer.accepted, answer[0].score >= recognizer.threshold) for answer in answers]
        return 100 * np.mean(flags, axis=0)

    composer, rows = BoardComposer(drawings, seed=1), []
    for layout, compose, count, limit in (
        ("Boards", composer.compose_doodles, 2, None),
        ("Boards", composer.compose_doodles, 3, 10),
        ("Boards", composer.compose_doodles, 5, None),
        ("Rows", composer.compose_row, 3, 10),
    ):
        boards = [compose(count).sketch for _ in range(BOARD_COUNT)]
        accepted, unchecked = measure_acceptance(boards)
        name, baseline = f"{layout} of {count} doodles accepted", f"{unchecked:.1f}% unchecked"
        rows.append(make_row(name, accepted, "%", baseline, under=limit))
    accepted, unchecked = measure_acceptance([page.sketch for page in pages])
    rows.append(make_row("FrISS pages accepted", accepted, "%", f"{unchecked:.1f}% unchecked"))
    accepted, unchecked = measure_acceptance(drawings)
    engine, batch = Engine.load(threads=1, device="cpu"), pack_sketches(drawings[::4])
    scores, classes = engine.select_top_k(batch, 1)
    singles = [(batch.take(np.array([i])), scores[i], classes[i]) for i in range(len(batch))]
    find_scenes = engine.ranker.find_scenes
    batch_seconds = measure_cpu_seconds(lambda: find_scenes(batch, scores[:, 0], classes[:, 0]), 9)
    seconds = measure_cpu_seconds(lambda: [find_scenes(*single) for single in singles], 3)
    return [
        *rows,
        make_row("Single drawings lost as scenes", unchecked - accepted, " points", under=0.5),
        make_row("Scene check per sketch, in a batch", 1e6 * batch_seconds / len(batch), " µs"),
        make_row("Scene check per sketch, alone", 1e6 * seconds / len(batch), " µs"),
    ]


def measure_board_time(recognizer, drawings):
    composer, rows = BoardComposer(drawings, seed=2), []
    # The limit of 100,000 points allows 5,000 strokes only if they are thinned, and a board
    # cannot be composed past that limit, so the largest repeats its strokes beside the first.
    thinned = [Sketch([s[:: len(s) // 16 + 1] for s in drawing.strokes]) for drawing in drawings]
    large_board = BoardComposer(thinned, seed=2).compose_doodles(700).sketch.strokes
    large_board += [stroke + np.array([40, 0]) for stroke in large_board]
    boards = [composer.compose_doodles(50).sketch for _ in range(9)]
    seconds = [measure_cpu_seconds(lambda b=b: recognizer.classify_board(b), 1) for b in boards]
    rows.append(make_row("50 objects, one core", float(np.median(seconds)), " s", under=0.25))
    for stroke_count in 500, 5_000:
        sketch = Sketch(large_board[:stroke_count])
        seconds = measure_cpu_seconds(lambda s=sketch: recognizer.classify_board(s), 3)
        rows.append(make_row(f"{len(sketch.strokes):,} strokes, one core", seconds, " s"))
    return rows


def measure_boards(data_directory, split):
    recognizer = Recognizer.load(threads=1, device="cpu")
    drawings = list(read_strokes(data_directory / "quickdraw" / split))
    pages = read_friss_pages(data_directory, ["test"] if split == "test" else ["train", "val"])
    warm_up()
    print_results(measure_board_time(recognizer, drawings))
    print_results(measure_grouping(recognizer, drawings, pages))
    print_results(measure_scene_rejection(recognizer, drawings, pages))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=["boards", "shapes", "symbols"])
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    arguments = parser.parse_args()
    if arguments.only in (None, "boards"):
        measure_boards(arguments.data, arguments.split)
    for name, directory in ("shapes", arguments.data), ("symbols", arguments.data / "ink"):
        if arguments.only in (None, name):
            command = [sys.executable, "-m", f"benchmarks.{name}", directory]
            subprocess.run([*command, "--split", arguments.split], check=True)


if __name__ == "__main__":
    main()
