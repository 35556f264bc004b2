"""Runs blocking functions off the event loop, with a bounded queue."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from strokewise.services.errors import OverloadError


class BoundedExecutor:
    """A pool of `thread_count` threads that holds at most `max_pending` queued or running tasks."""

    def __init__(self, thread_count: int, max_pending: int) -> None:
        self._pool = ThreadPoolExecutor(thread_count)
        self._max_pending = max_pending
        self._slots = threading.Semaphore(max_pending)

    async def run[**Arguments, Result](
        self,
        function: Callable[Arguments, Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Calls `function` on the pool, and returns its result.

        Cancellation drops a queued task. A task that has started runs to completion.

        Raises:
            OverloadError: `max_pending` tasks are already queued or running.
        """
        if not self._slots.acquire(blocking=False):
            raise OverloadError(
                f"the thread pool is at its limit of {self._max_pending} pending tasks: retry later"
            )
        future = self._pool.submit(function, *args, **kwargs)
        future.add_done_callback(lambda _: self._slots.release())
        return await asyncio.wrap_future(future)
