"""Concurrent `classify` calls, of threads and of tasks, which the clients send as one."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from strokewise import Client, InputError, ServiceError, Sketch
from strokewise.services.client import AsyncClient, joining
from tests.servers import wait_until


def make_corrupt_sketch():
    sketch = Sketch([[(0, 0), (1, 1)]])
    sketch.points[0, 0] = np.nan
    return sketch


class GatedClient(Client):
    """Records each call's sketch count, and holds the call until `gate` is set."""

    def __init__(self, address):
        super().__init__(address)
        self.gate, self.sketch_counts, self.errors_by_count = threading.Event(), [], {}

    def _send_call(self, call, timeout=None):
        count = len(getattr(call.request, "sketches", [None]))
        self.sketch_counts.append(count)
        assert self.gate.wait(60)
        if count in self.errors_by_count:
            raise self.errors_by_count[count]
        return super()._send_call(call, timeout)

    def count_queued_sketches(self):
        return sum(len(call.sketch_fields) for call in [*self._joiner._queue._open_calls.values()])


class RecordingAsyncClient(AsyncClient):
    def __init__(self, address):
        super().__init__(address)
        self.sketch_counts = []

    async def _send_call(self, call):
        self.sketch_counts.append(len(getattr(call.request, "sketches", [None])))
        return await super()._send_call(call)


@pytest.fixture
def queue_calls(gateway, drawings, monkeypatch):
    """A function that starts calls behind `MAX_UNDELAYED_CALLS` held ones, in order."""
    monkeypatch.setattr(joining, "MAX_DELAY_SECONDS", 60)
    with GatedClient(gateway.address) as client, ThreadPoolExecutor(16) as pool:
        for count in range(1, joining.MAX_UNDELAYED_CALLS + 1):
            pool.submit(client.classify, drawings[0])
            wait_until(lambda count=count: client.sketch_counts == [1] * count, 20)  # no delay

        def start_calls(calls):
            futures = []
            for arguments in calls:
                futures.append(pool.submit(client.classify, *arguments))
                wait_until(lambda: client.count_queued_sketches() == len(futures), 20)
            client.sketch_counts.clear()
            return client, futures

        yield start_calls
        client.gate.set()


def test_bad_sketch_or_option_fails_only_its_own_thread(
    queue_calls, recognizer, drawings, assert_same_answers
):
    valid_calls = [(drawings[0],), (drawings[1],), (drawings[2], 2), (drawings[3], 2)]
    invalid_calls = [(make_corrupt_sketch(),), (drawings[0], 5, ["hous"])]
    client, futures = queue_calls(invalid_calls + valid_calls)
    client.gate.set()
    for future, reason in zip(futures, ["NaN or infinite", "no label 'hous'"], strict=False):
        with pytest.raises(InputError, match=reason):
            future.result()
    assert_same_answers(
        [future.result() for future in futures[2:]],
        [recognizer.classify(*arguments) for arguments in valid_calls],
    )
    assert sorted(client.sketch_counts) == [1, 2, 3]


def test_interrupting_the_sending_thread_fails_no_other(
    queue_calls, recognizer, drawings, assert_same_answers
):
    client, (sender, *others) = queue_calls([(sketch,) for sketch in drawings[:3]])
    client.errors_by_count[3] = KeyboardInterrupt()
    client.gate.set()
    assert isinstance(sender.exception(), KeyboardInterrupt)
    answers = [future.result() for future in others]
    assert_same_answers(answers, recognizer.classify_many(drawings[1:3]))


def test_every_thread_gets_the_error_of_a_failed_call(queue_calls, drawings):
    client, futures = queue_calls([(sketch,) for sketch in drawings[:3]])
    client.errors_by_count[3] = ServiceError("the server is stopping")
    client.gate.set()
    assert [str(future.exception()) for future in futures] == ["the server is stopping"] * 3


def test_stalled_calls_do_not_block_a_later_one(gateway, drawings):
    with GatedClient(gateway.address) as client, ThreadPoolExecutor(8) as pool:
        try:
            for count in range(1, joining.MAX_UNDELAYED_CALLS + 3):
                pool.submit(client.classify, drawings[0])
                wait_until(lambda count=count: len(client.sketch_counts) == count, 20)
        finally:
            client.gate.set()


def test_bad_sketch_or_cancellation_affects_only_its_own_task(
    gateway, recognizer, drawings, assert_same_answers
):
    async def classify_concurrently():
        async with RecordingAsyncClient(gateway.address) as client:
            sketches = drawings[0], make_corrupt_sketch(), *drawings
            tasks = [asyncio.create_task(client.classify(sketch)) for sketch in sketches]
            while not client.sketch_counts:
                await asyncio.sleep(0)
            tasks[0].cancel()
            return await asyncio.gather(*tasks, return_exceptions=True), client.sketch_counts

    (cancelled, invalid, *answers), sketch_counts = asyncio.run(classify_concurrently())
    assert (type(cancelled), type(invalid)) == (asyncio.CancelledError, InputError)
    assert_same_answers(answers, recognizer.classify_many(drawings))
    assert sketch_counts == [len(drawings) + 2]


def test_joined_calls_stay_within_the_size_limits(gateway):
    large, dot = Sketch([np.zeros((100_000, 2))]), Sketch([[(0, 0)]])

    async def classify_concurrently():
        async with RecordingAsyncClient(gateway.address) as client:
            assert all(await asyncio.gather(*map(client.classify, [dot, large] * 2 + [dot] * 300)))
            return client.sketch_counts

    assert sorted(asyncio.run(classify_concurrently())) == [1, 1, 46, 256]
