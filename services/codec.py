"""Conversions between domain objects and gRPC messages, for the gateway and its client.

A sketch's `xy` and an embedding's `values` are packed field 1, so their wire format equals that of
a `BytesValue` holding the same bytes. That is the fastest conversion to and from an array.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, fields
from datetime import UTC
from functools import partial
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import Any, cast

import msgspec
import numpy as np
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from google.protobuf.wrappers_pb2 import BytesValue
from numpy.typing import NDArray

from strokewise.common.arrays import FloatArray
from strokewise.common.errors import InputError
from strokewise.inference.explanation import Explanation
from strokewise.inference.ranking import Answer, Prediction, Query, Ranker, to_label_list
from strokewise.services.records import Job, Selection, StoredDrawing, StoredModel
from strokewise.sketches.labels import check_text
from strokewise.sketches.limits import MAX_TEXT_LENGTH
from strokewise.sketches.picture import Picture, require_sketch
from strokewise.sketches.sketch import Sketch, check_size
from strokewise.training.class_losses import ClassLoss
from strokewise.training.model_comparison import ModelComparison
from strokewise.v1 import ingestion_pb2, training_pb2
from strokewise.v1 import recognition_pb2 as pb

DEFAULT_TOP_K = 5

_get_label_and_score = attrgetter("label", "score")
_make_prediction = partial(tuple.__new__, Prediction)  # unlike its constructor, this is not Python


def write_packed_field(message: Message, content: bytes) -> None:
    """Appends the little-endian numbers in `content` to field 1 of `message`."""
    message.MergeFromString(BytesValue(value=content).SerializeToString())


def read_packed_field(message: Message) -> bytes:
    """Returns the numbers in field 1 of `message`, little-endian."""
    return BytesValue.FromString(message.SerializeToString()).value


def encode_sketch(sketch: Sketch, message: pb.Sketch | None = None) -> pb.Sketch:
    """Encodes the strokes, into `message` if it is given, which saves a copy into its request.

    Raises:
        InputError: `sketch` is not a `Sketch`.
    """
    require_sketch(sketch)
    message = pb.Sketch() if message is None else message
    write_packed_field(message, sketch.points.astype("<f8", copy=False).tobytes())
    message.stroke_lengths.extend([end - start for start, end in pairwise(sketch.offsets.tolist())])
    return message


def decode_sketch(message: pb.Sketch) -> Sketch:
    """Returns a sketch with read-only points. Raises `InputError` if `message` is invalid."""
    return _build_sketch(np.frombuffer(read_packed_field(message), "<f8"), message.stroke_lengths)


def decode_stroke(xy: Sequence[float]) -> Sketch:
    """Returns the coordinates `xy` as a one-stroke sketch, validated as in `decode_sketch`."""
    return _build_sketch(np.array(xy[:], np.float64), [len(xy) // 2])


def _build_sketch(xy: NDArray[np.float64], stroke_lengths: Sequence[int]) -> Sketch:
    check_size(len(xy) // 2, len(stroke_lengths))
    if len(xy) % 2:
        raise InputError(
            f"xy has an odd count of numbers ({len(xy):,}): each point needs an x and a y"
        )
    return Sketch.from_arrays(xy.reshape(-1, 2), [0, *accumulate(stroke_lengths[:])])


def encode_picture(picture: Picture) -> pb.Picture:
    """Encodes only the traced lines: a few kilobytes, with none of the file's metadata."""
    return pb.Picture(content=picture.get_traced_png(), traced=True)


def decode_picture(message: pb.Picture) -> Picture:
    """Returns the picture. Raises `InputError` if `traced` is set on any other kind of image."""
    if not message.traced:
        return Picture(message.content)
    from strokewise.sketches.images.trace import check_traced_png

    check_traced_png(message.content)
    return Picture.from_traced_png(message.content)


def encode_lesson(examples: Iterable[Sketch], add: bool) -> pb.Lesson:
    """Encodes labelled few-shot `examples`. `add` keeps the base model's classes too."""
    messages = (
        pb.Example(sketch=encode_sketch(sketch), label=encode_text(sketch.label))
        for sketch in examples
    )
    return pb.Lesson(examples=messages, add=add)


def decode_examples(lesson: pb.Lesson) -> Iterator[Sketch]:
    """Yields the labelled examples. The `InputError` for an invalid one gives its number."""
    for number, example in enumerate(lesson.examples, 1):
        try:
            check_text("label", example.label)
            sketch = decode_sketch(example.sketch)
        except InputError as error:
            error.source = f"example {number}"
            raise
        sketch.label, sketch.source = example.label, f"example {number}"
        yield sketch


def encode_explanation(explanation: Explanation) -> pb.Explanation:
    """Encodes all of `explanation` except its answer, which is a separate message."""
    return pb.Explanation(
        label=explanation.label,
        branches=[
            pb.Opinion(branch=name, predictions=[pb.Prediction(**p._asdict()) for p in predictions])
            for name, predictions in explanation.branches.items()
        ],
        heads=[pb.HeatMap(attention=head) for head in explanation.attention.tolist()],
        strokes=explanation.strokes.tolist(),
    )


def decode_explanation(message: pb.Explanation, answer: Answer) -> Explanation:
    """Combines `message` with the `answer` that accompanied it."""
    return Explanation(
        answer,
        message.label,
        {
            opinion.branch: [Prediction(p.label, p.score) for p in opinion.predictions]
            for opinion in message.branches
        },
        np.array([head.attention[:] for head in message.heads], np.float32),
        np.array(message.strokes[:], np.float32),
    )


def encode_choices(
    top_k: int,
    labels: Iterable[str] | None = None,
    exclude: Iterable[str] | None = None,
    target: str | None = None,
) -> dict[str, Any]:
    """Returns the ranking fields that all classification requests share, as keyword arguments.

    Raises:
        InputError: `labels` is empty.
    """
    label_list = to_label_list(labels)
    if label_list == []:  # on the wire an empty list means every label
        raise InputError("labels is empty, which leaves no class to choose from")
    top_k = max(-(2**31), min(top_k, 2**31 - 1))
    return {
        "top_k": top_k,
        "labels": label_list,
        "exclude": to_label_list(exclude),
        "target": target,
    }


QueryMessage = pb.ClassifyRequest | pb.BatchClassifyRequest | pb.Choices


def decode_top_k(request: QueryMessage | pb.ExplainRequest | pb.ClassifyBoardRequest) -> int:
    """Returns the request's `top_k`, or `DEFAULT_TOP_K` if it is absent."""
    return request.top_k if request.HasField("top_k") else DEFAULT_TOP_K


def decode_query(ranker: Ranker, request: QueryMessage) -> Query:
    """Resolves the ranking fields against `ranker`. Raises `InputError` if one is invalid."""
    return ranker.build_query(
        decode_top_k(request),
        request.labels or None,
        request.exclude or None,
        request.target if request.HasField("target") else None,
    )


def encode_answer(answer: Answer, message: pb.Answer) -> None:
    """Fills `message` in place, which saves copying it into its response."""
    add = message.predictions.add
    for label, score in answer:
        add(label=label, score=score)
    message.accepted = answer.accepted
    message.scene = answer.scene
    message.model_version = answer.model
    if answer.target_score is not None:
        message.target_score = answer.target_score


def decode_answer(message: pb.Answer) -> Answer:
    """Reverses `encode_answer`."""
    return Answer(
        map(_make_prediction, map(_get_label_and_score, message.predictions[:])),
        message.accepted,
        message.model_version,
        message.target_score if message.HasField("target_score") else None,
        message.scene,
    )


def encode_embedding(embedding: FloatArray, message: pb.Embedding) -> None:
    """Fills `message` in place."""
    write_packed_field(message, embedding.astype("<f4", copy=False).tobytes())


def decode_embedding(message: pb.Embedding) -> FloatArray:
    """Returns the values, read-only."""
    return np.frombuffer(read_packed_field(message), "<f4")


def encode_text(value: object) -> str:
    """Converts a label or an id, which may be a number, to text that protobuf can encode.

    None becomes empty. Invalid text stays invalid, so that the server rejects it: it is cut to one
    character over the limit, and each surrogate becomes a control character.
    """
    text = "" if value is None else str(value)[: MAX_TEXT_LENGTH + 1]
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\x1a", text)


def encode_drawing(
    sketch: Sketch, message: ingestion_pb2.Drawing | None = None
) -> ingestion_pb2.Drawing:
    """Encodes the strokes and their metadata, into `message` if it is given."""
    message = ingestion_pb2.Drawing() if message is None else message
    encode_sketch(sketch, message.sketch)
    message.label, message.id, message.writer = map(
        encode_text, (sketch.label, sketch.id, sketch.writer)
    )
    if sketch.recognized is not None:
        message.recognized = sketch.recognized
    return message


def decode_drawing(message: ingestion_pb2.Drawing) -> Sketch:
    """Reverses `encode_drawing`. Raises `InputError` if the strokes are invalid."""
    sketch = decode_sketch(message.sketch)
    sketch.label, sketch.id, sketch.writer = (
        message.label,
        message.id or None,
        message.writer or None,
    )
    sketch.recognized = message.recognized if message.HasField("recognized") else None
    return sketch


def encode_stored_drawing(stored: StoredDrawing) -> ingestion_pb2.StoredDrawing:
    """Encodes a drawing with its row number and held-out flag."""
    return ingestion_pb2.StoredDrawing(
        number=stored.number, drawing=encode_drawing(stored.sketch), held_out=stored.held_out
    )


def decode_stored_drawing(message: ingestion_pb2.StoredDrawing) -> StoredDrawing:
    """Reverses `encode_stored_drawing`. The sketch's points are writable."""
    sketch = decode_drawing(message.drawing)
    sketch.points = sketch.points.copy()  # the decoded buffer is read-only
    return StoredDrawing(message.number, sketch, message.held_out)


def encode_selection(selection: Selection) -> ingestion_pb2.Selection:
    """Encodes the conditions. Raises `InputError` if one is None."""
    # On the wire, None or an empty list would mean no condition, which selects more drawings.
    if None in selection.values():
        name = next(name for name, value in selection.items() if value is None)
        raise InputError(f"the condition `{name}` is None: omit it, or set a value")
    conditions: dict[str, Any] = {
        name: (list(selection["numbers"]) or [0]) if name == "numbers" else encode_text(value)
        for name, value in selection.items()
    }
    return ingestion_pb2.Selection(**conditions)


def decode_selection(message: ingestion_pb2.Selection) -> Selection:
    """Returns the conditions that are set in `message`."""
    return cast(Selection, {field.name: value for field, value in message.ListFields()})


def encode_job(job: Job) -> training_pb2.Job:
    """Encodes `job`, with its state as a `JobState` enum value."""
    values = asdict(job)
    values["state"] = f"JOB_STATE_{job.state.upper()}"
    return training_pb2.Job(**values)


def decode_job(message: training_pb2.Job) -> Job:
    """Reverses `encode_job`."""
    state = training_pb2.JobState.Name(message.state).removeprefix("JOB_STATE_").lower()
    return Job(**_extract_fields(Job, message, state=state))


def encode_model(model: StoredModel) -> training_pb2.Model:
    """Encodes a stored model's metadata."""
    return training_pb2.Model(**asdict(model))


def decode_model(message: training_pb2.Model) -> StoredModel:
    """Reverses `encode_model`. `top1` and `top5` are None if they were not measured."""
    missing_accuracy = {} if message.HasField("top1") else {"top1": None, "top5": None}
    return StoredModel(**_extract_fields(StoredModel, message, **missing_accuracy))


def encode_class_loss(loss: ClassLoss) -> training_pb2.ClassLoss:
    """Encodes one class's regression in a model comparison."""
    return training_pb2.ClassLoss(**asdict(loss))


def decode_class_loss(message: training_pb2.ClassLoss) -> ClassLoss:
    """Reverses `encode_class_loss`."""
    return ClassLoss(**{field.name: getattr(message, field.name) for field in fields(ClassLoss)})


def encode_comparison(comparison: ModelComparison) -> training_pb2.CompareModelsResponse:
    """Encodes two models' results on the same drawings."""
    return training_pb2.CompareModelsResponse(**asdict(comparison))


def decode_comparison(message: training_pb2.CompareModelsResponse) -> ModelComparison:
    """Reverses `encode_comparison`."""
    values = MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    return msgspec.convert(values, ModelComparison)


def _extract_fields(
    record_type: type, message: training_pb2.Job | training_pb2.Model, **overrides: object
) -> dict[str, Any]:
    values = {field.name: getattr(message, field.name) for field in fields(record_type)}
    return values | {"create_time": message.create_time.ToDatetime(UTC)} | overrides
