"""The client's counterparts of `Recognizer`'s methods."""

from collections.abc import Iterable, Iterator
from typing import Any

from strokewise.common.arrays import FloatArray
from strokewise.inference.boards.objects import BoardObject
from strokewise.inference.explanation import Explanation
from strokewise.inference.ranking import Answer, Match
from strokewise.services.client import calls
from strokewise.services.client.calls import UnaryCall
from strokewise.services.client.connection import Connection
from strokewise.services.client.joining import ThreadJoiner
from strokewise.services.client.live import LiveDrawing
from strokewise.services.codec import encode_choices
from strokewise.sketches.picture import Drawing, Picture, check_is_drawing
from strokewise.sketches.shapes.shape import Shape
from strokewise.sketches.sketch import Sketch
from strokewise.v1 import recognition_pb2 as pb


class RecognitionCalls(Connection):
    """The `RecognitionService` methods of `Client`.

    A call with a picture may wait for the server to download and prepare its backbone.
    """

    def _prepare_calls(self) -> None:
        super()._prepare_calls()
        self._joiner = ThreadJoiner(self._send_call, self._timeout)

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels of the server's live model."""
        return self._send_call(calls.build_labels_call(pictures=False))

    @property
    def picture_labels(self) -> tuple[str, ...]:
        """The labels of the server's picture model."""
        return self._send_call(calls.build_labels_call(pictures=True))

    def check_drawing(self, drawing: Drawing) -> None:
        """Raises unless `drawing` is a `Sketch` or a `Picture`. A server accepts both."""
        check_is_drawing(drawing)

    def classify(
        self,
        sketch: Drawing,
        top_k: int = 5,
        labels: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        target: str | None = None,
    ) -> Answer:
        """Returns the most likely labels for one drawing.

        Concurrent calls with sketches and the same options are sent as one.

        Args:
            sketch: A `Sketch` or a `Picture`.
            top_k: The maximum prediction count.
            labels: The classes to choose among. By default, all.
            exclude: The classes to leave out.
            target: A class whose score to return as `target_score`.
        """
        choices = encode_choices(top_k, labels, exclude, target)
        if isinstance(sketch, Picture):
            return self._send_call(calls.build_classify_call(sketch, choices))
        return self._joiner.classify_sketch(sketch, choices)

    def classify_many(
        self,
        sketches: Iterable[Drawing],
        top_k: int = 5,
        labels: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        target: str | None = None,
    ) -> Iterator[Answer]:
        """Yields `classify`'s answer for each drawing, in order. Reads only one request ahead."""
        choices = encode_choices(top_k, labels, exclude, target)
        batch_calls = calls.iterate_batch_calls(sketches, choices)
        return (answer for call in batch_calls for answer in self._send_call(call))

    def classify_board(
        self,
        sketch: Sketch,
        top_k: int = 5,
        labels: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
    ) -> list[BoardObject]:
        """As `Recognizer.classify_board`, with a `top_k` of at most 20."""
        choices = encode_choices(top_k, labels, exclude)
        return self._send_call(calls.build_board_call(sketch, choices))

    def fit_shape(self, sketch: Sketch) -> Shape | None:
        """As `strokewise.fit_shape`, on the server."""
        return self._send_call(calls.build_shape_call(sketch))

    def embed(self, sketches: Iterable[Sketch]) -> FloatArray:
        """Returns the live model's embeddings: float32 [sketches, width], in rows of unit length.

        Raises:
            ServiceError: The live model changed between two of its requests.
        """
        collector = calls.EmbeddingCollector()
        for call in collector.iterate_calls(sketches):
            self._send_call(call)
        return collector.get_embeddings()

    def explain(self, sketch: Sketch, label: str | None = None, top_k: int = 5) -> Explanation:
        """Returns the evidence in `sketch` for `label`, which defaults to the top prediction."""
        return self._send_call(calls.build_explain_call(sketch, label, top_k))

    def search(self, drawing: Drawing, top_k: int = 9, thumbnails: bool = False) -> list[Match]:
        """Returns the `top_k` nearest photos in the server's index, with `thumbnails` if set.

        Their paths are relative to the indexed directory.
        """
        return self._send_call(calls.build_search_call(drawing, top_k, thumbnails))

    def live(self) -> LiveDrawing:
        """Opens a stream for a drawing in progress. Close it, or use it in a `with` block."""

        def open_stream(requests: Iterator[pb.DrawRequest]) -> Any:
            self._wait_for_connection(self._timeout)
            return self._recognition.Draw(requests, metadata=self._metadata)

        drawing = LiveDrawing(open_stream, self._translate_errors, self._timeout)
        if self._model_name:
            drawing.select_model(self._model_name)
        return drawing

    def _send_call[Result](self, call: UnaryCall[Result], timeout: float | None = None) -> Result:
        method = getattr(self._recognition, call.method_name)
        request = call.select_model(self._model_name)
        return call.decode_response(self._call_unary(method, request, call.is_slow, timeout))
