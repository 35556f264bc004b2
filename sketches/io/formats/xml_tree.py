"""Parses an XML document within the limits. It opens no file or URL."""

from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from strokewise.common.errors import InputError, LimitError
from strokewise.sketches.io.formats.text import make_row_size_error
from strokewise.sketches.limits import (
    MAX_ROW_BYTES,
    MAX_XML_DEPTH,
    MAX_XML_ELEMENTS,
    MAX_XML_ENTITY_LENGTH,
)

_PLAIN_NAMESPACES = ("http://www.w3.org/2000/svg", "http://www.w3.org/2003/InkML")


def parse_xml(document: bytes) -> Element:
    """Returns the root of `document`. SVG's and InkML's tags have no namespace prefix.

    An entity may be short, plain text, as Illustrator declares for namespaces and styles.

    Raises:
        InputError: `document` is not valid XML, declares any other entity, or is over a limit.
    """
    builder, parser = TreeBuilder(), expat.ParserCreate(namespace_separator="}")
    depth = element_count = 0
    reference_count = document.count(b"&")

    def start_element(name: str, attributes: dict[str, str]) -> None:
        nonlocal depth, element_count
        depth, element_count = depth + 1, element_count + 1
        check_tree_size(depth, element_count)
        namespace, _, tag = name.rpartition("}")
        builder.start(
            tag if not namespace or namespace in _PLAIN_NAMESPACES else "{" + name,
            {"{" + key if "}" in key else key: value for key, value in attributes.items()},
        )

    def end_element(name: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(name)

    def check_entity(name: str, is_parameter: bool, value: str | None, *_: object) -> None:
        if is_parameter or value is None or "&" in value or "<" in value:
            raise InputError(
                f"the XML entity {name[:40]!r} is not plain text, and such entities are not "
                "expanded: export it as plain SVG"
            )
        _check_text_length(name, value)
        if len(value) * reference_count > MAX_ROW_BYTES:
            raise make_row_size_error()

    parser.buffer_text = True
    parser.specified_attributes = True  # a default from the DTD would be copied to every element
    parser.StartElementHandler, parser.EndElementHandler = start_element, end_element
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler, parser.StartNamespaceDeclHandler = check_entity, _check_text_length
    try:
        # An editor may leave a blank line above the XML declaration, which XML forbids.
        parser.Parse(document.lstrip(), True)
    except InputError:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:  # the last two: its encoding
        raise InputError(f"not valid XML, or cut off: {error}") from None
    return builder.close()


def check_tree_size(depth: int, element_count: int) -> None:
    """Raises `LimitError` if `depth` or `element_count` exceeds its limit."""
    if depth > MAX_XML_DEPTH:
        raise LimitError(f"the document is over the limit of {MAX_XML_DEPTH} levels of nesting")
    if element_count > MAX_XML_ELEMENTS:
        raise LimitError(f"the document is over the limit of {MAX_XML_ELEMENTS:,} elements")


def _check_text_length(name: str | None, value: str | None) -> None:
    if len(value or "") > MAX_XML_ENTITY_LENGTH:
        raise LimitError(
            f"the XML entity or namespace {(name or '')[:40]!r} is over the limit of "
            f"{MAX_XML_ENTITY_LENGTH:,} characters"
        )
