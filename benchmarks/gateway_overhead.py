"""Measures what the gateway and its clients cost, with the real engine and a zero-cost one.

    python -m benchmarks.gateway_overhead DRAWINGS [--seconds S] [--rounds N]

The zero-cost engine shows the most that any GPU could deliver. The callers share the server's
cores. Each figure is the median of interleaved rounds, with its 20th and 80th percentiles.
"""

import asyncio
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import click
import numpy as np
import psutil

from benchmarks.baselines import echo
from benchmarks.gateway import (
    CLASSIFY_METHOD,
    ENGINE_MODULES,
    encode_classify_requests,
    start_gateway,
    start_server,
)
from benchmarks.harness import (
    ResultRow,
    format_spread,
    make_ratio_row,
    print_results,
    run_interleaved,
)
from benchmarks.serving_load import generate_load
from strokewise import Client, read_sketches
from strokewise.services.client import AsyncClient
from strokewise.services.client.calls import MAX_SKETCHES_PER_CALL, build_classify_call
from strokewise.services.codec import encode_choices

CALLER_COUNT = 32
MAX_CPU_RATIO = 1.3


def measure_overhead(sketches, seconds=2.0, round_count=5):
    """Return the rows of both engines, for raw `sketches`."""
    sketches = random.Random(0).sample(list(sketches), len(sketches))
    return [
        row
        for engine in ENGINE_MODULES
        for row in _measure_engine(engine, sketches, seconds, round_count)
    ]


def _measure_engine(engine, sketches, seconds, round_count):
    requests, is_zero_cost = encode_classify_requests(sketches), engine == "zero-cost"
    with ExitStack() as stack:
        start = partial(start_gateway, "--no-web", module=ENGINE_MODULES[engine])
        address, pid = stack.enter_context(start())
        workers_address, _ = stack.enter_context(start("--workers=2"))
        echo_address, echo_pid = stack.enter_context(start_server(echo.__name__))
        client = stack.enter_context(Client(address))

        def count_calls(address, method=CLASSIFY_METHOD):
            return len(generate_load(address, method, requests, CALLER_COUNT, seconds).latencies)

        def classify_alone(sketch):
            return client._send_call(build_classify_call(sketch, encode_choices(5)))

        loads = {
            "one worker": partial(count_calls, address),
            "echo": partial(count_calls, echo_address, echo.METHOD),
            "two workers": partial(count_calls, workers_address),
            "joined": partial(_call_from_threads, client.classify, sketches, seconds),
            "unjoined": partial(_call_from_threads, classify_alone, sketches, seconds),
            "tasks": lambda: asyncio.run(_call_from_tasks(address, sketches, seconds)),
            "bulk": partial(_call_in_bulk, client, sketches, seconds),
        }
        candidates = {
            name: partial(_run_load, load, echo_pid if name == "echo" else pid)
            for name, load in loads.items()
        }
        results = run_interleaved(candidates, 1 + round_count)  # the first round warms up
    rates, cpu_times = ({name: np.array(results[name])[1:, i] for name in loads} for i in (0, 1))

    def make_rate_row(title, name, baseline_name, baseline_title, target=0):
        return make_ratio_row(
            f"{title}, {engine} engine",
            format_spread(rates[name], 0, "sketches/s"),
            f"{format_spread(rates[baseline_name], 0, 'sketches/s')}, {baseline_title}",
            rates[name] / rates[baseline_name],
            target,
        )

    cpu_ratio = np.median(cpu_times["one worker"] / cpu_times["echo"])
    return [
        ResultRow(
            f"Server CPU time of a call, {engine} engine",
            format_spread(cpu_times["one worker"], 0, "µs"),
            f"{format_spread(cpu_times['echo'], 0, 'µs')}, a bare grpcio echo",
            f"{cpu_ratio:.2f}x",
            f"at most {MAX_CPU_RATIO}x" if is_zero_cost else "",
            cpu_ratio <= MAX_CPU_RATIO or not is_zero_cost,
        ),
        make_rate_row("--workers 2", "two workers", "one worker", "one worker", 1),
        make_rate_row(
            f"Client, {CALLER_COUNT} threads", "joined", "unjoined", "unjoined", 3 * is_zero_cost
        ),
        make_rate_row(f"AsyncClient, {CALLER_COUNT} tasks", "tasks", "unjoined", "unjoined"),
        make_rate_row("Client.classify_many", "bulk", "unjoined", "unjoined"),
    ]


def _run_load(load, pid):
    """Return the sketches a second of `load`, and the µs of CPU time that `pid` spent on each."""
    server = psutil.Process(pid)
    start_cpu_time, start_time = sum(server.cpu_times()[:2]), time.perf_counter()
    count = load()
    cpu_time = sum(server.cpu_times()[:2]) - start_cpu_time
    return count / (time.perf_counter() - start_time), 1e6 * cpu_time / count


def _iterate_until(end_time, sketches):
    for sketch in islice(cycle(sketches), random.randrange(len(sketches)), None):
        if time.perf_counter() >= end_time:
            return
        yield sketch


def _call_from_threads(classify, sketches, seconds):
    end_time = time.perf_counter() + seconds

    def count_answers(_):
        return sum(bool(classify(sketch)) for sketch in _iterate_until(end_time, sketches))

    with ThreadPoolExecutor(CALLER_COUNT) as pool:
        return sum(pool.map(count_answers, range(CALLER_COUNT)))


async def _call_from_tasks(address, sketches, seconds):
    end_time = time.perf_counter() + seconds

    async def count_answers():
        return sum([bool(await client.classify(s)) for s in _iterate_until(end_time, sketches)])

    async with AsyncClient(address) as client:
        return sum(await asyncio.gather(*(count_answers() for _ in range(CALLER_COUNT))))


def _call_in_bulk(client, sketches, seconds):
    end_time, count, source = time.perf_counter() + seconds, 0, cycle(sketches)
    while time.perf_counter() < end_time:
        count += sum(map(bool, client.classify_many(islice(source, 2 * MAX_SKETCHES_PER_CALL))))
    return count


@click.command(help=__doc__)
@click.argument("drawings", type=click.Path(exists=True, path_type=Path))
@click.option("--seconds", default=2.0, help="The length of one round.")
@click.option("--rounds", "round_count", default=5)
def main(drawings, seconds, round_count):
    print_results(measure_overhead(list(read_sketches(drawings)), seconds, round_count))


if __name__ == "__main__":
    main()
