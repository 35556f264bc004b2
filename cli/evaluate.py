"""The `strokewise evaluate` command."""

import sys
from pathlib import Path

import click

from strokewise.cli.options import (
    PATH_TYPE,
    PRESET_CHOICE,
    device_option,
    make_minutes_option,
    model_option,
    per_class_option,
    photos_option,
)
from strokewise.cli.reporting import InputErrorReporter, reserve_output
from strokewise.common.extras import check_extra

PLOT_FILES = ("confusion.png", "calibration.png")


@click.command()
@click.argument("data", type=PATH_TYPE)
@model_option
@click.option("--json", "as_json", is_flag=True, help="Print every metric as one JSON object.")
@click.option(
    "--mistakes", type=PATH_TYPE, help="Write the most confident mistakes to this ndjson file."
)
@click.option(
    "--plots", type=PATH_TYPE, help=f"Write {' and '.join(PLOT_FILES)} to this directory."
)
@click.option("--folds", type=click.IntRange(2), help="Cross-validate a recipe, not a model.")
@click.option("--preset", type=PRESET_CHOICE, help="With --folds, as for `train`.")
@click.option("--config", type=PATH_TYPE, help="With --folds, as for `train`.")
@make_minutes_option("With --folds: the training time of all folds together.")
@per_class_option
@photos_option
@device_option
def evaluate(
    data: Path,
    model: Path | None,
    as_json: bool,
    mistakes: Path | None,
    plots: Path | None,
    folds: int | None,
    preset: str | None,
    config: Path | None,
    minutes: float | None,
    per_class: int | None,
    photos: Path | None,
    device: str,
) -> None:
    """Measure a model on labelled drawings.

    DATA is a file, directory or zip archive, of strokes or of pictures. An invalid or unlabelled
    row is reported and skipped; the exit status is then 1.
    """
    if folds and (model or mistakes):
        raise click.UsageError("--folds trains models of its own: drop --model and --mistakes")
    if not folds and (preset or config or minutes or per_class or photos):
        raise click.UsageError(
            "--preset, --config, --minutes, --per-class and --photos go with --folds"
        )

    check_extra("training", "strokewise evaluate")

    import orjson

    from strokewise.training import commands
    from strokewise.training.data.splits import DataSource
    from strokewise.training.evaluation.evaluator import is_mistakes_file
    from strokewise.training.evaluation.report import format_report

    inputs = data, model, config, photos
    if mistakes:
        reserve_output(mistakes, inputs, is_mistakes_file)
    if plots:  # import before evaluating, so that a missing `reports` extra fails early
        from strokewise.training.evaluation.plots import write_plots

        for name in PLOT_FILES:
            reserve_output(plots / name, inputs, _is_plot)

    error_reporter = InputErrorReporter()
    if folds:
        source = DataSource(data, per_class=per_class, hold_out=False)
        evaluation = commands.cross_validate_recipe(
            source, photos, preset or "default", config, folds, minutes, device
        )
    else:
        evaluation = commands.evaluate_model_file(data, model, error_reporter, device)
    click.echo(
        orjson.dumps(evaluation.report | {"left_out": error_reporter.count})
        if as_json
        else format_report(evaluation.report)
    )
    if mistakes:
        evaluation.write_mistakes(mistakes)
    if plots:
        write_plots(evaluation.accumulator, plots)
    sys.exit(error_reporter.count > 0)


def _is_plot(path: Path) -> bool:
    from strokewise.sketches.images.report_images import read_software

    return read_software(path).startswith("Matplotlib")
