"""Measures the metrics in the model card.

python -m benchmarks.accuracy DRAWINGS [--model FILE]
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.classify import count_operations
from strokewise import Recognizer, Sketch, read_sketches
from strokewise.common.tables import format_table
from strokewise.models.model_file import read_model
from strokewise.sketches.normalise import pack_sketches
from strokewise.training.evaluation.evaluator import evaluate_model
from strokewise.training.evaluation.report import format_report

# A random walk may really be one of these.
SCRIBBLE_LIKE_LABELS = (
    "squiggle",
    "zigzag",
    "line",
    "lightning",
    "hurricane",
    "tornado",
    "string bean",
)


def shuffle_strokes(sketch, rng):
    strokes = sketch.strokes
    return Sketch(strokes[index][:: rng.choice([1, -1])] for index in rng.permutation(len(strokes)))


def take_first_half(sketch):
    point_count = (len(sketch.points) + 1) // 2
    return Sketch.from_arrays(sketch.points[:point_count], sketch.offsets.clip(max=point_count))


def draw_random_walk(rng):
    """One to five strokes of 10 to 100 Gaussian steps, each from a random start."""
    return Sketch(
        rng.uniform(0, 15, 2) + rng.normal(size=(rng.integers(10, 101), 2)).cumsum(0)
        for _ in range(rng.integers(1, 6))
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("drawings")
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    model, recognizer = read_model(arguments.model), Recognizer.load(arguments.model)
    sketches, rng = list(read_sketches(arguments.drawings)), np.random.default_rng(0)

    def compute_top_k_accuracy(top_k, inputs):
        answers = zip(recognizer.classify_many(inputs, top_k=top_k), sketches, strict=True)
        return np.mean([sketch.label in dict(answer) for answer, sketch in answers])

    report = evaluate_model(model, sketches).report
    best_branch_top1 = max(metrics["top1"] for metrics in report["branches"].values())
    shuffled_top1 = compute_top_k_accuracy(1, (shuffle_strokes(sketch, rng) for sketch in sketches))
    walks = [
        answer[0] for answer in recognizer.classify_many(draw_random_walk(rng) for _ in range(1000))
    ]
    confident = [label for label, score in walks if score > 0.5]
    false_positives = [label for label in confident if label not in SCRIBBLE_LIKE_LABELS]
    batch = pack_sketches(sketches)
    typical = batch.take(np.argsort(np.abs(batch.lengths - 43))[:1])
    rows = [
        [
            "Fusion over the better branch",
            f"{100 * (report['top1'] - best_branch_top1):+.1f} points",
        ],
        ["Strokes shuffled and reversed", f"{100 * (shuffled_top1 - report['top1']):+.1f} points"],
        [
            "First half of the points, top-5",
            f"{compute_top_k_accuracy(5, map(take_first_half, sketches)):.1%}",
        ],
        ["Random walks that score over 0.5", f"{len(confident) / len(walks):.1%}"],
        ["The same, scribble-like classes aside", f"{len(false_positives) / len(walks):.1%}"],
        ["File size", f"{model.path.stat().st_size / 1e6:.1f} MB"],
        [
            f"Cost of {len(typical.points)} points",
            f"{count_operations(arguments.model, typical) / 1e6:.0f} MFLOP",
        ],
    ]
    print(format_report(report), format_table(["Measure", "Result"], rows), sep="\n\n")


if __name__ == "__main__":
    main()
