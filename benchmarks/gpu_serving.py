"""Accuracy and speed through each interface on a GPU, against the same machine's CPU.

python -m benchmarks.gpu_serving DRAWINGS [--model MODEL] [--only INTERFACE]...
"""

import argparse
import random
from contextlib import ExitStack
from functools import partial

import numpy as np

from benchmarks.gateway import CLASSIFY_METHOD, encode_classify_requests, start_gateway
from benchmarks.harness import format_spread, time_call
from benchmarks.serving_load import generate_load
from strokewise import Client, Recognizer, read_sketches

INTERFACES = ("cpu", "gpu", "serve", "triton")
ROUND_COUNT = 5
CALLER_COUNT = 32
LOAD_SECONDS = 0.5
SINGLE_CALL_COUNT = 100


def measure_interface(interface, model, device, sketches):
    """Return the cells of one row, and the top label of each sketch."""
    with ExitStack() as stack:
        address = None
        if interface in ("cpu", "gpu"):
            classifier = Recognizer.load(model, device="cpu" if interface == "cpu" else device)
        else:
            options = ["--triton=local"] if interface == "triton" else []
            server = start_gateway(f"--model={model}", f"--device={device}", *options)
            address, _ = stack.enter_context(server)
            classifier = stack.enter_context(Client(address))

        def classify_all():
            return [answer[0].label for answer in classifier.classify_many(sketches)]

        labels = np.array(classify_all())
        rates = [len(sketches) / time_call(classify_all) for _ in range(ROUND_COUNT)]
        calls = (partial(classifier.classify, sketch) for sketch in sketches[:SINGLE_CALL_COUNT])
        latencies = [1000 * time_call(call) for call in calls]
        cells = [
            f"{np.mean(labels == [sketch.label for sketch in sketches]):.2%}",
            format_spread(rates, 0, "/s"),
            format_spread(latencies, 2, "ms"),
            "" if address is None else measure_load(address, sketches),
        ]
    return cells, labels


def measure_load(address, sketches):
    """Return the rate of unary calls from CALLER_COUNT callers, as text."""
    requests = encode_classify_requests(sketches)
    loads = [
        generate_load(address, CLASSIFY_METHOD, requests, CALLER_COUNT, LOAD_SECONDS)
        for _ in range(ROUND_COUNT)
    ]
    return format_spread([len(load.latencies) / load.seconds for load in loads], 0, "calls/s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("drawings")
    parser.add_argument("--model", default="shipped")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--only", action="append", choices=INTERFACES)
    arguments = parser.parse_args()
    sketches = list(read_sketches(arguments.drawings))
    random.Random(0).shuffle(sketches)
    print(f"| Interface | Top-1 | Many | One | {CALLER_COUNT} callers | Same label as row 1 |")
    first_labels = None
    for interface in arguments.only or INTERFACES:
        cells, labels = measure_interface(interface, arguments.model, arguments.device, sketches)
        first_labels = labels if first_labels is None else first_labels
        agreement = f"{np.mean(labels == first_labels):.2%}"
        print(f"| {' | '.join([interface, *cells, agreement])} |", flush=True)


if __name__ == "__main__":
    main()
