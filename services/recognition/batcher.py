"""Dynamic batching: merges concurrent calls into packed batches, with no delay when idle."""

import asyncio
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from strokewise.common.arrays import FloatArray
from strokewise.common.errors import InputError
from strokewise.inference.ranking import Answer, Query, Ranker
from strokewise.services import metrics
from strokewise.services.codec import encode_answer
from strokewise.services.errors import OverloadError
from strokewise.services.recognition.batch_codec import (
    AnswerSerializer,
    count_work_points,
    insert_errors,
    pack_messages,
    split_by_work,
)
from strokewise.services.registry.backends import LiveModel
from strokewise.services.shared_state import SharedCounter
from strokewise.sketches.batch import PackedBatch
from strokewise.v1 import recognition_pb2 as pb

# These are in the units of `count_work_points`.
MAX_BATCH_POINTS = 12_000  # larger batches add latency but no throughput
MAX_QUEUED_POINTS = 2_000_000  # 32 MB, and a few seconds of work for a core
# While every replica is busy, a concurrent batch starts only once this many points are queued.
# Otherwise a loaded server runs batches of one or two sketches, whose overhead starves gRPC of CPU.
MIN_CONCURRENT_BATCH_POINTS = 3_500
MAX_BATCHES_PER_REPLICA = 2  # one batch uses all cores; a second fills the idle time around it
# gRPC delivers calls one at a time, so a fast engine would pay a batch's overhead for each. While
# the process is busy, they are therefore held until it has used this much CPU time since the last
# batch began. A loaded CPU engine uses that much within the batch, and is not kept idle.
MIN_BATCH_CPU_SECONDS = 0.01
MIN_BUSY_CPU_FRACTION = 0.8  # of one core, since the first call was held
HOLD_CHECK_INTERVAL_SECONDS = 0.001
MIN_BACKLOG_CALLS = 4  # fewer concurrent callers would lose more by waiting than a batch saves

Results = Sequence[bytes | InputError]  # a serialized `Answer` or an error, for each sketch

_serializers: WeakKeyDictionary[Ranker, AnswerSerializer] = WeakKeyDictionary()


@dataclass(slots=True, eq=False)
class _WorkItem:
    """A small call, or a batch-sized chunk of a large one."""

    model: LiveModel
    query: Query
    sketches: Sequence[pb.Sketch]
    points: int
    future: "asyncio.Future[Results]"


class Batcher:
    """Each idle worker thread takes the queued items, so batch size grows with load.

    A batch that has started always completes, even if its callers cancel: a Triton server
    crashes when a call to its ensemble is cancelled. Create it on the event loop's thread.

    Args:
        worker_count: The number of worker threads, which bounds the concurrent batches.
        get_replica_count: Returns the current number of engines that have their own cores.
        is_receiving: Returns whether the request of any call is still being read.
    """

    def __init__(
        self,
        worker_count: int,
        get_replica_count: Callable[[], int] = lambda: 1,
        is_receiving: Callable[[], bool] = lambda: False,
    ) -> None:
        self._is_receiving = is_receiving
        self._get_replica_count = get_replica_count
        self._loop = asyncio.get_running_loop()
        self._admitted_points = SharedCounter("queued_points")  # held, queued or running
        self._held_items: list[_WorkItem] = []  # only the loop's thread uses these
        self._held_points = 0
        self._hold_timer: asyncio.TimerHandle | None = None
        self._had_backlog = False  # whether more calls were arriving when the last batch ended
        self._last_batch_cpu_time = 0.0
        self._queue: dict[_WorkItem, None] = {}  # an ordered set, for O(1) cancellation
        self._queued_points = 0
        self._running_batch_count = 0
        self._condition = threading.Condition(threading.Lock())
        self._is_closed = False
        self._workers = [
            threading.Thread(target=self._run_worker, daemon=True) for _ in range(worker_count)
        ]
        for worker in self._workers:
            worker.start()
        metrics.QUEUED_SKETCHES.set_function(self._count_queued_sketches)

    async def classify_sketch(self, model: LiveModel, query: Query, sketch: pb.Sketch) -> bytes:
        """Returns `model`'s serialized `Answer` to `query`.

        Raises:
            InputError: `sketch` is invalid.
            OverloadError: The call would exceed `MAX_QUEUED_POINTS`.
        """
        (points,) = count_work_points([sketch])
        self._admit_points(points)
        item = _WorkItem(model, query, [sketch], points, self._loop.create_future())
        self._hold_item(item)
        try:
            (result,) = await item.future
        except asyncio.CancelledError:
            self._cancel_item(item)
            raise
        finally:
            self._admitted_points.add(-points)
        if isinstance(result, InputError):
            raise result
        return result

    async def classify_sketches(
        self, model: LiveModel, query: Query, sketches: Sequence[pb.Sketch]
    ) -> Results:
        """Returns `model`'s result for each of `sketches`, in order.

        Raises:
            OverloadError: The call would exceed `MAX_QUEUED_POINTS`.
        """
        work_points = count_work_points(sketches)
        self._admit_points(total_points := sum(work_points))
        results: list[bytes | InputError] = []
        in_flight: deque[_WorkItem] = deque()
        try:
            for chunk, points in split_by_work(work_points, MAX_BATCH_POINTS):
                # A large call queues only one chunk ahead, so small calls can overtake it.
                max_batch_count = MAX_BATCHES_PER_REPLICA * self._get_replica_count()
                if len(in_flight) > min(len(self._workers), max_batch_count):
                    results += await in_flight[0].future
                    in_flight.popleft()
                future = self._loop.create_future()
                in_flight.append(_WorkItem(model, query, sketches[chunk], points, future))
                self._held_items.append(in_flight[-1])
                self._enqueue_held_items()
            while in_flight:
                results += await in_flight[0].future
                in_flight.popleft()
            return results
        finally:
            self._admitted_points.add(-total_points)
            for item in in_flight:
                self._cancel_item(item)

    def close(self, timeout_seconds: float) -> None:
        """Stops the workers, and waits up to `timeout_seconds` for each one's running batch."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        for worker in self._workers:
            worker.join(timeout_seconds)

    def _count_queued_sketches(self) -> int:
        with self._condition:
            return sum(len(item.sketches) for item in self._queue)

    def _admit_points(self, points: int) -> None:
        if not self._admitted_points.try_add(points, MAX_QUEUED_POINTS):
            raise OverloadError(
                f"the batch queue is full: {points:,} requested + "
                f"{self._admitted_points.get_total():,} queued exceeds {MAX_QUEUED_POINTS:,} "
                "points; retry later"
            )

    def _hold_item(self, item: _WorkItem) -> None:
        self._held_items.append(item)
        self._held_points += item.points
        is_alone = self._admitted_points.get_part() == item.points and not self._had_backlog
        if is_alone or self._held_points >= MIN_CONCURRENT_BATCH_POINTS:
            self._enqueue_held_items()
        elif not self._hold_timer:
            self._check_hold(self._last_batch_cpu_time + MIN_BATCH_CPU_SECONDS)

    def _check_hold(self, cpu_deadline: float, start: tuple[float, float] | None = None) -> None:
        """`start` is the monotonic time and the CPU time of the first check."""
        now, cpu_time = time.monotonic(), time.process_time()
        start_time, start_cpu_time = start = start or (now, cpu_time)
        seconds = now - start_time
        is_busy = cpu_time - start_cpu_time > MIN_BUSY_CPU_FRACTION * seconds
        # The event loop rounds its clock, so a timer may fire before its interval has passed.
        if cpu_time < cpu_deadline and (is_busy or seconds < HOLD_CHECK_INTERVAL_SECONDS):
            self._hold_timer = self._loop.call_later(
                HOLD_CHECK_INTERVAL_SECONDS, self._check_hold, cpu_deadline, start
            )
        else:
            self._enqueue_held_items()

    def _enqueue_held_items(self) -> None:
        if self._hold_timer:
            self._hold_timer.cancel()
        items, self._held_items, self._held_points, self._hold_timer = self._held_items, [], 0, None
        with self._condition:
            for item in items:
                if not item.future.cancelled():
                    self._queue[item] = None
                    self._queued_points += item.points
            if self._can_start_batch():
                self._condition.notify()

    def _cancel_item(self, item: _WorkItem) -> None:
        item.future.cancel()
        with self._condition:
            self._dequeue_item(item)

    def _dequeue_item(self, item: _WorkItem) -> None:
        if item in self._queue:
            del self._queue[item]
            self._queued_points -= item.points

    def _run_worker(self) -> None:
        while items := self._take_batch():
            result: Results | Exception
            try:
                result = _run_batch(items)
            except Exception as error:
                result = error
            with self._condition:
                self._running_batch_count -= 1
            if not self._is_closed:
                self._loop.call_soon_threadsafe(self._finish_batch, items, result)
            del items, result  # an idle thread would keep their requests in memory

    def _finish_batch(self, items: list[_WorkItem], result: Results | Exception) -> None:
        call_count = len(items) + len(self._held_items)
        self._had_backlog = call_count >= MIN_BACKLOG_CALLS or self._is_receiving()
        if self._held_items and not self._had_backlog:
            self._enqueue_held_items()
        _resolve_futures(items, result)

    def _take_batch(self) -> list[_WorkItem]:
        """Waits for the oldest items that fit in one batch of one model. Empty once closed."""
        items: list[_WorkItem] = []
        points = 0
        with self._condition:
            self._condition.wait_for(lambda: self._can_start_batch() or self._is_closed)
            for item in self._queue:
                if items and item.model is not items[0].model:
                    continue
                points += item.points
                if items and points > MAX_BATCH_POINTS:
                    break
                items.append(item)
            for item in items:
                self._dequeue_item(item)
            self._running_batch_count += 1
            self._last_batch_cpu_time = time.process_time()
            if self._can_start_batch():
                self._condition.notify()
        return items

    def _can_start_batch(self) -> bool:
        batches_per_replica = self._running_batch_count // self._get_replica_count()
        min_points = MIN_CONCURRENT_BATCH_POINTS if batches_per_replica else 1
        return batches_per_replica < MAX_BATCHES_PER_REPLICA and self._queued_points >= min_points


def _run_batch(items: list[_WorkItem]) -> Results:
    """Returns the results of all sketches of `items`, in order."""
    batch, errors = pack_messages([sketch for item in items for sketch in item.sketches])
    queries = [item.query for item in items for _ in item.sketches]
    if errors:
        queries = [query for index, query in enumerate(queries) if index not in errors]
    return insert_errors(_classify_batch(items[0].model, batch, queries) if queries else [], errors)


def _classify_batch(model: LiveModel, batch: PackedBatch, queries: list[Query]) -> list[bytes]:
    """Runs `model` once, and returns each sketch's serialized answer to its own query."""
    metrics.BATCH_SKETCHES.observe(len(batch))
    ranker = model.ranker
    if any(query.classes is not None or query.target is not None for query in queries):
        return _rank_all_scores(ranker, batch, model.compute_scores(batch), queries)
    top_ks = [query.top_k for query in queries]
    scores, classes = model.select_top_k(batch, max(top_ks))
    ranker.check_scores(scores)
    if ranker not in _serializers:
        _serializers[ranker] = AnswerSerializer(ranker)
    scenes = ranker.find_scenes(batch, scores[:, 0], classes[:, 0])
    return _serializers[ranker].serialize_answers(scores, classes, top_ks, scenes)


def _rank_all_scores(
    ranker: Ranker, batch: PackedBatch, scores: FloatArray, queries: list[Query]
) -> list[bytes]:
    """Ranks once for each distinct query."""
    rows_by_query: defaultdict[Hashable, list[int]] = defaultdict(list)
    for row, query in enumerate(queries):
        classes = None if query.classes is None else query.classes.tobytes()
        rows_by_query[query.top_k, classes, query.target].append(row)
    answers_by_row: dict[int, Answer] = {}
    for rows in rows_by_query.values():
        answers = ranker.rank_scores(scores[rows], queries[rows[0]], batch.take(np.array(rows)))
        answers_by_row.update(zip(rows, answers, strict=True))
    messages = [pb.Answer() for _ in queries]
    for row, message in enumerate(messages):
        encode_answer(answers_by_row[row], message)
    return [message.SerializeToString() for message in messages]


def _resolve_futures(items: list[_WorkItem], result: Results | Exception) -> None:
    end = 0
    for item in items:
        start, end = end, end + len(item.sketches)
        if item.future.cancelled():
            continue
        if isinstance(result, Exception):
            item.future.set_exception(result)
        else:
            item.future.set_result(result[start:end])
