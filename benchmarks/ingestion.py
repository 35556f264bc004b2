"""Ingestion over gRPC against a bare bulk insert into the same database.

    python -m benchmarks.ingestion DRAWINGS [--rows N] [--only sqlite|postgresql]

The bare insert is SQLAlchemy's, of pre-encoded rows, with a commit for each 4,096. It goes
once into a copy of `drawings`, and once into one with no index. The stream's messages are
pre-encoded, and `Client.ingest` is timed from `Sketch` objects. Each drawing is a real one, shifted
to be unique.
"""

import random
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path

import click
import grpc
import numpy as np
from sqlalchemy import Column, MetaData, Table

from benchmarks.gateway import start_gateway
from benchmarks.harness import (
    format_spread,
    make_ratio_row,
    print_results,
    run_interleaved,
    time_call,
)
from strokewise import Client, Sketch, read_sketches
from strokewise.services.codec import encode_drawing
from strokewise.services.store.database import Database
from strokewise.services.store.encoding import encode_row
from strokewise.services.store.schema import drawings
from strokewise.sketches.normalise import normalize_sketch
from strokewise.v1 import ingestion_pb2 as pb
from tests.servers import start_postgresql

COMMIT_ROWS = 4_096
ROUND_ROWS = 4 * COMMIT_ROWS
SMALL_DATASET_ROWS = 100_000
DATABASE_NAMES = {"sqlite": "SQLite", "postgresql": "PostgreSQL"}


def measure_ingestion(sketches, row_count=1_000_000, kinds=DATABASE_NAMES, round_count=5):
    raw = random.Random(0).sample(sketches, len(sketches))
    simplified = [normalize_sketch(sketch) for sketch in raw]
    for sketch, original in zip(simplified, raw, strict=True):
        sketch.label = original.label
    results = []
    with ExitStack() as servers:
        directory = Path(servers.enter_context(tempfile.TemporaryDirectory()))
        for kind in kinds:
            if kind == "sqlite":
                urls = (f"sqlite:///{directory}/{index}.db" for index in count())
            else:
                urls = iter(servers.enter_context(start_postgresql()).create_database, None)
            with _Store(next(urls), directory) as small, _Store(next(urls), directory) as large:
                for form, drawings_of_form in ("simplified", simplified), ("raw", raw):
                    results += _compare_with_bulk_insert(
                        large,
                        _SketchSource(drawings_of_form, form),
                        f"{DATABASE_NAMES[kind]}, {form}",
                        round_count,
                    )
                for order, run_length in ("mixed", 1), ("class by class", row_count // 345):
                    source = _SketchSource(simplified, f"runs-of-{run_length}", run_length)
                    name = f"{DATABASE_NAMES[kind]}, {order}"
                    results.append(
                        _measure_scaling(small, large, source, row_count, name, round_count)
                    )
    return results


class _Store(ExitStack):
    def __init__(self, url, directory):
        super().__init__()
        address, _ = self.enter_context(start_gateway(f"--database={url}", "--no-worker"))
        self.client = self.enter_context(Client(address))
        self.database = self.enter_context(closing(Database(url, directory)))
        channel = self.enter_context(grpc.insecure_channel(address))
        self._ingest = channel.stream_stream(
            "/strokewise.v1.IngestionService/Ingest", None, pb.IngestResponse.FromString
        )

    def measure_stream_rate(self, source, row_count=ROUND_ROWS):
        """Ingest `row_count` drawings over one stream, and return drawings per second."""
        sketches = source.take(row_count)
        parts = (sketches[start : start + 1024] for start in range(0, row_count, 1024))
        messages = [
            pb.IngestRequest(
                dataset=source.name, drawings=map(encode_drawing, part)
            ).SerializeToString()
            for part in parts
        ]
        responses = []
        seconds = time_call(lambda: responses.extend(self._ingest(iter(messages))))
        if sum(response.added for response in responses) < 0.99 * row_count:
            raise RuntimeError("the drawings were not added")
        return row_count / seconds

    def measure_client_rate(self, source):
        return ROUND_ROWS / time_call(partial(self.client.ingest, source.name, source.take()))


class _SketchSource:
    """An endless source of unique sketches, whose label changes every `run_length` sketches."""

    def __init__(self, sketches, name, run_length=1):
        self.name = name
        labels = (sketch.label for sketch in cycle(sketches) for _ in range(run_length))
        self._sketches = (
            Sketch.from_arrays(sketch.points + shift, sketch.offsets, label, str(shift))
            for shift, sketch, label in zip(count(), cycle(sketches), labels)
        )

    def take(self, row_count=ROUND_ROWS):
        return list(islice(self._sketches, row_count))


def _compare_with_bulk_insert(store, source, name, round_count):
    metadata = MetaData()
    indexed = drawings.to_metadata(metadata, name=f"indexed_{source.name}")
    for index in indexed.indexes:
        index.name += f"_{source.name}"
    plain = Table(
        f"plain_{source.name}",
        metadata,
        *(Column(column.name, column.type) for column in drawings.c if not column.primary_key),
    )
    with store.database.begin_transaction() as connection:
        metadata.create_all(connection)

    def measure_insert_rate(table):
        rows = [encode_row(sketch) | {"dataset": 1} for sketch in source.take()]

        def insert_rows():
            for start in range(0, ROUND_ROWS, COMMIT_ROWS):
                with store.database.begin_transaction() as connection:
                    connection.execute(table.insert(), rows[start : start + COMMIT_ROWS])

        return ROUND_ROWS / time_call(insert_rows)

    rates = run_interleaved(
        {
            "stream": partial(store.measure_stream_rate, source),
            "indexed": partial(measure_insert_rate, indexed),
            "client": partial(store.measure_client_rate, source),
            "plain": partial(measure_insert_rate, plain),
        },
        round_count,
    )
    return [
        _make_row(f"{name}, gRPC stream", rates["stream"], rates["indexed"], "bare", 0.5),
        _make_row(f"{name}, `Client.ingest`", rates["client"], rates["indexed"], "bare", 0.5),
        _make_row(
            f"{name}, gRPC stream", rates["stream"], rates["plain"], "bare, with no index", 0
        ),
    ]


def _measure_scaling(small, large, source, row_count, name, round_count):
    """Compare the rate at `row_count` rows with that at `SMALL_DATASET_ROWS`.

    The small data set reaches its size halfway through the rounds. The large one starts at its own.
    """
    for _ in range(row_count // SMALL_DATASET_ROWS):
        large.measure_stream_rate(source, SMALL_DATASET_ROWS)
    small.measure_stream_rate(
        source, max(SMALL_DATASET_ROWS - round_count * ROUND_ROWS // 2, ROUND_ROWS)
    )
    rates = run_interleaved(
        {store: partial(store.measure_stream_rate, source) for store in (small, large)}, round_count
    )
    return _make_row(
        f"{name}, at {row_count:,} rows",
        rates[large],
        rates[small],
        f"at {SMALL_DATASET_ROWS:,}",
        1,
    )


def _make_row(title, rates, baseline_rates, baseline_name, target):
    baseline_text = f"{format_spread(baseline_rates, 0, '/s')}, {baseline_name}"
    return make_ratio_row(
        title,
        format_spread(rates, 0, "/s"),
        baseline_text,
        np.divide(rates, baseline_rates),
        target,
    )


@click.command(help=__doc__)
@click.argument("directory", metavar="DRAWINGS", type=click.Path(exists=True, path_type=Path))
@click.option("--rows", "row_count", default=1_000_000)
@click.option("--only", type=click.Choice(list(DATABASE_NAMES)))
@click.option("--rounds", "round_count", default=5)
def main(directory, row_count, only, round_count):
    print_results(
        measure_ingestion(
            list(read_sketches(directory)),
            row_count,
            [only] if only else DATABASE_NAMES,
            round_count,
        )
    )


if __name__ == "__main__":
    main()
