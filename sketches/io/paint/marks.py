"""`Mark`, one painted shape of any format, and its colours."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from strokewise.sketches.limits import MAX_MARK_POINTS, MAX_MARK_STROKES
from strokewise.sketches.sketch import Points, check_size

Color = tuple[int, int, int]

BLACK: Color = (0, 0, 0)
WHITE: Color = (255, 255, 255)
UNKNOWN_COLOR: Color = (128, 129, 127)  # of a gradient or a pattern
MIN_OPAQUE_ALPHA = 0.9


@dataclass(frozen=True, slots=True, eq=False)
class Mask:
    """A mask or a clip path. In order, each mark hides its area if it is an eraser, or shows it."""

    marks: "list[Mark]"
    is_initially_visible: bool


@dataclass(slots=True, eq=False)
class Mark:
    """Polylines that are painted together, in the page's coordinates.

    Attributes:
        paths: At least one polyline, each of at least one point.
        stroke: The line's colour, or None if the mark has no line.
        width: The line's width.
        fill: The interior's colour, or None.
        is_even_odd: Whether the fill rule is even-odd, and not nonzero.
        is_opaque: Whether the mark hides what is beneath it.
        is_eraser: Whether it removes earlier paint, whatever its colours.
        layer: If set, an eraser removes only the marks of the same layer.
        masks: The mark shows only where all of them are visible.
        group: Identifies the outermost group that the file puts the mark in, or is None.
        containers: Identifies the elements around the mark, outermost first, in a format where
            they may be either groups or mere wrappers.
    """

    paths: list[Points]
    stroke: Color | None = BLACK
    width: float = 1.0
    fill: Color | None = None
    is_even_odd: bool = False
    is_opaque: bool = True
    is_eraser: bool = False
    layer: int | None = None
    masks: tuple[Mask, ...] = ()
    group: Hashable = None
    containers: tuple[int, ...] = ()


class GroupedStrokes(list[Points]):
    """Strokes, given each with its mark. `groups` identifies each one's group, or has None.

    That is its mark's `group`, or else the outermost of its `containers` that holds several of
    the marks, but not all. Exporters wrap each shape, and the whole drawing.
    """

    def __init__(self, strokes: list[tuple[Mark, Points]]) -> None:
        super().__init__(path for _, path in strokes)
        marks = {mark for mark, _ in strokes}
        mark_counts = Counter(container for mark in marks for container in mark.containers)
        groups = {container for container, count in mark_counts.items() if 1 < count < len(marks)}
        self.groups = [
            next(filter(groups.__contains__, mark.containers), mark.group) for mark, _ in strokes
        ]


def parse_color(paint: object) -> Color | None:
    """Returns the colour of a CSS `paint`, or None if it is absent or fully transparent."""
    return parse_paint(paint)[0]


def parse_paint(paint: object) -> tuple[Color | None, float]:
    """Returns the colour and alpha of `paint`. A gradient or a pattern counts as translucent."""
    if not paint:
        return None, 1.0
    return _parse_css_paint(paint) if isinstance(paint, str) else (UNKNOWN_COLOR, 0.5)


@lru_cache(maxsize=256)
def _parse_css_paint(paint: str) -> tuple[Color | None, float]:
    paint = paint.strip().lower()
    if paint == "black":  # the default pen, for which svgelements is not imported
        return BLACK, 1.0
    if paint.startswith("url("):
        return UNKNOWN_COLOR, 0.5
    import svgelements

    color = svgelements.Color(paint)
    if color.value is None or color.alpha == 0:
        return None, 1.0
    return (color.red, color.green, color.blue), color.alpha / 255


def compute_luma(color: Color) -> float:
    """Returns the brightness of `color`, from 0 to 1."""
    return (0.299 * color[0] + 0.587 * color[1] + 0.114 * color[2]) / 255


def limit_marks(marks: Iterable[Mark]) -> Iterator[Mark]:
    """Yields the marks that have points. Raises `LimitError` as soon as they exceed the limits."""
    point_count = path_count = 0
    for mark in marks:
        mark.paths = [path for path in mark.paths if len(path)]
        point_count += sum(map(len, mark.paths))
        path_count += len(mark.paths)
        check_mark_size(point_count, path_count)
        if mark.paths:
            yield mark


def check_mark_size(point_count: int, path_count: int) -> None:
    """Like `check_size`, with room for the ruling, erasers and outlines that are not strokes."""
    if point_count > MAX_MARK_POINTS:
        check_size(point_count, 0)
    if path_count > MAX_MARK_STROKES:
        check_size(0, path_count)
