"""sketch-rnn's offsets: a stroke-3 row is `(dx, dy, pen_up)`, and stroke-5 has a one-hot state."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from strokewise.common.errors import InputError
from strokewise.sketches.sketch import Points, check_size

ROW_WIDTHS = (3, 5)
NOT_PEN_ROWS_MESSAGE = (
    "not sketch-rnn strokes: expected rows of (dx, dy, pen) or (dx, dy, p1, p2, p3), "
    "with pen states 0 or 1"
)


def convert_pen_rows(rows: NDArray[Any]) -> tuple[Points, list[int]]:
    """Returns the points and stroke offsets of stroke-3 or stroke-5 `rows`, without the padding."""
    if rows.size == 0:
        return np.empty((0, 2)), [0]
    if rows.ndim != 2 or rows.shape[1] not in ROW_WIDTHS or not has_pen_states(rows):
        raise InputError(NOT_PEN_ROWS_MESSAGE)
    if rows.shape[1] == 5:
        # The first row with p3 ends the drawing. Some writers give it the last offset.
        for end in np.flatnonzero(rows[:, 4])[:1].tolist():
            rows = rows[: end + bool(rows[end, :2].any())]
    elif len(rows) > 1 and not rows[-1].any():
        for last in np.flatnonzero(rows.any(axis=1))[-1:].tolist():
            rows = rows[: last + 1] if rows[last, 2] else rows
    check_size(len(rows), 0)
    (pen_up_indices,) = rows[:-1, 2 if rows.shape[1] == 3 else 3].nonzero()
    with np.errstate(all="ignore"):  # an overflow is reported as an infinite coordinate
        points = rows[:, :2].cumsum(axis=0, dtype=np.float64)
    return points, [0, *(pen_up_indices + 1).tolist(), len(rows)]


def has_pen_states(rows: NDArray[Any]) -> bool:
    """Returns whether the columns after x and y are 0 or 1, with at most one 1 in a row."""
    states = rows[:, 2:]
    if np.count_nonzero(states) != np.count_nonzero(states == 1):
        return False
    return states.shape[1] == 1 or bool(states.sum(axis=1).max() <= 1)


def check_are_offsets(rows: NDArray[Any]) -> None:
    """Raises `InputError` if `rows`, from a file that does not say, may be positions.

    A pen that never moves left or up draws nothing recognisable, so offsets include a negative one.
    """
    if rows.ndim == 2 and rows.shape[1] in ROW_WIDTHS and len(rows) > 2 and rows[:, :2].min() >= 0:
        raise InputError(
            "these rows of (x, y, pen) could be positions or sketch-rnn's offsets, and 1 could "
            "lift or lower the pen: write a list of strokes, each a list of [x, y]"
        )
