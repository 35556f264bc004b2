"""Token-bucket rate limiting, for a client's calls and for a Draw stream's responses."""

import time
from hashlib import blake2b

from strokewise.services.errors import OverloadError
from strokewise.services.shared_state import BUCKET_COUNT, get_bucket_table

CLIENT_BURST_SECONDS = 2.0
BUCKETS_PER_SET = 8


class TokenBucket:
    """A token bucket that stores only a timestamp (the generic cell rate algorithm).

    Args:
        interval_seconds: The time in which one token is replenished.
        burst_seconds: How far consumption may run ahead of that rate without a delay.
    """

    __slots__ = ("_burst_seconds", "_interval_seconds", "full_time")

    def __init__(self, interval_seconds: float, burst_seconds: float) -> None:
        self._interval_seconds, self._burst_seconds = interval_seconds, burst_seconds
        self.full_time = 0.0  # when the bucket will be full again, on the monotonic clock

    def get_delay(self) -> float:
        """Returns the seconds until a token is available. It is negative if one already is."""
        return max(self.full_time - time.monotonic(), 0) - self._burst_seconds

    def consume_token(self) -> None:
        """Takes one token, even if it is not available yet."""
        self.full_time = max(self.full_time, time.monotonic()) + self._interval_seconds


class ClientRateLimiter:
    """Limits each client to `calls_per_second`, over all workers together. Not thread-safe.

    The buckets are in a set-associative table. A new client evicts the fullest bucket of its set,
    which loses nothing unless all of them are in use. If two workers update one bucket in the
    same microsecond, one call may go uncounted.
    """

    def __init__(self, calls_per_second: float) -> None:
        self._calls_per_second = calls_per_second
        table, self._hash_key = get_bucket_table()
        self._keys = table[: len(table) // 2].cast("Q")
        self._full_times = table[len(table) // 2 :].cast("d")

    def admit_call(self, client_id: bytes) -> None:
        """Counts one call of `client_id`, or raises `OverloadError` if it is over the limit."""
        key = int.from_bytes(blake2b(client_id, digest_size=8, key=self._hash_key).digest())
        start = key * BUCKETS_PER_SET % BUCKET_COUNT
        keys = self._keys[start : start + BUCKETS_PER_SET].tolist()
        bucket = TokenBucket(1 / self._calls_per_second, CLIENT_BURST_SECONDS)
        if key in keys:
            index = start + keys.index(key)
            bucket.full_time = self._full_times[index]
        else:
            index = min(range(start, start + BUCKETS_PER_SET), key=self._full_times.__getitem__)
        if bucket.get_delay() >= 0:
            raise OverloadError(
                f"this client exceeds the --rate-limit of {self._calls_per_second:g} calls per "
                "second: retry later"
            )
        bucket.consume_token()
        self._keys[index], self._full_times[index] = key, bucket.full_time
