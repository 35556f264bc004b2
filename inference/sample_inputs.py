"""Synthetic inputs for tracing, calibrating and verifying an engine, and for health checks."""

import numpy as np
from numpy.typing import ArrayLike

from strokewise.common.arrays import AnyArray, FloatArray
from strokewise.common.errors import ModelError
from strokewise.sketches.batch import PackedBatch
from strokewise.sketches.normalise import pack_sketches
from strokewise.sketches.simplify import CANVAS_SIZE
from strokewise.sketches.sketch import Sketch

# The limit on the mean total variation distance between an engine's scores and the reference's.
# int8 and float16 cause a few hundredths at most; a faulty kernel or graph causes close to 1.
MAX_SCORE_DISTANCE = 0.1


def make_sample_batch() -> PackedBatch:
    """Returns seven varied sketches, the last of which is a single point."""
    return pack_sketches(_make_sample_sketches())


def make_sample_images(size: int) -> AnyArray:
    """Returns uint8 [7, size, size, 3]: five rendered sketches, and blurred noise as two photos."""
    from PIL import Image

    from strokewise.inference.preprocessing import open_image, resize_to_square
    from strokewise.sketches.images.render import convert_to_picture

    rng = np.random.default_rng(0)
    noise = [Image.fromarray(rng.integers(255, size=(n, n, 3), dtype=np.uint8)) for n in (5, 16)]
    pictures = map(convert_to_picture, _make_sample_sketches()[:5])
    rendered = [open_image(picture.get_traced_png()) for picture in pictures]
    return np.stack([resize_to_square(image, size) for image in (*rendered, *noise)])


def make_probe_batch(sketch_count: int = 1) -> PackedBatch:
    """Returns `sketch_count` two-point lines: the cheapest input that proves a model can run."""
    points = np.array([[0, 0, 0], [CANVAS_SIZE, CANVAS_SIZE, 1]] * sketch_count, np.float32)
    return PackedBatch(points, np.arange(0, 2 * sketch_count + 1, 2))


def check_agreement(scores: FloatArray, reference: FloatArray, engine_name: str) -> None:
    """Raises `ModelError` unless `scores` is within `MAX_SCORE_DISTANCE` of `reference`."""
    distance = float(np.abs(scores - reference).sum(axis=1).mean() / 2)
    if not distance <= MAX_SCORE_DISTANCE:  # NaN also fails
        raise ModelError(
            f"the {engine_name} engine disagrees with the float32 reference on this "
            f"machine: {distance:.0%} of the score moved to other classes, and the limit is "
            f"{MAX_SCORE_DISTANCE:.0%}"
        )


def _make_sample_sketches() -> list[Sketch]:
    angles = np.linspace(0, 2 * np.pi, 60)
    circle = np.stack([np.cos(angles), np.sin(angles)], 1)
    star = np.stack([np.sin(0.8 * np.pi * np.arange(6)), -np.cos(0.8 * np.pi * np.arange(6))], 1)
    box = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)])
    drawings: list[list[ArrayLike]] = [
        [circle, circle[5:25] * 0.6, [(-0.4, -0.3)], [(0.4, -0.3)]],
        [star],
        [box, [(-1, -1), (0, -2), (1, -1)], box * (0.2, 0.4) + (0, 0.6)],
        [circle * 0.4, *([point * 0.5, point] for point in circle[:-1:6])],
        [np.stack([np.cos(4 * angles), np.sin(4 * angles)], 1) * angles[:, None]],
        [[(x, x % 2) for x in range(9)]],
        [[(0, 0)]],
    ]
    return [Sketch(strokes) for strokes in drawings]
