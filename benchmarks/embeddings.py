"""Measures similarity search and near-duplicate detection with stroke embeddings.

python -m benchmarks.embeddings DRAWINGS [--model MODEL] [--copies N]

DRAWINGS holds distinct labelled drawings, such as the validation split. Each is searched for among
all the others. The near-duplicates are edited copies of a seeded sample of them.
"""

import argparse

import numpy as np

from strokewise import Recognizer, Sketch, read_strokes
from strokewise.common.tables import format_table

THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95)


def transform_strokes(strokes, matrix):
    return [stroke @ np.array(matrix) for stroke in strokes]


def add_noise(strokes, rng):
    size = np.ptp(np.concatenate(strokes), axis=0).max()
    return [stroke + rng.normal(0, 0.005 * size, stroke.shape) for stroke in strokes]


def drop_last_points(strokes, _):
    starts = np.cumsum([0, *map(len, strokes)])
    kept_count = round(0.9 * starts[-1])
    pairs = zip(strokes, starts, strict=False)
    return [stroke[: kept_count - start] for stroke, start in pairs if start < kept_count]


COSINE, SINE = np.cos(np.radians(5)), np.sin(np.radians(5))
EDITS = {
    "Moved and scaled": lambda strokes, _: [3.7 * stroke + 41 for stroke in strokes],
    "Noise of 0.5% of its size": add_noise,
    "Stretched by 10%": lambda strokes, _: transform_strokes(strokes, [[1.1, 0], [0, 1]]),
    "Rotated by 5°": lambda strokes, _: transform_strokes(
        strokes, [[COSINE, SINE], [-SINE, COSINE]]
    ),
    "Strokes reordered": lambda strokes, rng: [strokes[i] for i in rng.permutation(len(strokes))],
    "Last 10% of points missing": drop_last_points,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("drawings")
    parser.add_argument("--model")
    parser.add_argument("--copies", type=int, default=1000)
    arguments = parser.parse_args()
    recognizer, sketches = Recognizer.load(arguments.model), list(read_strokes(arguments.drawings))
    embeddings, labels = recognizer.embed(sketches), np.array([s.label for s in sketches])
    similarities = embeddings @ embeddings.T
    np.fill_diagonal(similarities, -1)
    is_same_class = labels[:, None] == labels
    neighbors = np.argsort(-similarities, axis=1)[:, :5]
    hits = np.take_along_axis(is_same_class, neighbors, 1)
    print(
        f"{len(sketches):,} drawings, width {embeddings.shape[1]}: precision "
        f"{hits[:, 0].mean():.1%} at 1 and {hits.mean():.1%} at 5; median similarity "
        f"{np.median(similarities[is_same_class]):.2f} within a class and "
        f"{np.median(similarities[~is_same_class]):.2f} between classes\n"
    )

    def make_row(name, compute_fraction):
        return [name, *(f"{compute_fraction(threshold):.1%}" for threshold in THRESHOLDS)]

    rows = [
        make_row("Pairs of one class", lambda t: is_same_class[similarities >= t].mean()),
        make_row("Drawings with a match", lambda t: (similarities.max(1) >= t).mean()),
    ]
    rng = np.random.default_rng(0)
    sample = rng.permutation(len(sketches))[: arguments.copies]
    for name, edit in EDITS.items():
        copies = recognizer.embed(Sketch(edit(sketches[index].strokes, rng)) for index in sample)
        copy_similarities = (copies * embeddings[sample]).sum(1)
        rows.append(make_row(name, lambda t, values=copy_similarities: (values >= t).mean()))
    print(format_table(["At a similarity of at least", *map(str, THRESHOLDS)], rows))


if __name__ == "__main__":
    main()
