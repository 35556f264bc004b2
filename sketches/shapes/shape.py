"""`Shape`, the result of a fit."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from strokewise.sketches.sketch import Points

ShapeKind = Literal["line", "arrow", "rectangle", "ellipse", "triangle", "diamond", "parallelogram"]
Point = tuple[float, float]

_ELLIPSE_SEGMENT_COUNT = 72
_BARB_ANGLE = math.radians(28)  # between an arrow's shaft and each barb of its head


@dataclass(frozen=True, slots=True)
class Shape:
    """A geometric shape, in the coordinates of the sketch that it was fitted to.

    Attributes:
        kind: line, arrow, rectangle, ellipse, triangle, diamond or parallelogram.
        points: A line's ends; an arrow's tail, bends and tip; a polygon's corners, clockwise; or
            the four ends of an ellipse's axes, clockwise.
        center: The centre of the bounding box of `points`, whose sides are rotated by `angle`.
        width: The size of that box along `angle`.
        height: Its size perpendicular to `angle`.
        angle: Degrees clockwise from the x axis, with y pointing down.
        head_length: The length of each barb of an arrow's head. It is 0 for other kinds.
    """

    kind: ShapeKind
    points: tuple[Point, ...]
    center: Point
    width: float
    height: float
    angle: float
    head_length: float = 0.0

    @classmethod
    def from_vertices(
        cls, kind: ShapeKind, vertices: Sequence[complex], angle: float, head_length: float = 0.0
    ) -> Self:
        """Creates a shape from `vertices` as x + yj, and derives its box. `angle` is in radians."""
        axis = cmath.rect(1, angle)
        rotated = [vertex / axis for vertex in vertices]
        xs, ys = [vertex.real for vertex in rotated], [vertex.imag for vertex in rotated]
        center = complex(min(xs) + max(xs), min(ys) + max(ys)) / 2 * axis
        return cls(
            kind,
            tuple((vertex.real, vertex.imag) for vertex in vertices),
            (center.real, center.imag),
            max(xs) - min(xs),
            round(max(ys) - min(ys), 14),  # exactly 0 for a line
            math.degrees(angle) + 0.0,  # turns -0.0 into 0.0
            head_length,
        )

    def transform(self, scale: float, offset: Point) -> Self:
        """Returns the shape with each point multiplied by `scale`, and then moved by `offset`."""
        center, *points = (
            (x * scale + offset[0], y * scale + offset[1]) for x, y in (self.center, *self.points)
        )
        return type(self)(
            self.kind,
            tuple(points),
            center,
            self.width * scale,
            self.height * scale,
            self.angle,
            self.head_length * scale,
        )

    @property
    def strokes(self) -> list[Points]:
        """The outline as polylines, each shaped [points, 2]. An arrow has a shaft and a head."""
        if self.kind == "line":
            return [np.array(self.points)]
        axis = cmath.rect(1, math.radians(self.angle))
        if self.kind == "arrow":
            tip = complex(*self.points[-1])
            left, right = (
                tip - axis * cmath.rect(self.head_length, angle)
                for angle in (_BARB_ANGLE, -_BARB_ANGLE)
            )
            return [np.array(self.points), np.array([(z.real, z.imag) for z in (left, tip, right)])]
        if self.kind == "ellipse":
            phases = np.linspace(0, math.tau, _ELLIPSE_SEGMENT_COUNT + 1) % math.tau
            outline = (
                self.width / 2 * np.cos(phases) + self.height / 2 * 1j * np.sin(phases)
            ) * axis
            return [np.column_stack([outline.real, outline.imag]) + self.center]
        return [np.array([*self.points, self.points[0]])]

    def to_dict(self) -> dict[str, object]:
        """Returns the JSON form: each attribute by name, with `head_length` only for an arrow."""
        fields: dict[str, object] = {
            "kind": self.kind,
            "points": [list(point) for point in self.points],
            "center": list(self.center),
            "width": self.width,
            "height": self.height,
            "angle": self.angle,
        }
        if self.kind == "arrow":
            fields["head_length"] = self.head_length
        return fields
