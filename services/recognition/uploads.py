"""`ReadSketch`, which parses an uploaded file of strokes."""

from contextlib import closing
from itertools import islice

from strokewise.common.errors import InputError, LimitError
from strokewise.services.codec import encode_sketch
from strokewise.sketches.io.readers import read_uploaded_sketches
from strokewise.sketches.limits import MAX_EXAMPLE_POINTS, MAX_EXAMPLES, MAX_UPLOAD_BYTES, MEGABYTE
from strokewise.sketches.sketch import Sketch
from strokewise.v1 import recognition_pb2 as pb


def read_upload(request: pb.ReadSketchRequest) -> pb.ReadSketchResponse:
    """Returns the first drawings of the request's file.

    Raises:
        InputError: The file or `max_count` is over its limit, or no drawing that is read is valid.
    """
    if (size := len(request.content)) > MAX_UPLOAD_BYTES:
        raise LimitError(
            f"the file has {size:,} bytes, over the limit of {MAX_UPLOAD_BYTES // MEGABYTE} MB"
        )
    if (max_count := request.max_count) > MAX_EXAMPLES:
        raise LimitError(f"max_count is {max_count:,}, over the limit of {MAX_EXAMPLES:,}")
    items: list[Sketch | InputError] = []
    point_count = 0
    file_name = request.name[-200:] or "the file"
    with closing(read_uploaded_sketches(file_name, request.content)) as reader:
        for item in islice(reader, max_count or 1):
            point_count += len(item.points) if isinstance(item, Sketch) else 0
            if point_count > MAX_EXAMPLE_POINTS:
                break
            items.append(item)
        has_more = max_count > 0 and (
            point_count > MAX_EXAMPLE_POINTS or next(reader, None) is not None
        )
    first = next((item for item in items if isinstance(item, Sketch)), items[0])
    if isinstance(first, InputError):
        raise first
    return pb.ReadSketchResponse(
        sketch=encode_sketch(first),
        drawings=map(_encode_file_drawing, items[:max_count]),
        has_more=has_more,
    )


def _encode_file_drawing(item: Sketch | InputError) -> pb.FileDrawing:
    if isinstance(item, InputError):
        return pb.FileDrawing(error=str(item))
    return pb.FileDrawing(sketch=encode_sketch(item), label=item.label or "", groups=item.groups)
