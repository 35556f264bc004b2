"""Converts parsed JSON values into sketches: data sets' rows, canvases and bare strokes."""

import json
import struct
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, Required, TypedDict

import msgspec
import numpy as np
import orjson
from numpy.typing import NDArray

from strokewise.common.errors import InputError
from strokewise.sketches.io.formats.canvases.detection import detect_canvas, read_canvas
from strokewise.sketches.io.formats.items import parse_text_field
from strokewise.sketches.io.formats.pen_rows import (
    ROW_WIDTHS,
    check_are_offsets,
    convert_pen_rows,
    has_pen_states,
)
from strokewise.sketches.limits import MEGABYTE
from strokewise.sketches.sketch import Points, Sketch, check_size

SketchArrays = tuple[Points, list[int]]  # points, stroke offsets

_NOT_A_DRAWING_MESSAGE = (
    'not a drawing: expected {"drawing": [[[x, ...], [y, ...]], ...]}, a list of strokes, '
    "or the JSON of a supported canvas library"
)
_NOT_COLUMNS_MESSAGE = 'each stroke of "drawing" must be [[x, ...], [y, ...]]'
_AMBIGUOUS_LAYOUT_MESSAGE = (
    "these strokes could be [[x, ...], [y, ...]] or [[x, y], ...]: "
    'write {"drawing": strokes} for the first, or points as {"x": x, "y": y}'
)
_POINT_KEYS = {"x", "y", "t", "time", "pressure"}


class _RawRow(TypedDict, total=False):
    """A raw row's schema. It lets the parser skip the timestamps, a third of the numbers."""

    drawing: Required[list[tuple[list[float], list[float], msgspec.Raw]]]
    word: Any
    label: Any
    key_id: Any
    id: Any
    recognized: Any
    writer: Any
    number: Any
    stroke_groups: Any


_parse_raw_row = msgspec.json.Decoder(_RawRow).decode


def check_bracket_count(text: str) -> None:
    """Raises `LimitError`, before a slow parse, if `text` has too many lists for a drawing."""
    if len(text) > MEGABYTE:
        check_size((text.count("[") + text.count("{")) // 4, 0)


def parse_json(text: str) -> Any:
    """Parses one row with the fastest parser that accepts it.

    Raises:
        InputError: `text` is not valid JSON, or is over a limit.
    """
    check_bracket_count(text)
    # A schema mismatch costs a second parse, which is too slow for a very large row.
    for parse in (_parse_raw_row, orjson.loads) if len(text) < MEGABYTE else (orjson.loads,):
        try:
            return parse(text)
        except (msgspec.DecodeError, ValueError, RecursionError):
            pass
    # Python's `json` writes NaN, and also parses it, so the error can name the real cause.
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"not valid JSON: {error.msg}: column {error.colno}") from None
    except (ValueError, RecursionError):
        raise InputError(_NOT_A_DRAWING_MESSAGE) from None


def is_row(value: object) -> bool:
    """Returns whether `value` is a JSON object with a `drawing` or `strokes` key."""
    return isinstance(value, dict) and ("drawing" in value or "strokes" in value)


def parse_sketches(value: Any, source: str) -> Iterable[Sketch | InputError]:
    """Converts a parsed JSON `value` in any supported layout. Errors are returned, not raised."""
    if isinstance(value, dict) and "drawing" in value:
        return (try_parse_sketch(value, source),)
    content = value.get("strokes", value) if isinstance(value, dict) else value
    if canvas := detect_canvas(content):
        metadata = _get_metadata(value) if isinstance(value, dict) else {}
        row = {name: field for name, field in metadata.items() if field is not None}
        return read_canvas(canvas, content, source, row)
    if _is_list_of_pen_rows(value):
        return (try_parse_sketch(rows, f"{source}:{n}") for n, rows in enumerate(value, 1))
    return (try_parse_sketch(value, source),)


def try_parse_sketch(value: Any, source: str) -> Sketch | InputError:
    """Converts a row, or the bare strokes of one drawing. An error is returned, not raised."""
    id = label = recognized = writer = number = None
    try:
        if isinstance(value, dict):
            metadata = _get_metadata(value)
            id, label = parse_text_field(metadata["id"]), parse_text_field(metadata["label"])
            writer = parse_text_field(metadata["writer"])
            if isinstance(value.get("recognized"), bool):
                recognized = value["recognized"]
            if type(value.get("number")) is int and 0 < value["number"] < 2**63:
                number = value["number"]
        sketch = Sketch.from_arrays(
            *_parse_arrays(value), label, id, source, recognized, writer=writer
        )
        sketch.number = number
        if isinstance(value, dict) and (groups := value.get("stroke_groups")) is not None:
            if type(groups) is not list or any(isinstance(item, list | dict) for item in groups):
                raise InputError('"stroke_groups" must list a number, name or null for each stroke')
            sketch.groups = groups
        return sketch
    except InputError as error:
        error.source, error.id = source, id
        return error
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError):
        return InputError(_NOT_A_DRAWING_MESSAGE, source=source, id=id)


def _get_metadata(row: dict[str, Any]) -> dict[str, Any]:
    writer = row.get("writer")
    return {
        "id": row.get("key_id", row.get("id")),
        "label": row.get("word", row.get("label")),
        "writer": json.dumps(writer) if isinstance(writer, dict | list) else writer,
    }


def _parse_arrays(value: Any) -> SketchArrays:
    if not isinstance(value, dict):
        return _parse_bare_strokes(value)
    if "drawing" not in value:
        return _parse_bare_strokes(value["strokes"])
    strokes = value["drawing"]
    if isinstance(strokes, str):  # a CSV cell holds the drawing as JSON text
        strokes = parse_json(strokes)
    # Hugging Face's data sets store columns of strokes, strokes of named columns, or stroke-3.
    if isinstance(strokes, dict) and {"x", "y"} <= strokes.keys():
        strokes = list(zip(strokes["x"], strokes["y"], strict=True))
    elif isinstance(strokes, list) and strokes:
        if isinstance(strokes[0], dict):
            strokes = [[stroke["x"], stroke["y"]] for stroke in strokes]
        elif (rows := _convert_to_pen_rows(strokes)) is not None:
            check_are_offsets(rows)
            return convert_pen_rows(rows)
    return _parse_column_strokes(strokes)


def _convert_to_pen_rows(rows: Any) -> NDArray[np.float64] | None:
    """Returns `rows` as an array if each is two numbers followed by a pen state."""
    first = rows[0] if type(rows) is list and rows else None
    if type(first) is not list or len(first) not in ROW_WIDTHS or first[-1] not in (0, 1):
        return None
    try:
        array = np.array(rows)
    except ValueError:
        return None
    is_valid = array.ndim == 2 and array.dtype.kind in "iuf" and has_pen_states(array)
    return array.astype(np.float64) if is_valid else None


def _lifts_pen(rows: NDArray[np.float64] | None, is_alone: bool) -> bool:
    """Returns whether `rows` are a drawing with pen states, and not a stroke with pressures.

    A pressure may be 0 or 1 throughout, or differ at the stroke's first or last point.
    """
    if rows is None or len(rows) < 4:
        return False
    if rows.shape[1] == 5:
        return bool(rows[:, 2:].any())
    states = rows[1:-1, 2]
    is_one_stroke = is_alone and not states.any() and rows[-1, 2] == 1 and rows[:, :2].min() < 0
    return bool(states.min() < states.max() or is_one_stroke)


def _is_list_of_pen_rows(value: Any) -> bool:
    if not isinstance(value, list) or len(value) < 2:
        return False
    lifts_pen = False
    for rows in map(_convert_to_pen_rows, value):
        if rows is None or rows[:, :2].min() >= 0:
            return False
        lifts_pen = lifts_pen or _lifts_pen(rows, is_alone=False)
    return lifts_pen


def _parse_column_strokes(strokes: Any) -> SketchArrays:
    """Parses strokes as `[[x, ...], [y, ...]]`, with optional timestamps. This is the hot path."""
    if not isinstance(strokes, list):
        raise InputError(_NOT_COLUMNS_MESSAGE)
    check_size(0, len(strokes))
    xs: list[float] = []
    ys: list[float] = []
    offsets = [0]
    for stroke in strokes:
        if stroke == []:
            continue
        if not (
            isinstance(stroke, (list, tuple))
            and 2 <= len(stroke) <= 3
            and type(stroke[0]) is list
            and type(stroke[1]) is list
        ):
            raise InputError(_NOT_COLUMNS_MESSAGE)
        xs += stroke[0]
        ys += stroke[1]
        if len(xs) != len(ys):
            raise InputError(
                f"stroke {len(offsets)} has x and y of unequal length "
                f"({len(stroke[0])} and {len(stroke[1])})"
            )
        offsets.append(len(xs))
    check_size(len(xs), 0)
    coordinates = xs + ys
    coordinates[0::2], coordinates[1::2] = xs, ys
    try:  # several times as fast as np.array, and it rejects strings and null
        packed = bytearray(struct.Struct(f"{len(coordinates)}d").pack(*coordinates))
    except (struct.error, OverflowError):
        raise InputError("a coordinate is not a number") from None
    return np.ndarray((len(xs), 2), np.float64, packed), offsets


def _parse_bare_strokes(strokes: Any) -> SketchArrays:
    if not isinstance(strokes, list):
        raise InputError(_NOT_A_DRAWING_MESSAGE)
    strokes = [stroke for stroke in strokes if stroke != []]
    if not strokes:
        return _parse_column_strokes([])
    rows = _convert_to_pen_rows(strokes) if len(strokes) > 2 else None
    if rows is None and len(strokes) == 1:
        rows = _convert_to_pen_rows(strokes[0])
        rows = rows if _lifts_pen(rows, is_alone=True) else None
    if rows is not None:
        check_are_offsets(rows)
        return convert_pen_rows(rows)
    if _is_one_stroke(strokes):
        strokes = [strokes]
    check_size(0, len(strokes))
    if isinstance(strokes[0], dict):  # {"x": [...], "y": [...]}
        return _parse_column_strokes([[stroke["x"], stroke["y"]] for stroke in strokes])
    if isinstance(strokes[0][0], dict):
        return _parse_column_strokes([_extract_columns(stroke, "x", "y") for stroke in strokes])
    return _parse_column_strokes(_convert_to_columns(strokes))


def _is_one_stroke(items: list[Any]) -> bool:
    """Returns whether `items` are one stroke's points. An extra field could be a pen state."""
    first = items[0]
    if isinstance(first, dict):
        return not isinstance(first.get("x"), list) and first.keys() <= _POINT_KEYS
    return isinstance(first[0], int | float) and 2 in (len(first), len(items))


def _convert_to_columns(strokes: list[Any]) -> list[Any]:
    """Detects, for the whole drawing, whether strokes are lists of columns or of points."""
    heights = {len(stroke) for stroke in strokes}
    widths = {len(row) for stroke in strokes for row in stroke}
    if heights == {2} and widths == {3} and _has_third_channel(strokes):
        return [_extract_columns(stroke, 0, 1) for stroke in strokes]
    for size in (2, 3):  # prefer the layout without a third value (a timestamp or a pressure)
        if widths == {size}:
            transposed = [_extract_columns(stroke, 0, 1) for stroke in strokes]
            if heights == {size} and transposed != [stroke[:2] for stroke in strokes]:
                raise InputError(_AMBIGUOUS_LAYOUT_MESSAGE)
            return transposed
        if heights == {size}:
            return strokes
    if heights == {2, 3}:
        return strokes
    raise InputError("every stroke must be [[x, ...], [y, ...]], or every stroke [[x, y], ...]")


def _has_third_channel(strokes: list[Any]) -> bool:
    """Returns whether 2×3 strokes are two points with a pressure or a time, and not two columns."""
    values = [row[2] for stroke in strokes for row in stroke]
    largest = max(abs(number) for stroke in strokes for row in stroke for number in row[:2])
    is_pressure = min(values) >= 0 and 0 < max(values) <= 1 and (largest > 2 or len({*values}) == 1)
    is_time = all(earlier < later for earlier, later in pairwise(values)) and (
        len(strokes) > 3 or values[0] > 100 * largest
    )
    if is_pressure or is_time:
        return True
    if not any(values):  # every stroke ends at the origin, or no point has pressure
        raise InputError(_AMBIGUOUS_LAYOUT_MESSAGE)
    return False


def _extract_columns(points: Any, x_key: str | int, y_key: str | int) -> list[list[Any]]:
    return [[point[x_key] for point in points], [point[y_key] for point in points]]
