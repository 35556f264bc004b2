"""Renders explanations as heat maps: one row each, with a panel for strokes and one per head."""

from collections.abc import Iterator, Sequence
from html import escape
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from strokewise.common.arrays import AnyArray
from strokewise.inference.explanation import Explanation
from strokewise.sketches.images.report_images import SVG_COMMENT, encode_report_png
from strokewise.sketches.sketch import Sketch

PANEL_SIZE, MARGIN, CAPTION_HEIGHT, LINE_WIDTH = 220, 16, 24, 4  # pixels
OVERSAMPLING = 2
MAX_SAMPLES_PER_PANEL = 4_000  # along the sketch's strokes
# RGB stops from low to high. The web page uses the same colors.
COLORMAP = np.array([(59, 76, 192), (134, 160, 214), (240, 180, 70), (232, 96, 36), (170, 4, 38)])
MAX_COLOR_LEVEL = 24

ExplainedSketch = tuple[Sketch, Explanation]
Polyline = tuple[AnyArray, str]  # points, color
Panel = tuple[int, int, str, list[Polyline]]  # left, top, caption, polylines


def render_svg(rows: Sequence[ExplainedSketch]) -> bytes:
    """Returns an SVG file of the heat maps of `rows`, which must not be empty."""
    width, height = _compute_image_size(rows)
    elements = [
        SVG_COMMENT,
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for left, top, caption, polylines in _iterate_panels(rows):
        elements.append(
            f'<g transform="translate({left} {top})" stroke-width="{LINE_WIDTH}" '
            'stroke-linecap="round" stroke-linejoin="round">'
            f'<text x="{MARGIN}" y="{PANEL_SIZE + 8}" font-size="13" '
            f'font-family="sans-serif">{escape(caption)}</text>'
        )
        for points, color in polylines:
            path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
            elements.append(f'<path d="M{path}" fill="none" stroke="{color}"/>')
        elements.append("</g>")
    return "\n".join([*elements, "</svg>\n"]).encode()


def render_png(rows: Sequence[ExplainedSketch]) -> bytes:
    """Returns a PNG file of the heat maps of `rows`, which must not be empty."""
    scale, (width, height) = OVERSAMPLING, _compute_image_size(rows)
    image = Image.new("RGB", (width * scale, height * scale), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(13 * scale)
    for left, top, caption, polylines in _iterate_panels(rows):
        draw.text(((left + MARGIN) * scale, (top + PANEL_SIZE - 4) * scale), caption, "black", font)
        for points, color in polylines:
            pixel_points = (points + np.array([left, top])) * scale
            draw.line(pixel_points.ravel().tolist(), color, LINE_WIDTH * scale)
            for x, y in pixel_points.tolist():
                draw.circle((x, y), LINE_WIDTH * scale / 2 - 0.5, color)
    return encode_report_png(image.reduce(scale))


def _compute_image_size(rows: Sequence[ExplainedSketch]) -> tuple[int, int]:
    column_count = 1 + max(len(explanation.attention) for _, explanation in rows)
    return column_count * PANEL_SIZE, len(rows) * (PANEL_SIZE + CAPTION_HEIGHT)


def _iterate_panels(rows: Sequence[ExplainedSketch]) -> Iterator[Panel]:
    for row_index, (sketch, explanation) in enumerate(rows):
        answer, top = explanation.answer, row_index * (PANEL_SIZE + CAPTION_HEIGHT)
        score = answer[0].score if answer.target_score is None else answer.target_score
        label = "".join(c if c.isprintable() else " " for c in explanation.label[:18])
        values = explanation.strokes.clip(0).repeat(np.diff(sketch.offsets))
        yield 0, top, f"{label} {score:.0%}, by stroke", list(_iterate_polylines(sketch, values))
        for head, values in enumerate(explanation.attention, 1):
            yield head * PANEL_SIZE, top, f"head {head}", list(_iterate_polylines(sketch, values))


def _iterate_polylines(sketch: Sketch, values: AnyArray) -> Iterator[Polyline]:
    """Yields runs of one color. The maximum of `values` [points] maps to the last color."""
    points = sketch.points / (np.abs(sketch.points).max() or 1)
    points -= (points.min(0) + points.max(0)) / 2
    points = points * ((PANEL_SIZE / 2 - MARGIN) / (np.abs(points).max() or 1)) + PANEL_SIZE / 2
    arc_length = np.append(0, np.hypot(*np.diff(points, axis=0).T).cumsum())
    step = max(1.5, arc_length[-1] / MAX_SAMPLES_PER_PANEL)
    columns = *points.T, values / (values.max() or 1)
    for start, end in pairwise(sketch.offsets.tolist()):
        knots = arc_length[start:end]
        samples = np.linspace(knots[0], knots[-1], int((knots[-1] - knots[0]) / step) + 2)
        x, y, intensity = (np.interp(samples, knots, column[start:end]) for column in columns)
        xy, levels = np.stack([x, y], 1), np.rint(intensity[:-1] * MAX_COLOR_LEVEL)
        for first, last in pairwise([0, *(np.flatnonzero(np.diff(levels)) + 1), len(levels)]):
            yield xy[first : last + 1], _interpolate_color(levels[first])


def _interpolate_color(level: float) -> str:
    position = level / MAX_COLOR_LEVEL * (len(COLORMAP) - 1)
    rgb = (round(float(np.interp(position, range(len(COLORMAP)), stops))) for stops in COLORMAP.T)
    return "#" + bytes(rgb).hex()
