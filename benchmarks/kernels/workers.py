"""Compiles benchmarks in parallel processes, then times them one process at a time."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection

import torch

from benchmarks.kernels.timing import BASELINES, BenchmarkContext, Comparison, Result, Timer

Benchmark = Callable[[BenchmarkContext], list[Comparison]]
Outcome = Result | str  # a string says what failed

# How long a worker may take to start or to stop compiling, and then to time its rows.
GRACE_SECONDS = 30


class CompileTimeout(BaseException):
    """Not an `Exception`, which the compilers catch and wrap."""


def run_benchmark(
    name: str, benchmark: Benchmark, context: BenchmarkContext, wait_until_idle: Callable[[], None]
) -> list[Outcome]:
    """Compile, call `wait_until_idle`, then time. A failed baseline does not stop the rest."""
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    timers: list[Timer] = []
    failures: list[Outcome] = []
    step = "ours"
    try:
        timers = [Timer(comparison, context) for comparison in benchmark(context)]
        for step in BASELINES:
            for timer in timers:
                timer.add_baseline(step)
    except (Exception, CompileTimeout) as error:
        failures.append(f"{name}, {step}: {type(error).__name__}: {str(error).strip()[:400]}")
    wait_until_idle()
    return [*(timer.measure() for timer in timers), *failures]


def run_in_workers(
    benchmarks: Mapping[str, Benchmark], context: BenchmarkContext, compile_timeout_seconds: int
) -> Iterator[Outcome]:
    """Run one process per benchmark. None is timed until all have compiled or been killed."""
    spawn_context = multiprocessing.get_context("spawn")
    workers = {}
    for name, benchmark in benchmarks.items():
        connection, child_connection = spawn_context.Pipe()
        arguments = child_connection, name, benchmark, context, compile_timeout_seconds
        workers[name] = spawn_context.Process(target=_run_worker, args=arguments), connection
        workers[name][0].start()
        child_connection.close()
    try:
        deadline = time.monotonic() + compile_timeout_seconds + GRACE_SECONDS
        for process, connection in workers.values():
            if not connection.poll(max(0, deadline - time.monotonic())):
                process.kill()
        for name, (process, connection) in workers.items():
            try:
                yield from _collect_outcomes(connection)
            except (EOFError, OSError):
                yield f"{name}: its process crashed or timed out"
            process.kill()  # an orderly exit would use the CPU while the next row is timed
            process.join()
    finally:
        for process, _ in workers.values():
            process.kill()


def _collect_outcomes(connection: Connection) -> list[Outcome]:
    connection.recv()  # the worker is ready, or it was killed and this raises EOFError
    connection.send("time")
    if not connection.poll(GRACE_SECONDS):
        raise TimeoutError
    outcomes: list[Outcome] = connection.recv()
    return outcomes


def _run_worker(
    connection: Connection,
    name: str,
    benchmark: Benchmark,
    context: BenchmarkContext,
    timeout_seconds: int,
) -> None:
    def raise_timeout(*_: object) -> None:
        raise CompileTimeout(f"not compiled within --compile-timeout {timeout_seconds}")

    def wait_until_idle() -> None:
        signal.alarm(0)
        if context.device.type == "cuda":
            torch.cuda.synchronize()
        connection.send("ready")
        connection.recv()

    # Only a whole network has enough kernels to amortize starting Inductor's process pool.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "4" if name.startswith("network") else "1"
    torch.set_num_threads(1)
    signal.signal(signal.SIGALRM, raise_timeout)
    signal.alarm(timeout_seconds)
    connection.send(run_benchmark(name, benchmark, context, wait_until_idle))
