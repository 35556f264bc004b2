"""Measures the top score's drop when one stroke is removed, for three ways to choose the stroke.

python -m benchmarks.explaining DRAWINGS
"""

import sys
from itertools import islice

import numpy as np

from benchmarks.harness import ResultRow, format_spread, print_results, time_call
from strokewise import Recognizer, Sketch, read_sketches


def main(path):
    recognizer, rng = Recognizer.load(threads=1), np.random.default_rng(0)
    losses, times = [], []
    for sketch in islice(
        (drawing for drawing in read_sketches(path) if len(drawing.strokes) >= 3), 0, None, 3
    ):
        explanation, strokes = recognizer.explain(sketch), sketch.strokes
        times.append(1e3 * time_call(lambda drawing=sketch: recognizer.explain(drawing)))
        most_attended = np.maximum.reduceat(
            explanation.attention.mean(0), sketch.offsets[:-1]
        ).argmax()
        stroke_indices = explanation.strokes.argmax(), most_attended, rng.integers(len(strokes))
        ablations = [Sketch(strokes[:index] + strokes[index + 1 :]) for index in stroke_indices]
        answers = recognizer.classify_many(ablations, target=explanation.label)
        losses.append([explanation.answer[0].score - answer.target_score for answer in answers])
    *mean_losses, random_loss = 100 * np.mean(losses, axis=0)
    rows = [
        ResultRow(
            method,
            f"{loss:.1f} points",
            f"{random_loss:.1f} at random",
            "",
            "more",
            loss > random_loss,
        )
        for method, loss in zip(("Top-ranked", "Most attended"), mean_losses, strict=True)
    ]
    print_results(
        [
            *rows,
            ResultRow(f"Explaining one of {len(losses):,}", format_spread(times, 1, "ms"), "", ""),
        ]
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
