"""Conversions between boards or shapes and their gRPC messages, for the gateway and its client."""

from typing import Any, cast

from strokewise.common.errors import InputError
from strokewise.inference.boards.objects import BoardObject
from strokewise.services.codec import decode_answer, decode_sketch, encode_answer, encode_sketch
from strokewise.sketches.shapes.shape import Shape, ShapeKind
from strokewise.sketches.sketch import Sketch
from strokewise.v1 import recognition_pb2 as pb


def encode_board_request(sketch: Sketch, choices: dict[str, Any]) -> pb.ClassifyBoardRequest:
    """Encodes `sketch` with its stated groups. `choices` is from `encode_choices`."""
    return pb.ClassifyBoardRequest(
        sketch=encode_sketch(sketch),
        groups=sketch.groups,
        **{name: choices[name] for name in ("top_k", "labels", "exclude")},
    )


def decode_board_sketch(request: pb.ClassifyBoardRequest) -> Sketch:
    """Returns the sketch with its groups. Raises `InputError` if either is invalid."""
    sketch, stroke_count = decode_sketch(request.sketch), len(request.sketch.stroke_lengths)
    if len(request.groups) not in (0, stroke_count):
        raise InputError(
            f"groups has {len(request.groups):,} numbers, and must have none or one for each of "
            f"the {stroke_count:,} strokes"
        )
    if request.groups:
        sketch.groups = [request.groups[index] for index in sketch.input_indices]
    return sketch


def encode_board_response(objects: list[BoardObject]) -> pb.ClassifyBoardResponse:
    """Encodes the result of `classify_board`."""
    response = pb.ClassifyBoardResponse()
    for item in objects:
        message = response.objects.add(
            strokes=item.strokes, box=item.box, shape=encode_shape(item.shape)
        )
        encode_answer(item.answer, message.answer)
    return response


def decode_board_response(sketch: Sketch, response: pb.ClassifyBoardResponse) -> list[BoardObject]:
    """Returns the objects of `sketch`, which was sent without its input's empty strokes."""
    input_indices, objects = sketch.input_indices, []
    for message in response.objects:
        left, top, right, bottom = message.box
        strokes = [input_indices[index] for index in message.strokes]
        answer, shape = decode_answer(message.answer), decode_shape(message)
        objects.append(BoardObject(strokes, (left, top, right, bottom), answer, shape))
    return objects


def encode_shape(shape: Shape | None) -> pb.Shape | None:
    """Encodes the geometry of `shape`, and its outline. None leaves a message's field unset."""
    if shape is None:
        return None
    return pb.Shape(
        kind=shape.kind,
        points=[value for point in shape.points for value in point],
        center=shape.center,
        width=shape.width,
        height=shape.height,
        angle=shape.angle,
        head_length=shape.head_length,
        outline=encode_sketch(Sketch(shape.strokes)),
    )


def decode_shape(parent: pb.BoardObject | pb.FitShapeResponse) -> Shape | None:
    """Returns the `shape` field of `parent`, or None if it is absent."""
    if not parent.HasField("shape"):
        return None
    message = parent.shape
    return Shape(
        cast(ShapeKind, message.kind),
        tuple(zip(message.points[::2], message.points[1::2], strict=True)),
        (message.center[0], message.center[1]),
        message.width,
        message.height,
        message.angle,
        message.head_length,
    )
