"""`Sketch`, a drawing as a sequence of pen strokes."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from strokewise.common.errors import InputError, LimitError
from strokewise.sketches.limits import MAX_POINTS, MAX_STROKES

Points = NDArray[np.float64]  # [points, 2]


class Sketch:
    """Strokes of `(x, y)` points, at any position and scale, with y pointing down.

    Construction validates the sketch: it has at least one point, is finite and is within the
    limits. Empty strokes are dropped. Stroke `i` is `points[offsets[i]:offsets[i + 1]]`.

    Args:
        strokes: One sequence of `(x, y)` pairs per stroke.
        label: The drawing's true class, if known.
        id: An identifier, which results and errors repeat.
        source: The file and row that it was read from.
        recognized: Whether the Quick, Draw! game recognised it.
        split: The data set split that its file assigns it to.
        writer: Who drew it.
        groups: For each stroke, a name or number of the object that it belongs to, or None.

    Raises:
        InputError: `strokes` is empty, malformed, not finite or over a limit.
    """

    __slots__ = (
        "_groups",
        "_input_indices",
        "id",
        "label",
        "number",
        "offsets",
        "points",
        "recognized",
        "source",
        "split",
        "writer",
    )

    points: Points
    offsets: NDArray[np.int64]  # [strokes + 1]
    number: int | None  # its row's `number`, which `datasets export` takes from the store
    _groups: list[int] | None
    _input_indices: list[int] | None  # None if no empty stroke precedes another stroke

    def __init__(
        self,
        strokes: Iterable[ArrayLike],
        label: str | None = None,
        id: str | None = None,
        source: str | None = None,
        recognized: bool | None = None,
        split: str | None = None,
        writer: str | None = None,
        groups: Sequence[Hashable] | None = None,
    ) -> None:
        self._set_metadata(label, id, source, recognized, split, writer)
        try:
            arrays = [np.asarray(stroke, np.float64) for stroke in strokes]
        except (TypeError, ValueError, OverflowError):
            raise self._make_error(_INVALID_SHAPE_MESSAGE) from None
        input_indices = [index for index, array in enumerate(arrays) if array.size]
        if groups is not None:
            self._check_group_count(groups, len(arrays))
            groups = [groups[index] for index in input_indices]
        arrays = [arrays[index] for index in input_indices]
        if any(array.ndim != 2 or array.shape[1] != 2 for array in arrays):
            raise self._make_error(_INVALID_SHAPE_MESSAGE)
        points = np.concatenate(arrays) if arrays else np.empty((0, 2))
        self._set_arrays(points, [0, *accumulate(map(len, arrays))])
        if input_indices[-1] >= len(arrays):
            self._input_indices = input_indices
        self.groups = groups

    @classmethod
    def from_arrays(
        cls,
        points: ArrayLike,
        offsets: ArrayLike,
        label: str | None = None,
        id: str | None = None,
        source: str | None = None,
        recognized: bool | None = None,
        split: str | None = None,
        writer: str | None = None,
    ) -> Self:
        """Creates a sketch from packed arrays. Other arguments and errors are as in `Sketch`.

        Args:
            points: The concatenated points of all strokes, shaped [points, 2].
            offsets: The start index of each stroke, followed by the point count.
        """
        sketch = cls.__new__(cls)
        sketch._set_metadata(label, id, source, recognized, split, writer)
        sketch._set_arrays(points, offsets)
        return sketch

    @property
    def strokes(self) -> list[Points]:
        """One view of `points` per stroke."""
        return [self.points[start:end] for start, end in pairwise(self.offsets.tolist())]

    @property
    def input_indices(self) -> Sequence[int]:
        """Each stroke's index in the input, which also counts the dropped empty strokes."""
        return self._input_indices or range(len(self.offsets) - 1)

    @property
    def groups(self) -> list[int] | None:
        """Each stroke's stated object, numbered from 0, or -1; or None if no object is stated.

        It can be set to any names or numbers. None and -1 leave a stroke to `classify_board`.
        """
        return self._groups

    @groups.setter
    def groups(self, names: Sequence[Hashable] | None) -> None:
        numbers: dict[Hashable, int] = {None: -1, -1: -1}
        if names is not None:
            self._check_group_count(names, len(self.offsets) - 1)
            groups = [numbers.setdefault(name, len(numbers) - 2) for name in names]
        self._groups = groups if len(numbers) > 2 else None

    def __repr__(self) -> str:
        size = f"{len(self.offsets) - 1} strokes, {len(self.points)} points"
        return f"<Sketch of {size}, label={self.label!r}, source={self.source!r}>"

    def _set_metadata(
        self,
        label: str | None,
        id: str | None,
        source: str | None,
        recognized: bool | None,
        split: str | None,
        writer: str | None,
    ) -> None:
        self._groups = self.number = None
        self.label = label
        self.id = id
        self.source = source
        self.recognized = recognized
        self.split = split
        self.writer = writer

    def _set_arrays(self, points: ArrayLike, offsets: ArrayLike) -> None:
        try:
            self.points = np.ascontiguousarray(points, np.float64)
            self.offsets = np.ascontiguousarray(offsets, np.int64)
        except (TypeError, ValueError, OverflowError):
            raise self._make_error(_INVALID_SHAPE_MESSAGE) from None
        if self.points.size == 0:
            raise self._make_error("the drawing has no points")
        if self.points.ndim != 2 or self.points.shape[1] != 2 or self.offsets.ndim != 1:
            raise self._make_error(_INVALID_SHAPE_MESSAGE)
        check_size(len(self.points), len(self.offsets) - 1, self.source, self.id)
        # For a sketch's few strokes, list operations are faster than NumPy's.
        starts = self.offsets.tolist()
        if starts[:1] != [0] or starts[-1] != len(self.points) or starts != sorted(starts):
            raise self._make_error("the stroke lengths do not add up to the number of points")
        self._input_indices = None
        if len(set(starts)) < len(starts):
            self._input_indices = np.flatnonzero(np.diff(self.offsets)).tolist()
            self.offsets = np.unique(self.offsets)
        if np.count_nonzero(np.isfinite(self.points)) < self.points.size:
            raise self._make_error("a coordinate is NaN or infinite")

    def _check_group_count(self, groups: Sequence[Hashable], stroke_count: int) -> None:
        if len(groups) != stroke_count:
            raise self._make_error(
                f"groups has {len(groups):,} items, and needs one for each of the "
                f"{stroke_count:,} strokes"
            )

    def _make_error(self, reason: str) -> InputError:
        return InputError(reason, source=self.source, id=self.id)


_INVALID_SHAPE_MESSAGE = "a drawing must be a list of strokes, each a list of (x, y) numbers"


def check_size(
    point_count: int, stroke_count: int, source: str | None = None, id: str | None = None
) -> None:
    """Raises `LimitError` if a count exceeds its limit. Readers also call it on partial counts."""
    if point_count > MAX_POINTS:
        raise LimitError(
            f"the drawing is over the limit of {MAX_POINTS:,} points", source=source, id=id
        )
    if stroke_count > MAX_STROKES:
        raise LimitError(
            f"the drawing is over the limit of {MAX_STROKES:,} strokes", source=source, id=id
        )
