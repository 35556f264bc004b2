"""The gateway's conversions of whole batches: messages to a packed batch, and answers to bytes."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain
from operator import add

import numpy as np
from google.protobuf.wrappers_pb2 import UInt64Value

from strokewise.common.arrays import FloatArray, IndexArray
from strokewise.common.errors import InputError
from strokewise.inference.ranking import Ranker
from strokewise.services.codec import decode_sketch, read_packed_field
from strokewise.sketches.batch import PackedBatch
from strokewise.sketches.normalise import pack_arrays, pack_sketches
from strokewise.v1 import recognition_pb2 as pb

# Work is measured in points before normalisation. A typical drawing has about 200.
SKETCH_OVERHEAD_POINTS = 32  # the fixed time and memory cost of a sketch
BYTES_PER_POINT = 16


def count_work_points(messages: Sequence[pb.Sketch]) -> list[int]:
    """Returns the cost of each sketch."""
    return [len(message.xy) // 2 + SKETCH_OVERHEAD_POINTS for message in messages]


def split_by_work(work_points: Sequence[int], max_points: int) -> Iterator[tuple[slice, int]]:
    """Yields consecutive slices and their sums. Only a slice of one item exceeds `max_points`."""
    start = total = 0
    for index, points in enumerate(work_points):
        if total and total + points > max_points:
            yield slice(start, index), total
            start, total = index, 0
        total += points
    if total:
        yield slice(start, None), total


def pack_messages(messages: Sequence[pb.Sketch]) -> tuple[PackedBatch, dict[int, InputError]]:
    """Returns the valid sketches, normalised and in order, and each other one's error by index."""
    coordinates = list(map(read_packed_field, messages))
    stroke_lengths = [message.stroke_lengths[:] for message in messages]
    # Checked for each sketch, or one could take points from its neighbour.
    if [BYTES_PER_POINT * sum(lengths) for lengths in stroke_lengths] == [*map(len, coordinates)]:
        xy = np.frombuffer(b"".join(coordinates), "<f8").reshape(-1, 2)
        stroke_offsets = [0, *accumulate(chain.from_iterable(stroke_lengths))]
        try:
            return pack_arrays(xy, stroke_offsets, [0, *accumulate(map(len, stroke_lengths))]), {}
        except InputError:
            pass
    sketches, errors = [], {}
    for index, message in enumerate(messages):
        try:
            sketches.append(decode_sketch(message))
        except InputError as error:
            errors[index] = error.with_traceback(None)
    return pack_sketches(sketches), errors


def insert_errors[Result](
    results: list[Result], errors: dict[int, InputError]
) -> Sequence[Result | InputError]:
    """Merges the `results` of the valid sketches with the `errors` of `pack_messages`."""
    if not errors:
        return results
    remaining = iter(results)
    count = len(results) + len(errors)
    return [errors[index] if index in errors else next(remaining) for index in range(count)]


class AnswerSerializer:
    """Serializes the answers of `ranker`'s model from arrays, without building messages.

    Concatenating serialized messages merges them, and a float field ends with its four bytes. So
    an answer is a sequence of constant pieces, with scores between them.
    """

    def __init__(self, ranker: Ranker) -> None:
        self._threshold = ranker.threshold
        self._prediction_prefixes = [
            pb.Answer(predictions=[pb.Prediction(label=label, score=1)]).SerializeToString()[:-4]
            for label in ranker.labels
        ]
        self._suffixes = [
            pb.Answer(accepted=accepted, model_version=ranker.model_version).SerializeToString()
            for accepted in (False, True)
        ]
        self._scene_suffix = self._suffixes[False] + pb.Answer(scene=True).SerializeToString()

    def serialize_answers(
        self, scores: FloatArray, classes: IndexArray, top_ks: Sequence[int], scenes: list[int]
    ) -> list[bytes]:
        """Returns a serialized `pb.Answer` for each row, with at most its `top_ks` predictions.

        `scores` and `classes` are the best of all classes: [sketches, k], best first. `scenes`
        has the rows that are scenes.
        """
        prefixes = map(self._prediction_prefixes.__getitem__, classes.ravel().tolist())
        predictions = list(map(add, prefixes, scores.astype("<f4").ravel().view("V4").tolist()))
        width, accepted = scores.shape[1], (scores[:, 0] >= self._threshold).tolist()
        starts = range(0, len(predictions), width)
        suffixes = list(map(self._suffixes.__getitem__, accepted))
        for row in scenes:
            suffixes[row] = self._scene_suffix
        return [
            b"".join(predictions[start : start + min(top_k, width)]) + suffix
            for start, top_k, suffix in zip(starts, top_ks, suffixes, strict=True)
        ]


def nest_message(message: bytes) -> bytes:
    """Returns a serialized message that has the serialized `message` in field 1."""
    return _encode_field_header(len(message)) + message


def serialize_batch_response(results: Sequence[bytes | InputError]) -> bytes:
    """Returns a serialized `BatchClassifyResponse` of serialized answers and errors."""
    return b"".join(
        [
            nest_message(
                nest_message(result)
                if isinstance(result, bytes)
                else pb.SketchResult(error=str(result)).SerializeToString()
            )
            for result in results
        ]
    )


@lru_cache(4_096)
def _encode_field_header(length: int) -> bytes:
    """Returns the tag of a length-delimited field 1, and `length` as a varint."""
    return b"\x0a" + UInt64Value(value=length).SerializeToString()[1:].ljust(1, b"\0")
