"""Compares `strokewise_classify` with the stock network behind the same Triton server.

    python -m benchmarks.triton_server DRAWINGS [--model FILE] [--seconds S] [--rounds N]

Both get the same closed-loop load: 32 callers, one raw sketch a call. The load generator shares
their cores. Each figure is the median of interleaved rounds, with its 20th and 80th percentiles.
"""

import random
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click
import grpc
import numpy as np
from tritonclient.grpc import InferResult, service_pb2

from benchmarks.baselines.serving import METHOD
from benchmarks.baselines.serving_search import (
    CALLER_COUNT,
    check_agreement,
    compute_rates,
    run_loads,
    start_fastest_baseline,
    start_triton_server,
)
from benchmarks.harness import ResultRow, format_spread, make_ratio_row, print_results
from benchmarks.serving_load import generate_load
from strokewise import Recognizer, Sketch, read_sketches
from strokewise.models.model_file import SHIPPED_MODEL_PATH
from strokewise.services.network import CHANNEL_OPTIONS

TARGET_RATIO = 1.5


def measure_classify_model(
    sketches: Sequence[Sketch],
    model: Path = SHIPPED_MODEL_PATH,
    seconds: float = 2.0,
    round_count: int = 5,
) -> list[ResultRow]:
    """Return the rate and p99 rows for raw `sketches`, from `round_count` rounds of `seconds`."""
    sketches = random.Random(0).sample(list(sketches), len(sketches))
    requests = [*map(encode_request, sketches)]
    with (
        start_triton_server(model) as address,
        start_fastest_baseline(model, sketches, seconds, round_count) as baseline,
    ):
        with grpc.insecure_channel(address, CHANNEL_OPTIONS) as channel:
            labels = [*map(channel.unary_unary(METHOD, None, decode_label), requests[:200])]
        check_agreement("strokewise_classify", labels, Recognizer.load(model), sketches[:200])
        run_load = partial(generate_load, address, METHOD, requests, CALLER_COUNT)
        loads = run_loads({"ours": run_load, "baseline": baseline.run_load}, seconds, round_count)
    rates, baseline_rates = map(compute_rates, loads.values())
    p99, baseline_p99 = (
        np.array([1000 * np.percentile(load.latencies, 99) for load in rounds])
        for rounds in loads.values()
    )
    title = f"`strokewise_classify`, {CALLER_COUNT} callers"
    return [
        make_ratio_row(
            title,
            format_spread(rates, 0, "calls/s"),
            f"{format_spread(baseline_rates, 0, 'calls/s')}, {baseline.config.name}",
            rates / baseline_rates,
            TARGET_RATIO,
        ),
        make_ratio_row(
            f"{title}, p99",
            format_spread(p99, 1, "ms"),
            format_spread(baseline_p99, 1, "ms"),
            baseline_p99 / p99,
        ),
    ]


def encode_request(sketch: Sketch) -> bytes:
    request = service_pb2.ModelInferRequest(model_name="strokewise_classify")
    for name, datatype, array in (
        ("xy", "FP32", np.float32([sketch.points])),
        ("stroke_lengths", "INT32", np.int32([np.diff(sketch.offsets)])),
    ):
        request.inputs.add(name=name, datatype=datatype, shape=array.shape)
        request.raw_input_contents.append(array.tobytes())
    return request.SerializeToString()


def decode_label(response: bytes) -> str:
    result = InferResult(service_pb2.ModelInferResponse.FromString(response))
    return result.as_numpy("labels")[0, 0].decode()


@click.command(help=__doc__)
@click.argument("drawings", type=click.Path(exists=True, path_type=Path))
@click.option("--model", type=click.Path(exists=True, path_type=Path), default=SHIPPED_MODEL_PATH)
@click.option("--seconds", default=2.0, help="The length of one round.")
@click.option("--rounds", "round_count", default=5)
def main(drawings: Path, model: Path, seconds: float, round_count: int) -> None:
    sketches = list(read_sketches(drawings))
    print_results(measure_classify_model(sketches, model, seconds, round_count))


if __name__ == "__main__":
    main()
