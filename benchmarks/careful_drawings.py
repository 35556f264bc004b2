"""Accuracy on careful drawings: TU-Berlin sketches, traced into strokes, of the shared classes.

python -m benchmarks.careful_drawings SKETCHES [--model MODEL]...
"""

import argparse
import io
from collections import Counter
from itertools import product

import numpy as np
from PIL import Image
from skimage.morphology import skeletonize

from strokewise import Recognizer, Sketch
from strokewise.common.tables import format_table
from strokewise.sketches.io.readers import read_pictures

NEIGHBOR_STEPS = [complex(*step) for step in product((-1, 0, 1), repeat=2) if step != (0, 0)]
HEADING_PIXEL_COUNT = 8  # the direction of travel is measured over this many pixels
MIN_STROKE_PIXEL_COUNT = 4  # a shorter path is the remainder of a junction


def trace_strokes(picture):
    """Follow the skeleton's lines, straight on at junctions. Returns the longest stroke first."""
    rows, columns = skeletonize(
        ~np.asarray(Image.open(io.BytesIO(picture.get_traced_png())))
    ).nonzero()
    unvisited = dict.fromkeys(map(complex, columns.tolist(), rows.tolist()))
    strokes = []
    while unvisited:
        path = [next(iter(unvisited))]
        del unvisited[path[0]]
        for _ in range(2):  # from the first pixel in both directions
            while steps := [step for step in NEIGHBOR_STEPS if path[-1] + step in unvisited]:
                heading = path[-1] - path[-HEADING_PIXEL_COUNT:][0]
                step = max(steps, key=lambda step: (step / abs(step) * heading.conjugate()).real)
                path.append(path[-1] + step)
                del unvisited[path[-1]]
            path.reverse()
        if len(path) >= MIN_STROKE_PIXEL_COUNT:
            strokes.append(np.column_stack([np.real(path), np.imag(path)]))
    return Sketch(sorted(strokes, key=len, reverse=True), picture.label)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sketches")
    parser.add_argument("--model", action="append", dest="models")
    parser.add_argument("--per-class", type=int, default=10)
    arguments = parser.parse_args()
    recognizers = {name: Recognizer.load(name) for name in arguments.models or ["shipped"]}
    labels = set.intersection(*(set(recognizer.labels) for recognizer in recognizers.values()))
    counts, sketches = Counter(), []
    for picture in read_pictures(arguments.sketches):
        if picture.label in labels and counts[picture.label] < arguments.per_class:
            counts[picture.label] += 1
            sketches.append(trace_strokes(picture))
    rows = []
    for name, recognizer in recognizers.items():
        answers = zip(recognizer.classify_many(sketches), sketches, strict=True)
        hits = np.array([[label == s.label for label, _ in answer] for answer, s in answers])
        rows.append([name, f"{hits[:, 0].mean():.1%}", f"{hits.any(1).mean():.1%}"])
    print(f"{len(sketches):,} sketches of {len(counts)} classes")
    print(format_table(["Model", "Top-1", "Top-5"], rows))


if __name__ == "__main__":
    main()
