"""Recognises a canvas library's JSON by its keys."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any, NamedTuple

from strokewise.common.errors import InputError
from strokewise.sketches.io.formats.items import Item, build_sketches
from strokewise.sketches.sketch import Sketch


class Canvas(NamedTuple):
    """A format's name, its module in this package, and whether it is a library of drawings."""

    name: str
    module_name: str
    is_library: bool = False


_EXCALIDRAW_LIBRARY = Canvas("Excalidraw library", "excalidraw", is_library=True)
_TLDRAW = Canvas("tldraw", "tldraw")
# The first of these keys that an object has selects its format.
_CANVASES_BY_KEY = {
    "elements": Canvas("Excalidraw", "excalidraw"),
    "libraryItems": _EXCALIDRAW_LIBRARY,
    "library": _EXCALIDRAW_LIBRARY,
    "objects": Canvas("Fabric.js", "fabric"),
    "className": Canvas("Konva", "konva"),
    "lines": Canvas("react-canvas-draw", "point_groups"),
    "records": _TLDRAW,
    "store": _TLDRAW,
    "document": _TLDRAW,
}
# The same for the first object of a list of strokes.
_CANVASES_BY_STROKE_KEY = {
    "paths": Canvas("react-sketch-canvas", "point_groups"),
    "points": Canvas("signature_pad", "point_groups"),
}


def detect_canvas(value: object) -> Canvas | None:
    """Returns the format of a parsed JSON `value`, or None if no canvas library wrote it."""
    canvases = _CANVASES_BY_KEY
    if isinstance(value, list) and value:
        value, canvases = value[0], _CANVASES_BY_STROKE_KEY
    if not isinstance(value, dict):
        return None
    return next((canvas for key, canvas in canvases.items() if key in value), None)


def read_canvas(
    canvas: Canvas, value: Any, source: str, row: dict[str, Any]
) -> Iterator[Sketch | InputError]:
    """Yields a sketch or an error per drawing. `row` has any `label`, `id` and `writer`."""
    module = import_module(f"strokewise.sketches.io.formats.canvases.{canvas.module_name}")

    def list_items() -> list[Item]:
        return [item._replace(**row) for item in module.list_items(value)]

    return build_sketches(canvas.name, list_items, source, canvas.is_library)
