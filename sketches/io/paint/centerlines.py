"""Recovers pen strokes from the filled outlines that brush tools and tracers export."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from strokewise.common.errors import InputError, MissingExtraError
from strokewise.common.extras import has_extra
from strokewise.sketches.io.paint.geometry import (
    close_path,
    compute_length,
    compute_signed_area,
    convert_to_complex,
    convert_to_points,
    resample_path,
)
from strokewise.sketches.io.paint.raster import Bitmap
from strokewise.sketches.sketch import Points, check_size

_Chain = list[complex]  # pixels, as x + yi

_MAX_FOLD_WIDTH_RATIO = 3  # of the outline's mean width; pressure varies a brush's width
_MIN_CONTINUATION_COSINE = 0.5  # a stroke that turns more at a junction ends there


def fold_outline(outline: Points, min_spacing: float, max_width: float) -> Points | None:
    """Returns the path of the brush that painted `outline`, or None if it has another shape.

    A brush's outline runs from the stroke's start along one side, and returns along the other.
    Pairing the two sides keeps the stroke's direction, even where it crosses itself.

    Args:
        outline: A polygon.
        min_spacing: The smallest distance between the points that are paired.
        max_width: An outline of a greater mean width surrounds a hole, and is not a brush's.
    """
    outline = close_path(outline)
    width = 2 * abs(compute_signed_area(outline)) / (compute_length([outline]) or 1)
    if width > max_width:
        return None
    spacing = max(width / 2, min_spacing)
    points = convert_to_complex(resample_path(outline, spacing)).tolist()
    max_distance = _MAX_FOLD_WIDTH_RATIO * width + spacing
    left, right, centers = 0, len(points) - 1, [points[0]]
    while right - left > 1:
        if abs(points[left + 1] - points[right]) <= abs(points[left] - points[right - 1]):
            left += 1
        else:
            right -= 1
        if abs(points[left] - points[right]) > max_distance:
            return None
        centers.append((points[left] + points[right]) / 2)
    # The centres wander around each round cap, so those within a width of an end are averaged.
    path = np.array(centers)
    start, end = (int((abs(side - side[0]) > width).argmax()) for side in (path, path[::-1]))
    if not (start and end) or start + end > len(path):
        return convert_to_points(path[[0, -1]])
    return convert_to_points([path[:start].mean(), *path[start:-end:4], path[-end:].mean()])


def trace_skeleton(ink: Bitmap, width: float) -> list[Points]:
    """Returns strokes, in pixels, along the lines of `ink`, whose typical width is `width`.

    A region that is much wider than a line gives its boundary. Strokes continue straight through
    junctions, and the longest comes first, as people tend to draw.
    """
    if not has_extra("imaging"):
        raise InputError(str(MissingExtraError("imaging", "tracing a filled outline")))
    from scipy.ndimage import minimum_filter
    from skimage.morphology import skeletonize

    ink = np.pad(ink, 1)
    skeleton = skeletonize(ink & ~minimum_filter(ink, int(2.5 * width) + 3))
    chains = _split_at_junctions(skeleton)
    degrees: dict[complex, int] = defaultdict(int)
    for chain in chains:
        degrees[chain[0]] += 1
        degrees[chain[-1]] += 1
    # Thinning leaves a short spur at each sharp corner, and splits a crossing into two junctions.
    max_artifact_length = 1.5 * width + 2
    junctions = {pixel: pixel for pixel in degrees}

    def find_junction(pixel: complex) -> complex:
        while junctions[pixel] != pixel:
            junctions[pixel] = pixel = junctions[junctions[pixel]]
        return pixel

    lines = []
    for chain in chains:
        if len(chain) > max_artifact_length or degrees[chain[0]] == degrees[chain[-1]] == 1:
            lines.append(chain)
        else:
            junctions[find_junction(chain[0])] = find_junction(chain[-1])
    check_size(0, len(lines) // 4)
    ends: dict[complex, list[tuple[int, int]]] = defaultdict(list)
    for index, chain in enumerate(lines):
        for side in (0, -1):
            ends[find_junction(chain[side])].append((index, side))
    strokes = _join_chains(lines, list(ends.values()), round(2 * width) + 4)
    strokes.sort(key=len, reverse=True)
    return [_smooth_chain(stroke) - 1 for stroke in strokes]


def _split_at_junctions(skeleton: Bitmap) -> list[_Chain]:
    """Returns the runs of pixels between line ends and junctions, and the closed loops."""
    rows, columns = np.nonzero(skeleton)
    pixels = dict.fromkeys((columns + 1j * rows).tolist())
    neighbors = {
        pixel: [pixel + step for step in (1, 1j, -1, -1j) if pixel + step in pixels]
        + [
            pixel + dx + dy
            for dx, dy in ((1, 1j), (-1, 1j), (-1, -1j), (1, -1j))
            if pixel + dx + dy in pixels and pixel + dx not in pixels and pixel + dy not in pixels
        ]
        for pixel in pixels
    }
    nodes = {pixel: None for pixel in pixels if len(neighbors[pixel]) != 2}
    chains = [[pixel] for pixel in nodes if not neighbors[pixel]]
    for start in (*nodes, *pixels):
        while neighbors[start]:
            chain = [start]
            while len(chain) == 1 or (chain[-1] not in nodes and chain[-1] != start):
                pixel = neighbors[chain[-1]].pop()
                neighbors[pixel].remove(chain[-1])
                chain.append(pixel)
            chains.append(chain)
    return chains


def _join_chains(
    chains: list[_Chain], junction_ends: Sequence[list[tuple[int, int]]], tangent_length: int
) -> list[_Chain]:
    """Joins the chains that meet. An end is a chain's index and a side, which is 0 or -1."""

    def compute_tangent(index: int, side: int) -> complex:
        pixels = chains[index][:tangent_length] if side == 0 else chains[index][-tangent_length:]
        vector = pixels[~side] - pixels[side]
        return vector / (abs(vector) or 1)

    partners: dict[tuple[int, int], tuple[int, int]] = {}
    for ends in junction_ends:
        tangents = [(end, compute_tangent(*end)) for end in ends[:12]]
        pairs = sorted(
            ((first_tangent * second_tangent.conjugate()).real, first, second)
            for index, (first, first_tangent) in enumerate(tangents)
            for second, second_tangent in tangents[:index]
        )
        for cosine, first, second in pairs:
            is_continuation = len(ends) == 2 or -cosine >= _MIN_CONTINUATION_COSINE
            if is_continuation and first not in partners and second not in partners:
                partners[first], partners[second] = second, first
    all_ends = [(index, side) for index in range(len(chains)) for side in (0, -1)]
    strokes, visited = [], set()
    for start in sorted(all_ends, key=partners.__contains__):  # open strokes, then loops
        stroke: _Chain = []
        end: tuple[int, int] | None = start
        while end and end[0] not in visited:
            index, side = end
            visited.add(index)
            stroke += chains[index][:: 1 if side == 0 else -1]
            end = partners.get((index, ~side))
        if stroke:
            strokes.append(stroke + stroke[:1] if end == start else stroke)
    return strokes


def _smooth_chain(chain: _Chain) -> Points:
    """Averages out the pixel steps, and keeps every third point."""
    inner = [sum(chain[index : index + 3]) / 3 for index in range(2, len(chain) - 2, 3)]
    return convert_to_points([chain[0], *inner, chain[-1]])
