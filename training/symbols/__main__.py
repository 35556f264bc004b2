"""`python -m strokewise.training.symbols INK_DIRECTORY OUTPUT_DIRECTORY`."""

from pathlib import Path

import click

from strokewise.training.symbols.dataset import write_training_data


@click.command()
@click.argument("ink_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output_directory", type=click.Path(file_okay=False, path_type=Path))
def main(ink_directory: Path, output_directory: Path) -> None:
    """Write the training files of the `symbols` model, from the data sets in INK_DIRECTORY."""
    try:
        row_counts = write_training_data(ink_directory, output_directory)
    except OSError as error:
        raise click.ClickException(str(error)) from None
    for file_name, row_count in row_counts.items():
        click.echo(f"{output_directory / file_name}: {row_count:,} drawings")


if __name__ == "__main__":
    main()
