"""Distinguishes the SVG groups that may be objects from layers and from wrappers of a style."""

import re
from xml.etree.ElementTree import Element

_INKSCAPE_GROUP_MODE = "{http://www.inkscape.org/namespaces/inkscape}groupmode"
# Editors' default names for a layer or a page, and react-sketch-canvas's for the strokes between
# two uses of its eraser.
_LAYER_ID = re.compile(
    r"(layer|ebene|calque|capa|livello|page|artboard|surface)([\W_\d]|$)|.*stroke-group-\d", re.I
)
_STYLE_ATTRIBUTE = re.compile(r"stroke|fill|opacity|color|style|class|mask|clip-path|filter")


def find_object_containers(root: Element) -> set[Element]:
    """Returns the `<g>` and `<symbol>` elements that may each hold one object."""
    containers = set(root.iter("symbol"))
    wrappers = set()
    for group in root.iter("g"):  # a parent precedes its children
        if group.get(_INKSCAPE_GROUP_MODE) == "layer" or _LAYER_ID.match(group.get("id", "")):
            continue
        has_name = "id" in group.attrib or group.find("title") is not None
        if has_name or not (group in wrappers or any(map(_STYLE_ATTRIBUTE.match, group.attrib))):
            containers.add(group)
        elif len(group) == 1:  # tldraw wraps a shape in its style, and again in its scale
            wrappers.add(group[0])
    return containers
