"""`make gpu-check`: every test that runs on a GPU, then the kernels' microbenchmarks."""

import os
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import torch

from strokewise.kernels.dispatch import INTERPRETED

ROOT = Path(__file__).parents[1]
TIMEOUT_SECONDS = 580
# The tests spend their time compiling kernels, which parallelizes across processes.
XDIST_ARGUMENTS = (
    ["--numprocesses=auto", "--maxprocesses=16", "--dist=worksteal"] if find_spec("xdist") else []
)
# The fixtures above this directory import the servers' test tools, which a GPU machine may lack.
TEST_ARGUMENTS = ["--confcutdir=tests/kernels", "tests/kernels/device"]
# Both steps run one process per core, so a thread pool in each would oversubscribe the cores.
ENVIRONMENT = {"OMP_NUM_THREADS": "1", **os.environ}
STEPS = {
    "tests": ["pytest", "-q", *XDIST_ARGUMENTS, "--continue-on-collection-errors", *TEST_ARGUMENTS],
    "microbenchmarks": ["benchmarks.kernels"],
}


def main() -> int:
    """Run `STEPS` if there is a GPU, and return the exit status."""
    if INTERPRETED or not torch.cuda.is_available():
        cause = "TRITON_INTERPRET is set" if INTERPRETED else "PyTorch finds no CUDA GPU"
        print(f"Nothing was checked: {cause}. `make test` runs the kernels in the interpreter.")
        return 0
    return run_steps(STEPS, TIMEOUT_SECONDS)


def run_steps(steps: dict[str, list[str]], timeout_seconds: float) -> int:
    """Run each step as `python -m ARGUMENTS`, even after a failure, since GPU time is scarce.

    Returns:
        0 if every step passed within a total of `timeout_seconds`, and 1 otherwise.
    """
    deadline = time.monotonic() + timeout_seconds
    outcomes = {}
    for name, arguments in steps.items():
        command = [sys.executable, "-u", "-m", *arguments]
        try:
            process = subprocess.run(
                command, cwd=ROOT, env=ENVIRONMENT, timeout=deadline - time.monotonic()
            )
            outcomes[name] = "FAILED" if process.returncode else "passed"
        except subprocess.TimeoutExpired:
            outcomes[name] = "TIMED OUT; compiled kernels are cached, so run it again"
    for name, outcome in outcomes.items():
        print(f"{name}: {outcome}")
    return int(set(outcomes.values()) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
