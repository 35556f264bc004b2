"""Reduces a page's marks to the pen strokes that a person sees."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from strokewise.common.errors import InputError
from strokewise.sketches.io.paint.geometry import compute_box, compute_signed_area, is_closed
from strokewise.sketches.io.paint.marks import (
    UNKNOWN_COLOR,
    Color,
    GroupedStrokes,
    Mark,
    compute_luma,
    limit_marks,
)
from strokewise.sketches.io.paint.ruling import remove_ruling
from strokewise.sketches.sketch import Points

_MAX_COLOR_DIFFERENCE = 10  # per channel, of 255, for a pen of the background's colour
_MAX_TINT = 40  # per channel, from white or black, for a background that the file does not record
_MAX_DARK_LUMA = 0.63
_MAX_COORDINATE = 1e150  # so that areas do not overflow


def extract_visible_strokes(
    marks: Iterable[Mark],
    page: tuple[float, float] | None = None,
    background: Color | None = None,
) -> GroupedStrokes:
    """Returns the pen strokes that show, in paint order.

    Args:
        marks: Everything that the file paints, in order.
        page: The page's width and height, if the file records them.
        background: The page's colour, if the file records it other than as a mark.

    Raises:
        InputError: A coordinate is not finite, or the marks are over a limit.
    """
    painted = [mark for mark in limit_marks(marks) if mark.stroke or mark.fill]
    if _is_plain_ink(painted):
        return GroupedStrokes([(mark, path) for mark in painted for path in mark.paths])
    mask_marks = [
        part for mask in {mask for mark in painted for mask in mark.masks} for part in mask.marks
    ]
    points = np.concatenate([path for mark in painted + mask_marks for path in mark.paths])
    if not (abs(points) < _MAX_COORDINATE).all():
        raise InputError(f"a coordinate is NaN, infinite or over {_MAX_COORDINATE:g}")
    from strokewise.sketches.io.paint.erasing import apply_erasers

    page_size = None if page is None else np.array(page, np.float64)
    painted, background = _remove_backgrounds(painted, page_size, background)
    painted = remove_ruling(painted, page_size)
    return apply_erasers(_resolve_paint(painted, page_size, background))


def _is_plain_ink(marks: list[Mark]) -> bool:
    """Returns whether `marks` are only lines of one dark pen, as in most drawings."""
    return all(
        mark.stroke
        and (mark.stroke, mark.width) == (marks[0].stroke, marks[0].width)
        and not (mark.fill or mark.is_eraser or mark.masks)
        for mark in marks
    ) and not (marks and marks[0].stroke and compute_luma(marks[0].stroke) > 0.3)


def _remove_backgrounds(
    marks: list[Mark], page: Points | None, background: Color | None
) -> tuple[list[Mark], Color | None]:
    """Removes the leading rectangles that cover the page, and returns the last one's colour."""
    box = compute_box([path for mark in marks for path in mark.paths])
    for index, mark in enumerate(marks):
        if mark.fill is None or index == len(marks) - 1 or len(mark.paths) > 1:
            break
        area = abs(compute_signed_area(mark.paths[0]))
        covers_page = page is not None and len(mark.paths[0]) <= 6 and area >= 0.99 * page.prod()
        is_backdrop = not mark.stroke and area >= 0.95 * (box[1] - box[0]).prod() > 0
        if is_backdrop and not covers_page:  # unless it colours a shape whose outline follows
            ink_box = compute_box([path for later in marks[index + 1 :] for path in later.paths])
            is_backdrop = index < 8 and area > 1.1 * (ink_box[1] - ink_box[0]).prod()
        if not (covers_page or is_backdrop):
            break
        background = background if mark.fill == UNKNOWN_COLOR else mark.fill
    return marks[index:], background


def _find_background_colors(marks: list[Mark], background: Color | None) -> set[Color]:
    """Returns the colours of `marks` that do not show on the page.

    If `background` is None, the page is taken to contrast with the drawing's first pen.
    """
    widths: dict[Color, float] = {}  # in order of first use
    for mark in marks:
        if not mark.is_eraser:
            for color, width in (mark.stroke, mark.width), (mark.fill, 0.0):
                if color:
                    widths[color] = max(widths.get(color, 0.0), width)
    if background is not None:
        colors = {
            color
            for color in widths
            if max(abs(a - b) for a, b in zip(color, background, strict=True))
            <= _MAX_COLOR_DIFFERENCE
        }
        return colors if colors != widths.keys() else set()
    first_color, first_width = next((item for item in widths.items() if item[1]), (None, 0.0))
    if first_color and min(first_color) >= 255 - _MAX_TINT:
        colors = {c for c, width in widths.items() if max(c) <= _MAX_TINT and width > first_width}
        if colors:
            return colors
    if all(compute_luma(color) > _MAX_DARK_LUMA for color in widths):
        return set()
    return {
        color
        for color, width in widths.items()
        if min(color) >= 255 - (_MAX_TINT if width > first_width > 0 else _MAX_COLOR_DIFFERENCE)
    }


def _resolve_paint(marks: list[Mark], page: Points | None, background: Color | None) -> list[Mark]:
    """Returns marks that are each either a pen's lines or an eraser."""
    invisible: set[Color | None] = {None, *_find_background_colors(marks, background)}
    ink = [mark for mark in marks if not mark.is_eraser and {mark.stroke, mark.fill} - invisible]
    for mark in ink:
        if mark.stroke in invisible:
            mark.stroke = None
    fills = [
        mark
        for mark in ink
        if not mark.stroke or (mark.stroke == mark.fill and all(map(is_closed, mark.paths)))
    ]
    pens = {mark: mark for mark in ink if mark.stroke}
    if fills:
        from strokewise.sketches.io.paint.fills import convert_fills

        pens |= convert_fills(ink, fills, page)
    line_colors = {mark.stroke for mark in ink}
    ink_set, resolved = set(ink), []
    for mark in marks:
        if mark.is_eraser:
            resolved.append(mark)
        elif mark not in ink_set and mark.is_opaque:  # paint of the background's colour
            resolved.append(replace(mark, is_eraser=True, layer=None))
        elif mark in ink_set:
            pen = pens.get(mark)
            if (pen or mark).fill and mark.fill not in line_colors and mark.is_opaque:
                resolved.append(replace(mark, stroke=None, is_eraser=True, layer=None))
            resolved += [pen] if pen else []
    return resolved
