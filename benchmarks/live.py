"""Measures latency for many concurrent draw streams, to a server that shares this machine's cores.

    python -m benchmarks.live DRAWINGS [--people 100]

Each user sends a tenth of a second of a real drawing, ten times a second. A latency runs from
when the points were due to be sent to the first answer that includes them. The users are
`serving_load`'s light HTTP/2 callers, since real ones would not run on the server's cores.
"""

import argparse
import gc
import random
import selectors
import time
from collections import deque
from pathlib import Path

import numpy as np

from benchmarks.gateway import ENGINE_MODULES, start_gateway
from benchmarks.harness import ResultRow, print_results
from benchmarks.serving_load import Caller
from strokewise import read_sketches
from strokewise.common.cpu import count_usable_cores
from strokewise.v1 import recognition_pb2 as pb

DRAW_METHOD = "/strokewise.v1.RecognitionService/Draw"
UPDATE_INTERVAL_SECONDS = 0.1
POINTS_PER_UPDATE = 6  # a 60 Hz pointer
WARM_UP_SECONDS = 3


def encode_draw_requests(sketch):
    for stroke_index, stroke in enumerate(sketch.strokes):
        for start in range(0, len(stroke), POINTS_PER_UPDATE):
            xy = stroke[start : start + POINTS_PER_UPDATE].ravel()
            request = pb.DrawRequest(clear=not (stroke_index or start), new_stroke=not start, xy=xy)
            yield request.SerializeToString()


class User:
    """One stream. It appends the latency of each update that is due after `warm_time`."""

    def __init__(self, address, warm_time, latencies):
        self.caller = Caller(address, DRAW_METHOD)
        self.pending = deque()  # the sequence and due time of each unanswered update
        self._warm_time, self._latencies = warm_time, latencies

    def record_response(self, message):
        response = pb.DrawResponse.FromString(message)
        assert response.answer.predictions, response.error
        while self.pending and self.pending[0][0] <= response.sequence:
            due_time = self.pending.popleft()[1]
            if due_time > self._warm_time:
                self._latencies.append(time.monotonic() - due_time)


def simulate_users(address, sketches, user_count, seconds):
    rng = random.Random(0)
    latencies = []
    update_count = int((seconds + WARM_UP_SECONDS) / UPDATE_INTERVAL_SECONDS)
    scripts = [[] for _ in range(user_count)]
    for script in scripts:
        script += list(encode_draw_requests(rng.choice(sketches)))[
            rng.randrange(30) :
        ]  # stagger the users
        while len(script) < update_count:
            script += encode_draw_requests(rng.choice(sketches))
    gc.freeze()
    start_time = time.monotonic() + 1
    users = [User(address, start_time + WARM_UP_SECONDS, latencies) for _ in scripts]
    phases = sorted(rng.random() for _ in users)
    updates = deque(
        (start_time + (index + phase) * UPDATE_INTERVAL_SECONDS, user, index + 1, script[index])
        for index in range(update_count)
        for user, script, phase in zip(users, scripts, phases, strict=True)
    )
    with selectors.DefaultSelector() as selector:
        for user in users:
            selector.register(user.caller.socket, selectors.EVENT_READ, user)
        while selector.get_map():
            while updates and updates[0][0] <= time.monotonic():
                due_time, user, sequence, request = updates.popleft()
                user.pending.append((sequence, due_time))
                user.caller.send_request(request, is_last=sequence == update_count)
            ready = selector.select(updates[0][0] - time.monotonic() if updates else 30)
            if not (ready or updates):
                raise TimeoutError(f"{address} sent no response for 30 s")
            for key, _ in ready:
                if key.data.caller.receive_response(key.data.record_response):
                    assert not key.data.pending
                    selector.unregister(key.fileobj).fileobj.close()
    return 1e3 * np.array(latencies)


def measure_live_latency(sketches, user_counts=(100,), seconds=20):
    rows = []
    for engine, worker_count in ("real", 1), ("real", count_usable_cores()), ("zero-cost", 1):
        options = "--no-web", f"--workers={worker_count}"
        with start_gateway(*options, module=ENGINE_MODULES[engine]) as (address, _):
            rows += [
                _make_row(
                    user_count,
                    f"{engine} engine, --workers {worker_count}",
                    simulate_users(address, sketches, user_count, seconds),
                )
                for user_count in user_counts
            ]
    return rows


def _make_row(user_count, server_name, latencies):
    median, p99 = np.percentile(latencies, [50, 99])
    target = ("p99 under 50 ms", p99 < 50) if user_count <= 100 else ()
    return ResultRow(
        f"{user_count} people drawing, {server_name}",
        f"median {median:.1f} ms",
        "",
        f"p99 {p99:.1f} ms",
        *target,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("drawings", type=Path)
    parser.add_argument("--people", type=int, nargs="+", default=[100])
    parser.add_argument("--seconds", type=float, default=20)
    arguments = parser.parse_args()
    print_results(
        measure_live_latency(
            list(read_sketches(arguments.drawings)), arguments.people, arguments.seconds
        )
    )
