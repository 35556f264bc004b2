"""Finds the ruling of a page: lines, squares, staves, an isometric grid or dots.

Ruling has a style of its own, is exactly straight and evenly spaced, and covers most of the page.
Lines that are drawn by hand have none of these properties.
"""

from collections import defaultdict

import numpy as np

from strokewise.sketches.io.paint.geometry import ComplexPath, compute_box, convert_to_complex
from strokewise.sketches.io.paint.marks import BLACK, Mark, compute_luma
from strokewise.sketches.sketch import Points

_MAX_PATH_POINTS = 6  # of a line, or of a rectangle that is a line or a cell
_MAX_THICKNESS = 0.006  # of the page's extent, for a dot, or a line that is a filled rectangle
_MIN_LINE_COUNT = 8
_MIN_FULL_PAGE_LINE_COUNT = 3  # for lines that reach the edges of the page
_MIN_BLANK_PAGE_LUMA = 0.35  # darker ruling with no other ink is itself the drawing


def remove_ruling(marks: list[Mark], page: Points | None) -> list[Mark]:
    """Returns `marks` without the ruling and margin lines. `page` is the page's size, if known."""
    styles: dict[object, list[Mark]] = defaultdict(list)
    for mark in marks:
        styles[(mark.stroke, mark.width) if mark.stroke else mark.fill].append(mark)
    groups = list(styles.values())
    if not groups or (len(groups) == 1 and _get_luma(marks[0]) < _MIN_BLANK_PAGE_LUMA):
        return marks
    page_size = page if page is not None else np.diff(_compute_group_box(marks), axis=0)[0]
    if not page_size.min() > 0:
        return marks
    segments = [_convert_to_segments(group, float(page_size.max())) for group in groups]
    is_ruling = [
        lines is not None and _is_regular(lines, _compute_group_box(group), page_size, page is None)
        for group, lines in zip(groups, segments, strict=True)
    ]
    if not any(is_ruling):
        return marks
    ruling = [mark for group, flag in zip(groups, is_ruling, strict=True) if flag for mark in group]
    removed = set(ruling)
    for group, lines in zip(groups, segments, strict=True):  # margin lines precede all ink
        is_frame = any(len(path) > 2 for mark in group if mark.stroke for path in mark.paths)
        is_margin = lines is not None and not is_frame and _spans_page(lines, page_size)
        if group[0] not in removed and not is_margin:
            break
        removed.update(group)
    ink = [mark for mark in marks if mark not in removed]
    return ink if _is_behind_ink(ruling, ink, page) else marks


def _compute_group_box(marks: list[Mark]) -> Points:
    return compute_box([path for mark in marks for path in mark.paths])


def _get_luma(mark: Mark) -> float:
    luma = compute_luma(mark.stroke or mark.fill or BLACK)
    return luma if mark.is_opaque else (1 + luma) / 2


def _convert_to_segments(marks: list[Mark], page_extent: float) -> ComplexPath | None:
    """Returns `(start, end)` rows, or None if a path is not a line, a rectangle or a dot."""
    segments = []
    for path in (path for mark in marks for path in mark.paths):
        size = path.max(axis=0) - path.min(axis=0)
        if size.max() <= _MAX_THICKNESS * page_extent:
            segments.append([complex(*path.mean(axis=0))] * 2)
        elif size.min() == 0:
            segments.append([complex(*path.min(axis=0)), complex(*path.max(axis=0))])
        elif len(path) <= _MAX_PATH_POINTS:
            vertices = convert_to_complex(path).tolist()
            segments += [vertices[index : index + 2] for index in range(len(path) - 1)]
        else:
            return None
    return np.array(segments)


def _is_regular(segments: ComplexPath, box: Points, page_size: Points, is_estimate: bool) -> bool:
    """Returns whether `segments` cover the page with parallel lines, mostly at one spacing."""
    coverage = (box[1] - box[0]) / page_size
    if coverage.max() < 0.7 or coverage.min() < 0.5:
        return False
    vectors = segments[:, 1] - segments[:, 0]
    angles = np.round(np.angle(vectors, deg=True) % 180, 1) % 180
    tolerance = _MAX_THICKNESS * page_size.max()
    is_line = abs(vectors) > tolerance
    if is_line.any():
        segments, vectors, angles = segments[is_line], vectors[is_line], angles[is_line]
    values, counts = np.unique(angles, return_counts=True)
    if np.sort(counts)[-4:].sum() < 0.9 * len(angles):
        return False
    angle = values[counts.argmax()]
    offsets = (segments[angles == angle, 0] * np.exp(-1j * np.radians(angle))).imag
    gaps = np.diff(np.sort(offsets))
    gaps = gaps[gaps > tolerance]
    is_full_page = not is_estimate and coverage.max() > 0.98
    if len(gaps) + 1 < (_MIN_FULL_PAGE_LINE_COUNT if is_full_page else _MIN_LINE_COUNT):
        return False
    # A second spacing lies between staves, or where a bold line has a style of its own.
    typical_gap = np.sort(gaps)[len(gaps) // 2]
    return bool(np.mean(abs(gaps - typical_gap) <= 0.02 * typical_gap) >= 0.6)


def _spans_page(segments: ComplexPath, page_size: Points) -> bool:
    vectors = segments[:, 1] - segments[:, 0]
    is_horizontal = (vectors.imag == 0) & (abs(vectors) > 0.85 * page_size[0])
    is_vertical = (vectors.real == 0) & (abs(vectors) > 0.85 * page_size[1])
    return bool((is_horizontal | is_vertical).all())


def _is_behind_ink(ruling: list[Mark], ink: list[Mark], page: Points | None) -> bool:
    """Returns whether `ruling` belongs to the page, and not to a table that `ink` frames."""
    box = _compute_group_box(ruling)
    is_full_page = page is not None and bool(((box[1] - box[0]) / page).max() > 0.98)
    if not ink:
        return is_full_page and _get_luma(ruling[0]) >= _MIN_BLANK_PAGE_LUMA
    is_fainter = any(
        _get_luma(ruling[0]) > _get_luma(mark) + 0.05 or ruling[0].width < mark.width
        for mark in ink
    )
    ink_box = _compute_group_box(ink)
    overhang = np.maximum(ink_box[0] - box[0], box[1] - ink_box[1]) / (box[1] - box[0])
    return (is_fainter or is_full_page) and bool(overhang.max() > 0.02)
