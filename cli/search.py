"""The `strokewise search` command."""

import sys
from contextlib import ExitStack
from pathlib import Path

import click

from strokewise.cli.client_options import ClientOptions, pass_client_options
from strokewise.cli.options import PATH_TYPE, device_option, model_option, threads_option
from strokewise.cli.reporting import InputErrorReporter, reserve_output

MAX_SHEET_QUERIES = 48


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option("--index", type=PATH_TYPE, help="An index from `strokewise index`.")
@click.option("--top-k", type=click.IntRange(1), default=9, show_default=True, help="Matches.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a drawing.")
@click.option(
    "--sheet", type=PATH_TYPE, help=f"Draw the first {MAX_SHEET_QUERIES} results in this PNG."
)
@model_option
@pass_client_options
@threads_option
@device_option
def search(
    files: tuple[str, ...],
    index: Path | None,
    top_k: int,
    as_json: bool,
    sheet: Path | None,
    model: Path | None,
    client_options: ClientOptions,
    threads: int | None,
    device: str,
) -> None:
    """Find the photos that are nearest to the drawings in FILES, strokes or pictures."""
    import orjson

    from strokewise.common.files import write_atomically
    from strokewise.sketches.images.render import Cell, make_match_cells, render_contact_sheet
    from strokewise.sketches.images.report_images import encode_report_png, is_report_image
    from strokewise.sketches.io.readers import read_sketches

    if sheet and sheet.suffix.lower() != ".png":
        raise click.BadParameter("the name must end in .png", param_hint="--sheet")
    if sheet:
        reserve_output(sheet, [*files, model, index], is_report_image)
    error_reporter = InputErrorReporter(as_json)
    rows: list[list[Cell]] = []
    with ExitStack() as stack:
        if client_options.should_use_server(model or index, "--model or --index"):
            search_photos = stack.enter_context(client_options.create_client()).search
        elif index:
            from strokewise.inference.search.photo_index import PhotoIndex

            photo_index = PhotoIndex.load(index, model, threads, device)
            if sheet and sheet.is_file() and not is_report_image(sheet):
                reserve_output(sheet, photo_index.iterate_photo_paths(), is_report_image)
            search_photos = photo_index.search
        else:
            raise click.UsageError("give --index, or a --server that has one")
        for drawing in (
            drawing for file in files for drawing in read_sketches(file, error_reporter)
        ):
            is_on_sheet = bool(sheet) and len(rows) < MAX_SHEET_QUERIES
            matches = search_photos(drawing, top_k, thumbnails=is_on_sheet)
            if is_on_sheet:
                rows.append(make_match_cells(drawing, matches[:MAX_SHEET_QUERIES]))
            if as_json:
                records = [{"path": match.path, "distance": match.distance} for match in matches]
                click.echo(orjson.dumps({"source": drawing.source, "matches": records}))
            else:
                lines = (f"  {match.distance:.3f}  {match.path}" for match in matches)
                click.echo("\n".join([f"{drawing.source}:", *lines]))
    if sheet and rows:
        image = render_contact_sheet([cell for row in rows for cell in row], len(rows[0]))
        with write_atomically(sheet) as file:
            file.write(encode_report_png(image))
    sys.exit(error_reporter.count > 0)
