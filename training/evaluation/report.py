"""Formats an evaluation report as text."""

from strokewise.common.tables import format_table
from strokewise.training.evaluation.metrics import TOP_K_VALUES, Report

MAX_TABLE_ROWS = 10


def format_report(report: Report) -> str:
    """Return tables of the accuracy, the least accurate classes and the most confused pairs."""
    rows = [("all rows", report)]
    if "recognized" in report:
        rows.append(("recognized rows", report["recognized"]))
    rows += [
        (f"fold {fold_number}", fold) for fold_number, fold in enumerate(report.get("folds", ()), 1)
    ]
    rows += [(f"{name} alone", metrics) for name, metrics in report.get("branches", {}).items()]
    rows += [
        (f"fused by {rule}{' (in use)' * (rule == report.get('rule'))}", metrics)
        for rule, metrics in report.get("rules", {}).items()
    ]
    rows += report.get("heads", {}).items()
    accuracy = format_table(
        ["", "rows", *(f"top-{k} (95% interval)" for k in TOP_K_VALUES)],
        [
            [name, f"{metrics['count']:,}", *(_format_accuracy(metrics, k) for k in TOP_K_VALUES)]
            for name, metrics in rows
        ],
    )
    summary_lines = [
        f"Calibration error: {report['calibration_error']:.1%}",
        f"Accepted: {report['accepted']:.1%}",
    ]
    if other_classes := report.get("other_classes"):
        summary_lines.append(
            f"Rows of classes that the model lacks, not counted above: {other_classes['count']:,}, "
            f"of which {other_classes['rejected']:.1%} were rejected"
        )
    weakest = sorted(report["classes"].items(), key=lambda item: item[1]["top1"])[:MAX_TABLE_ROWS]
    sections = [
        accuracy,
        "\n".join(summary_lines),
        format_table(
            ["weakest classes", "rows", "top-1"],
            [
                [label, f"{metrics['count']:,}", f"{metrics['top1']:.1%}"]
                for label, metrics in weakest
            ],
        ),
    ]
    if pairs := report["confused"][:MAX_TABLE_ROWS]:
        cells = [[pair["label"], pair["guess"], f"{pair['count']:,}"] for pair in pairs]
        sections.append(format_table(["most confused", "taken for", "rows"], cells))
    return "\n\n".join(sections)


def _format_accuracy(accuracy: Report, k: int) -> str:
    low, high = accuracy[f"top{k}_interval"]
    return f"{accuracy[f'top{k}']:.1%} ({100 * low:.1f}–{100 * high:.1f})"
