"""Plots an evaluation's confusion matrix and reliability diagram."""

from collections import Counter
from pathlib import Path

import numpy as np

from strokewise.common.errors import require_extra
from strokewise.training.evaluation.metrics import MetricsAccumulator

with require_extra("reports", "--plots"):
    from matplotlib.figure import Figure

MAX_PLOTTED_CLASSES = 40  # more tick labels would be illegible


def write_plots(accumulator: MetricsAccumulator, output_directory: Path) -> None:
    """Write `confusion.png` and `calibration.png` to `output_directory`, creating it if needed."""
    output_directory.mkdir(parents=True, exist_ok=True)
    _plot_confusion_matrix(accumulator).savefig(output_directory / "confusion.png", dpi=110)
    _plot_reliability_diagram(accumulator).savefig(output_directory / "calibration.png", dpi=110)


def _plot_confusion_matrix(accumulator: MetricsAccumulator) -> Figure:
    true_counts: Counter[int] = Counter()
    for (expected, _), count in accumulator.confusion.items():
        true_counts[expected] += count
    classes = list(range(len(accumulator.labels)))
    title = "Fraction of each class's drawings"
    if len(classes) > MAX_PLOTTED_CLASSES:
        pairs = [pair for pair, _ in accumulator.confusion.most_common() if pair[0] != pair[1]]
        classes = list(dict.fromkeys([*(index for pair in pairs for index in pair), *classes]))[
            :MAX_PLOTTED_CLASSES
        ]
        title += f", for the {MAX_PLOTTED_CLASSES} most confused classes"
    fractions = [
        [accumulator.confusion[row, column] / max(true_counts[row], 1) for column in classes]
        for row in classes
    ]
    size_inches = 4 + len(classes) / 7
    figure = Figure((size_inches + 1, size_inches), layout="constrained")
    axes = figure.add_subplot(title=title, xlabel="predicted class", ylabel="true class")
    figure.colorbar(axes.imshow(np.array(fractions), cmap="Blues", vmin=0, vmax=1), shrink=0.6)
    names = [accumulator.labels[index][:30] for index in classes]
    axes.set_xticks(range(len(classes)), names, rotation=90, parse_math=False)
    axes.set_yticks(range(len(classes)), names, parse_math=False)
    return figure


def _plot_reliability_diagram(accumulator: MetricsAccumulator) -> Figure:
    report = accumulator.build_report()
    scores, accuracies, counts = (
        [calibration_bin[key] for calibration_bin in report["calibration"]]
        for key in ("score", "top1", "count")
    )
    figure = Figure((5, 6), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(4, 1))
    top.plot([0, 1], [0, 1], "--", color="grey")
    top.plot(scores, accuracies, "o-")
    top.set(title=f"Calibration error {report['calibration_error']:.1%}", ylabel="accuracy")
    bottom.bar(scores, counts, width=0.04)
    bottom.set(xlabel="top score", ylabel="rows")
    return figure
