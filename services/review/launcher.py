"""Runs each review in a low-priority subprocess, which shares no GIL or memory with the gateway."""

import asyncio
import os
import pickle
import subprocess
import sys

from strokewise.common.errors import StrokewiseError
from strokewise.services.errors import OverloadError
from strokewise.services.review import reviewer
from strokewise.services.review.records import Review
from strokewise.services.store.database import Database

MAX_PENDING_REVIEWS = 4


class ReviewLauncher:
    """Runs one review at a time. Only the event loop's thread may use it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = asyncio.Lock()
        self._pending_slots = asyncio.Semaphore(MAX_PENDING_REVIEWS)

    async def run_review(self, options: reviewer.ReviewOptions) -> Review:
        """Returns the result of `review_dataset`. Cancellation kills the subprocess.

        Raises:
            OverloadError: `MAX_PENDING_REVIEWS` are running or waiting.
        """
        if self._pending_slots.locked():
            raise OverloadError(
                f"the server is at its limit of {MAX_PENDING_REVIEWS} pending reviews: retry later"
            )
        # Not a `BoundedExecutor`, whose running task cannot be cancelled.
        async with self._pending_slots, self._lock:
            return await self._run_subprocess(options)

    async def _run_subprocess(self, options: reviewer.ReviewOptions) -> Review:
        # Not asyncio's subprocesses: uvloop forks, which gRPC's threads do not survive.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", reviewer.__name__],
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,  # only the gateway receives a terminal's Ctrl-C
        )
        try:
            arguments = pickle.dumps((self._database, options))
            output, _ = await asyncio.to_thread(process.communicate, arguments)
        finally:
            process.kill()
        if process.returncode:  # not a `ServiceError`, which a client would retry
            raise RuntimeError(
                f"the review's process ended with status {process.returncode}: check the "
                "server's log and its memory limit"
            )
        result: Review | StrokewiseError = pickle.loads(output)
        if isinstance(result, StrokewiseError):
            raise result
        return result
