"""Renders normalised sketches and contact sheets."""

import io
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from PIL import Image, ImageDraw, ImageFont, ImageOps

from strokewise.sketches.images.decode import decode_image
from strokewise.sketches.normalise import normalize_sketch
from strokewise.sketches.picture import Drawing, Picture, check_is_drawing
from strokewise.sketches.simplify import CANVAS_SIZE
from strokewise.sketches.sketch import Sketch

# Pillow draws lines without antialiasing
_OVERSAMPLING = 3
_CELL_SIZE = 192  # pixels per side of each image on a contact sheet
_LINE_HEIGHT = 17  # pixels per caption line

Cell = tuple[Image.Image, Sequence[str]]  # an image and its caption lines


def render_sketch(sketch: Sketch, size: int = 256) -> Image.Image:
    """Returns the normalised sketch, black on white, centred in a square of `size` pixels."""
    normalized = normalize_sketch(sketch)
    oversampled_size = size * _OVERSAMPLING
    radius = max(1, round(oversampled_size / 200))
    image = Image.new("L", (oversampled_size, oversampled_size), 255)
    draw = ImageDraw.Draw(image)
    centre = (normalized.points.min(axis=0) + normalized.points.max(axis=0)) / 2
    for stroke in normalized.strokes:
        points = (stroke - centre) * (0.9 * oversampled_size / CANVAS_SIZE) + oversampled_size / 2
        draw.line(points.ravel().tolist(), 0, 2 * radius + 1)
        for x, y in points.tolist():
            draw.ellipse((x - radius, y - radius, x + radius, y + radius), 0)
    return image.reduce(_OVERSAMPLING)


def convert_to_picture(drawing: Drawing) -> Picture:
    """Returns a `Picture` unchanged, and renders a `Sketch`. Any other type raises `InputError`."""
    if isinstance(drawing, Picture):
        return drawing
    check_is_drawing(drawing)
    return Picture(render_sketch(drawing, 448), drawing.label, drawing.id, drawing.source)


def render_model_input(drawing: Drawing) -> Image.Image:
    """Returns the model's input in greyscale: the normalised strokes or the traced lines."""
    if isinstance(drawing, Sketch):
        return render_sketch(drawing, _CELL_SIZE)
    return Image.open(io.BytesIO(drawing.get_traced_png())).convert("L")


def make_match_cells(query: Drawing, matches: Iterable[tuple[str, float, bytes]]) -> list[Cell]:
    """Returns a cell for `query`, then one per `(path, distance, thumbnail)` in `matches`."""
    cells: list[Cell] = [(render_model_input(query), [PurePath(query.source or "").name[-26:]])]
    for path, distance, thumbnail in matches:
        photo = decode_image(thumbnail) if thumbnail else Image.new("L", (1, 1))
        cells.append((photo, [PurePath(path).name[-26:], f"distance {distance:.3f}"]))
    return cells


def format_caption(drawing: Drawing, predictions: Iterable[tuple[str, float]]) -> list[str]:
    """Returns caption lines: the file name, the true label, and each `(label, score)`."""
    return [
        PurePath(drawing.source or "").name[-26:],
        f"label: {drawing.label or 'none'}",
        *(f"{score:.0%} {label}" for label, score in predictions),
    ]


def render_contact_sheet(cells: Sequence[Cell], column_count: int) -> Image.Image:
    """Returns a grid of at most `column_count` columns, with each image above its caption."""
    column_count = min(column_count, len(cells))
    height = _CELL_SIZE + _LINE_HEIGHT * (1 + max(len(lines) for _, lines in cells))
    sheet = Image.new(
        "RGB", (column_count * _CELL_SIZE, -(-len(cells) // column_count) * height), "white"
    )
    font = ImageFont.load_default(_LINE_HEIGHT - 4)
    for index, (image, lines) in enumerate(cells):
        # drawing into a cell clips a long caption
        cell = Image.new("RGB", (_CELL_SIZE, height), "white")
        cell.paste(ImageOps.pad(image.convert("RGB"), (_CELL_SIZE, _CELL_SIZE), color="white"))
        draw = ImageDraw.Draw(cell)
        for row, line in enumerate(lines):
            draw.text(
                (10, _CELL_SIZE + row * _LINE_HEIGHT), " ".join(line[:80].split()), "black", font
            )
        draw.rectangle((0, 0, _CELL_SIZE - 1, height - 1), outline="#dcdcdc")
        sheet.paste(cell, (index % column_count * _CELL_SIZE, index // column_count * height))
    return sheet
