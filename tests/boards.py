"""Boards that tests compose from the examples."""

import numpy as np

from strokewise import Sketch, read_sketches

DOODLE_FILES = ("house.json", "star.json", "umbrella.svg")
DOODLE_LABELS = ["house", "star", "umbrella"]
ROUGH_RECTANGLE = np.transpose(
    [[2, 70, 150, 222, 225, 221, 120, -1, 1, 4], [3, -2, 2, -1, 44, 92, 95, 90, 40, -3]]
)


def place_strokes(sketch, left, top, size=100):
    """Returns the strokes of `sketch`, moved to (left, top) and scaled to `size`."""
    origin, scale = sketch.points.min(axis=0), size / np.ptp(sketch.points, axis=0).max()
    return [(stroke - origin) * scale + (left, top) for stroke in sketch.strokes]


def draw_figures(examples):
    """Returns the strokes of three doodles in a row, and of a rough rectangle below them."""
    doodles = [next(read_sketches(examples / name)) for name in DOODLE_FILES]
    figures = [place_strokes(doodle, 150 * index, 0) for index, doodle in enumerate(doodles)]
    return [*figures, [ROUGH_RECTANGLE + np.array([90, 170])]]


def join_figures(figures):
    """Returns a sketch of all the strokes, and the stroke indices of each figure."""
    indices = iter(range(sum(map(len, figures))))
    sketch = Sketch([stroke for figure in figures for stroke in figure])
    return sketch, [[next(indices) for _ in figure] for figure in figures]
