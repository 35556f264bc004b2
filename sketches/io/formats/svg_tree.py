"""Traverses an SVG document to collect its visible shapes, within the limits.

svgelements has its own traversal, but it expands `<use>` without bound, draws masks and markers,
and suppresses errors. This module opens no file or URL.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any
from xml.etree.ElementTree import Element

from svgelements import Length, Matrix, Viewbox

from strokewise.common.errors import InputError
from strokewise.sketches.io.formats.svg_groups import find_object_containers
from strokewise.sketches.io.formats.text import make_row_size_error
from strokewise.sketches.io.formats.xml_tree import check_tree_size
from strokewise.sketches.limits import MAX_ROW_BYTES

Style = dict[str, str]

PIXELS_PER_INCH = 96
DEFAULT_FILL = "rgb(0, 0, 0, 1)"
_REFERENCE = re.compile(r"""url\(\s*["']?#([^"')\s]+)""")
_MASK_TAGS = {"mask": "mask", "clip-path": "clipPath"}  # by the property that refers to them
_SHAPE_TAGS = ("path", "polyline", "polygon", "line", "rect", "circle", "ellipse")
_INHERITED_DEFAULTS: Style = {
    "fill": DEFAULT_FILL,
    "fill-rule": "nonzero",
    "clip-rule": "nonzero",
    "fill-opacity": "1",
    "stroke": "none",
    "stroke-opacity": "1",
    "stroke-width": "1",
    "color": "black",
    "visibility": "visible",
}
# the reference for percentages if the document declares no size
_DEFAULT_VIEWPORT = (1000.0, 1000.0)


@dataclass(frozen=True, slots=True, eq=False)
class MaskElement:
    """The content of a `<mask>` or a `<clipPath>`, where one element refers to it."""

    shapes: "list[Shape]"
    is_clip_path: bool
    uses_luminance: bool


@dataclass(slots=True)
class Context:
    """The state that an element inherits from its ancestors."""

    style: Style
    matrix: Matrix  # to the document's coordinates
    viewport: tuple[float, float]
    canvas: tuple[float, float]  # the outermost viewport
    depth: int
    opacity: float = 1.0
    masks: tuple[MaskElement, ...] = ()
    containers: tuple[int, ...] = ()  # see `Mark`


@dataclass(slots=True)
class Shape:
    """A path or basic shape element, with its computed style and transform."""

    tag: str
    attributes: dict[str, str]
    context: Context


def collect_visible_shapes(root: Element) -> list[Shape]:
    """Returns the visible shapes under the `<svg>` element `root`, in paint order.

    Raises:
        InputError: The document refers to another file, or is over a limit.
    """
    context = Context(_INHERITED_DEFAULTS, Matrix(), _DEFAULT_VIEWPORT, _DEFAULT_VIEWPORT, 0)
    return list(_Traversal(root).visit_element(root, context))


def parse_opacity(opacity: str) -> float:
    """Converts a CSS opacity, which is a number or a percentage. Any other value is opaque."""
    try:
        return float(opacity[:-1]) / 100 if opacity.endswith("%") else float(opacity)
    except ValueError:
        return 1.0


class _Traversal:
    """Counts each element as often as it is visited, so the limits cover `<use>` and masks."""

    def __init__(self, root: Element) -> None:
        self._elements_by_id = {element.get("id"): element for element in root.iter()}
        self._styles = _compute_styles(root)
        self._object_containers = find_object_containers(root)
        self._element_count = self._character_count = 0

    def visit_element(
        self, element: Element, parent: Context, use: Element | None = None
    ) -> Iterator[Shape]:
        self._element_count += 1
        check_tree_size(parent.depth + 1, self._element_count)  # a cycle exceeds the depth limit
        declared = self._styles[element]
        opacity = parent.opacity * parse_opacity(declared.get("opacity", "1"))
        if declared.get("display") == "none" or opacity <= 0:
            return
        self._character_count += sum(map(len, element.attrib.values()))
        if self._character_count > MAX_ROW_BYTES:
            raise make_row_size_error()
        style, matrix = parent.style, parent.matrix
        if names := _INHERITED_DEFAULTS.keys() & declared.keys():
            style = style | {name: declared[name] for name in names}
        if transform := declared.get("transform"):
            matrix = Matrix(transform, ppi=PIXELS_PER_INCH) * matrix
        context = Context(
            style, matrix, parent.viewport, parent.canvas, parent.depth + 1, opacity, parent.masks
        )
        context.containers = parent.containers
        if element in self._object_containers:  # each `<use>` of it gets another number
            context.containers += (self._element_count,)
        for name in _MASK_TAGS.keys() & declared.keys():
            context.masks += self._visit_mask(declared[name], _MASK_TAGS[name], context)

        if element.tag in _SHAPE_TAGS:
            if style["visibility"] not in ("hidden", "collapse"):
                yield Shape(element.tag, element.attrib, context)
        elif element.tag == "use":
            href = element.get(
                "href", element.get("{http://www.w3.org/1999/xlink}href", "")
            ).strip()
            if href and not href.startswith("#"):
                raise InputError(
                    "the SVG uses a shape from another file, which is not opened: embed it"
                )
            if (target := self._elements_by_id.get(href[1:])) is not None:
                x, y = _parse_length_pair(element.attrib, "x", "y", "0", context)
                context.matrix = Matrix.translate(x, y) * matrix
                yield from self.visit_element(target, context, element)
        elif element.tag in ("svg", "g", "a", "switch") or (
            element.tag == "symbol" and use is not None
        ):
            if element.tag in ("svg", "symbol"):
                context = _enter_viewport(element, use, context)
            for child in element:
                yield from self.visit_element(child, context)

    def _visit_mask(self, reference: str, tag: str, context: Context) -> tuple[MaskElement, ...]:
        """Returns the mask that `reference` names, unless it is absent or sized by its user."""
        match = _REFERENCE.match(reference)
        element = self._elements_by_id.get(match[1]) if match else None
        if element is None or element.tag != tag:
            return ()
        declared = self._styles[element]
        if "objectBoundingBox" in (declared.get("maskContentUnits"), declared.get("clipPathUnits")):
            return ()
        inherited = {name: declared.get(name, value) for name, value in _INHERITED_DEFAULTS.items()}
        matrix = Matrix(declared.get("transform", ""), ppi=PIXELS_PER_INCH) * context.matrix
        context = replace(context, style=inherited, matrix=matrix, opacity=1.0, masks=())
        shapes = [shape for child in element for shape in self.visit_element(child, context)]
        is_clip_path = tag == "clipPath"
        uses_luminance = not is_clip_path and declared.get("mask-type") != "alpha"
        return (MaskElement(shapes, is_clip_path, uses_luminance),)


def _enter_viewport(element: Element, use: Element | None, context: Context) -> Context:
    attributes = dict(element.attrib)
    if use is not None:
        attributes |= {name: use.attrib[name] for name in ("width", "height") if name in use.attrib}
    box = Viewbox(attributes.get("viewBox"), attributes.get("preserveAspectRatio"))
    is_root, has_box = context.depth == 1, bool(box.width and box.height)
    if is_root and has_box:
        size = box.width, box.height
        if "none" not in attributes.get("preserveAspectRatio", ""):  # the coordinates are kept
            return replace(context, viewport=size, canvas=size)
        context = replace(context, viewport=size)
    x, y = (0.0, 0.0) if is_root else _parse_length_pair(attributes, "x", "y", "0", context)
    size = _parse_length_pair(attributes, "width", "height", "100%", context)
    if not all(size):  # "auto"
        size = context.viewport
    matrix = Matrix.translate(x, y)
    if has_box:
        view_box_arguments = (box.x, box.y, box.width, box.height, box.preserve_aspect_ratio)
        matrix, size = (
            Matrix(Viewbox.viewbox_transform(x, y, *size, *view_box_arguments)),
            (box.width, box.height),
        )
    if is_root:  # keep the document's own coordinates, unless it stretches them
        matrix = Matrix.scale(1, matrix.d / matrix.a)
        context = replace(context, canvas=(size[0], size[1] * matrix.d))
    return replace(context, matrix=matrix * context.matrix, viewport=size)


def _parse_length_pair(
    attributes: dict[str, str], x_name: str, y_name: str, default: str, context: Context
) -> tuple[float, float]:
    width, height = context.viewport
    return (
        parse_length(attributes.get(x_name, default), width),
        parse_length(attributes.get(y_name, default), height),
    )


@lru_cache(maxsize=256)
def _parse_length_object(length: str) -> Any:
    return Length(length)


def parse_length(length: str, reference_length: float) -> float:
    """Converts a CSS length to pixels. A percentage is relative to `reference_length`."""
    return float(
        _parse_length_object(length).value(
            ppi=PIXELS_PER_INCH, relative_length=reference_length, font_size=16, font_height=8
        )
    )


def _compute_styles(root: Element) -> dict[Element, Style]:
    """Returns each element's declared properties: attributes, then style sheets, then `style`."""
    styles = {element: dict(element.attrib) for element in root.iter()}
    if sheets := [sheet.text for sheet in root.iter("style") if sheet.text]:
        for element, declarations in _match_style_sheets(root, sheets):
            styles[element] |= declarations
    inline_styles: dict[str, Style] = {"": {}}
    for style in styles.values():
        if (css := style.get("style", "")) not in inline_styles:
            inline_styles[css] = _parse_declarations(css)
        style |= inline_styles[css]
        for name in _INHERITED_DEFAULTS.keys() & style.keys():
            style[name] = style[name].strip()
            if style[name] == "inherit":
                del style[name]
    return styles


def _match_style_sheets(root: Element, sheets: list[str]) -> Iterator[tuple[Element, Style]]:
    import cssselect2
    import tinycss2

    matcher = cssselect2.Matcher()
    for sheet in sheets:
        for rule in tinycss2.parse_stylesheet(sheet, skip_comments=True, skip_whitespace=True):
            if rule.type == "qualified-rule":
                with suppress(cssselect2.SelectorError):  # CSS ignores such a rule
                    for selector in cssselect2.compile_selector_list(rule.prelude):
                        matcher.add_selector(selector, _parse_declarations(rule.content))
    for wrapper in cssselect2.ElementWrapper.from_xml_root(root).iter_subtree():
        for *_, pseudo_element, declarations in matcher.match(wrapper):
            if not pseudo_element:
                yield wrapper.etree_element, declarations


def _parse_declarations(css: Any) -> Style:
    import tinycss2

    return {
        declaration.lower_name: tinycss2.serialize(declaration.value).strip()
        for declaration in tinycss2.parse_blocks_contents(css, skip_comments=True)
        if declaration.type == "declaration"
    }
