"""Rejects a batch that `pack_sketches` cannot have produced, as its scores would be wrong."""

import numpy as np

from strokewise.common.arrays import FloatArray, IndexArray
from strokewise.common.errors import InputError
from strokewise.sketches.limits import MAX_NETWORK_POINTS
from strokewise.sketches.normalise import COARSER_TOLERANCES
from strokewise.sketches.simplify import CANVAS_SIZE

# Simplifying and rounding move a side of the bounding box by at most this many pixels.
MAX_MARGIN = COARSER_TOLERANCES[-1] + 1


def check_normalised(points: FloatArray, offsets: IndexArray) -> None:
    """Raises `InputError` unless the arrays are a `PackedBatch` of at least one sketch."""
    starts, lengths = offsets[:-1], offsets[1:] - offsets[:-1]
    if not (
        len(lengths)
        and offsets[0] == offsets.min() == 0
        and offsets[-1] == offsets.max() == len(points)
        and 1 <= lengths.min() <= lengths.max() <= MAX_NETWORK_POINTS
    ):
        raise InputError(
            f"offsets must go from 0 to the point count, {len(points):,}, "
            f"in steps of 1 to {MAX_NETWORK_POINTS:,}"
        )
    with np.errstate(invalid="ignore"):
        pixels = points.astype(np.uint8)
    if not (pixels == points).all():
        raise _make_error(f"coordinates must be integers from 0 to {CANVAS_SIZE:.0f}")
    minima, maxima = np.minimum.reduceat(pixels, starts), np.maximum.reduceat(pixels, starts)
    if maxima[:, 2].max() > 1 or pixels[starts, 2].any():
        raise _make_error("pen must be 0 at the first point of a stroke, and 1 elsewhere")
    margins = np.maximum(minima[:, 0], minima[:, 1])
    extents = np.maximum(maxima[:, 0], maxima[:, 1])  # 0 for a dot
    is_misfit = (margins > MAX_MARGIN) | ((extents > 0) & (extents < CANVAS_SIZE - MAX_MARGIN))
    for index in is_misfit.nonzero()[0]:
        if not _may_be_truncated(points[offsets[index] : offsets[index + 1]]):
            raise _make_error(
                f"sketch {index} must touch x = 0 and y = 0, and its longer side must be "
                f"{CANVAS_SIZE:.0f}"
            )


def _may_be_truncated(points: FloatArray) -> bool:
    """Whether the sketch may have lost its shortest strokes, and so part of its bounding box.

    Then it has over half of `MAX_NETWORK_POINTS`, or else a dropped stroke had. In that case each
    remaining stroke is longer than that one, which took at least a pixel per point.
    """
    half_limit, pen = MAX_NETWORK_POINTS // 2, points[:, 2]
    total_length = np.hypot(*np.diff(points[:, :2], axis=0).T) @ pen[1:]
    return bool(len(points) >= half_limit or total_length >= half_limit * np.sum(pen == 0))


def _make_error(reason: str) -> InputError:
    return InputError(
        f"the points are not normalised: {reason}. Send raw strokes to the `_classify` model"
    )
