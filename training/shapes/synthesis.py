"""Generates the outlines that Quick, Draw! lacks, and gives its drawings the noise of raw ink."""

import math

import numpy as np

from strokewise.sketches.shapes.geometry import ComplexArray
from strokewise.sketches.shapes.ink import Ink
from strokewise.sketches.sketch import Sketch

# The classifier's outputs.
ELLIPSE, TRIANGLE, QUADRILATERAL, NO_SHAPE = range(4)
_POINT_COUNT = 120
_PHASES = np.linspace(0, math.tau, _POINT_COUNT + 1)


def generate_drawing(rng: np.random.Generator) -> tuple[Sketch, int]:
    """Returns a clean or rough closed outline of one or more strokes, and its class."""
    outline, target = _generate_outline(rng)
    outline = _resample_path(outline, _POINT_COUNT)
    outline = np.roll(outline, rng.integers(_POINT_COUNT))
    # Most outlines stop near their start. A few are drawn twice.
    turn_count = rng.uniform(1.8, 2.1) if rng.random() < 0.05 else rng.uniform(0.95, 1.1)
    points = np.resize(outline, int(turn_count * _POINT_COUNT))
    amplitude = rng.uniform(-0.005, 0.02 if target == NO_SHAPE else 0.035)
    for frequency in rng.uniform(0.5, 5, 4):
        displacement = max(amplitude, 0) * complex(*rng.normal(size=2)) / frequency**0.5
        phases = np.arange(len(points)) * (frequency * math.tau / _POINT_COUNT)
        points = points + displacement * np.sin(phases + rng.uniform(0, math.tau))
    cut_count = rng.choice(5, p=[0.5, 0.2, 0.12, 0.12, 0.06])
    cuts = np.sort(rng.choice(np.arange(8, len(points) - 8, 4), cut_count, replace=False))
    return _make_sketch(np.split(points, cuts)), target


def simulate_raw_ink(sketch: Sketch, rng: np.random.Generator) -> Sketch:
    """Returns a simplified `sketch` with dense, slightly smoothed points on a pixel grid."""
    scale = rng.uniform(80, 500) / (np.ptp(sketch.points, axis=0).max() or 1)
    strokes = []
    for stroke in sketch.strokes:
        points: ComplexArray = np.asarray(scale * (stroke[:, 0] + 1j * stroke[:, 1]), complex)
        if (point_count := int(abs(np.diff(points)).sum() / rng.uniform(2, 8))) > 3:
            points = np.append(_resample_path(points, point_count), points[-1])
            points[1:-1] = (points[:-2] + points[1:-1] + points[2:]) / 3
        strokes.append(points.round())
    return _make_sketch(strokes)


def _generate_outline(rng: np.random.Generator) -> tuple[ComplexArray, int]:
    """Returns a closed path about 2 units wide, and its class."""
    circle = np.exp(1j * _PHASES)
    match rng.choice(8, p=[0.13, 0.13, 0.17, 0.17, 0.1, 0.15, 0.08, 0.07]):
        case 0:
            return circle, ELLIPSE
        case 1:
            return _make_regular_polygon(3), TRIANGLE
        case 2:
            return _make_regular_polygon(4), QUADRILATERAL
        case 3:  # a rounded rectangle, which may be a flowchart's terminator if it is wide
            half_height = 1 / rng.uniform(1, 4)
            radius = half_height * rng.uniform(0.1, min(1, 0.4 / half_height))
            centers = np.sign(circle.real) * (1 - radius)
            path = radius * circle + centers + 1j * np.sign(circle.imag) * (half_height - radius)
            return np.asarray(path.real + 1j * path.imag / half_height, complex), QUADRILATERAL
        case 4:  # a trapezoid
            top = rng.uniform(0.3, 0.52)
            return np.array([1 + 1j, -1 + 1j, -top - 1j, top - 1j, 1 + 1j]), NO_SHAPE
        case 5:
            return _make_regular_polygon(int(rng.choice([5, 6]))), NO_SHAPE
        case 6:  # a house
            eaves = 1j * rng.uniform(-0.35, 0.2)
            return np.array([1 + 1j, -1 + 1j, eaves - 1, -1j, eaves + 1, 1 + 1j]), NO_SHAPE
    lobes = abs(np.sin(rng.integers(5, 13) * _PHASES / 2))  # a cloud
    return circle * (1 + rng.uniform(0.15, 0.3) * lobes), NO_SHAPE


def _make_regular_polygon(corner_count: int) -> ComplexArray:
    corners: ComplexArray = np.exp(1j * np.linspace(0, math.tau, corner_count + 1))
    return corners


def _resample_path(path: ComplexArray, point_count: int) -> ComplexArray:
    return Ink(path, np.array([0, len(path)])).resample(point_count).points


def _make_sketch(strokes: list[ComplexArray]) -> Sketch:
    return Sketch([np.column_stack([stroke.real, stroke.imag]) for stroke in strokes])
