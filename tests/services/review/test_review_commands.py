"""`datasets review`, and the bulk `relabel` and `delete`, against a real gateway."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import grpc
import psutil
import pytest
from PIL import Image

from strokewise import InputError, Sketch
from strokewise.services.review.launcher import MAX_PENDING_REVIEWS
from strokewise.services.review.records import Decision
from strokewise.v1 import ingestion_pb2 as pb
from tests.commands import run_cli
from tests.manual import read_code_blocks
from tests.servers import has_exited, wait_until
from tests.synthetic_data import LABELS, draw_circle, draw_sketches


def ingest_noisy_drawings(client, name):
    """Ingest 100 drawings, 5 of them mislabelled, and a copy. Return the true label of each id."""
    sketches = draw_sketches(LABELS, 20, seed=0)
    true_labels = {}
    for index, sketch in enumerate(sketches):
        sketch.id = str(index)
        true_labels[sketch.id] = sketch.label
    for index, label in zip(range(3, 100, 20), LABELS[2:] + LABELS[:2], strict=True):
        sketches[index].label = label
    first = sketches[0]
    client.ingest(
        name, [*sketches, Sketch([2 * s + 9 for s in first.strokes], first.label, "copy")]
    )
    return true_labels


def read_labels(client, name):
    return {drawing.sketch.id: drawing.sketch.label for drawing in client.drawings(name)}


def read_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def test_review_file_corrects_labels_and_deletes_a_copy(gateway, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STROKEWISE_SERVER", gateway.address)
    true_labels = ingest_noisy_drawings(gateway.client, "noisy")
    numbers = {row.sketch.id: str(row.number) for row in gateway.client.drawings("noisy")}
    noisy_labels, path = read_labels(gateway.client, "noisy"), "noisy-review.csv"

    assert "101 drawings: 8 labels to check" in run_cli("datasets", "review", "noisy").stdout
    rows = read_rows(path)
    assert {row["number"] for row in rows[:5]} == {numbers[str(i)] for i in range(3, 100, 20)}
    (copy,) = (row for row in rows if row["number"] == numbers["copy"])
    assert (copy["duplicate_of"], copy["similarity"]) == (numbers["0"], "100")
    with Image.open("noisy-review.png") as sheet:
        assert sheet.width == 8 * 192
        assert sheet.convert("L").crop((5, 5, 187, 187)).getextrema()[0] < 100

    for command in ("relabel", "delete"):
        assert "no row is decided" in run_cli("datasets", command, "noisy", "--from", path).stderr
    assert read_labels(gateway.client, "noisy") == noisy_labels

    for row in rows[:5]:
        row["action"] = "relabel"
    copy["action"], rows[5]["action"] = "delete", "keep"
    write_rows(path, rows)
    assert "holds decisions" in run_cli("datasets", "review", "noisy", exit_code=1).stderr
    result = run_cli("datasets", "relabel", "noisy", "--from", path)
    assert result.stdout == "5 relabelled, 0 dropped as duplicates, 1 kept, 0 unchanged\n"
    assert "rows marked delete: 1" in result.stderr
    assert read_labels(gateway.client, "noisy") == true_labels | {"copy": true_labels["0"]}
    assert run_cli("datasets", "delete", "noisy", "--from", path).stdout.startswith("1 deleted")
    assert read_labels(gateway.client, "noisy") == true_labels

    run_cli("datasets", "review", "noisy", "--overwrite", "--limit=1000")
    decided_numbers = {row["number"] for row in rows if row["action"]}
    listed_numbers = {row["number"] for row in read_rows(path) if row["suggested_label"]}
    assert listed_numbers == set(numbers.values()) - decided_numbers


def test_a_mistake_of_evaluate_can_be_relabelled_by_its_number(gateway, tmp_path):
    gateway.client.ingest("evaluated", [draw_circle(0, "circle"), draw_circle(1, "ladder")])
    exported, mistakes = tmp_path / "exported.ndjson", tmp_path / "mistakes.ndjson"
    server = f"--server={gateway.address}"
    exported.write_text(run_cli("datasets", "export", "evaluated", server).stdout)
    run_cli("evaluate", exported, "--mistakes", mistakes)
    mistake = json.loads(mistakes.read_text())
    options = "--number", mistake["number"], "--to", mistake["guess"]
    run_cli("datasets", "relabel", "evaluated", *options, server)
    assert gateway.client.count("evaluated") == {"circle": 2}


def test_python_example_corrects_the_labels(gateway, capsys):
    true_labels = ingest_noisy_drawings(gateway.client, "example")
    noisy_labels = read_labels(gateway.client, "example")
    (code,) = read_code_blocks("docs/reviewing.md", "python")
    exec(code.replace("127.0.0.1:50051", gateway.address).replace("arrows", "example"), {})
    changes = read_labels(gateway.client, "example").items() - noisy_labels.items()
    assert int(capsys.readouterr().out) == len(changes) > 0
    assert changes <= true_labels.items()


@pytest.mark.parametrize(
    "arguments",
    [
        "relabel a --from f --to cat",
        "relabel a --from f --label cat",
        "relabel a --label cat",
        "relabel a --label cat --to dog --min-confidence 90",
        "delete a --from f --all",
        "delete a --from f --number 1",
        "delete a --all --min-similarity 99",
        "review a --out drawings.ndjson",
    ],
)
def test_conflicting_options_are_refused(gateway, arguments):
    run_cli("datasets", *arguments.split(), "--server", gateway.address, exit_code=2)


def test_invalid_requests_are_refused(gateway):
    client = gateway.client
    with pytest.raises(InputError, match="no data set 'absent'"):
        client.review_dataset("absent")
    with pytest.raises(InputError, match="use one of shipped"):
        client.review_dataset("absent", model="model.safetensors")
    decision = Decision(1, "key", "keep")
    with pytest.raises(InputError, match="not one that a review returned"):
        client.apply_decisions("absent", [decision])
    with pytest.raises(InputError, match="keep, relabel or delete"):
        client.apply_decisions("absent", [replace(decision, action="drop")])
    with pytest.raises(grpc.RpcError, match="keep, relabel or delete"):
        gateway.ingestion.ApplyDecisions(pb.ApplyDecisionsRequest(decisions=[{"number": 1}]))


def test_a_stalled_review_blocks_no_other_call_and_ends_when_cancelled(gateway, drawings):
    def find_reviewers():
        children = psutil.Process(gateway.process.pid).children()
        return [child for child in children if "reviewer" in " ".join(child.cmdline())]

    gateway.client.ingest("stalled", draw_sketches(LABELS, 2, seed=0))
    request = pb.ReviewDatasetRequest(dataset="stalled")
    calls = [gateway.ingestion.ReviewDataset.future(request)]
    (reviewer,) = wait_until(find_reviewers)
    reviewer.suspend()
    calls += (gateway.ingestion.ReviewDataset.future(request) for _ in range(MAX_PENDING_REVIEWS))
    (refused,) = wait_until(lambda: [call for call in calls if call.done()])
    assert refused.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert gateway.client.classify(drawings[0])
    assert sum(gateway.client.count("stalled").values()) == 10
    for call in reversed(calls):
        call.cancel()
    wait_until(lambda: has_exited(reviewer))
