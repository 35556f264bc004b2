"""Parses SVG path data, which Fabric.js and Konva also use, and flattens its curves.

svgelements' parser stops silently at a syntax error, and takes several times as long.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

from strokewise.sketches.io.paint.geometry import compute_extent, convert_to_points
from strokewise.sketches.io.paint.marks import check_mark_size
from strokewise.sketches.limits import MAX_MARK_POINTS
from strokewise.sketches.sketch import check_size

_ARGUMENT_COUNTS = {"M": 2, "L": 2, "T": 2, "H": 1, "V": 1, "Q": 4, "S": 4, "C": 6, "A": 7}
_COMMAND = re.compile(r"([MLTHVQSCAZmlthvqscaz])([-+0-9.eE, \t\r\n\f]*)")
_NUMBER = r"([-+]?(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?\d++)?)"
_SEPARATOR = r"[,\s]*+"
_NUMBER_ARGUMENT = re.compile(_NUMBER + _SEPARATOR)
# An arc's two flags need no separator after them.
_ARC_ARGUMENTS = re.compile(_SEPARATOR.join([*[_NUMBER] * 3, *["([01])"] * 2, *[_NUMBER] * 2, ""]))
# With this many subdivisions, a curve as long as the drawing deviates by well under a canvas pixel.
_CURVE_SUBDIVISIONS = 32
_COARSE_SUBDIVISIONS = 3


class Curve(NamedTuple):
    """A curved segment of a subpath."""

    end_index: int  # in `Subpath.vertices`
    max_length: float
    shape: Any  # the two control points of a cubic Bézier curve, or svgelements' `Arc`


@dataclass(slots=True)
class Subpath:
    """The segments between two move commands. A segment that is not in `curves` is straight."""

    vertices: list[complex]
    curves: list[Curve] = field(default_factory=list)

    def add_cubic(self, first: complex, second: complex, end: complex) -> None:
        """Appends a cubic Bézier curve with the control points `first` and `second`."""
        length = abs(first - self.vertices[-1]) + abs(second - first) + abs(end - second)
        self.curves.append(Curve(len(self.vertices), length, (first, second)))
        self.vertices.append(end)

    def add_quadratic(self, control: complex, end: complex) -> None:
        """Appends a quadratic Bézier curve, as the equivalent cubic one."""
        start = self.vertices[-1]
        controls = (start + 2 * control) / 3, (end + 2 * control) / 3
        length = abs(control - start) + abs(end - control)
        self.curves.append(Curve(len(self.vertices), length, controls))
        self.vertices.append(end)

    def add_arc(self, arc: Any) -> None:
        """Appends svgelements' `Arc`."""
        if arc.sweep:
            length = abs(arc.sweep) * max(arc.rx, arc.ry)
            self.curves.append(Curve(len(self.vertices), length, arc))
        self.vertices.append(complex(arc.end))

    def flatten_curves(self, scale: float | None = None) -> list[complex]:
        """Returns a polyline.

        Args:
            scale: The fraction of the drawing's extent that a unit of length spans. If None, the
                polyline is coarse, but sufficient to measure that extent.
        """
        vertices, start_index = self.vertices, 0
        points: list[complex] = []
        for end_index, max_length, shape in self.curves:
            points += vertices[start_index:end_index]
            start_index, count = end_index, _COARSE_SUBDIVISIONS
            if scale is not None:
                # The error is inversely proportional to the square of the subdivision count.
                count = math.ceil(_CURVE_SUBDIVISIONS * math.sqrt(min(4.0, max_length * scale)))
            if isinstance(shape, tuple):
                start, (first, second), end = vertices[end_index - 1], shape, vertices[end_index]
                points += [
                    a * start + b * first + c * second + d * end
                    for a, b, c, d in _compute_bezier_weights(count)
                ]
            elif count > 1:
                positions = [index / count for index in range(1, count)]
                points += [complex(x, y) for x, y in shape.npoint(positions)]
            if len(points) > MAX_MARK_POINTS:
                check_mark_size(len(points), 0)
        return points + vertices[start_index:]


@cache
def _compute_bezier_weights(count: int) -> list[tuple[float, float, float, float]]:
    return [
        ((1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t**3)
        for t in (index / count for index in range(1, count))
    ]


def flatten_path_data(data: str) -> list[list[complex]]:
    """Returns the polylines of `data`, which is flattened relative to its own extent."""
    subpaths = parse_path_data(data)
    if not subpaths:
        return []
    extent = compute_extent([convert_to_points(subpath.flatten_curves()) for subpath in subpaths])
    paths, point_count = [], 0
    for subpath in subpaths:
        paths.append(subpath.flatten_curves(1 / (extent or 1)))
        point_count += len(paths[-1])
        check_mark_size(point_count, 0)
    return paths


def parse_path_data(data: str) -> list[Subpath]:
    """Returns the subpaths of `data` that have a segment.

    Raises:
        ValueError: `data` is malformed.
        LimitError: It has too many segments or subpaths.
    """
    if len(data) > MAX_MARK_POINTS:  # counting the commands is much faster than parsing them
        check_size(data.upper().count("A"), 0)  # arcs are the slowest, and outlines have few
        check_mark_size(sum(map(data.upper().count, _ARGUMENT_COUNTS)), 0)
    subpaths: list[Subpath] = []
    position = segment_count = 0
    control = None  # the last curve's command family and final control point, for S and T
    while match := _COMMAND.match(data, position):
        position, command, is_relative = match.end(), match[1].upper(), match[1].islower()
        numbers = _parse_arguments(command, match[2])
        segment_count += len(numbers) // _ARGUMENT_COUNTS.get(command, 1) or 1
        check_mark_size(segment_count, len(subpaths))
        if command == "M":
            origin = subpaths[-1].vertices[-1] if subpaths and is_relative else 0
            subpaths.append(Subpath([origin + complex(*numbers[:2])]))
            command, numbers = "L", numbers[2:]
        elif not subpaths:
            raise ValueError("path data must start with a move command")
        if command in "CSQT":
            control = _add_curves(subpaths[-1], command, numbers, is_relative, control)
        else:
            _add_lines_or_arcs(subpaths[-1], command, numbers, is_relative)
            control = None
    if position < len(data):
        raise ValueError(f"path data has an invalid character at index {position}")
    return [subpath for subpath in subpaths if len(subpath.vertices) > 1]


def _parse_arguments(command: str, text: str) -> list[float]:
    argument_count = _ARGUMENT_COUNTS.get(command, 0)
    max_count = argument_count * MAX_MARK_POINTS
    words = text.replace(",", " ").split(maxsplit=max_count)
    check_mark_size(math.ceil(len(words) / (argument_count or 1)), 0)
    try:
        numbers = list(map(float, words))
        if command == "A" and not {*words[3::7], *words[4::7]} <= {"0", "1"}:
            raise ValueError("an arc's flag is joined to the next argument")
    except ValueError:  # minified data omits separators, as in "1-2.5.5"
        pattern = _ARC_ARGUMENTS if command == "A" else _NUMBER_ARGUMENT
        text, position, numbers = text.lstrip(", \t\r\n\f"), 0, []
        while position < len(text):
            if not (match := pattern.match(text, position)):
                raise
            numbers += map(float, match.groups())
            position = match.end()
            check_mark_size(len(numbers) // (argument_count or 1), 0)
    if (not numbers or len(numbers) % argument_count) if argument_count else numbers:
        raise ValueError(f"the command {command} has {len(numbers)} arguments")
    return numbers


def _add_lines_or_arcs(
    subpath: Subpath, command: str, numbers: list[float], is_relative: bool
) -> None:
    vertices, current = subpath.vertices, subpath.vertices[-1]
    if command == "Z":
        vertices.append(vertices[0])
    elif command == "A":
        from svgelements import Arc

        check_size(len(subpath.curves) + len(numbers) // 7, 0)
        for index in range(0, len(numbers), 7):
            radius_x, radius_y, rotation, is_large, is_clockwise, x, y = numbers[index : index + 7]
            end = complex(x, y) + (vertices[-1] if is_relative else 0)
            radii, flags = (abs(radius_x), abs(radius_y)), (bool(is_large), bool(is_clockwise))
            subpath.add_arc(Arc(vertices[-1], *radii, rotation, *flags, end))
    else:
        origin = 0j if is_relative else current
        if command == "L":
            points = list(map(complex, numbers[::2], numbers[1::2]))
        elif command == "H":
            points = [complex(x, origin.imag) for x in numbers]
        else:
            points = [complex(origin.real, y) for y in numbers]
        vertices += list(accumulate(points, initial=current))[1:] if is_relative else points


def _add_curves(
    subpath: Subpath,
    command: str,
    numbers: list[float],
    is_relative: bool,
    control: tuple[bool, complex] | None,
) -> tuple[bool, complex] | None:
    """Appends Bézier curves. Returns whether they are cubic, and their last control point."""
    points = list(map(complex, numbers[::2], numbers[1::2]))
    is_cubic, step = command in "CS", _ARGUMENT_COUNTS[command] // 2
    for index in range(0, len(points), step):
        current = subpath.vertices[-1]
        arguments: Sequence[complex] = points[index : index + step]
        if is_relative:
            arguments = [current + point for point in arguments]
        if command in "ST":
            reflected = 2 * current - control[1] if control and control[0] == is_cubic else current
            arguments = [reflected, *arguments]
        if is_cubic:
            subpath.add_cubic(*arguments)
        else:
            subpath.add_quadratic(*arguments)
        control = is_cubic, arguments[-2]
    return control
