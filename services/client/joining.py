"""Joins concurrent `classify` calls that have the same options into one `BatchClassify`.

gRPC costs many times more for a call than for one more sketch in it. `JoinQueue` decides which
sketches share a call and when it is sent. The two joiners add the waiting, for threads and tasks.
"""

import asyncio
import copy
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from strokewise.common.errors import InputError, StrokewiseError
from strokewise.inference.ranking import Answer
from strokewise.services.client.calls import MAX_SKETCHES_PER_CALL, UnaryCall
from strokewise.services.codec import decode_answer, encode_sketch
from strokewise.sketches.sketch import Sketch
from strokewise.v1 import recognition_pb2 as pb

MAX_UNDELAYED_CALLS = 2  # in flight; the client prepares one while the server answers the other
MAX_DELAY_SECONDS = 0.005  # for one of those to end, so that a stalled call holds up no other
MAX_JOINED_BYTES = 512 * 1024
MAX_JOINABLE_BYTES = 64 * 1024  # a larger sketch is sent alone, as it would delay the others

Outcome = list[Answer | InputError] | StrokewiseError  # for each sketch, or for the whole call


@dataclass(eq=False, slots=True)
class JoinedCall:
    """The sketches of one or more callers, and the future of their `Outcome`.

    `options` and each of `sketch_fields` are serialized fields, which `ClassifyRequest` and
    `BatchClassifyRequest` number alike. Their concatenation is therefore either request.
    """

    options: bytes
    sketch_fields: list[bytes] = field(default_factory=list)
    byte_count: int = 0
    waiter_count: int = 0
    future: Any = None

    def build_call(self) -> UnaryCall[list[Answer | InputError]]:
        """Returns the call to send, which is a plain `Classify` for a single sketch."""
        request = b"".join([*self.sketch_fields, self.options])
        if len(self.sketch_fields) == 1:
            return UnaryCall("Classify", pb.ClassifyRequest.FromString(request), _decode_single)
        return UnaryCall("BatchClassify", pb.BatchClassifyRequest.FromString(request), _decode_all)


class JoinQueue:
    """The calls that still accept sketches, and the count of those in flight. Not thread-safe."""

    def __init__(self) -> None:
        self._open_calls: dict[bytes, JoinedCall] = {}  # by options
        self._calls_in_flight: set[JoinedCall] = set()

    def add_sketch(self, sketch_field: bytes, new_call: JoinedCall) -> tuple[JoinedCall, int]:
        """Adds a sketch to an open call with the options of `new_call`, or else to `new_call`.

        Returns:
            That call, and the sketch's index in it. The caller with index 0 must send it.
        """
        call = new_call
        if len(sketch_field) <= MAX_JOINABLE_BYTES:
            call = self._open_calls.setdefault(new_call.options, new_call)
        call.sketch_fields.append(sketch_field)
        call.byte_count += len(sketch_field)
        if len(call.sketch_fields) >= MAX_SKETCHES_PER_CALL or call.byte_count >= MAX_JOINED_BYTES:
            self._close_call(call)
        return call, len(call.sketch_fields) - 1

    def can_send(self) -> bool:
        """Returns whether a call may be sent without waiting for more sketches."""
        return len(self._calls_in_flight) < MAX_UNDELAYED_CALLS

    def start_call(self, call: JoinedCall) -> None:
        """Counts `call` as in flight. It accepts no more sketches."""
        self._close_call(call)
        self._calls_in_flight.add(call)

    def finish_call(self, call: JoinedCall) -> None:
        """Forgets `call`, whether or not it was sent."""
        self._close_call(call)
        self._calls_in_flight.discard(call)

    def _close_call(self, call: JoinedCall) -> None:
        if self._open_calls.get(call.options) is call:
            del self._open_calls[call.options]


class ThreadJoiner:
    """Joins the calls of threads. The first caller sends each, so it needs no thread of its own.

    Args:
        send_call: Makes a call with a timeout in seconds, and returns its result.
        timeout: The client's timeout.
    """

    def __init__(self, send_call: Callable[[UnaryCall[Any], float], Any], timeout: float) -> None:
        self._send_call, self._timeout = send_call, timeout
        self._queue = JoinQueue()
        self._call_finished = threading.Condition()

    def classify_sketch(self, sketch: Sketch, choices: dict[str, Any]) -> Answer:
        """Returns the answer for `sketch`, or raises the error that a call of its own would."""
        options, sketch_field = _serialize_fields(sketch, choices)
        start_time = time.monotonic()
        own_call, index, outcome = JoinedCall(options), 0, None
        try:
            with self._call_finished:
                call, index = self._queue.add_sketch(sketch_field, own_call)
                if index:
                    call.future = call.future or Future()
                else:
                    self._call_finished.wait_for(self._queue.can_send, MAX_DELAY_SECONDS)
                    self._queue.start_call(call)
            outcome = call.future.result() if index else self._get_outcome(call, self._timeout)
        finally:
            if not index:
                with self._call_finished:
                    self._queue.finish_call(own_call)
                    self._call_finished.notify_all()
                if own_call.future:
                    own_call.future.set_result(outcome)
        if outcome is None:  # the sending thread was interrupted, as by Ctrl-C
            remaining_seconds = self._timeout - (time.monotonic() - start_time)
            outcome = self._get_outcome(JoinedCall(options, [sketch_field]), remaining_seconds)
            index = 0
        return _get_answer(outcome, index)

    def _get_outcome(self, call: JoinedCall, timeout: float) -> Outcome:
        outcome: Outcome
        try:
            outcome = self._send_call(call.build_call(), timeout)
        except StrokewiseError as error:
            outcome = error
        return outcome


class TaskJoiner:
    """Joins the calls of asyncio tasks. Each is sent by its own task, while any caller waits."""

    def __init__(self, send_call: Callable[[UnaryCall[Any]], Awaitable[Any]]) -> None:
        self._send_call = send_call
        self._queue = JoinQueue()
        self._call_finished = asyncio.Event()

    async def classify_sketch(self, sketch: Sketch, choices: dict[str, Any]) -> Answer:
        """Returns the answer for `sketch`, or raises the error that a call of its own would."""
        options, sketch_field = _serialize_fields(sketch, choices)
        call, index = self._queue.add_sketch(sketch_field, JoinedCall(options))
        if not index:
            call.future = asyncio.create_task(self._get_outcome(call))
        call.waiter_count += 1
        try:
            return _get_answer(await asyncio.shield(call.future), index)
        finally:
            call.waiter_count -= 1
            if not call.waiter_count and call.future.cancel():
                self._queue.finish_call(call)

    async def _get_outcome(self, call: JoinedCall) -> Outcome:
        outcome: Outcome
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(MAX_DELAY_SECONDS):
                    while not self._queue.can_send():
                        self._call_finished.clear()
                        await self._call_finished.wait()
            self._queue.start_call(call)
            outcome = await self._send_call(call.build_call())
        except StrokewiseError as error:
            outcome = error
        finally:
            self._queue.finish_call(call)
            self._call_finished.set()
        return outcome


def _serialize_fields(sketch: Sketch, choices: dict[str, Any]) -> tuple[bytes, bytes]:
    """Runs before joining, so that an argument that cannot be encoded fails only its own call."""
    request = pb.ClassifyRequest()
    encode_sketch(sketch, request.sketch)
    return pb.ClassifyRequest(**choices).SerializeToString(), request.SerializeToString()


def _decode_single(response: pb.ClassifyResponse) -> list[Answer | InputError]:
    return [decode_answer(response.answer)]


def _decode_all(response: pb.BatchClassifyResponse) -> list[Answer | InputError]:
    return [
        InputError(result.error) if result.HasField("error") else decode_answer(result.answer)
        for result in response.results
    ]


def _get_answer(outcome: Outcome, index: int) -> Answer:
    result = outcome[index] if isinstance(outcome, list) else outcome
    if isinstance(result, Exception):
        raise copy.copy(result)  # each caller gets its own traceback
    return result
