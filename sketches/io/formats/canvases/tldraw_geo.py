"""The outlines of tldraw's geometric shapes."""

import math
from typing import Any

import numpy as np

from strokewise.common.errors import InputError
from strokewise.sketches.io.paint.geometry import (
    ComplexPath,
    convert_to_complex,
    convert_to_points,
    make_arc,
    make_polygon,
    make_rectangle,
    scale_path,
)
from strokewise.sketches.io.paint.path_data import flatten_path_data

_CORNER_COUNTS = {"triangle": 3, "diamond": 4, "pentagon": 5, "hexagon": 6, "octagon": 8}
_HEART = "M4 8C3 6 0 5 0 2.4C0-.64 3.7-.64 4 1.8C4.3-.64 8-.64 8 2.4C8 5 5 6 4 8"  # in an 8x8 box
_CLOUD_BUMP_COUNT = 9  # tldraw's number and sizes are pseudorandom
_INSET_RATIO = 0.38  # of the shorter side, for a slanted edge or an arrow's head
_SHAFT_MARGIN_RATIO = 0.16


def make_geo_paths(props: dict[str, Any]) -> list[ComplexPath]:
    """Returns the paths of a `geo` shape, in its own coordinates."""
    width, height = float(props["w"]), float(props["h"]) + props.get("growY", 0)
    flip_x, flip_y = bool(props.get("flipX")), bool(props.get("flipY"))
    return [
        scale_path(path, 1 - 2 * flip_x, 1 - 2 * flip_y) + complex(width * flip_x, height * flip_y)
        for path in _make_paths(props["geo"], width, height)
    ]


def _make_paths(kind: str, width: float, height: float) -> list[Any]:
    inset, bottom, corner = _INSET_RATIO * min(width, height), 1j * height, complex(width, height)
    rectangle = make_rectangle(width, height)
    match kind:
        case "rectangle":
            return [rectangle]
        case "x-box":
            return [rectangle, [0, corner], [width, bottom]]
        case "check-box":
            tick = np.array([-0.25 + 0.02j, -0.05 + 0.32j, 0.32 - 0.28j])
            return [rectangle, corner / 2 + 0.82 * min(width, height) * tick]
        case "rhombus":
            return [[inset, width, corner - inset, bottom, inset]]
        case "rhombus-2":
            return [[0, width - inset, corner, bottom + inset, 0]]
        case "trapezoid":
            return [[inset, width - inset, corner, bottom, inset]]
        case "heart":
            return [scale_path(flatten_path_data(_HEART)[0], width / 8, height / 8)]
        case "arrow-left" | "arrow-right" | "arrow-up" | "arrow-down":
            direction = {"right": 1, "down": 1j, "left": -1, "up": -1j}[kind.removeprefix("arrow-")]
            neck = 1 - inset / ((height if direction.imag else width) or 1)
            side = np.array([0, neck, neck]) - 1j * np.array(
                [0.5 - _SHAFT_MARGIN_RATIO] * 2 + [0.5]
            )
            outline = np.concatenate([side, [1], side[::-1].conj(), side[:1]]) * direction
        case "oval":  # a circle whose halves are moved apart
            circle = make_arc(0.01, 2 * math.pi)
            signs = np.sign(circle.real) + 1j * np.sign(circle.imag)
            diameter = min(width, height)
            outline = circle * diameter + scale_path(signs, width - diameter, height - diameter)
        case "ellipse":
            outline = make_arc()
        case "cloud":
            angles = np.linspace(0, 2 * math.pi, 16 * _CLOUD_BUMP_COUNT + 1)
            outline = np.exp(1j * angles) * (4 + abs(np.sin(angles * _CLOUD_BUMP_COUNT / 2)))
        case "star":
            outline = make_polygon(10, [2, 1])
        case _ if kind in _CORNER_COUNTS:
            outline = make_polygon(_CORNER_COUNTS[kind])
        case _:
            raise InputError(f"the tldraw shape {kind[:40]!r} is unknown: export the page as SVG")
    points = convert_to_points(outline)
    fractions = (points - points.min(axis=0)) / np.ptp(points, axis=0)
    return [convert_to_complex(fractions * (width, height))]
