"""Measures the picture model on simulated photos of real drawings, on plain and ruled paper.

    python -m benchmarks.ruled_paper DRAWINGS [--count 200] [--papers PAPER...]

DRAWINGS are Quick, Draw! strokes. Those of the picture model's classes are used.
"""

import argparse
import random
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from benchmarks.harness import ResultRow, print_results
from benchmarks.picture_variants import encode_image
from strokewise import InputError, Picture, Recognizer, read_strokes

PAPERS = ("plain", "lined", "squared", "dotted")
PAGE_SIZE = 900, 1200
RULING_COLORS = (150, 180, 225), (120, 160, 210), (175, 175, 175), (160, 205, 190)
# A black pen, a blue ballpoint, a red pen and a pencil.
INK_COLORS = (25, 25, 25), (35, 50, 150), (190, 35, 45), (105, 105, 110)
MAX_ACCURACY_LOSS = 5  # percentage points


def draw_ruling(paper, spacing, color):
    page = Image.new("RGB", PAGE_SIZE, "white")
    draw = ImageDraw.Draw(page)
    columns, rows = (np.arange(spacing / 2, size, spacing).round().tolist() for size in PAGE_SIZE)
    if paper == "dotted":
        for x in columns:
            for y in rows:
                draw.ellipse((x - 2, y - 2, x + 2, y + 2), color)
    if paper in ("lined", "squared"):
        for y in rows:
            draw.line((0, y, PAGE_SIZE[0], y), color, 2)
    if paper == "lined":
        draw.line((130, 0, 130, PAGE_SIZE[1]), (230, 130, 140), 2)
    if paper == "squared":
        for x in columns:
            draw.line((x, 0, x, PAGE_SIZE[1]), color, 2)
    return page


def photograph_drawing(strokes, paper, seed):
    """Return a JPEG of `strokes` on `paper`: tilted, in perspective, unevenly lit and noisy.

    The pen, the position and the camera depend on `seed` alone, and so are equal for every paper.
    """
    rng = np.random.default_rng(seed)
    spacing = rng.uniform(22, 40) * (1.4 if paper == "lined" else 1)
    ruling = draw_ruling(paper, spacing, RULING_COLORS[rng.integers(len(RULING_COLORS))])
    points = np.concatenate(strokes)
    scale = rng.uniform(320, 620) / (np.ptp(points, axis=0).max() or 1)
    center = np.array(PAGE_SIZE) / 2 + rng.uniform(-40, 40, 2)
    shift = center - (points.min(axis=0) + points.max(axis=0)) / 2 * scale
    ink = Image.new("RGB", PAGE_SIZE, "white")
    color, width = INK_COLORS[rng.integers(len(INK_COLORS))], int(rng.integers(3, 6))
    for stroke in strokes:
        path = np.concatenate([stroke, stroke[-1:]]) * scale + shift
        ImageDraw.Draw(ink).line(path.ravel().tolist(), color, width, "curve")
    # The camera's homography, from the photo's pixels to the page's, about their common centre.
    angle, (x, y) = np.radians(rng.uniform(-4, 4)), np.array(PAGE_SIZE) / 2
    cosine, sine = 0.88 * np.cos(angle), 0.88 * np.sin(angle)
    camera = np.array([[cosine, -sine, 0], [sine, cosine, 0], [*rng.uniform(-8e-5, 8e-5, 2), 1]])
    translation = np.array([[1, 0, x], [0, 1, y], [0, 0, 1]])
    homography = translation @ camera @ np.linalg.inv(translation)
    page = ImageChops.multiply(ruling, ink).transform(
        PAGE_SIZE,
        Image.Transform.PERSPECTIVE,
        (homography / homography[2, 2]).ravel()[:8].tolist(),
        Image.Resampling.BILINEAR,
        fillcolor="white",
    )
    page = page.filter(ImageFilter.BoxBlur(rng.uniform(0.3, 1)))
    y, x = np.ogrid[0:1:30j, 0:1:30j]
    light = 140 + 97 * np.exp(-((x - rng.random()) ** 2 + (y - rng.random()) ** 2) / 0.8)
    lamp = Image.fromarray((light[..., None] * (1, 0.98, 0.93)).astype(np.uint8))
    page = ImageChops.multiply(page, lamp.resize(PAGE_SIZE, Image.Resampling.BILINEAR))
    noise = 128 + rng.uniform(2, 5) * rng.standard_normal(PAGE_SIZE[::-1], np.float32)
    page = ImageChops.add(page, Image.fromarray(noise.astype(np.uint8)).convert("RGB"), offset=-128)
    return encode_image(page, "JPEG", quality=80)


def measure_accuracy(recognizer, sketches, paper):
    correct_count = 0
    for seed, sketch in enumerate(sketches):
        try:
            answer = recognizer.classify(Picture(photograph_drawing(sketch.strokes, paper, seed)))
        except InputError:
            continue
        correct_count += answer[0].label == sketch.label
    return 100 * correct_count / len(sketches)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("drawings", type=Path)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--papers", nargs="+", choices=PAPERS[1:], default=PAPERS[1:])
    arguments = parser.parse_args()
    recognizer = Recognizer.load(threads=1)
    labels = set(recognizer.picture_labels)
    sketches = [sketch for sketch in read_strokes(arguments.drawings) if sketch.label in labels]
    sketches = random.Random(0).sample(sketches, arguments.count)
    accuracies = {
        paper: measure_accuracy(recognizer, sketches, paper)
        for paper in ("plain", *arguments.papers)
    }
    print_results(
        [
            ResultRow(
                f"{len(sketches)} drawings on {paper} paper",
                f"{accuracy:.1f}%",
                f"{accuracies['plain']:.1f}%",
                f"{accuracy - accuracies['plain']:+.1f}",
                f"-{MAX_ACCURACY_LOSS}",
                accuracy >= accuracies["plain"] - MAX_ACCURACY_LOSS,
            )
            for paper, accuracy in accuracies.items()
        ]
    )


if __name__ == "__main__":
    main()
