"""The `strokewise` command with an engine that takes no time, which shows what a GPU would get.

python -m benchmarks.zero_cost serve [OPTIONS]
"""

from benchmarks.zero_cost_runner import ZeroCostRunner
from strokewise.cli.main import main
from strokewise.inference import engine

# At import, because each process of `--workers` imports this module and does not run it.
engine.load_runner = ZeroCostRunner

if __name__ == "__main__":
    main(prog_name="strokewise")
