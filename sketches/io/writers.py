"""Encodes sketches as ndjson, SVG or PNG, and writes them to one file or to a directory."""

import gzip
import io
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import cache, partial
from itertools import chain, pairwise
from pathlib import Path, PurePath

import numpy as np
import orjson

from strokewise.common.errors import InputError
from strokewise.common.files import write_atomically
from strokewise.sketches.io.label_directories import create_label_directory, sanitize_file_name
from strokewise.sketches.io.outputs import protect_inputs
from strokewise.sketches.sketch import Sketch

_FORMATS_BY_SUFFIX = {
    ".ndjson": "ndjson",
    ".jsonl": "ndjson",
    ".ndjson.gz": "ndjson",
    ".svg": "svg",
    ".png": "png",
}


def encode_ndjson_row(sketch: Sketch, **extra_fields: object) -> bytes:
    """Returns one Quick, Draw! row, with its newline. Coordinates are preserved exactly.

    `extra_fields` become additional keys of the row.
    """
    points = sketch.points
    is_integral = abs(points).max() < 2**53 and (points == points.round()).all()
    xs, ys = (points.astype(int) if is_integral else points).T.tolist()
    metadata = {
        "word": sketch.label,
        "key_id": sketch.id,
        "writer": sketch.writer,
        "recognized": sketch.recognized,
        "stroke_groups": sketch.groups,
    }
    row = {
        **{name: value for name, value in metadata.items() if value is not None},
        **extra_fields,
        "drawing": [
            [xs[start:end], ys[start:end]] for start, end in pairwise(sketch.offsets.tolist())
        ],
    }
    return orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE)


def encode_svg(sketch: Sketch) -> bytes:
    """Returns an SVG document with the sketch's coordinates.

    All strokes are in one path, so that strokes that touch remain separate when it is read back.
    """
    if abs(sketch.points).max() > 1e300:  # its size would overflow
        sketch = Sketch.from_arrays(sketch.points / 1e300, sketch.offsets)
    corner, size = sketch.points.min(axis=0), np.ptp(sketch.points, axis=0)
    side = float(size.max()) or 1.0
    view_box = " ".join(map(_format_number, [*(corner - side / 20), *(size + side / 10)]))
    path_data = "\n".join(
        "M"
        + " ".join(f"{_format_number(x)},{_format_number(y)}" for x, y in stroke)
        + "z" * (len(stroke) == 1)
        for stroke in sketch.strokes
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{view_box}">\n'
        f'<path fill="none" stroke="black" stroke-width="{side / 100:.3g}" '
        f'stroke-linecap="round" stroke-linejoin="round" d="\n{path_data}"/>\n</svg>\n'
    ).encode()


def _format_number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def serialize_sketch(sketch: Sketch, format_name: str) -> bytes:
    """Returns the content of a file with one sketch. `format_name` is ndjson, svg or png."""
    if format_name == "ndjson":
        return encode_ndjson_row(sketch)
    if format_name == "svg":
        return encode_svg(sketch)
    from strokewise.sketches.images.render import render_sketch

    buffer = io.BytesIO()
    render_sketch(sketch).save(buffer, "PNG")
    return buffer.getvalue()


def require_at_most_one(sketches: Iterable[Sketch], format_name: str) -> list[Sketch]:
    """Returns `sketches` as a list. A second one raises `InputError`, naming `format_name`."""
    iterator = iter(sketches)
    first = next(iterator, None)
    if next(iterator, None) is not None:
        raise InputError(
            f"one {format_name.upper()} holds one drawing: use --to {format_name} --out DIRECTORY"
        )
    return [first] if first else []


def write_sketches(
    sketches: Iterable[Sketch], output_path: Path, format_name: str | None, inputs: Sequence[str]
) -> None:
    """Writes `sketches` to one file, or to a directory with one file per sketch.

    Args:
        sketches: The sketches to write.
        output_path: A file if it has a supported suffix, and otherwise a new or empty directory.
        format_name: ndjson, svg or png. None selects the format by the suffix.
        inputs: The paths that `sketches` is read from, none of which may be overwritten.

    Raises:
        InputError: The format is unknown or conflicts with the suffix, an SVG or PNG file would
            need several sketches, or `output_path` is an input or a non-empty directory.
    """
    file_name = output_path.name.lower()
    suffix_format = next(
        (name for suffix, name in _FORMATS_BY_SUFFIX.items() if file_name.endswith(suffix)), None
    )
    if suffix_format is None and format_name in ("svg", "png"):
        _write_directory(sketches, output_path, format_name)
    elif suffix_format is None or format_name not in (None, suffix_format):
        raise InputError(
            f"cannot write {format_name or 'drawings'} to {output_path}: "
            "name a .ndjson, .ndjson.gz, .svg or .png file, "
            "or a directory with --to svg or --to png"
        )
    else:
        # An earlier output among the inputs is rejected too: it may be the drawings' only copy.
        with protect_inputs(output_path, inputs):
            if suffix_format != "ndjson":
                sketches = require_at_most_one(sketches, suffix_format)
            _write_file(sketches, output_path, suffix_format)


def _write_file(sketches: Iterable[Sketch], output_path: Path, format_name: str) -> None:
    iterator = iter(sketches)
    first = next(iterator, None)
    if first is None:
        return
    is_gzip = output_path.suffix.lower() == ".gz"
    with (
        write_atomically(output_path) as file,
        gzip.open(file, "wb", 6) if is_gzip else nullcontext(file) as sink,
    ):
        for sketch in chain([first], iterator):
            sink.write(serialize_sketch(sketch, format_name))


def _write_directory(sketches: Iterable[Sketch], output_directory: Path, format_name: str) -> None:
    """Writes `output_directory/label/number-id`, so that reading it back restores the labels."""
    if output_directory.exists() and any(output_directory.iterdir()):
        raise InputError(f"{output_directory} is not empty: write to a new directory")
    resolved_root = output_directory.resolve()
    get_directory = cache(partial(create_label_directory, output_directory))
    for number, sketch in enumerate(sketches, 1):
        source = PurePath(sketch.source or "")
        if Path(source).resolve().is_relative_to(resolved_root):
            continue  # this call wrote it, inside a directory that is still being read
        name = f"{number:06}-{sanitize_file_name(sketch.id or source.stem)}.{format_name}"
        directory = get_directory(sketch.label) if sketch.label else output_directory
        with write_atomically(directory / name, durable=False) as file:
            file.write(serialize_sketch(sketch, format_name))
