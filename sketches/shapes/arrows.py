"""Fits a straight or bent arrow.

Each end of each stroke is tried as the tail. From there the strokes are chained end to end, and
each vertex of that path is tried as the end of the shaft. All the remaining ink must form a head.
Lengths are relative to the sketch's longer side.
"""

import cmath
import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, starmap

import numpy as np

from strokewise.sketches.shapes.geometry import (
    EPSILON,
    level_segment,
    measure_segment_distances,
    select_vertices,
)
from strokewise.sketches.shapes.ink import Ink
from strokewise.sketches.shapes.shape import Shape

Polyline = list[complex]

_MAX_STROKE_COUNT = 8
_MAX_VERTEX_COUNT = 32
_MAX_INK_LENGTH = 4.0
_STROKE_TOLERANCE = 0.011

_MAX_JOINT_GAP = 0.15
_MAX_HOOK_LENGTH = 0.17
_MIN_SPAN = 0.25  # from the tail to the tip
_SHAFT_TOLERANCE = 0.06
_MAX_BEND_COUNT = 4
_MAX_BEND_ANGLE = math.radians(135)
_MAX_SHAFT_INK_LENGTH = 1.2  # relative to the clean shaft
_MAX_STRAIGHT_LEVEL_TILT = math.radians(8)
_MAX_BENT_LEVEL_TILT = math.radians(15)

_HEAD_NOISE = 0.006  # an error that any head may have, however small it is
_MAX_BARB_LENGTH = 0.8  # also relative to the shaft's last segment
_MAX_BARB_LENGTH_RATIO = 2.5
_MIN_BARB_ANGLE = math.radians(10)  # from the shaft
_MAX_BARB_ANGLE_DIFFERENCE = math.radians(40)
_MIN_HEAD_ANGLE = math.radians(33)
_MAX_HEAD_ANGLE = math.radians(125)
_MAX_HEAD_INK_LENGTH = 1.7
_MAX_HEAD_PASS_COUNT = 2.6  # the ink's length over that of both barbs
# Relative to a barb's length:
_MAX_APEX_OFFSET = 0.3  # from the shaft's line
_MAX_HEAD_ERROR = 0.48
_MAX_HEAD_ERROR_SCALE = 0.33  # a longer barb is allowed no more error than one of this length
# Most outlines pass for a shaft of several bends, so such an arrow needs a neater, smaller head.
_MAX_WINDING_HEAD_COST = 1.7
_MAX_WINDING_BARB_LENGTH = 0.45  # relative to the distance from the tail to the tip
_SEGMENT_FRACTIONS = np.linspace(0, 1, 5)[:, None]


@dataclass(frozen=True, slots=True)
class _Candidate:
    shaft: Polyline  # from the tail to the tip
    barb_length: float
    cost: float


def fit_arrow(ink: Ink) -> Shape | None:
    """Returns the arrow that `ink` forms, if any. Its head may be open, closed or detached."""
    if len(ink.offsets) - 1 > _MAX_STROKE_COUNT:
        return None
    # Steps on a pixel grid lengthen a stroke by up to the square root of 2.
    if ink.measure_positions()[-1] > _MAX_INK_LENGTH * math.sqrt(2):
        return None
    offsets = ink.offsets.tolist()
    ends = sorted({*offsets[:-1], *(offset - 1 for offset in offsets[1:])})
    if not (indices := select_vertices(ink.points, ends, _STROKE_TOLERANCE, _MAX_VERTEX_COUNT)):
        return None
    vertices = ink.points[indices].tolist()
    bounds = [bisect_left(indices, offset) for offset in offsets]
    strokes = [vertices[start:end] for start, end in pairwise(bounds)]
    candidates = filter(None, starmap(_fit_head, _enumerate_splits(strokes)))
    ranked = sorted(candidates, key=lambda candidate: round(candidate.cost, 7))
    return next(filter(None, map(_fit_shaft, ranked)), None)


def _enumerate_splits(strokes: list[Polyline]) -> Iterator[tuple[Polyline, list[Polyline], float]]:
    """Yields each plausible division of `strokes` into a shaft, a head and its length."""
    ink_length = sum(map(_measure_length, strokes))
    if ink_length > _MAX_INK_LENGTH:
        return
    for index, first_stroke in enumerate(strokes):
        for stroke in first_stroke, first_stroke[::-1]:
            shaft, head_length = stroke[:1], ink_length
            unused = strokes[:index] + strokes[index + 1 :]
            while True:
                for position in range(1, len(stroke)):
                    shaft = [*shaft, stroke[position]]
                    head_length -= abs(stroke[position] - stroke[position - 1])
                    span = abs(shaft[-1] - shaft[0])
                    if span > _MAX_HOOK_LENGTH and head_length < _MAX_HEAD_INK_LENGTH:
                        yield shaft, [stroke[position:], *unused], head_length
                if not (joint := _find_joint(shaft[-1], unused)):
                    break
                stroke, unused = joint
                shaft = [*shaft, stroke[0]]


def _find_joint(point: complex, strokes: list[Polyline]) -> tuple[Polyline, list[Polyline]] | None:
    """Returns the stroke with the end nearest to `point`, from that end, and the other strokes."""
    min_gap, joint = _MAX_JOINT_GAP, None
    for index, stroke in enumerate(strokes):
        for end, step in (stroke[0], 1), (stroke[-1], -1):
            if abs(end - point) < min_gap - EPSILON:
                min_gap = abs(end - point)
                joint = stroke[::step], strokes[:index] + strokes[index + 1 :]
    return joint


def _fit_head(shaft: Polyline, head: list[Polyline], ink_length: float) -> _Candidate | None:
    """Returns a candidate if `head` is two barbs that point back from the end of `shaft`.

    `ink_length` is the total length of `head`.
    """
    end = shaft[-1]
    vertices = [vertex - end for polyline in head for vertex in polyline]
    radius = max(map(abs, vertices))
    if not _HEAD_NOISE < radius < _MAX_BARB_LENGTH:
        return None
    axis = _estimate_direction(shaft, max(radius, _SHAFT_TOLERANCE))
    # In these coordinates the shaft ends at 0, and points along the x axis.
    vertices = [vertex / axis for vertex in vertices]
    apex = max(vertices, key=lambda vertex: vertex.real - abs(vertex.imag) / 2)
    left = max(vertices, key=lambda vertex: -vertex.imag - vertex.real / 2) - apex
    right = max(vertices, key=lambda vertex: vertex.imag - vertex.real / 2) - apex
    if min(-left.imag, right.imag) < _HEAD_NOISE:
        return None
    narrower, wider = sorted([cmath.phase(-left), -cmath.phase(-right)])
    shorter, longer = sorted([abs(left), abs(right)])
    if (
        narrower < _MIN_BARB_ANGLE
        or wider - narrower > _MAX_BARB_ANGLE_DIFFERENCE
        or not _MIN_HEAD_ANGLE < narrower + wider < _MAX_HEAD_ANGLE
        or longer > _MAX_BARB_LENGTH_RATIO * shorter
        or abs(apex.imag) > _MAX_APEX_OFFSET * longer + _HEAD_NOISE
        or apex.real > longer + _HEAD_NOISE
        or ink_length > _MAX_HEAD_PASS_COUNT * (shorter + longer)
    ):
        return None
    head = [[(vertex - end) / axis for vertex in polyline] for polyline in head]
    if (error := _measure_head_error(head, apex, left, right)) > _MAX_HEAD_ERROR:
        return None
    asymmetry = wider - narrower + 1 - shorter / longer
    cost = 2 * error + abs(apex) / longer + asymmetry
    return _Candidate([*shaft, end + axis * apex.real], (shorter + longer) / 2, cost)


def _measure_head_error(
    head: list[Polyline], apex: complex, left: complex, right: complex
) -> float:
    """Returns the Hausdorff distances from `head` to a clean head and back, summed.

    The barbs are the vectors `left` and `right` from `apex`, and the result is relative to their
    lengths. Ink may also join the ends of the barbs, or retrace the shaft.
    """
    segments = [pair for polyline in head for pair in pairwise([*polyline, polyline[-1]])]
    starts, ends = np.array(segments).T - apex
    shorter, longer = sorted([abs(left), abs(right)])
    ink_samples = (starts + _SEGMENT_FRACTIONS * (ends - starts)).ravel()
    barb_samples = (_SEGMENT_FRACTIONS * np.array([left, right])).ravel()
    clean_segments = np.array([(0, left), (0, right), (left, right), (0, -2 * longer - apex)])
    error = measure_segment_distances(ink_samples, *clean_segments.T).min(axis=0).max()
    gap = measure_segment_distances(barb_samples, starts, ends).min(axis=0).max()
    return sum(
        max(0, float(distance) - _HEAD_NOISE) / min(barb_length, _MAX_HEAD_ERROR_SCALE)
        for distance, barb_length in ((error, longer), (gap, shorter))
    )


def _estimate_direction(shaft: Polyline, distance: float) -> complex:
    """Returns the unit vector of the last `distance` of `shaft`."""
    start = shaft[0]
    for vertex, previous in pairwise(reversed(shaft)):
        length = abs(previous - vertex)
        if length > distance:
            start = vertex + (previous - vertex) * (distance / length)
            break
        distance -= length
    return cmath.rect(1, cmath.phase(shaft[-1] - start))


def _measure_length(polyline: Polyline) -> float:
    return sum(abs(end - start) for start, end in pairwise(polyline))


def _trim_hook(shaft: Polyline) -> Polyline:
    """Removes the short reversal that a pen often leaves at the tail."""
    count = next(
        (index for index, vertex in enumerate(shaft) if abs(vertex - shaft[0]) > _MAX_HOOK_LENGTH),
        len(shaft) - 1,
    )
    return shaft[max(range(count), key=lambda index: abs(shaft[index] - shaft[count])) :]


def _fit_shaft(candidate: _Candidate) -> Shape | None:
    """Returns the arrow, if the shaft is a few straight segments that do not turn back."""
    shaft = _trim_hook(candidate.shaft)
    tolerance = max(_SHAFT_TOLERANCE, candidate.barb_length / 6)
    indices = select_vertices(np.array(shaft), [0, len(shaft) - 1], tolerance, _MAX_BEND_COUNT + 2)
    vertices = [shaft[index] for index in indices]
    segments = [end - start for start, end in pairwise(vertices)]
    if (
        min(map(abs, segments), default=0) < EPSILON
        or abs(vertices[-1] - vertices[0]) < _MIN_SPAN
        or any(abs(cmath.phase(b / a)) > _MAX_BEND_ANGLE for a, b in pairwise(segments))
        or _measure_length(shaft) > _MAX_SHAFT_INK_LENGTH * _measure_length(vertices)
        or candidate.barb_length > _MAX_BARB_LENGTH * abs(segments[-1])
    ):
        return None
    if len(segments) > 2 and (
        candidate.cost > _MAX_WINDING_HEAD_COST
        or candidate.barb_length > _MAX_WINDING_BARB_LENGTH * abs(vertices[-1] - vertices[0])
    ):
        return None
    max_tilt = _MAX_STRAIGHT_LEVEL_TILT if len(segments) == 1 else _MAX_BENT_LEVEL_TILT
    for index in range(len(segments)):
        vertices[index : index + 2] = level_segment(vertices[index], vertices[index + 1], max_tilt)
    angle = cmath.phase(vertices[-1] - vertices[-2])
    return Shape.from_vertices("arrow", vertices, angle, candidate.barb_length)
