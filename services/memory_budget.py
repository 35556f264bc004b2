"""Limits on the total memory that a gateway holds for its clients."""

from typing import Self

from strokewise.services.errors import OverloadError
from strokewise.services.shared_state import CounterName, SharedCounter
from strokewise.sketches.limits import MEGABYTE

# Each reservation has this much outside the budget, so large requests cannot starve ordinary
# ones. The limits on calls, streams and connections bound the sum.
EXEMPT_BYTES = 32 * 1024


class MemoryBudget:
    """A limit of `max_bytes` for all workers together. Not thread-safe.

    Errors describe it by `purpose`.
    """

    def __init__(self, counter_name: CounterName, purpose: str, max_bytes: int) -> None:
        self._purpose, self._max_bytes = purpose, max_bytes
        self._used_bytes = SharedCounter(counter_name)

    def charge(self, byte_count: int) -> None:
        """Adds `byte_count`, or releases it if negative. Raises `OverloadError` over the limit."""
        if not self._used_bytes.try_add(byte_count, self._max_bytes):
            raise OverloadError(
                f"the server is at its limit of {self._max_bytes // MEGABYTE} MB for "
                f"{self._purpose}: retry later"
            )


class Reservation:
    """One client's share of a budget. As a context manager, it is released on exit."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self.size = 0

    def resize(self, size: int) -> None:
        """Sets the share to `size` bytes, or raises `OverloadError` and leaves it unchanged."""
        if size > EXEMPT_BYTES or self.size > EXEMPT_BYTES:
            self._budget.charge(max(size, EXEMPT_BYTES) - max(self.size, EXEMPT_BYTES))
        self.size = size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.resize(0)
