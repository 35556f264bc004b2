import asyncio
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from strokewise import InputError, Sketch
from strokewise.inference.engine import Engine
from strokewise.inference.ranking import Ranker
from strokewise.services.codec import decode_answer, encode_sketch
from strokewise.services.errors import OverloadError
from strokewise.services.recognition import batcher as batcher_module
from strokewise.services.recognition.batcher import (
    MAX_BATCH_POINTS,
    MAX_QUEUED_POINTS,
    MIN_CONCURRENT_BATCH_POINTS,
    Batcher,
)
from strokewise.services.registry.backends import LiveModel
from strokewise.v1 import recognition_pb2 as pb

RANKER = Ranker([str(stroke_count) for stroke_count in range(10)], 0.5, "counter")
QUERY = RANKER.build_query()


def make_dots(stroke_count):
    return encode_sketch(Sketch([[(index, index % 2)] for index in range(stroke_count)]))


def make_line(point_count):
    """Returns one stroke of `point_count` points."""
    return encode_sketch(Sketch([np.arange(2 * point_count).reshape(-1, 2)]))


class BlockingStrokeCounter:
    """Labels a sketch by its number of strokes, and blocks each batch until `released` is set."""

    def __init__(self):
        self.batches = []
        self.entered = threading.Event()
        self.released = threading.Event()
        self.model = LiveModel("counter", RANKER, self.compute_scores)

    def compute_scores(self, batch):
        strokes = np.add.reduceat(batch.points[:, 2] == 0, batch.offsets[:-1])
        self.batches.append(strokes.tolist())
        self.entered.set()
        assert self.released.wait(60)
        return np.eye(10, dtype=np.float32)[strokes]


def run_scenario(submit_calls, worker_count=1):
    """Runs `submit_calls(counter, start_call)` once a worker is blocked on a one-dot call."""

    async def run_with_batcher():
        batcher, counter = Batcher(worker_count), BlockingStrokeCounter()

        async def classify_sketches(*arguments):
            return [
                decode_answer(pb.Answer.FromString(result)) if isinstance(result, bytes) else result
                for result in await batcher.classify_sketches(*arguments)
            ]

        async def start_call(sketches, query=QUERY, model=counter.model):
            task = asyncio.create_task(classify_sketches(model, query, sketches))
            await asyncio.sleep(0)
            return task

        try:
            first = await start_call([make_dots(1)])
            assert counter.entered.wait(60), "an idle batcher must start a single call"
            await asyncio.wait_for(submit_calls(counter, start_call), 60)
            assert (await first)[0][0].label == "1"
        finally:
            counter.released.set()
            batcher.close(60)

    asyncio.run(run_with_batcher())


def test_queued_calls_share_a_batch_and_keep_their_options():
    async def submit_calls(counter, start_call):
        calls = [
            await start_call([make_dots(2)]),
            await start_call([make_dots(3), make_dots(4)], RANKER.build_query(top_k=1, target="4")),
            await start_call([make_dots(5)]),
            await start_call([make_dots(6)], RANKER.build_query(labels=["6", "7"])),
            await start_call([make_dots(7)], RANKER.build_query(labels=["7", "8"])),
        ]
        counter.released.set()
        answers = [answer for response in await asyncio.gather(*calls) for answer in response]
        assert len(counter.batches) == 2
        assert [answer[0].label for answer in answers] == list("234567")
        assert [len(answer) for answer in answers] == [5, 1, 1, 5, 2, 2]
        assert [answer.target_score for answer in answers[:4]] == [None, 0, 1, None]
        assert [answer[1].label for answer in answers[4:]] == ["7", "8"]

    run_scenario(submit_calls)


def test_invalid_sketches_take_no_points_from_other_calls():
    too_short = pb.Sketch(xy=[0, 0], stroke_lengths=[1, 1])
    too_long = pb.Sketch(xy=[0, 0, 1, 1], stroke_lengths=[1])  # so the batch's totals agree

    async def submit_calls(counter, start_call):
        calls = [
            await start_call([too_short]),
            await start_call([make_dots(3)], RANKER.build_query(top_k=1)),
            await start_call([too_long, make_dots(4)]),
        ]
        counter.released.set()
        (first_error,), (three,), (second_error, four) = await asyncio.gather(*calls)
        assert type(first_error) is type(second_error) is InputError
        assert [(answer[0].label, len(answer)) for answer in (three, four)] == [("3", 1), ("4", 5)]

    run_scenario(submit_calls)


class TopKStrokeCounter(BlockingStrokeCounter):
    """A runner that can select the top k itself, as a GPU's can."""

    device, max_top_k, top_k_batch_count = "cuda", 5, 0

    def select_top_k(self, batch):
        self.top_k_batch_count += 1
        scores = self.compute_scores(batch)
        classes = np.argsort(-scores, kind="stable")[:, : self.max_top_k]
        return np.take_along_axis(scores, classes, 1), classes


@pytest.mark.parametrize(
    ("options", "expected_top_k_batch_count"),
    [({"top_k": 4}, 1), ({"top_k": 6}, 0), ({"top_k": 4, "target": "3"}, 0)],
)
def test_all_scores_are_read_only_if_a_call_needs_them(options, expected_top_k_batch_count):
    async def submit_calls(counter, start_call):
        runner = TopKStrokeCounter()
        runner.released.set()
        model = LiveModel("counter", RANKER, runner.compute_scores, Engine(runner, RANKER))
        calls = [
            await start_call([make_dots(2)], RANKER.build_query(top_k=1), model),
            await start_call([make_dots(3)], RANKER.build_query(**options), model),
        ]
        counter.released.set()
        answers = [(answer[0].label, len(answer)) for (answer,) in await asyncio.gather(*calls)]
        assert answers == [("2", 1), ("3", options["top_k"])]
        assert (runner.batches, runner.top_k_batch_count) == ([[2, 3]], expected_top_k_batch_count)

    run_scenario(submit_calls)


@pytest.mark.parametrize(
    ("cpu_fraction", "expected_batches"), [(1, [[1], [2, 3, 4]]), (0.5, [[1], [2], [3], [4]])]
)
def test_calls_are_held_only_while_the_process_is_busy(monkeypatch, cpu_fraction, expected_batches):
    clock = SimpleNamespace(now=0)
    clock.monotonic, clock.process_time = lambda: clock.now, lambda: clock.now * cpu_fraction
    monkeypatch.setattr(batcher_module, "time", clock)
    counter = BlockingStrokeCounter()
    counter.released.set()

    async def submit_calls():
        batcher = Batcher(1, is_receiving=lambda: True)
        try:
            await batcher.classify_sketch(counter.model, QUERY, make_dots(1))
            calls = []
            for stroke_count in (2, 3, 4):
                call = batcher.classify_sketch(counter.model, QUERY, make_dots(stroke_count))
                calls.append(asyncio.create_task(call))
                await asyncio.sleep(0)
                clock.now += 0.4 * batcher_module.MIN_BATCH_CPU_SECONDS
                await asyncio.wait(calls, timeout=0.02 if cpu_fraction == 1 else 60)
            await asyncio.wait_for(asyncio.gather(*calls), 60)
        finally:
            batcher.close(60)

    asyncio.run(submit_calls())
    assert counter.batches == expected_batches


def test_concurrent_batch_starts_at_the_point_threshold():
    async def submit_calls(counter, start_call):
        other = BlockingStrokeCounter()
        other.released.set()
        small = await start_call([make_dots(2)], model=other.model)
        await asyncio.sleep(0.05)
        assert not small.done()
        await asyncio.gather(
            small, await start_call([make_line(MIN_CONCURRENT_BATCH_POINTS)], model=other.model)
        )
        assert other.batches == [[2, 1]]
        counter.released.set()

    run_scenario(submit_calls, worker_count=2)


def test_small_call_overtakes_a_large_one():
    async def submit_calls(counter, start_call):
        large = await start_call([make_line(MAX_BATCH_POINTS)] * 8)
        small = await start_call([make_dots(3)])
        counter.released.set()
        assert len(await large) == 8
        await small
        assert counter.batches == [*[[1]] * 3, [3], *[[1]] * 6]

    run_scenario(submit_calls)


def test_full_queue_rejects_immediately_and_recovers():
    large_batch = [make_line(100_000)] * (MAX_QUEUED_POINTS // 200_000 + 1)

    async def submit_calls(counter, start_call):
        admitted, rejected = await start_call(large_batch), await start_call(large_batch)
        assert isinstance(rejected.exception(), OverloadError)
        counter.released.set()
        assert len(await admitted) == len(await (await start_call(large_batch))) == len(large_batch)

    run_scenario(submit_calls)


def test_cancelled_call_is_never_scored():
    async def submit_calls(counter, start_call):
        cancelled, kept = await start_call([make_dots(2)]), await start_call([make_dots(3)])
        cancelled.cancel()
        await asyncio.wait([cancelled])
        counter.released.set()
        await kept
        assert counter.batches == [[1], [3]]

    run_scenario(submit_calls)


def test_models_never_share_a_batch():
    def raise_memory_error(batch):
        raise MemoryError

    async def submit_calls(counter, start_call):
        failed = await start_call(
            [make_dots(2)], model=LiveModel("broken", RANKER, raise_memory_error)
        )
        answered = await start_call([make_dots(3)])
        counter.released.set()
        with pytest.raises(MemoryError):
            await failed
        assert (await answered)[0][0].label == "3"

    run_scenario(submit_calls)
