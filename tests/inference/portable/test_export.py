"""`strokewise export --onnx`, whose graphs are run with plain `onnxruntime`."""

import json
import shlex

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from strokewise import Sketch, read_sketches
from strokewise.inference.engine import Engine
from strokewise.inference.sample_inputs import make_sample_batch
from strokewise.models.config import PRESETS
from strokewise.models.model_file import (
    SHIPPED_PICTURE_MODEL_PATH,
    ModelCard,
    read_card,
    write_model,
)
from strokewise.models.network import Network
from strokewise.sketches.batch import PackedBatch
from strokewise.sketches.normalise import pack_sketches
from strokewise.training.recipe import apply_overrides
from tests.commands import run_cli
from tests.manual import read_code_blocks
from tests.synthetic_data import TINY_NETWORK


@pytest.fixture(scope="module")
def taught_model(examples, tmp_path_factory):
    path = tmp_path_factory.mktemp("taught") / "taught.safetensors"
    run_cli("teach", examples / "envelope.ndjson", "--add", "--model=small", "--out", path)
    return path


@pytest.fixture
def paper_model(tmp_path):
    """A model of the other design, in float32 and with a rule that computes in float64."""
    torch.manual_seed(0)
    config = apply_overrides(PRESETS["paper"], TINY_NETWORK)  # other tests share its cached trace
    weights = Network(config, 3, "yager").export_weights()
    weights["fusion.calibration"][:] = 3, 3, 1  # so that the untrained scores are not uniform
    card = ModelCard(config, ("α", 'a "b"', "c"), "yager", 0.5)
    write_model(tmp_path / "paper.safetensors", card, weights)
    return tmp_path / "paper.safetensors"


@pytest.fixture
def manual_namespace(tmp_path, monkeypatch):
    """Runs the manual's export command and Python example, and returns the example's globals."""
    monkeypatch.chdir(tmp_path)
    run_cli(*shlex.split(*read_code_blocks("docs/onnx.md", "sh"))[1:])
    namespace = {}
    exec(*read_code_blocks("docs/onnx.md", "python"), namespace)
    return namespace


@pytest.mark.parametrize("model", ["shipped", "small", "taught_model", "paper_model"])
def test_an_export_gives_the_engines_scores(model, request, drawings, tmp_path):
    if model.endswith("_model"):
        model = request.getfixturevalue(model)
    result = run_cli("export", "--onnx", tmp_path / "new", "--model", model)
    graph_path, card_path = tmp_path / "new/model.onnx", tmp_path / "new/labels.json"
    assert result.stdout.splitlines() == [str(graph_path), str(card_path)]

    graph = onnx.load(graph_path)
    onnx.checker.check_model(graph, full_check=True)
    assert {node.domain for node in graph.graph.node} == {""}
    assert (
        any(node.op_type == "MatMulInteger" for node in graph.graph.node) == read_card(model).int8
    )
    assert [(opset.domain, opset.version) for opset in graph.opset_import] == [("", 23)]

    session, card = onnxruntime.InferenceSession(graph_path), read_card(model)
    expected_card = {
        "format": 1,
        "version": card.version,
        "threshold": card.threshold,
        "labels": list(card.labels),
    }
    assert json.loads(card_path.read_bytes()) == expected_card
    assert graph.doc_string == card.training.get("recipe", {}).get("credit", "")
    assert json.loads(session.get_modelmeta().custom_metadata_map["strokewise"]) == expected_card

    longest = Sketch([[(x, x % 2 * 3000) for x in range(3000)]])
    batch = PackedBatch.concatenate([pack_sketches([*drawings, longest]), make_sample_batch()])
    scores = [
        session.run(["scores"], {"points": points})[0]
        for points in np.split(batch.points, batch.offsets[1:-1])
    ]
    expected = Engine.load(model, 1, "cpu").compute_scores(batch)
    np.testing.assert_allclose(scores, expected, atol=0.03 if card.int8 else 1e-4)
    np.testing.assert_allclose(np.sum(scores, 1), 1, atol=1e-5)


def test_the_manuals_example_recognises_a_triangle(capsys, manual_namespace):
    assert capsys.readouterr().out == "triangle\n"


def test_the_manuals_normalisation_is_the_products(manual_namespace, real_data_directory):
    sketches = [
        sketch
        for split in ("validation", "test")  # only `test` has raw strokes
        for path in real_data_directory.glob(f"quickdraw/{split}/ca*.ndjson.gz")
        for sketch in read_sketches(path)
    ]
    assert len(sketches) > 100
    for sketch in sketches:
        points = manual_namespace["normalize_drawing"]([s.tolist() for s in sketch.strokes])
        assert points == pack_sketches([sketch]).points.tolist()


def test_an_export_replaces_an_earlier_one(taught_model, tmp_path):
    for model in "small", taught_model:
        run_cli("export", "--onnx", tmp_path, "--model", model)
    assert json.loads((tmp_path / "labels.json").read_bytes())["version"] == (
        read_card(taught_model).version
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.json", b'["cat", "dog"]'),
        ("labels.json", b"\xff\xfe"),
        ("model.onnx", onnx.ModelProto(producer_name="other").SerializeToString()),
        ("model.onnx", b"not protobuf"),
    ],
)
def test_another_programs_file_is_not_overwritten(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    result = run_cli("export", "--onnx", tmp_path, exit_code=1)
    assert f"{name}: this file is not a strokewise export" in result.stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {name: content}


def test_invalid_arguments_are_refused(tmp_path):
    assert "give --onnx DIR or --triton DIR" in run_cli("export", exit_code=2).stderr
    arguments = "--onnx", tmp_path / "new", "--model", SHIPPED_PICTURE_MODEL_PATH
    assert "this model takes pictures" in run_cli("export", *arguments, exit_code=1).stderr
    assert not (tmp_path / "new").exists()
    (tmp_path / "file").touch()
    result = run_cli("export", "--onnx", tmp_path / "file", exit_code=1)
    assert "the output must be a directory" in result.stderr
