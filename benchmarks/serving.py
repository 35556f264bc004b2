"""Compares the gRPC service with the stock network behind a Triton server.

    python -m benchmarks.serving DRAWINGS [--model FILE] [--seconds S] [--rounds N]

The servers alternate under the same closed-loop load: 32 callers, one raw sketch a call. The load
generator shares their cores. Each figure is the median of the rounds, with its 20th and 80th
percentiles. The baseline runs in the fastest of several configurations.
"""

import random
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import click
import numpy as np

from benchmarks.baselines.serving import ServerConfig
from benchmarks.baselines.serving_search import (
    CALLER_COUNT,
    check_agreement,
    compute_rates,
    run_loads,
    start_fastest_baseline,
)
from benchmarks.gateway import CLASSIFY_METHOD, encode_classify_requests, start_gateway
from benchmarks.gateway_overhead import measure_overhead
from benchmarks.harness import (
    ResultRow,
    format_spread,
    print_results,
    time_interleaved,
)
from benchmarks.serving_load import LoadResult, generate_load
from strokewise import Client, Recognizer, Sketch, read_sketches
from strokewise.common.cpu import count_usable_cores
from strokewise.models.model_file import SHIPPED_MODEL_PATH


def measure_serving(
    sketches: Sequence[Sketch],
    model: Path = SHIPPED_MODEL_PATH,
    seconds: float = 2.0,
    round_count: int = 5,
) -> list[ResultRow]:
    """Return the serving rows for raw `sketches`, from `round_count` rounds of `seconds`."""
    sketches = random.Random(0).sample(list(sketches), len(sketches))
    requests = encode_classify_requests(sketches)
    recognizer = Recognizer.load(model)
    cores = count_usable_cores()
    with ExitStack() as servers:
        embedded, pid = servers.enter_context(start_gateway(f"--model={model}"))
        workers, _ = servers.enter_context(start_gateway(f"--model={model}", f"--workers={cores}"))
        ensemble, _ = servers.enter_context(start_gateway(f"--model={model}", "--triton=local"))
        best, run_baseline_load = servers.enter_context(
            start_fastest_baseline(model, sketches, seconds, round_count)
        )
        for address in (embedded, workers, ensemble):
            with Client(address) as client:
                labels = [client.classify(sketch)[0].label for sketch in sketches[:200]]
            check_agreement(address, labels, recognizer, sketches[:200])
        loads = run_loads(
            {
                "embedded": lambda s: generate_load(
                    embedded, CLASSIFY_METHOD, requests, CALLER_COUNT, s
                ),
                "one worker a core": lambda s: generate_load(
                    workers, CLASSIFY_METHOD, requests, CALLER_COUNT, s
                ),
                "Triton ensemble": lambda s: generate_load(
                    ensemble, CLASSIFY_METHOD, requests, CALLER_COUNT, s
                ),
                "baseline": run_baseline_load,
            },
            seconds,
            round_count,
        )
        with Client(embedded) as client:
            single_caller_row = _measure_single_caller(
                client, recognizer, sketches[:200], round_count
            )
            list(client.classify_many(sketches))  # so that the peak covers bulk calls too
        rows = [
            _make_rate_row("embedded", loads, best, 2.0),
            _make_p99_row("embedded", loads),
            _make_rate_row("one worker a core", loads, best, 2.0),
            _make_p99_row("one worker a core", loads),
            _make_rate_row("Triton ensemble", loads, best, 1.5),
            single_caller_row,
            _make_memory_row(pid),
        ]
    return rows + measure_overhead(sketches, seconds, round_count)


def _make_rate_row(
    name: str, loads: dict[str, list[LoadResult]], config: ServerConfig, target: float
) -> ResultRow:
    rates, baseline_rates = compute_rates(loads[name]), compute_rates(loads["baseline"])
    ratio = float(np.median(rates) / np.median(baseline_rates))
    return ResultRow(
        f"gRPC, {CALLER_COUNT} callers, {name}",
        format_spread(rates, 0, "calls/s"),
        f"{format_spread(baseline_rates, 0, 'calls/s')}, {config.name}",
        f"{ratio:.2f}x",
        f"at least {target:g}x",
        ratio >= target,
    )


def _make_p99_row(name: str, loads: dict[str, list[LoadResult]]) -> ResultRow:
    p99, baseline_p99 = (
        [1000 * np.percentile(load.latencies, 99) for load in loads[server]]
        for server in (name, "baseline")
    )
    ratio = float(np.median(baseline_p99) / np.median(p99))
    title = f"gRPC, {CALLER_COUNT} callers, {name}, p99"
    cells = format_spread(p99, 1, "ms"), format_spread(baseline_p99, 1, "ms")
    return ResultRow(title, *cells, f"{ratio:.2f}x", "at least 1x", ratio >= 1)


def _measure_single_caller(
    client: Client, recognizer: Recognizer, sketches: Sequence[Sketch], round_count: int
) -> ResultRow:
    """Through `Client`, so that a caller's own encoding and gRPC library count too."""

    times = time_interleaved(
        {
            "remote": lambda: [*map(client.classify, sketches)],
            "direct": lambda: [*map(recognizer.classify, sketches)],
        },
        round_count,
    )
    remote, direct = (1000 * times[name] / len(sketches) for name in ("remote", "direct"))
    overhead = float(np.median(remote) - np.median(direct))
    cells = format_spread(remote, 2, "ms"), f"{format_spread(direct, 2, 'ms')}, in process"
    return ResultRow(
        "gRPC, one caller", *cells, f"{overhead:+.2f} ms", "at most +1 ms", overhead <= 1
    )


def _make_memory_row(pid: int) -> ResultRow:
    peak = re.findall(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())[0]
    megabytes = int(peak) * 1024 / 1e6
    text = f"{megabytes:.0f} MB"
    return ResultRow(
        "Embedded server, peak memory", text, "", text, "under 400 MB", megabytes < 400
    )


@click.command(help=__doc__)
@click.argument("drawings", type=click.Path(exists=True, path_type=Path))
@click.option("--model", type=click.Path(exists=True, path_type=Path), default=SHIPPED_MODEL_PATH)
@click.option("--seconds", default=2.0, help="The length of one round.")
@click.option("--rounds", "round_count", default=5)
def main(drawings: Path, model: Path, seconds: float, round_count: int) -> None:
    print_results(measure_serving(list(read_sketches(drawings)), model, seconds, round_count))


if __name__ == "__main__":
    main()
