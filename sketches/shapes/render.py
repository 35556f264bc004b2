"""Renders shapes, plain strokes and labelled boxes as SVG or PNG."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from strokewise.common.errors import InputError
from strokewise.common.files import write_atomically
from strokewise.sketches.images.report_images import SVG_COMMENT, encode_report_png
from strokewise.sketches.shapes.shape import Point, Shape
from strokewise.sketches.sketch import Points

# In pixels:
_CANVAS_SIZE = 1200  # the longer side, for one scene
_MIN_CELL_SIZE = 300  # of each scene in a grid
_MARGIN = 24
_LINE_WIDTH = 3
_FONT_SIZE = 16

_OVERSAMPLING = 2  # Pillow draws lines without antialiasing
_BOX_COLOR = "#1a66d2"
_MAX_LABEL_LENGTH = 80
_NON_XML_CHARACTERS = re.compile("[\0-\x1f\ud800-\udfff\ufffe\uffff]")


class LabeledBox(NamedTuple):
    """A box to outline, with `label` above it."""

    left: float
    top: float
    right: float
    bottom: float
    label: str


@dataclass(frozen=True, slots=True)
class Scene:
    """What to draw for one sketch, all in that sketch's coordinates."""

    shapes: Sequence[Shape] = ()
    strokes: Sequence[Points] = ()
    boxes: Sequence[LabeledBox] = ()

    def get_polylines(self) -> list[Points]:
        """Returns the plain strokes, followed by the outlines of the shapes."""
        return [*self.strokes, *(stroke for shape in self.shapes for stroke in shape.strokes)]

    def transform(self, scale: float, offset: Point) -> "Scene":
        """Returns the scene with each point multiplied by `scale`, and then moved by `offset`."""
        return Scene(
            [shape.transform(scale, offset) for shape in self.shapes],
            [stroke * scale + offset for stroke in self.strokes],
            [
                LabeledBox._make([*(np.array(box[:4]) * scale + offset * 2).tolist(), box.label])
                for box in self.boxes
            ],
        )


def check_scene_path(path: Path) -> None:
    """Raises `InputError` unless `path` names an SVG or a PNG file."""
    if path.suffix.lower() not in (".svg", ".png"):
        raise InputError(f"cannot write {path}: the name must end in .svg or .png")


def write_scenes(scenes: Sequence[Scene], path: Path) -> None:
    """Writes one or more `scenes` to `path` atomically, as SVG or PNG by its suffix.

    One scene is scaled to fill the image, and several are arranged in a grid. The file is tagged,
    so that `is_report_image` is true of it.

    Raises:
        InputError: `path` has another suffix.
    """
    check_scene_path(path)
    encode = _encode_svg if path.suffix.lower() == ".svg" else _encode_png
    content = encode(*_arrange_scenes(scenes))
    with write_atomically(path) as file:
        file.write(content)


def _arrange_scenes(scenes: Sequence[Scene]) -> tuple[list[Scene], int, int]:
    """Returns the scenes in pixel coordinates, and the image's width and height."""
    column_count = math.ceil(math.sqrt(len(scenes)))
    cell_size = max(_MIN_CELL_SIZE, _CANVAS_SIZE // max(1, column_count))
    arranged, image_size = [], np.full(2, 2.0 * _MARGIN)
    for index, scene in enumerate(scenes):
        corners = [np.reshape(box[:4], (2, 2)) for box in scene.boxes]
        # Halve the coordinates, because the difference of two finite numbers can overflow.
        points = np.concatenate([*scene.get_polylines(), *corners] or [np.zeros((1, 2))]) / 2
        (left, top), size = points.min(axis=0).tolist(), np.ptp(points, axis=0)
        scale = (cell_size - 2 * _MARGIN) / max(float(size.max()), 1e-300)
        row, column = divmod(index, column_count)
        origin = column * cell_size + _MARGIN, row * cell_size + _MARGIN
        arranged.append(scene.transform(0.5, (-left, -top)).transform(scale, origin))
        image_size = np.maximum(image_size, size * scale + origin + _MARGIN)
    width, height = image_size.round().astype(int).tolist()
    return arranged, width, height


def _clean_label(label: str) -> str:
    return _NON_XML_CHARACTERS.sub(" ", label[:_MAX_LABEL_LENGTH])


def _format_points(points: Sequence[Sequence[float]]) -> str:
    return " ".join(f"{x:.2f},{y:.2f}" for x, y in points)


def _format_path(strokes: Sequence[Points]) -> str:
    data = "".join(f"M{_format_points(s.tolist())}{'z' * (len(s) == 1)}" for s in strokes)
    return f'<path d="{data}"/>'


def _format_shape(shape: Shape) -> str:
    """Returns the SVG element that an editor would use for `shape`."""
    if shape.kind in ("line", "arrow"):
        return _format_path(shape.strokes)
    if shape.kind != "ellipse":
        return f'<polygon points="{_format_points(shape.points)}"/>'
    x, y = shape.center
    return (
        f'<ellipse cx="{x:.2f}" cy="{y:.2f}" rx="{shape.width / 2:.2f}" '
        f'ry="{shape.height / 2:.2f}" transform="rotate({shape.angle:.2f} {x:.2f} {y:.2f})"/>'
    )


def _encode_svg(scenes: Sequence[Scene], width: int, height: int) -> bytes:
    lines = [
        SVG_COMMENT,
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" fill="none" '
        f'stroke="black" stroke-width="{_LINE_WIDTH}" stroke-linecap="round" '
        f'stroke-linejoin="round" font-family="sans-serif" font-size="{_FONT_SIZE}">',
    ]
    for scene in scenes:
        lines += (_format_path([stroke]) for stroke in scene.strokes)
        lines += map(_format_shape, scene.shapes)
        lines += (
            f'<rect x="{left:.2f}" y="{top:.2f}" width="{right - left:.2f}" '
            f'height="{bottom - top:.2f}" stroke="{_BOX_COLOR}" stroke-width="1"/>'
            f'<text x="{left:.2f}" y="{top - 6:.2f}" fill="{_BOX_COLOR}" stroke="none">'
            f"{escape(_clean_label(label))}</text>"
            for left, top, right, bottom, label in scene.boxes
        )
    return "\n".join([*lines, "</svg>\n"]).encode()


def _encode_png(scenes: Sequence[Scene], width: int, height: int) -> bytes:
    image = Image.new("RGB", (width * _OVERSAMPLING, height * _OVERSAMPLING), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(_FONT_SIZE * _OVERSAMPLING)
    line_width = _LINE_WIDTH * _OVERSAMPLING
    for scene in (scene.transform(_OVERSAMPLING, (0, 0)) for scene in scenes):
        for left, top, right, bottom, label in scene.boxes:
            draw.rectangle((left, top, right, bottom), None, _BOX_COLOR, _OVERSAMPLING)
            draw.text((left, top - 6 * _OVERSAMPLING), _clean_label(label), _BOX_COLOR, font, "ls")
        for polyline in scene.get_polylines():
            draw.line(polyline.ravel().tolist(), "black", line_width)
            for point in polyline.tolist():
                draw.circle(point, (line_width - 1) / 2, "black")
    return encode_report_png(image.reduce(_OVERSAMPLING))
