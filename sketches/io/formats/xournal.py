"""Xournal's and Xournal++'s notebooks. Each page that has strokes is a drawing."""

from collections.abc import Iterator
from functools import partial
from xml.etree.ElementTree import Element

import numpy as np

from strokewise.sketches.io.formats.items import Item
from strokewise.sketches.io.paint.marks import (
    MIN_OPAQUE_ALPHA,
    WHITE,
    Mark,
    check_mark_size,
    parse_color,
    parse_paint,
)
from strokewise.sketches.io.paint.visible import extract_visible_strokes
from strokewise.sketches.limits import MAX_MARK_POINTS
from strokewise.sketches.sketch import Points


def list_items(root: Element) -> list[Item]:
    """Returns an item per page. The ruling is an attribute of the page, so it is never a stroke."""
    return [
        Item(partial(_read_page, page))
        for page in root.iter("page")
        if page.find("layer/stroke") is not None
    ]


def _read_page(page: Element) -> list[Points]:
    background = page.find("background[@color]")
    color = WHITE if background is None else parse_color(background.get("color"))
    return extract_visible_strokes(_generate_marks(page), background=color)


def _generate_marks(page: Element) -> Iterator[Mark]:
    for stroke in page.iterfind("layer/stroke"):
        coordinates = (stroke.text or "").split(maxsplit=2 * MAX_MARK_POINTS + 1)
        check_mark_size(len(coordinates) // 2, 0)
        color, alpha = parse_paint(stroke.get("color", "black"))
        # Pressure adds a width per segment after the nominal one.
        width = float(stroke.get("width", "1").split(maxsplit=1)[0])
        fill_alpha = float(stroke.get("fill", "-1")) / 255
        has_solid_fill = fill_alpha >= MIN_OPAQUE_ALPHA
        yield Mark(
            [np.array(coordinates, np.float64).reshape(-1, 2)],
            color,
            width,
            color if has_solid_fill else None,
            is_opaque=alpha >= MIN_OPAQUE_ALPHA,
            is_eraser=stroke.get("tool") == "eraser",  # whiteout; other erasers edit the strokes
        )
