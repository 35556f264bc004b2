"""W3C InkML. Each labelled group of traces is a drawing, or else the whole document is."""

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from strokewise.common.errors import InputError
from strokewise.sketches.io.formats.items import Item
from strokewise.sketches.io.formats.text import make_row_size_error
from strokewise.sketches.io.formats.xml_tree import check_tree_size
from strokewise.sketches.limits import MAX_ROW_BYTES
from strokewise.sketches.sketch import Points, check_size

_XML_ID = "{http://www.w3.org/XML/1998/namespace}id"
_LABEL_TYPES = ("truth", "label")
_GROUP_TAGS = ("traceGroup", "traceView")
# An optional order (! explicit, ' first difference, " second difference), and a value.
_VALUE = re.compile(
    r"""\s*+([!'"]?)\s*+(-?)\s*+(#[0-9A-Fa-f]++|\+?(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?\d++)?|[TF*?])"""
)


class _Axis(NamedTuple):
    channel_index: int
    sign: int


_Axes = tuple[_Axis, _Axis]
_DEFAULT_AXES = _Axis(0, 1), _Axis(1, 1)


class _Span(NamedTuple):
    """A trace, and the range of its points that a view selects."""

    trace: Element
    start: int | None = None
    end: int | None = None


def list_items(root: Element) -> list[Item]:
    """Returns an item per innermost labelled group, and one for the traces that are in none."""
    document = _Document(root)
    writer = _find_annotation(root, ("writer",))
    items, grouped_traces = [], set()
    for group, label in _find_labeled_groups(root):
        if spans := document.list_spans(group):
            grouped_traces |= {span.trace for span in spans}
            id = group.get(_XML_ID, group.get("id"))
            items.append(Item(partial(document.read_spans, spans), label, id, writer))
    spans = list(dict.fromkeys(document.list_spans(root)))
    if spans := [span for span in spans if span.trace not in grouped_traces]:
        truth = None if items else _find_annotation(root, _LABEL_TYPES)
        items.append(Item(partial(document.read_spans, spans), truth, None, writer))
    return items


def _find_annotation(element: Element, types: tuple[str, ...]) -> str | None:
    annotations = element.iterfind("annotation")
    return next((child.text for child in annotations if child.get("type") in types), None)


def _find_labeled_groups(parent: Element) -> Iterator[tuple[Element, str]]:
    for group in parent:
        if group.tag in _GROUP_TAGS:
            inner_groups = list(_find_labeled_groups(group))
            label = _find_annotation(group, _LABEL_TYPES)
            yield from inner_groups or ([(group, label)] if label else [])


class _Document:
    """Resolves a document's references. Each use of an element counts towards the limits."""

    def __init__(self, root: Element) -> None:
        self._elements_by_id = {e.get(_XML_ID, e.get("id")): e for e in root.iter()}
        self._visit_count = self._character_count = 0
        self._context_axes: dict[Element, _Axes | None] = {}
        self._trace_axes: dict[Element, _Axes] = {}
        # Many files define their only format without referring to it.
        formats = list(root.iter("traceFormat"))
        self._assign_axes(root, _parse_axes(formats[0]) if len(formats) == 1 else _DEFAULT_AXES)

    def list_spans(self, element: Element, depth: int = 1) -> list[_Span]:
        """Returns the traces that `element` contains or refers to, without the pen-up traces."""
        self._visit_count += 1
        check_tree_size(depth, self._visit_count // 2)  # a group is also visited from the root
        if element.tag == "trace":
            self._character_count += len(element.text or "")
            if self._character_count > 4 * MAX_ROW_BYTES:
                raise make_row_size_error()
            return [] if element.get("type") == "penUp" else [_Span(element)]
        if (reference := element.get("traceDataRef")) is None:
            children = (child for child in element if child.tag in ("trace", *_GROUP_TAGS))
            return [span for child in children for span in self.list_spans(child, depth + 1)]
        target = self._resolve_reference(reference)
        if target is None:
            raise InputError(f"the InkML refers to {reference[:40]!r}, which is not in this file")
        spans = self.list_spans(target, depth + 1)
        if not {"from", "to"} & element.attrib.keys():
            return spans
        if target.tag != "trace":
            raise InputError("the InkML selects a range of a group: export the traces themselves")
        start, end = int(element.get("from", "1")) - 1, int(element.get("to", "0")) or None
        return [_Span(target, start, end) for _ in spans]

    def read_spans(self, spans: list[_Span]) -> list[Points]:
        """Returns a stroke per span. A trace that continues the previous one extends its stroke."""
        check_size(sum((span.trace.text or "").count(",") for span in spans), 0)
        strokes: list[list[Points]] = []
        for trace, start, end in spans:
            points = _parse_trace(trace.text or "", self._trace_axes[trace])[start:end]
            if strokes and trace.get("continuation") in ("middle", "end"):
                strokes[-1].append(points)
            else:
                strokes.append([points])
        return [np.concatenate(pieces) for pieces in strokes]

    def _resolve_reference(self, reference: str) -> Element | None:
        return self._elements_by_id.get(reference.removeprefix("#"))

    def _assign_axes(self, parent: Element, axes: _Axes) -> None:
        for element in parent:
            if element.tag in ("context", "traceFormat") and parent.tag != "definitions":
                axes = self._find_axes(element) or axes  # applies to the traces that follow
            else:
                context = self._resolve_reference(element.get("contextRef", ""))
                self._trace_axes[element] = self._find_axes(context) or axes
                self._assign_axes(element, self._trace_axes[element])

    def _find_axes(self, context: Element | None, depth: int = 1) -> _Axes | None:
        """Returns the axes of the format that `context` contains, refers to or inherits."""
        if context is None:
            return None
        if context not in self._context_axes:
            check_tree_size(depth, 0)
            axes = next(map(_parse_axes, context.iter("traceFormat")), None)
            for name in ("traceFormatRef", "inkSourceRef", "contextRef"):
                target = self._resolve_reference(context.get(name, ""))
                axes = axes or self._find_axes(target, depth + 1)
            self._context_axes[context] = axes
        return self._context_axes[context]


def _parse_axes(trace_format: Element) -> _Axes:
    axes = {
        channel.get("name", "").upper(): _Axis(
            index, -1 if channel.get("orientation") == "-ve" else 1
        )
        for index, channel in enumerate(trace_format.iterfind("channel"))
    }
    if not {"X", "Y"} <= axes.keys():
        raise InputError("the InkML's traceFormat has no channels named X and Y")
    return axes["X"], axes["Y"]


def _parse_trace(text: str, axes: _Axes) -> Points:
    channel_count = max(axis.channel_index for axis in axes) + 1
    rows = []
    for point in filter(str.strip, text.split(",")):
        row: list[tuple[str, ...]] = []
        position = 0
        while len(row) < channel_count and (match := _VALUE.match(point, position)):
            row.append(match.groups())
            position = match.end()
        if len(row) < channel_count:
            raise InputError(
                f"an InkML point lacks X or Y, or is not numbers: {point.strip()[:40]!r}"
            )
        rows.append(row)
    columns = [_decode_channel([row[axis.channel_index] for row in rows]) for axis in axes]
    points: Points = np.array(columns, np.float64).T * [axis.sign for axis in axes]
    return points


def _decode_channel(tokens: list[tuple[str, ...]]) -> list[float]:
    """Integrates the differences. An order persists, and `*` repeats the last quantity of it."""
    values, order = [], "!"
    value = velocity = acceleration = 0.0
    for prefix, sign, text in tokens:
        order = prefix or order
        if text == "*":
            number = {"!": value, "'": velocity, '"': acceleration}[order]
        else:
            number = float(int(sign + text[1:], 16) if text[0] == "#" else sign + text)
        step = {"!": number - value, "'": number, '"': velocity + number}[order]
        value = number if order == "!" else value + step
        velocity, acceleration = step, step - velocity
        values.append(value)
    return values
