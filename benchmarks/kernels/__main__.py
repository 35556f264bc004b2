"""Microbenchmarks of the Triton kernels: `python -m benchmarks.kernels`. See docs/kernels.md."""

from fnmatch import fnmatch
from functools import partial
from itertools import batched
from pathlib import Path

import click
import torch

from benchmarks.kernels import operators
from benchmarks.kernels.convolutions import compare_tcn_blocks
from benchmarks.kernels.network import compare_networks
from benchmarks.kernels.timing import BASELINES, BenchmarkContext, Result
from benchmarks.kernels.workers import Benchmark, run_in_workers
from strokewise.common.cpu import count_usable_cores
from strokewise.kernels.dispatch import INTERPRETED

# The most important come first.
BENCHMARKS: dict[str, Benchmark] = {
    "network-default-1024": partial(compare_networks, "default", 1024),
    "network-default-1": partial(compare_networks, "default", 1),
    "block-default-1024": partial(compare_tcn_blocks, "default", 1024, False),
    "block-default-1": partial(compare_tcn_blocks, "default", 1, False),
    "features": operators.compare_features,
    "attention": operators.compare_attention,
    "read-out": operators.compare_read_out,
    "fusion": operators.compare_fusion,
    "block-paper-1024": partial(compare_tcn_blocks, "paper", 1024, False),
    "block-paper-backward": partial(compare_tcn_blocks, "paper", 1024, True),
    "pooling": operators.compare_pooling,
    "linear": operators.compare_linear,
    "layout": operators.compare_layout,
    "network-small-1024": partial(compare_networks, "small", 1024),
    "network-large-1024": partial(compare_networks, "large", 1024),
    "network-paper-1024": partial(compare_networks, "paper", 1024),
}
GPU_BYTES_PER_WORKER = 4 << 30
HEADER = (
    "| Work | Ours, µs | Eager, µs | Compiled, µs | Over the faster | Our rate |\n"
    + "|---" * 6
    + "|"
)


@click.command(epilog=f"Benchmarks: {', '.join(BENCHMARKS)}.")
@click.argument("patterns", nargs=-1)
@click.option("--tiny", is_flag=True, help="A few small shapes, to check the scripts.")
@click.option(
    "--compile-timeout",
    type=click.IntRange(1),
    default=120,
    show_default=True,
    help="Seconds after which a benchmark is timed with the baselines that are ready.",
)
@click.option(
    "--plot", type=click.Path(dir_okay=False, path_type=Path), default="build/kernels.png"
)
def main(patterns: tuple[str, ...], tiny: bool, compile_timeout: int, plot: Path) -> None:
    """Prints and plots the benchmarks whose names match PATTERNS, such as 'network-*', or all."""
    for pattern in patterns:
        if not any(fnmatch(name, pattern) for name in BENCHMARKS):
            raise click.UsageError(f"no benchmark matches {pattern!r}; --help lists them")
    selected = [
        name for name in BENCHMARKS if any(fnmatch(name, pattern) for pattern in patterns or "*")
    ]
    worker_count = count_usable_cores()
    if INTERPRETED and tiny:
        context = BenchmarkContext(torch.device("cpu"), tiny)
        hardware = "Triton's interpreter, so these times say nothing about a GPU"
    elif torch.cuda.is_available() and not INTERPRETED:
        context, gpu = (
            BenchmarkContext(torch.device("cuda"), tiny),
            torch.cuda.get_device_properties(0),
        )
        hardware = f"{gpu.name}, float16, CUDA graphs"
        worker_count = max(1, min(worker_count, gpu.total_memory // GPU_BYTES_PER_WORKER))
    else:
        raise click.ClickException(
            "nothing was measured: this needs a CUDA GPU, or --tiny with TRITON_INTERPRET=1"
        )
    click.echo(f"{hardware}; torch {torch.__version__}. Median (20th to 80th percentile).\n")
    click.echo(HEADER)
    results, failure_count = [], 0
    for names in batched(selected, worker_count):
        for outcome in run_in_workers(
            {name: BENCHMARKS[name] for name in names}, context, compile_timeout
        ):
            if isinstance(outcome, Result):
                click.echo(format_row(outcome))
                results.append(outcome)
            else:
                click.echo(f"FAILED {outcome}", err=True)
                failure_count += 1
    _draw_plot(results, hardware, plot)
    click.echo(f"\nPlot: {plot}")
    if failure_count:
        raise click.ClickException(f"{failure_count} of {len(selected)} benchmarks are incomplete")


def format_row(result: Result) -> str:
    """Return `result` as a row of the Markdown table under `HEADER`."""

    def format_time(implementation: str) -> str:
        if implementation not in result.seconds:
            return "failed"
        microseconds = (seconds * 1e6 for seconds in result.seconds[implementation])
        return "{1:,.1f} ({0:,.1f} to {2:,.1f})".format(*microseconds)

    speedup, rate = result.get_speedup(), result.work / result.seconds["ours"][1]
    cells = [result.name, *map(format_time, ("ours", *BASELINES))]
    cells += [
        f"{speedup:.2f}x" if speedup else "",
        f"{rate:,.{0 if rate > 100 else 1}f} {result.unit}",
    ]
    return f"| {' | '.join(cells)} |"


def _draw_plot(results: list[Result], title: str, path: Path) -> None:
    from matplotlib.figure import Figure  # the workers import this module, and do not plot

    speedups = {result.name: result.get_speedup() for result in results if result.get_speedup()}
    figure = Figure(figsize=(10, 1.5 + 0.3 * len(speedups)), layout="constrained")
    figure.suptitle(title)
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(speedups), list(speedups.values())), fmt="%.1fx")
    axes.axvline(1, color="black")
    axes.invert_yaxis()
    axes.set_xlabel("Speed-up over the faster of eager and compiled PyTorch")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


if __name__ == "__main__":
    main()
