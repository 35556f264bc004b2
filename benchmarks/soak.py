"""Holds gateways at full load, and watches their memory.

    python -m benchmarks.soak DRAWINGS [--minutes N]

One gateway is embedded, and one has a Triton server. Both have 32 callers at once, on the same
cores, with light ingestion. A failed call ends the run. The first fifth is for warming up.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import numpy as np
import psutil

from benchmarks.gateway import CLASSIFY_METHOD, encode_classify_requests, start_gateway
from benchmarks.harness import ResultRow, print_results
from benchmarks.serving_load import generate_load
from strokewise import Client, Sketch, read_sketches

SAMPLE_COUNT = 60
MAX_MEMORY_GROWTH = 1.05


def run_soak_test(name, options, sketches, minutes):
    requests, call_count, sizes = encode_classify_requests(sketches), 0, []
    rng = np.random.default_rng(0)
    with start_gateway(*options) as (address, pid), Client(address) as client:
        server = psutil.Process(pid)
        for sample in range(SAMPLE_COUNT):
            selected = (sketches[index] for index in rng.choice(len(sketches), 100))
            client.ingest(
                "soak",
                (Sketch.from_arrays(s.points + sample, s.offsets, s.label) for s in selected),
            )
            order = [requests[index] for index in rng.permutation(len(requests))]
            call_count += len(
                generate_load(
                    address, CLASSIFY_METHOD, order, 32, 60 * minutes / SAMPLE_COUNT
                ).latencies
            )
            processes = server, *server.children(recursive=True)
            sizes.append(sum(process.memory_info().rss for process in processes) / 1e6)
    fifths = np.median(np.reshape(sizes, (5, -1)), axis=1)
    ratio = fifths[-1] / fifths[1]
    title = f"{minutes:g} minutes, {call_count:,} calls, {name}"
    return ResultRow(
        title,
        ", ".join(f"{size:,.0f}" for size in fifths) + " MB",
        "",
        f"{ratio:.2f}x",
        "flat",
        ratio <= MAX_MEMORY_GROWTH,
    )


@click.command(help=__doc__)
@click.argument("drawings", type=click.Path(exists=True, path_type=Path))
@click.option("--minutes", default=10.0)
def main(drawings, minutes):
    sketches = list(read_sketches(drawings))
    servers = {"embedded": [], "Triton ensemble": ["--triton=local"]}
    with ThreadPoolExecutor() as pool:
        rows = list(
            pool.map(lambda name: run_soak_test(name, servers[name], sketches, minutes), servers)
        )
    print_results(rows)
    sys.exit(not all(row.meets_target for row in rows))


if __name__ == "__main__":
    main()
