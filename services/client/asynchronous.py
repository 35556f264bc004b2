"""The asyncio client."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from functools import cached_property
from typing import Any, Self

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest

from strokewise.common.arrays import FloatArray
from strokewise.inference.boards.objects import BoardObject
from strokewise.inference.explanation import Explanation
from strokewise.inference.ranking import Answer, Match
from strokewise.services.client import calls
from strokewise.services.client.calls import UnaryCall
from strokewise.services.client.connection import (
    HEALTH_CHECK_INTERVAL_SECONDS,
    Endpoint,
    ignore_server_errors,
)
from strokewise.services.client.joining import TaskJoiner
from strokewise.services.client.live import AsyncLiveDrawing
from strokewise.services.codec import encode_choices
from strokewise.sketches.picture import Drawing, Picture
from strokewise.sketches.shapes.shape import Shape
from strokewise.sketches.sketch import Sketch
from strokewise.v1 import recognition_pb2 as pb


class AsyncClient(Endpoint):
    """`Client`'s recognition methods as coroutines, with its arguments, retries and errors.

    It belongs to the event loop of its first call. Close it, or use it in an `async with` block.
    Cancelling a task cancels its call, and no other.
    """

    @cached_property
    def _channel(self) -> Any:
        return self._open_channel(grpc.aio)

    @cached_property
    def _joiner(self) -> TaskJoiner:
        return TaskJoiner(self._send_call)

    async def list_labels(self, pictures: bool = False) -> tuple[str, ...]:
        """Returns the labels of the server's live model, or of its picture model."""
        return await self._send_call(calls.build_labels_call(pictures))

    async def classify(
        self,
        sketch: Drawing,
        top_k: int = 5,
        labels: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        target: str | None = None,
    ) -> Answer:
        """As `Client.classify`. Concurrent calls with the same options are sent as one."""
        choices = encode_choices(top_k, labels, exclude, target)
        if isinstance(sketch, Picture):
            call = await asyncio.to_thread(calls.build_classify_call, sketch, choices)  # it traces
            return await self._send_call(call)
        return await self._joiner.classify_sketch(sketch, choices)

    async def classify_many(
        self,
        sketches: Iterable[Drawing],
        top_k: int = 5,
        labels: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        target: str | None = None,
    ) -> AsyncIterator[Answer]:
        """As `Client.classify_many`. `sketches` is read on a thread, so it may block."""
        choices = encode_choices(top_k, labels, exclude, target)
        batch_calls = calls.iterate_batch_calls(sketches, choices)
        while call := await asyncio.to_thread(next, batch_calls, None):
            for answer in await self._send_call(call):
                yield answer

    async def classify_board(
        self,
        sketch: Sketch,
        top_k: int = 5,
        labels: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
    ) -> list[BoardObject]:
        """As `Recognizer.classify_board`, with a `top_k` of at most 20."""
        choices = encode_choices(top_k, labels, exclude)
        return await self._send_call(calls.build_board_call(sketch, choices))

    async def fit_shape(self, sketch: Sketch) -> Shape | None:
        """As `strokewise.fit_shape`, on the server."""
        return await self._send_call(calls.build_shape_call(sketch))

    async def embed(self, sketches: Iterable[Sketch]) -> FloatArray:
        """As `Client.embed`. `sketches` is read on a thread, so it may block."""
        collector = calls.EmbeddingCollector()
        embed_calls = collector.iterate_calls(sketches)
        while call := await asyncio.to_thread(next, embed_calls, None):
            await self._send_call(call)
        return collector.get_embeddings()

    async def explain(
        self, sketch: Sketch, label: str | None = None, top_k: int = 5
    ) -> Explanation:
        """As `Client.explain`."""
        return await self._send_call(calls.build_explain_call(sketch, label, top_k))

    async def search(
        self, drawing: Drawing, top_k: int = 9, thumbnails: bool = False
    ) -> list[Match]:
        """As `Client.search`."""
        call = await asyncio.to_thread(calls.build_search_call, drawing, top_k, thumbnails)
        return await self._send_call(call)

    def live(self) -> AsyncLiveDrawing:
        """Opens a stream for a drawing in progress. Close it, or use it in a `with` block."""

        async def open_stream(requests: AsyncIterator[pb.DrawRequest]) -> Any:
            await self._wait_for_connection()
            return self._recognition.Draw(requests, metadata=self._metadata)

        drawing = AsyncLiveDrawing(open_stream, self._translate_errors, self._timeout)
        if self._model_name:
            drawing.select_model(self._model_name)
        return drawing

    async def close(self) -> None:
        """Closes the channel, which cancels the calls in progress."""
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _send_call[Result](self, call: UnaryCall[Result]) -> Result:
        """A slow call may outlast the timeout, but only while the server answers health checks."""
        method = getattr(self._recognition, call.method_name)
        request = call.select_model(self._model_name)
        timeout = self._slow_call_timeout if call.is_slow else self._timeout
        with self._translate_errors():
            try:
                rpc = method(request, timeout=timeout, metadata=self._metadata)
                response = await (self._monitor_health(rpc) if call.is_slow else rpc)
            except (asyncio.CancelledError, grpc.aio.UsageError):
                # grpc.aio reports a closed channel so, and the caller has not been cancelled.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                raise self._make_error("the client is closed") from None
        return call.decode_response(response)

    async def _monitor_health(self, rpc: Any) -> Any:
        response = asyncio.ensure_future(rpc)
        try:
            while not (await asyncio.wait([response], timeout=HEALTH_CHECK_INTERVAL_SECONDS))[0]:
                try:
                    await self._wait_for_connection()
                except grpc.RpcError as error:
                    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED and not response.done():
                        raise self._make_timeout_error() from None
            return response.result()
        finally:
            response.cancel()
            rpc.cancel()

    async def _wait_for_connection(self) -> None:
        with ignore_server_errors():
            await self._health.Check(
                HealthCheckRequest(), timeout=self._timeout, metadata=self._metadata
            )
