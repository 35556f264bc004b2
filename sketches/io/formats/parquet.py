"""Parquet tables, as Hugging Face publishes data sets: a `drawing` or an `image` column.

A few bytes of Parquet can declare gigabytes of values, and a native decoder that runs out of memory
aborts its process. So `parquet_decoder` runs as a subprocess, with a memory limit.
"""

import io
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import orjson

from strokewise.common.errors import InputError, LimitError, MissingExtraError
from strokewise.sketches.io.formats.items import parse_text_field
from strokewise.sketches.io.formats.rows import parse_json, parse_sketches
from strokewise.sketches.io.formats.text import read_numbered_lines
from strokewise.sketches.limits import MAX_JSON_BYTES, MAX_PARQUET_DECODER_BYTES, MEGABYTE
from strokewise.sketches.picture import Drawing, Picture

_DECODER_PATH = Path(__file__).with_name("parquet_decoder.py")


def read_drawings(stream: io.BufferedReader, name: str) -> Iterator[Drawing | InputError]:
    """Yields a drawing or an error per row. A corrupt or oversized table raises `InputError`."""
    if not find_spec("arro3"):
        raise InputError(str(MissingExtraError("parquet", "a Parquet file")))
    try:
        input_file: Any = stream.fileno()
        content = None
    except io.UnsupportedOperation:  # a pipe, an archive's member, or gzip
        input_file, content = subprocess.PIPE, _read_content(stream)
    command = [sys.executable, "-P", str(_DECODER_PATH), str(MAX_PARQUET_DECODER_BYTES)]
    with subprocess.Popen(
        command, stdin=input_file, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as decoder:
        assert decoder.stdout is not None
        try:
            if decoder.stdin and content is not None:
                with suppress(BrokenPipeError), decoder.stdin:
                    decoder.stdin.write(content)
            yield from _read_rows(io.TextIOWrapper(decoder.stdout, "utf-8", "replace"), name)
            exit_status = decoder.wait()
        finally:
            decoder.kill()
    if exit_status:
        raise InputError(
            "the Parquet file is cut off or damaged, or decoding it is over the limit of "
            f"{MAX_PARQUET_DECODER_BYTES // MEGABYTE} MB"
        )


def _read_content(stream: io.BufferedReader) -> bytearray:
    content = bytearray()
    while chunk := stream.read(MEGABYTE):
        content += chunk
        if len(content) > MAX_JSON_BYTES:
            raise LimitError(
                f"over the limit of {MAX_JSON_BYTES // MEGABYTE} MB for Parquet in an archive or a "
                "pipe: give the file itself"
            )
    return content


def _read_rows(text: io.TextIOWrapper, name: str) -> Iterator[Drawing | InputError]:
    header = orjson.loads(text.readline() or "{}")
    if "error" in header:
        raise InputError(header["error"])
    for row_number, line in read_numbered_lines(text, name):
        if isinstance(line, InputError):
            yield line
        elif line.endswith("\n"):  # otherwise the decoder failed in this row
            source = f"{name}:{row_number}"
            try:
                yield from _parse_row(parse_json(line), header["class_names"], source)
            except InputError as error:
                error.source = source
                yield error


def _parse_row(
    row: dict[str, Any], class_names: dict[str, list[str]], source: str
) -> Iterable[Drawing | InputError]:
    for column, names in class_names.items():
        if type(index := row.get(column)) is int:  # -1 is unlabelled
            row[column] = names[index] if 0 <= index < len(names) else None
    if "drawing" in row or "strokes" in row or "image" not in row:
        return parse_sketches(row, source)
    image = row["image"]
    try:
        content = bytes.fromhex(image["bytes"] if isinstance(image, dict) else image)
    except (KeyError, TypeError, ValueError):
        raise InputError("the row's image is not in the Parquet file: embed its bytes") from None
    label, id = row.get("word", row.get("label")), row.get("key_id", row.get("id"))
    return (Picture(content, parse_text_field(label), parse_text_field(id), source),)
