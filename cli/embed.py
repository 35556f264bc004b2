"""The `strokewise embed` command."""

import zipfile
from contextlib import suppress
from pathlib import Path

import click

from strokewise.cli.client_options import ClientOptions, open_classifier, pass_client_options
from strokewise.cli.options import PATH_TYPE, device_option, model_option, threads_option
from strokewise.cli.reporting import InputErrorReporter, open_sketches, reserve_output

TEXT_FIELDS = ("source", "id", "label")


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option("--out", type=PATH_TYPE, help="Write arrays to this .npz, instead of printing JSON.")
@model_option
@pass_client_options
@threads_option
@device_option
def embed(
    files: tuple[str, ...],
    out: Path | None,
    model: Path | None,
    client_options: ClientOptions,
    threads: int | None,
    device: str,
) -> None:
    """Print a unit vector for each drawing of strokes in FILES, as one JSON object a line.

    The dot product of two vectors is the drawings' similarity. An invalid drawing is reported and
    skipped; the exit status is then 1.
    """
    import numpy as np
    import orjson

    from strokewise.common.files import write_atomically
    from strokewise.sketches.batch import MAX_GROUP_POINTS, MAX_GROUP_SKETCHES, group_drawings

    if out:
        if out.suffix.lower() != ".npz":
            raise click.BadParameter("the name must end in .npz", param_hint="--out")
        reserve_output(out, [*files, model], _is_embedding_file)
    json_options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    embedding_groups, records = [], []
    with (
        open_classifier(model, client_options, threads, device=device) as classifier,
        open_sketches(files, InputErrorReporter(as_json=not out)) as sketches,
    ):
        for group in group_drawings(sketches, MAX_GROUP_SKETCHES, MAX_GROUP_POINTS):
            embeddings = classifier.embed(group)
            group_records = [
                {"source": click.format_filename(s.source or ""), "id": s.id, "label": s.label}
                for s in group
            ]
            if out:
                embedding_groups.append(embeddings)
                records += group_records
            else:
                lines = (
                    orjson.dumps(record | {"embedding": embedding}, option=json_options)
                    for record, embedding in zip(group_records, embeddings, strict=True)
                )
                click.echo(b"".join(lines), nl=False)
        if out and records:
            sources, ids, labels = ([row[name] or "" for row in records] for name in TEXT_FIELDS)
            with write_atomically(out) as file:
                embeddings = np.concatenate(embedding_groups)
                np.savez(file, embeddings=embeddings, sources=sources, ids=ids, labels=labels)
            click.echo(out)


def _is_embedding_file(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return "embeddings.npy" in archive.namelist()
    return False
