"""XML documents. The root element selects the format, whatever the file's suffix."""

import io
from collections.abc import Iterator
from importlib import import_module

from strokewise.common.errors import InputError
from strokewise.sketches.io.formats.items import build_sketches
from strokewise.sketches.io.formats.text import read_document_bytes
from strokewise.sketches.io.formats.xml_tree import parse_xml
from strokewise.sketches.sketch import Sketch

# By root tag: the format's name, and its module, which has `list_items(root)`.
_DIALECTS = {"svg": ("SVG", "svg"), "ink": ("InkML", "inkml"), "xournal": ("Xournal", "xournal")}


def read_drawings(stream: io.BufferedReader, name: str) -> Iterator[Sketch | InputError]:
    """Yields a sketch or an error per item. An invalid document raises `InputError`."""
    root = parse_xml(read_document_bytes(stream))
    if root.tag not in _DIALECTS:
        tag = root.tag.rpartition("}")[2][:40]
        raise InputError(f"not an SVG, InkML or Xournal file: this XML's root element is <{tag}>")
    format_name, module_name = _DIALECTS[root.tag]
    module = import_module(f"strokewise.sketches.io.formats.{module_name}")
    return build_sketches(format_name, lambda: module.list_items(root), name)
