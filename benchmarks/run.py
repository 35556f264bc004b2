"""Measures every CPU figure in docs/speed.md. Run it on an otherwise idle machine.

python -m benchmarks.run DRAWINGS [--only PART ...] [--rows N] [--no-compile]

DRAWINGS is a directory of raw Quick, Draw! ndjson, such as this fetches:
strokewise data pull quickdraw --raw --first 15
"""

import argparse
import os
import platform
import re
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks import (
    classify,
    command_line,
    host_path,
    ingestion,
    interference,
    live,
    reading,
    serving,
    triton_server,
)
from benchmarks.first_answer import measure_first_answers
from benchmarks.harness import print_results
from strokewise import read_sketches
from strokewise.common.cpu import count_usable_cores
from strokewise.training.calibration import calibrate_and_export
from strokewise.training.data.dataset import load_dataset
from strokewise.training.data.splits import DataSource
from strokewise.training.recipe import PRESETS
from strokewise.training.trainer import build_network


def describe_hardware():
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    libraries = ", ".join(f"{n} {version(n)}" for n in ("torch", "onnxruntime", "grpcio"))
    cpu = name[1] if name else platform.machine()
    return f"{cpu}, {count_usable_cores()} cores; Python {platform.python_version()}, {libraries}"


def write_paper_model(drawings, directory):
    """Write an untrained model, as weights do not affect speed. `drawings` calibrate int8."""
    model = directory / "paper.safetensors"
    dataset = load_dataset(DataSource(drawings, per_class=5))
    calibrate_and_export(
        build_network(PRESETS["paper"], dataset), dataset, model, PRESETS["paper"].accepted, {}
    )
    return model


def main():
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    parts = {
        "default": lambda: [
            *classify.measure_classification(sketches, compiled=arguments.compile),
            classify.measure_accuracy(sketches),
        ],
        "paper": lambda: classify.measure_classification(
            sketches[::10],
            write_paper_model(arguments.drawings, directory),
            round_count=3,
            name="`paper`, ",
            compiled=arguments.compile,
        ),
        "host": lambda: host_path.measure_host_path(sketches),
        "serving": lambda: serving.measure_serving(sketches),
        "triton": lambda: triton_server.measure_classify_model(sketches),
        "live": lambda: live.measure_live_latency(sketches),
        "ingestion": lambda: ingestion.measure_ingestion(sketches, arguments.rows),
        "jobs": lambda: interference.measure_interference(sketches),
        "reading": lambda: reading.measure_reading(
            reading.read_raw_lines(arguments.drawings), directory, round_count=7
        ),
        "start": lambda: command_line.measure_startup(sketches[0]),
        "first": lambda: measure_first_answers(arguments.drawings),
        "memory": lambda: [command_line.measure_memory(sketches, arguments.rows)],
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("drawings", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument(
        "--rows", type=int, default=1_000_000, help="for the ingestion and memory parts"
    )
    parser.add_argument("--no-compile", dest="compile", action="store_false", help="saves minutes")
    arguments = parser.parse_args()
    sketches = list(read_sketches(arguments.drawings))
    print(f"{describe_hardware()}; {len(sketches):,} drawings\n", flush=True)
    meets_targets = True
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for part in arguments.only:
            rows = parts[part]()
            print_results(rows)
            meets_targets &= all(row.meets_target for row in rows)
    sys.exit(not meets_targets)


if __name__ == "__main__":
    main()
