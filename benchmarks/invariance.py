"""Shows how little the answers depend on how a drawing was recorded or saved.

python -m benchmarks.invariance DATA [--model M]
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.embeddings import add_noise
from strokewise import Recognizer, Sketch, read_sketches
from strokewise.sketches.io.writers import encode_ndjson_row, encode_svg
from strokewise.sketches.normalise import normalize_sketch, pack_sketches


class InvarianceMetrics(NamedTuple):
    same_points: float  # fractions of the drawings
    same_label: float
    accuracy_change: float


def map_strokes(transform):
    return lambda sketch: Sketch([transform(stroke) for stroke in sketch.strokes])


def map_points(transform):
    return lambda sketch: Sketch.from_arrays(transform(sketch.points), sketch.offsets)


def upsample_stroke(stroke):
    steps = np.arange(10 * len(stroke) - 9) / 10
    return np.stack([np.interp(steps, np.arange(len(stroke)), axis) for axis in stroke.T], axis=1)


def scale_to_fit(points, side):
    points = points - points.min(axis=0)
    return points * (side / (points.max() or 1))


def simulate_tablet(sketch):
    dense = map_strokes(upsample_stroke)(sketch)
    return map_points(lambda points: scale_to_fit(points, 2160).round())(dense)


def simulate_shaky_pen(sketch):
    return Sketch(add_noise(sketch.strokes, np.random.default_rng(0)))


def make_round_trip(name, encode):
    def save_and_read(sketch):
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, name).write_bytes(encode(sketch))
            return next(read_sketches(directory))

    return save_and_read


TRANSFORMS = {
    "Negative coordinates, 37 times the size": map_points(lambda points: points * 37.3 - 1e5),
    "From 0 to 1, as 32-bit floats": map_points(lambda p: scale_to_fit(p, 1).astype(np.float32)),
    "Ten times the points": map_strokes(upsample_stroke),
    "Every point three times": map_strokes(lambda stroke: stroke.repeat(3, axis=0)),
    "A 4K tablet: ten times the points, on whole pixels": simulate_tablet,
    "Saved as ndjson": make_round_trip("a.ndjson", encode_ndjson_row),
    "Saved as SVG": make_round_trip("a.svg", encode_svg),
    "Simplified to bytes, as in `.bin` and `.npz`": normalize_sketch,
}
# These discard or distort detail, so some loss of accuracy is expected.
LOSSY_TRANSFORMS = {
    "64 pixels across, on whole pixels": map_points(lambda p: scale_to_fit(p, 64).round()),
    "32 pixels across, on whole pixels": map_points(lambda p: scale_to_fit(p, 32).round()),
    "A shaky pen: noise of 0.5% of the size": simulate_shaky_pen,
}
ALL_TRANSFORMS = TRANSFORMS | LOSSY_TRANSFORMS


def measure_invariance(recognizer, sketches, names=ALL_TRANSFORMS):
    def predict_labels(inputs):
        return np.array([answer[0].label for answer in recognizer.classify_many(inputs, top_k=1)])

    true_labels, before = np.array([sketch.label for sketch in sketches]), predict_labels(sketches)
    packed_points = [pack_sketches([sketch]).points for sketch in sketches]
    metrics = {}
    for name in names:
        changed = [ALL_TRANSFORMS[name](sketch) for sketch in sketches]
        same = [
            np.array_equal(pack_sketches([c]).points, s)
            for c, s in zip(changed, packed_points, strict=True)
        ]
        # The network sees nothing but the packed points, so only those that differ are run again.
        differing = np.flatnonzero(np.logical_not(same))
        after = before.astype(object)
        after[differing] = predict_labels([changed[index] for index in differing])
        accuracy_change = np.mean(after == true_labels) - np.mean(before == true_labels)
        metrics[name] = InvarianceMetrics(np.mean(same), np.mean(after == before), accuracy_change)
    return metrics


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="labelled raw drawings")
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    sketches = list(read_sketches(arguments.data))
    print(f"{len(sketches):,} drawings\n")
    print("| Change | Same points | Same top label | Accuracy, points |\n|---|---|---|---|")
    for name, metrics in measure_invariance(Recognizer.load(arguments.model), sketches).items():
        points, label, accuracy = metrics
        print(f"| {name} | {points:.1%} | {label:.1%} | {100 * accuracy:+.2f} |")


if __name__ == "__main__":
    main()
