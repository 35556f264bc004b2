"""Counters and rate-limit buckets that the processes of `serve --workers` share.

There is no lock, because a killed worker would never release it. Each worker writes only its own
part of a counter, and the supervisor resets the parts of a dead one. A gateway of one process uses
the same code on private memory.
"""

import secrets
from multiprocessing.sharedctypes import RawArray
from typing import Literal, get_args

CounterName = Literal[
    "calls",
    "request_bytes",
    "streams",
    "draw_streams",
    "watch_streams",
    "reflection_streams",
    "queued_points",
    "draw_state_bytes",
    "http_bytes",
    "ingest_bytes",
    "ready_workers",
    "model_failures",
    "store_failures",
    "live_version",
]
BUCKET_COUNT = 1 << 17
BUCKET_TABLE_BYTES = 16 * BUCKET_COUNT  # a key and a timestamp each

_COUNTER_NAMES = get_args(CounterName)


class SharedState:
    """The shared memory of `worker_count` workers. Pass it as an argument of a new process."""

    def __init__(self, worker_count: int) -> None:
        self.hash_key = secrets.token_bytes(16)
        self.bucket_table = RawArray("B", BUCKET_TABLE_BYTES)
        self._counters = {name: RawArray("q", worker_count) for name in _COUNTER_NAMES}

    def get_parts(self, name: CounterName) -> memoryview:
        """Returns every worker's part of the counter `name`."""
        return memoryview(self._counters[name]).cast("B").cast("q")

    def reset_worker(self, worker_index: int) -> None:
        """Releases everything that a dead worker held."""
        for parts in self._counters.values():
            parts[worker_index] = 0


_state: SharedState | None = None
_worker_index = 0


def attach_worker(state: SharedState, worker_index: int) -> None:
    """Makes the counters and bucket tables that this process creates from now on use `state`."""
    global _state, _worker_index
    _state, _worker_index = state, worker_index


def get_bucket_table() -> tuple[memoryview, bytes]:
    """Returns the rate limiter's `BUCKET_TABLE_BYTES`, and the secret key of its hash."""
    if _state is None:
        return memoryview(bytearray(BUCKET_TABLE_BYTES)), secrets.token_bytes(16)
    return memoryview(_state.bucket_table).cast("B"), _state.hash_key


class SharedCounter:
    """An integer with one part for each worker. Only one thread of a worker may change it."""

    __slots__ = ("_index", "_parts")

    def __init__(self, name: CounterName) -> None:
        self._parts = _state.get_parts(name) if _state else [0]
        self._index = _worker_index

    def get_total(self) -> int:
        """Returns the sum of all workers' parts."""
        return sum(self._parts)

    def list_parts(self) -> list[int]:
        """Returns each worker's part."""
        return list(self._parts)

    def get_part(self) -> int:
        """Returns this worker's part."""
        return self._parts[self._index]

    def set_part(self, value: int) -> None:
        """Replaces this worker's part."""
        self._parts[self._index] = value

    def add(self, amount: int) -> None:
        """Adds `amount`, which may be negative, to this worker's part."""
        self._parts[self._index] += amount

    def try_add(self, amount: int, limit: int) -> bool:
        """Adds `amount` unless the total would exceed `limit`, and returns whether it did."""
        # Added before the check, so that two workers see each other's claim on the last units.
        self._parts[self._index] += amount
        if amount > 0 and sum(self._parts) > limit:
            self._parts[self._index] -= amount
            return False
        return True
