"""Runs the examples in the services' docs verbatim."""

import csv
import json
import re
import shutil

import pytest

from strokewise import Sketch, read_sketches
from strokewise.models.model_file import read_card
from strokewise.sketches.io.writers import encode_ndjson_row
from strokewise.v1 import ingestion_pb2, recognition_pb2, training_pb2
from tests.manual import ROOT, read_code_blocks, run_shell
from tests.synthetic_data import ARROW_ANGLES, draw_sketches, write_classes

ADDRESS = "127.0.0.1:50051"


def decide_doubtful_labels(path, true_labels):
    """Enters the true label in each row whose confidence is under 90, as a reviewer would."""
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    for row in rows:
        if row["confidence"] and int(row["confidence"]) < 90:
            true_label = true_labels[int(row["number"]) - 1]
            row |= {"action": "keep"} if true_label == row["label"] else {"new_label": true_label}
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def test_noisy_drawings_are_cleaned_added_compared_and_promoted(start_gateway, examples, tmp_path):
    arrows = draw_sketches(ARROW_ANGLES, 40, seed=0)
    noisy = [
        Sketch(sketch.strokes, arrows[index - 40].label) if index % 20 == 0 else sketch
        for index, sketch in enumerate(arrows)
    ]
    noisy += (Sketch.from_arrays(s.points + 5, s.offsets, s.label) for s in arrows[1::40])
    new_sketches = [*draw_sketches(ARROW_ANGLES, 1, seed=1), *read_sketches(examples / "star.json")]
    for name, sketches in ("arrows", noisy), ("new", new_sketches):
        (tmp_path / f"{name}.ndjson").write_bytes(b"".join(map(encode_ndjson_row, sketches)))
    (script,) = read_code_blocks("docs/models.md", "sh", "Adding your classes")
    assert "--force" not in script
    before_review, after_review = re.split(r"(?m)^# Look at .*", script)
    with start_gateway() as gateway:
        client = gateway.client
        run_shell(before_review, tmp_path, STROKEWISE_SERVER=gateway.address)
        decide_doubtful_labels(tmp_path / "arrows-review.csv", [s.label for s in arrows])
        output = run_shell(after_review, tmp_path, STROKEWISE_SERVER=gateway.address)
        assert [row.sketch.label for row in client.drawings("arrows")] == [s.label for s in arrows]
        assert client.labels == (*read_card().labels, *sorted(ARROW_ANGLES))
        (model,) = (model for model in client.models() if model.dataset)
        assert (model.version, model.top1 > 0.9) == (client.live_version(), True)
    assert re.search(rf"A {read_card().version} +\| 0\.0% \(0\.0% to ", output)
    assert re.search(rf"B {model.version} +\| 100\.0% \(\d\d\.\d% to 100\.0%\)", output)
    assert re.findall(r"new.ndjson:\d: (\w+)", output) == [*ARROW_ANGLES, "star"]


@pytest.mark.postgresql
@pytest.mark.triton_server
def test_training_tutorial_ends_with_a_live_model(start_gateway, create_database, tmp_path):
    write_classes(tmp_path, 40, labels=["left", "right", "up", "down"])
    write_classes(tmp_path / "fresh", 1, seed=1, labels=["up"])
    (tmp_path / "fresh" / "up.ndjson").rename(tmp_path / "new.ndjson")
    (script,) = read_code_blocks("docs/models.md", "sh", "Training on only your classes")
    # The command that the page marks as refused must fail.
    script, rejected_count = re.subn(
        r"(?m)^(.*?) +# refused.*", r"if \1 2>&1; then exit 1; fi", script
    )
    with start_gateway(f"--database={create_database('postgresql')}", "--triton=local") as gateway:
        lines = run_shell(script, tmp_path, STROKEWISE_SERVER=gateway.address).splitlines()
        second, first = (model for model in gateway.client.models() if model.dataset)
        assert (gateway.client.labels, rejected_count) == (("left", "right", "up"), 1)
    assert lines[0] == "120 added, 0 duplicates, 0 rejected"
    assert "drops 345 of the live model's labels" in lines[1]
    assert lines[2] == first.version
    assert lines[3].startswith("new.ndjson:1: up ")
    assert lines[4:] == ["40 added, 0 duplicates, 0 rejected", second.version, first.version]
    assert (first.label_count, second.label_count) == (3, 4)
    assert min(first.top1, second.top1) > 0.9


@pytest.mark.parametrize(
    ("page", "index", "expected_output"),
    [
        ("docs/serving.md", 0, "triangle True"),
        ("docs/serving.md", 2, "['bicycle', "),
        ("docs/grpc.md", 0, "examples/"),
        ("docs/datasets.md", 0, "{'triangle': 1}"),
    ],
)
def test_python_examples_run(gateway, page, index, expected_output, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(read_code_blocks(page, "python")[index].replace(ADDRESS, gateway.address), {})
    assert expected_output in capsys.readouterr().out


def test_live_stream_example_runs(gateway, capsys):
    exec(read_code_blocks("docs/serving.md", "python")[1].replace(ADDRESS, gateway.address), {})
    assert capsys.readouterr().out == "triangle\n"


@pytest.mark.cluster_tools
def test_grpcurl_example_classifies(gateway, tmp_path):
    (script,) = read_code_blocks("docs/grpc.md", "sh", "grpcurl")
    answer = json.loads(run_shell(script.replace(ADDRESS, gateway.address), tmp_path))["answer"]
    assert answer["predictions"][0]["label"] == "triangle"
    assert answer["model_version"] == read_card().version


@pytest.mark.cluster_tools
def test_node_example_classifies(start_gateway, tmp_path):
    (script,), (code,) = (
        read_code_blocks("docs/grpc.md", language, "Node") for language in ("sh", "js")
    )
    shutil.copytree(ROOT / "proto", tmp_path / "proto")
    (tmp_path / "package.json").write_text("{}")
    token = "a-token-for-the-node-client"
    with start_gateway(environment={"STROKEWISE_CLASSIFY_TOKEN": token}) as gateway:
        (tmp_path / "classify.cjs").write_text(code.replace(ADDRESS, gateway.address))
        assert run_shell(script, tmp_path, STROKEWISE_TOKEN=token).splitlines()[-1] == "triangle"


def test_grpc_reference_lists_every_method():
    files = recognition_pb2, ingestion_pb2, training_pb2
    services = (service for file in files for service in file.DESCRIPTOR.services_by_name.values())
    documented_methods = re.findall(
        r"(?m)^\| `([A-Z][a-z]\w+)` \|", (ROOT / "docs" / "grpc.md").read_text("utf-8")
    )
    assert documented_methods == [method.name for service in services for method in service.methods]
