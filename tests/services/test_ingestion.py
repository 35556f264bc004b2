"""The Ingestion service: on the wire, through `Client` and from the command line."""

import json
import math
import queue
import secrets

import grpc
import numpy as np
import pytest
from click.testing import CliRunner

from strokewise import InputError, Sketch, read_sketches
from strokewise.cli.main import main
from strokewise.services.client.ingestion import MAX_DRAWINGS_PER_REQUEST
from strokewise.services.errors import NotFoundError
from strokewise.sketches.limits import MAX_DRAWINGS_PER_MESSAGE
from strokewise.v1 import ingestion_pb2 as pb


@pytest.fixture
def dataset_name():
    return f"set-{secrets.token_hex(4)}"


def make_line(number, label="cat", **attributes):
    return Sketch([[(0, 0), (number, 1)]], label, **attributes)


def make_drawing(number, label="cat", **attributes):
    sketch = {"xy": [0, 0, number, 1], "stroke_lengths": [2]}
    return pb.Drawing(sketch=sketch, label=label, **attributes)


def test_acknowledgements_flow_while_the_stream_is_open(gateway, dataset_name):
    outgoing = queue.Queue()
    responses = gateway.ingestion.Ingest(iter(outgoing.get, None), timeout=60)
    outgoing.put(
        pb.IngestRequest(dataset=dataset_name, drawings=[make_drawing(1), make_drawing(2)])
    )
    assert next(responses) == pb.IngestResponse(acknowledged=2, added=2)
    assert gateway.client.count(dataset_name) == {"cat": 2}
    outgoing.put(pb.IngestRequest(drawings=[make_drawing(2), make_drawing(3, ""), make_drawing(4)]))
    rejection = pb.Rejection(position=3, reason="the drawing has no label")
    assert next(responses) == pb.IngestResponse(
        acknowledged=5, added=1, duplicates=1, rejections=[rejection]
    )
    outgoing.put(None)
    assert list(responses) == []


def test_buffered_messages_share_a_commit(gateway, dataset_name):
    requests = (
        pb.IngestRequest(dataset=dataset_name, drawings=[make_drawing(n)]) for n in range(1000)
    )
    responses = list(gateway.ingestion.Ingest(requests))
    assert (responses[-1].acknowledged, sum(r.added for r in responses)) == (1000, 1000)
    assert len(responses) < 1000


def test_each_bad_drawing_is_reported_by_position_and_the_rest_are_stored(gateway, dataset_name):
    bad_drawings = {
        "NaN": make_drawing(math.nan),
        "no points": pb.Drawing(label="cat"),
        "do not add up": pb.Drawing(sketch={"xy": [0, 0], "stroke_lengths": [2]}, label="cat"),
        "odd count": pb.Drawing(sketch={"xy": [0, 0, 1], "stroke_lengths": [1]}, label="cat"),
        "100,000 points": pb.Drawing(
            sketch={"xy": [0] * 200_002, "stroke_lengths": [100_001]}, label="cat"
        ),
        "no label": make_drawing(1, "  "),
        "control character": make_drawing(1, "a\0b"),
        "the writer is over the limit": make_drawing(1, writer="w" * 201),
    }
    mixed = [
        drawing
        for number, bad_drawing in enumerate(bad_drawings.values())
        for drawing in (make_drawing(number), bad_drawing)
    ]
    (response,) = gateway.ingestion.Ingest(
        iter([pb.IngestRequest(dataset=dataset_name, drawings=mixed)])
    )
    assert response.added == len(bad_drawings)
    assert [rejection.position for rejection in response.rejections] == list(
        range(1, len(mixed), 2)
    )
    for rejection, reason in zip(response.rejections, bad_drawings, strict=True):
        assert reason in rejection.reason


@pytest.mark.parametrize(
    "second",
    [
        pb.IngestRequest(dataset="another"),
        pb.IngestRequest(drawings=[make_drawing(2)] * (MAX_DRAWINGS_PER_MESSAGE + 1)),
    ],
    ids=["another data set", "too many"],
)
def test_a_bad_message_ends_the_stream_after_earlier_ones_are_stored(gateway, dataset_name, second):
    first = pb.IngestRequest(dataset=dataset_name, drawings=[make_drawing(1)])
    responses = gateway.ingestion.Ingest(iter([first, second]))
    assert next(responses).added == 1
    with pytest.raises(grpc.RpcError, match="INVALID_ARGUMENT"):
        next(responses)


def test_pages_hold_each_drawing_once_while_more_arrive(gateway, dataset_name):
    gateway.client.ingest(dataset_name, map(make_line, range(25)))
    request, received = pb.ListDrawingsRequest(dataset=dataset_name, page_size=10), []
    for expected_size in (10, 10, 10):
        page = gateway.ingestion.ListDrawings(request)
        assert len(page.drawings) == expected_size
        received += [stored.drawing.sketch.xy[2] for stored in page.drawings]
        request.page_token = page.next_page_token
        gateway.client.ingest(dataset_name, map(make_line, range(30)))
    assert (received, request.page_token) == (list(range(30)), "")
    with pytest.raises(grpc.RpcError, match="page_token"):
        gateway.ingestion.ListDrawings(
            pb.ListDrawingsRequest(dataset=dataset_name, page_token="-1")
        )


def test_the_client_reports_progress_and_names_what_was_rejected(gateway, dataset_name):
    sketches = [
        *map(make_line, range(MAX_DRAWINGS_PER_REQUEST + 5)),
        make_line(1),
        make_line(2, None, id=7),
        make_line(-1),
    ]
    receipts = []
    with pytest.raises(
        InputError, match=f"drawing {MAX_DRAWINGS_PER_REQUEST + 7}: .* no label"
    ) as error:
        gateway.client.ingest(dataset_name, sketches, on_progress=receipts.append)
    assert error.value.id == 7
    counts = [(receipt.added, receipt.duplicates, receipt.rejected) for receipt in receipts]
    assert counts == [(MAX_DRAWINGS_PER_REQUEST, 0, 0), (MAX_DRAWINGS_PER_REQUEST + 6, 1, 1)]
    assert len(list(gateway.client.drawings(dataset_name))) == MAX_DRAWINGS_PER_REQUEST + 6


def test_drawings_before_a_reader_error_are_stored(gateway, dataset_name):
    def read_then_fail():
        yield make_line(1)
        raise InputError("a bad row")

    with pytest.raises(InputError, match="a bad row"):
        gateway.client.ingest(dataset_name, read_then_fail())
    assert gateway.client.count(dataset_name) == {"cat": 1}


def test_the_largest_drawings_round_trip(gateway, dataset_name):
    largest = [Sketch([np.random.default_rng(n).random((100_000, 2))], "cat") for n in range(12)]
    assert gateway.client.ingest(dataset_name, largest).added == 12
    for stored, sent in zip(gateway.client.drawings(dataset_name), largest, strict=True):
        assert np.array_equal(stored.sketch.points, sent.points)


def test_a_condition_that_is_empty_or_none_never_deletes_more(gateway, dataset_name):
    gateway.client.ingest(dataset_name, [make_line(1, writer="ann"), make_line(2)])
    assert gateway.client.delete_drawings(dataset_name, numbers=[], label="cat") == 0
    assert gateway.client.delete_drawings(dataset_name, writer="") == 0
    for selection in ({}, {"writer": None, "label": "cat"}):
        with pytest.raises(InputError):
            gateway.client.delete_drawings(dataset_name, **selection)
    assert gateway.client.count(dataset_name) == {"cat": 2}


def test_drawings_are_selected_by_the_values_that_they_were_sent_with(gateway, dataset_name):
    errors = []
    sent = [make_line(1, " cat ", writer=17), make_line(2, "caf\udce9"), make_line(3)]
    assert gateway.client.ingest(dataset_name, sent, errors.append).added == 2
    assert [error.source for error in errors] == ["drawing 2"]
    assert gateway.client.delete_drawings(dataset_name, label=" cat ", writer=17) == 1


def test_a_deleted_writer_leaves_no_trace_in_sqlites_files(gateway, dataset_name):
    def count_occurrences():
        files = (gateway.log_path.parent / "data").glob("strokewise.db*")
        return sum(file.read_bytes().count(b"forget-me") for file in files)

    gateway.client.ingest(dataset_name, [make_line(1, writer="forget-me"), make_line(2)])
    assert count_occurrences()
    gateway.client.delete_drawings(dataset_name, writer="forget-me")
    assert not count_occurrences()


def test_an_unknown_data_set_is_not_found(gateway):
    for call in (gateway.client.count, gateway.client.delete_dataset, gateway.client.drawings):
        with pytest.raises(NotFoundError, match="'absent'"):
            list(call("absent"))


@pytest.fixture
def run_cli(gateway):
    def run_cli(*arguments):
        return CliRunner().invoke(
            main, [*map(str, arguments)], env={"STROKEWISE_SERVER": gateway.address}
        )

    return run_cli


def test_an_export_round_trips(run_cli, dataset_name, tmp_path):
    rows = [
        {
            "word": "猫",
            "key_id": "a",
            "writer": "ann",
            "recognized": False,
            "drawing": [[[0.1, 1e12], [-3, 4]]],
        },
        {"word": "dog", "writer": "bob", "drawing": [[[1], [2]], [[3, 4], [5, 6]]]},
    ]
    lines = [json.dumps(rows[0]), "{broken", json.dumps({**rows[1], "writer": None})]
    (tmp_path / "a.ndjson").write_text("\n".join(lines))
    sent = run_cli("ingest", tmp_path / "a.ndjson", "--dataset", dataset_name, "--writer=bob")
    assert (sent.exit_code, sent.stdout) == (1, "2 added, 0 duplicates, 1 rejected\n")
    assert "a.ndjson:2" in sent.stderr

    (tmp_path / "b.ndjson").write_bytes(run_cli("datasets", "export", dataset_name).stdout_bytes)
    exported = map(json.loads, (tmp_path / "b.ndjson").read_bytes().splitlines())
    assert [
        {k: v for k, v in row.items() if k not in ("number", "held_out")} for row in exported
    ] == rows
    assert [sketch.writer for sketch in read_sketches(tmp_path / "b.ndjson")] == ["ann", "bob"]
    again = run_cli("ingest", tmp_path / "b.ndjson", "--dataset", dataset_name)
    assert (again.exit_code, again.stdout) == (0, "0 added, 2 duplicates, 0 rejected\n")


def test_the_commands_list_relabel_and_delete_drawings(gateway, run_cli, dataset_name):
    gateway.client.ingest(
        dataset_name, [make_line(1, writer="ann"), make_line(2, id="x"), make_line(3, "dog")]
    )
    assert (
        f'{{"dataset":"{dataset_name}","labels":2,"drawings":3}}'
        in run_cli("datasets", "list", "--json").stdout
    )
    (shown,) = run_cli("datasets", "show", dataset_name, "--id=x", "--json").stdout.splitlines()
    number = json.loads(shown)["number"]
    assert run_cli(
        "datasets", "relabel", dataset_name, f"--number={number}", "--to=cow"
    ).stdout.startswith("1 ")
    assert run_cli("datasets", "delete", dataset_name).exit_code == 2
    assert run_cli("datasets", "delete", dataset_name, "--all", "--writer=ann").exit_code == 2
    assert run_cli("datasets", "delete", dataset_name, "--writer=ann").stdout == "1 deleted\n"
    assert (
        run_cli("datasets", "count", dataset_name)
        .stdout.replace(" ", "")
        .endswith("|cow|1|\n|dog|1|\n")
    )
    assert run_cli("datasets", "delete", dataset_name, "--all").stdout == "2 deleted\n"
    assert "no data set" in run_cli("datasets", "export", dataset_name).stderr
