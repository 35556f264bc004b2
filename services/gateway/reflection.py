"""gRPC reflection. It needs no token, so its stream count and request size are limited."""

from collections.abc import AsyncIterator
from typing import Any

from grpc_reflection.v1alpha import reflection

from strokewise.common.errors import StrokewiseError
from strokewise.services.errors import get_status_code
from strokewise.services.gateway.dispatch import StreamLimiter, check_anonymous_request

MAX_REFLECTION_STREAMS = 128


class ReflectionServicer:
    """The standard reflection service for `service_names`, with limits."""

    def __init__(self, service_names: list[str]) -> None:
        self._servicer: Any = reflection.aio.ReflectionServicer(service_names)
        self._streams = StreamLimiter("reflection_streams", MAX_REFLECTION_STREAMS)

    async def ServerReflectionInfo(self, requests: AsyncIterator[Any], context: Any) -> None:
        """Answers each request, and aborts the stream if it exceeds a limit."""

        async def check_requests() -> AsyncIterator[Any]:
            async for request in requests:
                check_anonymous_request(request)
                yield request

        try:
            async with self._streams.track_stream():
                responses = self._servicer.ServerReflectionInfo(check_requests(), context)
                async for response in responses:
                    await context.write(response)
            return
        except StrokewiseError as error:
            code, details = get_status_code(error), str(error)
        await context.abort(code, details)
