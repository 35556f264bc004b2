"""Builds the recognition requests and decodes their responses, for both clients. It does no I/O."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from google.protobuf.message import Message

from strokewise.common.arrays import FloatArray
from strokewise.common.errors import InputError, ServiceError
from strokewise.inference.boards.objects import BoardObject
from strokewise.inference.explanation import Explanation
from strokewise.inference.ranking import Answer, Match
from strokewise.services.board_codec import (
    decode_board_response,
    decode_shape,
    encode_board_request,
)
from strokewise.services.codec import (
    decode_answer,
    decode_embedding,
    decode_explanation,
    encode_choices,
    encode_picture,
    encode_sketch,
)
from strokewise.sketches.batch import group_drawings
from strokewise.sketches.picture import Drawing, Picture
from strokewise.sketches.shapes.shape import Shape
from strokewise.sketches.sketch import Sketch
from strokewise.v1 import recognition_pb2 as pb

# A call of this size saturates a server's cores, and leaves queue capacity for other clients.
MAX_SKETCHES_PER_CALL = 256
MAX_POINTS_PER_CALL = 200_000  # 16 bytes each, so 3.2 MB


@dataclass(frozen=True, slots=True)
class UnaryCall[Result]:
    """A call of `RecognitionService`, and the function that turns its response into a result."""

    method_name: str
    request: Message
    decode_response: Callable[[Any], Result]
    is_slow: bool = False  # it may wait for the server to download and prepare a backbone

    def select_model(self, name: str | None) -> Message:
        """Returns the request, set to use the bundled model `name` if it runs a stroke model."""
        if name and hasattr(self.request, "model"):
            self.request.model = name
        return self.request


def build_labels_call(pictures: bool) -> UnaryCall[tuple[str, ...]]:
    """Returns the call for the labels of the live model, or of the picture model."""
    request = pb.ListLabelsRequest(pictures=pictures)
    return UnaryCall("ListLabels", request, lambda response: tuple(response.labels))


def build_classify_call(drawing: Drawing, choices: dict[str, Any]) -> UnaryCall[Answer]:
    """Returns the call that classifies `drawing` alone. `choices` is from `encode_choices`."""
    request = pb.ClassifyRequest(**_encode_drawing_field(drawing), **choices)
    is_slow = isinstance(drawing, Picture)
    return UnaryCall("Classify", request, lambda response: decode_answer(response.answer), is_slow)


def iterate_batch_calls(
    drawings: Iterable[Drawing], choices: dict[str, Any]
) -> Iterator[UnaryCall[Iterator[Answer]]]:
    """Yields the calls that classify `drawings`. A result raises at its first invalid drawing."""
    for group in group_drawings(drawings, MAX_SKETCHES_PER_CALL, MAX_POINTS_PER_CALL):
        request = pb.BatchClassifyRequest(**choices)
        add_sketch = request.sketches.add
        for drawing in group:
            if isinstance(drawing, Picture):
                request.pictures.append(encode_picture(drawing))
            else:
                encode_sketch(drawing, add_sketch())
        decode_response = partial(_iterate_answers, group)
        yield UnaryCall("BatchClassify", request, decode_response, bool(request.pictures))


class EmbeddingCollector:
    """Splits sketches into `Embed` calls, and concatenates the rows of their responses."""

    def __init__(self) -> None:
        self._rows: list[FloatArray] = []
        self._width, self._model_version = 0, ""

    def iterate_calls(self, sketches: Iterable[Sketch]) -> Iterator[UnaryCall[None]]:
        """Yields at least one call, since even an empty result has the model's width."""
        groups = group_drawings(sketches, MAX_SKETCHES_PER_CALL, MAX_POINTS_PER_CALL)
        group: list[Sketch] | None = next(groups, [])
        while group is not None:
            request = pb.EmbedRequest()
            for sketch in group:
                encode_sketch(sketch, request.sketches.add())
            yield UnaryCall("Embed", request, partial(self._add_response, group), is_slow=True)
            group = next(groups, None)

    def get_embeddings(self) -> FloatArray:
        """Returns the rows so far, as float32 [sketches, width]."""
        return np.array(self._rows, np.float32).reshape(-1, self._width)

    def _add_response(self, sketches: list[Sketch], response: pb.EmbedResponse) -> None:
        if self._model_version not in ("", response.model_version):
            raise ServiceError(
                f"the live model changed from {self._model_version} to {response.model_version} "
                "during `embed`, and their embeddings are not comparable: call it again"
            )
        self._width, self._model_version = response.width, response.model_version
        for sketch, result in zip(sketches, response.results, strict=True):
            _check_result(sketch, result)
            self._rows.append(decode_embedding(result.embedding))


def build_board_call(sketch: Sketch, choices: dict[str, Any]) -> UnaryCall[list[BoardObject]]:
    """Returns the call of `Client.classify_board`. `choices` is from `encode_choices`."""
    request = encode_board_request(sketch, choices)
    return UnaryCall("ClassifyBoard", request, partial(decode_board_response, sketch))


def build_shape_call(sketch: Sketch) -> UnaryCall[Shape | None]:
    """Returns the call of `Client.fit_shape`."""
    return UnaryCall("FitShape", pb.FitShapeRequest(sketch=encode_sketch(sketch)), decode_shape)


def build_explain_call(sketch: Sketch, label: str | None, top_k: int) -> UnaryCall[Explanation]:
    """Returns the call of `Client.explain`."""
    return UnaryCall(
        "Explain",
        pb.ExplainRequest(sketch=encode_sketch(sketch), label=label, top_k=top_k),
        lambda response: decode_explanation(response.explanation, decode_answer(response.answer)),
    )


def build_search_call(drawing: Drawing, top_k: int, thumbnails: bool) -> UnaryCall[list[Match]]:
    """Returns the call of `Client.search`."""
    request = pb.SearchPhotosRequest(
        **_encode_drawing_field(drawing),
        top_k=encode_choices(top_k)["top_k"],
        thumbnails=thumbnails,
    )

    def decode_matches(response: pb.SearchPhotosResponse) -> list[Match]:
        return [Match(match.path, match.distance, match.thumbnail) for match in response.matches]

    return UnaryCall("SearchPhotos", request, decode_matches, is_slow=True)


def _iterate_answers(
    drawings: list[Drawing], response: pb.BatchClassifyResponse
) -> Iterator[Answer]:
    for drawing, result in zip(drawings, response.results, strict=True):
        _check_result(drawing, result)
        yield decode_answer(result.answer)


def _check_result(drawing: Drawing, result: pb.SketchResult | pb.EmbeddingResult) -> None:
    if result.HasField("error"):
        raise InputError(result.error, source=drawing.source, id=drawing.id)


def _encode_drawing_field(drawing: Drawing) -> dict[str, Any]:
    if isinstance(drawing, Picture):
        return {"picture": encode_picture(drawing)}
    return {"sketch": encode_sketch(drawing)}
