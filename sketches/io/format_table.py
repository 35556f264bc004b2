"""The table of file formats, and their detection from a file's suffix and first bytes."""

import io
import json
import re
from enum import Flag, auto
from typing import NamedTuple

from strokewise.common.errors import InputError
from strokewise.sketches.io.formats.npy_header import NPY_MAGIC, is_pen_rows_shape, read_npy_header


class Kind(Flag):
    """The kinds of drawing that a format holds, or that a caller accepts."""

    STROKES = auto()
    PICTURES = auto()
    ANY = STROKES | PICTURES


class Format(NamedTuple):
    """A module of `formats`, which is imported, with its libraries, on first use."""

    module_name: str
    kind: Kind
    suffixes: tuple[str, ...]


NDJSON = Format("ndjson", Kind.STROKES, (".ndjson", ".jsonl"))
JSON = Format("json_document", Kind.STROKES, (".json", ".excalidraw", ".excalidrawlib", ".tldr"))
CSV = Format("kaggle_csv", Kind.STROKES, (".csv", ".tsv"))
BINARY = Format("quickdraw_binary", Kind.STROKES, (".bin",))
SKETCH_RNN = Format("sketch_rnn", Kind.STROKES, (".npz",))
XML = Format("xml_document", Kind.STROKES, (".svg", ".svgz", ".inkml", ".xopp", ".xoj"))
PARQUET = Format("parquet", Kind.ANY, (".parquet",))
DATA_URL = Format("data_url", Kind.ANY, ())
BITMAPS = Format("quickdraw_bitmaps", Kind.PICTURES, (".npy",))
PICTURE = Format(
    "picture_file",
    Kind.PICTURES,
    (
        *(".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".gif"),
        *(".heic", ".heif", ".avif", ".tif", ".tiff"),
    ),
)
FORMATS_BY_SUFFIX = {
    suffix: format
    for format in (NDJSON, JSON, CSV, BINARY, SKETCH_RNN, XML, PARQUET, BITMAPS, PICTURE)
    for suffix in format.suffixes
}
# In a directory, a file with one of these suffixes is read only if its content is a drawing.
GENERIC_SUFFIXES = (".npy", ".txt", ".xml")

_KIND_HINTS = {
    Kind.STROKES: "pen strokes as ndjson, JSON, CSV, Parquet, .bin, .npz, SVG, InkML or .xopp",
    Kind.PICTURES: "pictures as PNG, JPEG, WebP, BMP, GIF, TIFF, HEIC, AVIF or .npy",
}
_PICTURE_MAGIC = re.compile(
    rb"(?s)\x89PNG|\xff\xd8\xff|RIFF....WEBP|GIF8|BM....\0{4}....[\f(l|]\0|II\*\0|MM\0\*"
    rb"|\0...ftyp(avi[fs]|hei[cmsx]|m[is]f1)"
)
_UNSUPPORTED_FORMATS_BY_MAGIC = {
    b"%PDF": "a PDF or Illustrator file",
    b"%!PS": "a PostScript file",
    b"8BPS": "a Photoshop file",
    b"gimp xcf": "a GIMP file",
    b"reMarkable": "a reMarkable page",
}
_DATA_URL_START = re.compile(r"""(?i)["']?data:(image/|application/|,)""")
_DRAWING_TAG = re.compile(r"<(\w+:)?(svg|ink|xournal)[\s>]")


def describe_kind(kind: Kind) -> str:
    """Lists the formats of `kind`, for an error message."""
    return ", or ".join(hint for hint_kind, hint in _KIND_HINTS.items() if hint_kind in kind)


def detect_format(suffix: str, head: bytes) -> Format:
    """Returns the format of a file that starts with `head`, or raises `InputError`."""
    if head.startswith(NPY_MAGIC):
        return _detect_array_format(head)
    if suffix != ".bin" and _PICTURE_MAGIC.match(head):  # a .bin may start with any bytes
        return PICTURE
    if suffix == ".json" and _DATA_URL_START.match(_decode_head(head)):
        return DATA_URL
    if suffix in FORMATS_BY_SUFFIX:
        return FORMATS_BY_SUFFIX[suffix]
    if head.startswith(b"PAR1"):
        return PARQUET
    if head.startswith(b"PK\x03\x04"):
        raise InputError("an archive is read only from a file whose name ends in .zip or .npz")
    for magic, description in _UNSUPPORTED_FORMATS_BY_MAGIC.items():
        if head.startswith(magic):
            raise InputError(f"this is {description}, which is not read: export it as SVG or PNG")
    if re.match(rb"(?s).{8}[A-Z]{2}[\0\1].{5}[\0-\x13]", head):  # key, country, recognized, ...
        return BINARY
    text = _decode_head(head)
    if text[:1] in ("{", "[", ""):
        return NDJSON
    if text[0] == "<":
        return XML
    if _DATA_URL_START.match(text):
        return DATA_URL
    if "drawing" in text[:1000].lower():
        return CSV
    raise InputError(f"not a known format: give {describe_kind(Kind.ANY)}")


def is_drawing_content(suffix: str, head: bytes, kind: Kind) -> bool:
    """Returns whether a file with one of `GENERIC_SUFFIXES` may hold drawings of `kind`."""
    if suffix == ".npy":
        format = _detect_array_format(head)
        return format.kind in kind
    if suffix == ".xml":
        return Kind.STROKES in kind and bool(_DRAWING_TAG.search(_decode_head(head)[:2000]))
    return bool(_DATA_URL_START.match(_decode_head(head)))


def _decode_head(head: bytes) -> str:
    return head.decode(json.detect_encoding(head), "ignore").lstrip()


def _detect_array_format(head: bytes) -> Format:
    try:
        shape, _, dtype = read_npy_header(io.BytesIO(head))
    except InputError:
        return BITMAPS  # whose reader reports the error
    is_ragged = dtype.kind == "O" and len(shape) == 1
    return SKETCH_RNN if is_ragged or is_pen_rows_shape(shape) else BITMAPS
