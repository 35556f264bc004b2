"""Starts the serving baseline in several configurations, and selects the fastest."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import grpc
import numpy as np

from benchmarks.baselines import serving
from benchmarks.baselines.serving import ServerConfig
from benchmarks.harness import run_interleaved
from benchmarks.serving_load import LoadResult, generate_load
from strokewise import Recognizer, Sketch
from strokewise.common.cpu import count_usable_cores
from strokewise.services.network import CHANNEL_OPTIONS, LOOPBACK, find_free_port
from strokewise.services.triton.launcher import run_launcher

CALLER_COUNT = 32
MIN_AGREEMENT = 0.95  # int8 can flip a near tie

LoadFunction = Callable[[float], LoadResult]  # of a duration in seconds


class Baseline(NamedTuple):
    """The fastest configuration, and the function that loads it with `CALLER_COUNT` callers."""

    config: ServerConfig
    run_load: LoadFunction


@contextmanager
def start_triton_server(model: Path, repository: Path | None = None) -> Iterator[str]:
    """Yield the address of a Triton server, once all its models have loaded."""
    port = find_free_port()
    with run_launcher(port, model, repository):
        address = f"{LOOPBACK}:{port}"
        with grpc.insecure_channel(address, CHANNEL_OPTIONS) as channel:
            grpc.channel_ready_future(channel).result(300)
        yield address


@contextmanager
def start_fastest_baseline(
    model: Path, sketches: Sequence[Sketch], seconds: float, round_count: int
) -> Iterator[Baseline]:
    """Try each configuration on `sketches` for up to three rounds of half of `seconds`."""
    from benchmarks.baselines.stock import export_int8_stock_network

    cores = count_usable_cores()
    configs = [
        *(ServerConfig(cores, 1, *sizes) for sizes in ((1, 1), (4, 4), (16, 1), (16, 2), (16, 4))),
        ServerConfig(cores + 1, 1, 8, 2),
        ServerConfig(1, cores, 32, 4),
    ]
    with tempfile.TemporaryDirectory() as name:
        repository = Path(name, "models")
        serving.write_repository(repository, export_int8_stock_network(model, Path(name)), configs)
        with start_triton_server(model, repository) as address:
            requests = {c: [serving.encode_request(s, c) for s in sketches] for c in configs}
            recognizer = Recognizer.load(model)
            with grpc.insecure_channel(address, CHANNEL_OPTIONS) as channel:
                infer = channel.unary_unary(serving.METHOD, None, serving.decode_scores)
                labels = [recognizer.labels[infer(r).argmax()] for r in requests[configs[0]][:200]]
            check_agreement("the baseline", labels, recognizer, sketches[:200])
            candidates = {
                config: partial(generate_load, address, serving.METHOD, calls, CALLER_COUNT)
                for config, calls in requests.items()
            }
            loads = run_loads(candidates, seconds / 2, min(round_count, 3))
            best = max(configs, key=lambda config: np.median(compute_rates(loads[config])))
            yield Baseline(best, candidates[best])


def check_agreement(
    server_name: str, labels: Sequence[str], recognizer: Recognizer, sketches: Sequence[Sketch]
) -> None:
    """Raise unless a server's `labels` of `sketches` are nearly all those of `recognizer`."""
    expected = [answer[0].label for answer in recognizer.classify_many(sketches)]
    if (agreement := np.mean(np.array(labels) == np.array(expected))) < MIN_AGREEMENT:
        raise RuntimeError(f"{server_name} agrees on only {agreement:.0%} of the sketches")


def run_loads[Key](
    candidates: dict[Key, LoadFunction], seconds: float, round_count: int
) -> dict[Key, list[LoadResult]]:
    """Warm up each of `candidates`, and then run them in interleaved rounds of `seconds`."""
    for candidate in candidates.values():
        candidate(seconds / 4)
    return run_interleaved(
        {key: partial(candidate, seconds) for key, candidate in candidates.items()}, round_count
    )


def compute_rates(loads: list[LoadResult]) -> np.ndarray:
    """Return the calls per second of each of `loads`."""
    return np.array([len(load.latencies) / load.seconds for load in loads])
