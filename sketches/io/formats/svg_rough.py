"""Undoes the hand-drawn style of Rough.js, with which Excalidraw exports its shapes.

It draws every edge twice, as two cubic curves that differ slightly. It draws a fill as a path of
such lines, the hatching, just before the shape's outline.
"""

from itertools import pairwise

import numpy as np

from strokewise.sketches.io.paint.geometry import compute_box, compute_extent
from strokewise.sketches.io.paint.marks import Mark
from strokewise.sketches.sketch import Points

_MAX_JITTER_FRACTION = 0.1  # of the edges' lengths
_MAX_JITTER_WIDTHS = 6  # in line widths


def simplify_rough_marks(marks: list[Mark], curved_marks: set[Mark]) -> list[Mark]:
    """Returns `marks` with each doubled edge drawn once, and without hatching.

    Args:
        marks: The document's marks, including the invisible ones.
        curved_marks: Those whose segments are all cubic curves.
    """
    doubled_marks = {mark for mark in curved_marks if mark.stroke and _is_doubled(mark)}
    hatching = set()
    for mark, outline in pairwise(marks):
        if mark in doubled_marks and _is_hatching(mark, outline):
            hatching.add(mark)
            if not outline.stroke and not outline.fill:
                outline.fill, outline.is_opaque = mark.stroke, False
                doubled_marks.add(outline)
    for mark in doubled_marks - hatching:
        mark.paths = _chain_edges(mark.paths[::2], _MAX_JITTER_WIDTHS * mark.width)
    return [mark for mark in marks if mark not in hatching]


def _is_doubled(mark: Mark) -> bool:
    if len(mark.paths) % 2:
        return False
    boxes = np.array([compute_box([path]) for path in mark.paths])
    jitters = abs(boxes[::2] - boxes[1::2]).max(axis=(1, 2))
    extents = (boxes[::2, 1] - boxes[::2, 0]).max(axis=1)
    return bool(
        jitters.sum() < _MAX_JITTER_FRACTION * extents.sum()
        and np.median(jitters) <= _MAX_JITTER_WIDTHS * mark.width
    )


def _is_hatching(mark: Mark, outline: Mark) -> bool:
    """Returns whether `mark` is lines side by side, in one direction, that fill `outline`."""
    lines = mark.paths[::2]
    starts, ends = (np.array([complex(*line[index]) for line in lines]) for index in (0, -1))
    vectors = ends - starts
    products = vectors[1:] * vectors[:-1].conj()
    # The edges of an outline turn, or continue from where the previous edge ended.
    is_beside = (products.real > 0.9 * abs(products)) & (
        abs(starts[1:] - ends[:-1]) > abs(vectors[:-1]) / 2
    )
    box_distance = abs(compute_box(mark.paths) - compute_box(outline.paths)).max()
    return bool(
        abs(products)[is_beside].sum() > 0.7 * abs(products).sum()
        and (mark.stroke, mark.width) != (outline.stroke, outline.width)
        and box_distance < 0.3 * compute_extent(outline.paths)
    )


def _chain_edges(edges: list[Points], max_gap: float) -> list[Points]:
    chains = [[edges[0]]]
    for previous, edge in pairwise(edges):
        if np.hypot(*(edge[0] - previous[-1])) <= min(max_gap, compute_extent([edge]) / 2):
            chains[-1].append(edge[1:])
        else:
            chains.append([edge])
    return [np.concatenate(chain) for chain in chains]
