"""The `strokewise reproduce` command."""

from pathlib import Path

import click

from strokewise.cli.options import PATH_TYPE, device_option, make_minutes_option, parse_name_list
from strokewise.common.extras import check_extra


def _parse_class_counts(ctx: click.Context, option: click.Parameter, value: str) -> list[int]:
    return [
        click.IntRange(2)(name, option, ctx) for name in parse_name_list(ctx, option, value) or ()
    ]


@click.command()
@click.argument("data", type=PATH_TYPE)
@click.option(
    "--out", type=PATH_TYPE, required=True, help="A directory for checkpoints and curves."
)
@click.option(
    "--fusion",
    metavar="N,N",
    default="5,20,50,345",
    show_default=True,
    callback=_parse_class_counts,
    help="Numbers of classes for the tables of fusion rules and baselines.",
)
@click.option(
    "--ablation",
    metavar="N,N",
    default="5,20,50",
    show_default=True,
    callback=_parse_class_counts,
    help="Numbers of classes for the ablation of blocks, skips and augmenter.",
)
@click.option(
    "--folds", type=click.IntRange(1, 5), default=5, show_default=True, help="How many of 5 to run."
)
@make_minutes_option("Training time for all tables together.  [default: until early stopping]")
@click.option("--config", type=PATH_TYPE, help="A TOML file of settings that override the paper's.")
@device_option
def reproduce(
    data: Path,
    out: Path,
    fusion: list[int],
    ablation: list[int],
    folds: int,
    minutes: float | None,
    config: Path | None,
    device: str,
) -> None:
    """Make the Attention-Net paper's tables from labelled drawings.

    A run that was stopped resumes when the same command is given again.
    """
    if not fusion and not ablation:
        raise click.UsageError("--fusion and --ablation are both empty")

    check_extra("training", "strokewise reproduce")

    from strokewise.training import paper
    from strokewise.training.recipe import build_recipe

    scope = paper.ReproductionScope(fusion, ablation, folds, minutes)
    click.echo(paper.reproduce_tables(data, build_recipe("paper", file=config), scope, out, device))
