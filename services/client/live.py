"""The client's side of a `Draw` stream."""

import asyncio
import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractContextManager, suppress
from typing import Any, Self

import grpc
from numpy.typing import ArrayLike

from strokewise.common.errors import InputError, ServiceError, StrokewiseError
from strokewise.inference.ranking import Answer
from strokewise.services.codec import decode_answer, encode_choices, encode_lesson, encode_sketch
from strokewise.sketches.sketch import Sketch
from strokewise.v1 import recognition_pb2 as pb

ErrorTranslator = Callable[[], AbstractContextManager[None]]


class BaseLiveDrawing(ABC):
    """The changes to a drawing in progress, none of which blocks, and its latest response."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._sent_count, self._latest_response = 0, pb.DrawResponse()
        self._request_error = ""
        self._stream_error: StrokewiseError | None = None

    def add(self, points: ArrayLike, new_stroke: bool = False) -> None:
        """Appends `(x, y)` `points` to the last stroke, or to a new one with `new_stroke`."""
        self._send_request(
            pb.DrawRequest(new_stroke=new_stroke, xy=encode_sketch(Sketch([points])).xy)
        )

    def undo(self) -> None:
        """Removes the last stroke."""
        self._send_request(pb.DrawRequest(undo=1))

    def clear(self) -> None:
        """Removes all strokes."""
        self._send_request(pb.DrawRequest(clear=True))

    def choose(
        self,
        top_k: int = 5,
        labels: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        target: str | None = None,
    ) -> None:
        """Replaces all four ranking options, which are those of `Client.classify`."""
        self._send_request(
            pb.DrawRequest(choices=pb.Choices(**encode_choices(top_k, labels, exclude, target)))
        )

    def select_model(self, name: str | None) -> None:
        """Uses the bundled model `name`, or the live model for None. It ends any lesson."""
        self._send_request(pb.DrawRequest(model=name or ""))

    def teach(self, examples: Iterable[Sketch], add: bool = False) -> None:
        """Teaches the labels of `examples` to this stream only. No examples restores the model.

        With `add`, the model also keeps its existing labels.
        """
        self._send_request(pb.DrawRequest(lesson=encode_lesson(examples, add)))

    @abstractmethod
    def close(self) -> None:
        """Ends the stream."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abstractmethod
    def _send_request(self, request: pb.DrawRequest) -> None: ...

    def _count_request(self) -> None:
        if self._stream_error:
            raise self._stream_error
        self._sent_count += 1

    def _record_response(self, response: pb.DrawResponse) -> None:
        self._latest_response = response
        self._request_error = self._request_error or response.error

    def _has_result(self, min_sequence: int) -> bool:
        return bool(self._latest_response.sequence >= min_sequence or self._stream_error)

    def _take_answer(self, min_sequence: int) -> Answer | None:
        if not self._has_result(min_sequence):
            raise ServiceError(f"no guess within timeout={self._timeout:g} s")
        if self._stream_error:
            raise self._stream_error
        request_error, self._request_error = self._request_error, ""
        if request_error:
            raise InputError(request_error)
        response = self._latest_response
        return decode_answer(response.answer) if response.HasField("answer") else None


class LiveDrawing(BaseLiveDrawing):
    """A drawing in progress, from `Client.live`. Close it, or use it in a `with` block.

    Changes do not block. A background thread reads the responses, and keeps only the latest.
    """

    def __init__(
        self, open_stream: Callable[..., Any], translate_errors: ErrorTranslator, timeout: float
    ) -> None:
        super().__init__(timeout)
        self._requests: queue.SimpleQueue[pb.DrawRequest | None] = queue.SimpleQueue()
        self._condition = threading.Condition()
        self._call: Any = None
        self._is_closed = False
        threading.Thread(
            target=self._read_responses, args=(open_stream, translate_errors), daemon=True
        ).start()

    def guess(self, wait: bool = True) -> Answer | None:
        """Returns the answer for all changes so far or, without `wait`, the latest received.

        It is None while the drawing is empty, or the ranking options do not fit the model.

        Raises:
            InputError: The server refused a change. Each refusal is raised once.
            ServiceError: The stream has ended, or the timeout has passed.
        """
        with self._condition:
            min_sequence = self._sent_count if wait else 0
            self._condition.wait_for(lambda: self._has_result(min_sequence), self._timeout)
            return self._take_answer(min_sequence)

    def close(self) -> None:
        """Ends the stream."""
        self._is_closed = True
        self._requests.put(None)
        if self._call:
            self._call.cancel()

    def _send_request(self, request: pb.DrawRequest) -> None:
        with self._condition:
            self._count_request()
            self._requests.put(request)

    def _read_responses(
        self, open_stream: Callable[..., Any], translate_errors: ErrorTranslator
    ) -> None:
        stream_error: StrokewiseError = ServiceError("the stream has ended")
        try:
            with translate_errors():
                try:
                    self._call = open_stream(iter(self._requests.get, None))
                except ValueError:
                    raise ServiceError("the client is closed") from None
                if self._is_closed:  # while it was connecting
                    self._call.cancel()
                for response in self._call:
                    with self._condition:
                        self._record_response(response)
                        self._condition.notify_all()
        except StrokewiseError as error:
            stream_error = error
        self._requests.put(None)  # ends gRPC's sending thread
        with self._condition:
            self._stream_error = stream_error
            self._condition.notify_all()


class AsyncLiveDrawing(BaseLiveDrawing):
    """`LiveDrawing` for asyncio, from `AsyncClient.live`. Only `guess` is a coroutine."""

    def __init__(
        self,
        open_stream: Callable[..., Awaitable[Any]],
        translate_errors: ErrorTranslator,
        timeout: float,
    ) -> None:
        super().__init__(timeout)
        self._requests: asyncio.Queue[pb.DrawRequest | None] = asyncio.Queue()
        self._state_changed = asyncio.Event()
        self._reader = asyncio.create_task(self._read_responses(open_stream, translate_errors))
        self._reader.add_done_callback(lambda _: self._end_stream())

    async def guess(self, wait: bool = True) -> Answer | None:
        """As `LiveDrawing.guess`."""
        min_sequence = self._sent_count if wait else 0
        with suppress(TimeoutError):
            async with asyncio.timeout(self._timeout):
                while not self._has_result(min_sequence):
                    self._state_changed.clear()
                    await self._state_changed.wait()
        return self._take_answer(min_sequence)

    def close(self) -> None:
        """Ends the stream."""
        self._reader.cancel()

    def _send_request(self, request: pb.DrawRequest) -> None:
        self._count_request()
        self._requests.put_nowait(request)

    async def _iterate_requests(self) -> AsyncIterator[pb.DrawRequest]:
        while (request := await self._requests.get()) is not None:
            yield request

    async def _read_responses(
        self, open_stream: Callable[..., Awaitable[Any]], translate_errors: ErrorTranslator
    ) -> None:
        try:
            with translate_errors():
                async for response in await open_stream(self._iterate_requests()):
                    self._record_response(response)
                    self._state_changed.set()
        except grpc.aio.UsageError:
            self._stream_error = ServiceError("the client is closed")
        except StrokewiseError as error:
            self._stream_error = error

    def _end_stream(self) -> None:
        self._stream_error = self._stream_error or ServiceError("the stream has ended")
        self._requests.put_nowait(None)  # ends gRPC's sending task
        self._state_changed.set()
