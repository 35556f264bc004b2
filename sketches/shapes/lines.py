"""Fits a straight line."""

import cmath
import math

import numpy as np

from strokewise.sketches.shapes.geometry import level_segment
from strokewise.sketches.shapes.ink import Ink
from strokewise.sketches.shapes.shape import Shape

_MAX_LEVEL_TILT = math.radians(6)
_SAMPLE_COUNT = 96
_MAX_ROUGHNESS = 0.2  # a wavy line exceeds it
# Relative to the line's length:
_MAX_RMS_DISTANCE = 0.025
_MAX_DISTANCE = 0.07
_MAX_GAP = 0.1
_MAX_INK_LENGTH = 3.2


def fit_line(ink: Ink) -> Shape | None:
    """Returns the total least squares line, if `ink` stays near it and covers it."""
    samples = ink.resample(_SAMPLE_COUNT)
    center = complex(samples.points.mean())
    axis = cmath.rect(1, cmath.phase(complex(((samples.points - center) ** 2).sum())) / 2)
    # In these coordinates the line is the x axis.
    sample_points, points = (samples.points - center) / axis, (ink.points - center) / axis
    low, high = float(points.real.min()), float(points.real.max())
    length = high - low
    if (
        not length / 2 < samples.ink_length < _MAX_INK_LENGTH * length
        or sample_points.imag.std() > _MAX_RMS_DISTANCE * length
        or abs(points.imag).max() > _MAX_DISTANCE * length
        or np.diff(np.sort(sample_points.real), prepend=low, append=high).max() > _MAX_GAP * length
        or samples.measure_roughness(sample_points.imag, 4) > _MAX_ROUGHNESS
    ):
        return None
    start, end = level_segment(center + low * axis, center + high * axis, _MAX_LEVEL_TILT)
    if (end - start).real + (end - start).imag < 0:  # rightwards, or downwards if it is steep
        start, end = end, start
    return Shape.from_vertices("line", [start, end], cmath.phase(end - start))
