import filecmp
import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from PIL import Image

from strokewise import Sketch, read_sketches
from strokewise.inference import heat_maps
from strokewise.inference.sample_inputs import make_sample_batch
from strokewise.models.config import PRESETS
from strokewise.models.device_layout import convert_to_tensors
from strokewise.models.layout import make_padded_layout
from strokewise.models.model_file import read_model
from strokewise.models.network import Network
from strokewise.sketches.normalise import pack_with_source_indices
from tests.commands import run_cli


def compute_attention(network, batch):
    layout = convert_to_tensors(make_padded_layout(batch))
    return network.transformer.forward_with_attention(network.augmenter(layout), layout)[1].numpy()


def test_attention_matches_the_network_at_the_source_points(recognizer, drawings):
    network = Network.from_model(read_model()).freeze()
    for sketch in drawings:
        explanation, (batch, rows) = recognizer.explain(sketch), pack_with_source_indices(sketch)
        assert explanation.attention.shape == (4, len(sketch.points))
        expected = compute_attention(network, batch).T
        assert np.abs(explanation.attention[:, rows] / len(rows) - expected).sum(1).mean() < 0.1
        assert explanation.answer == recognizer.classify(sketch)
        assert {name: top[0].label for name, top in explanation.branches.items()} == dict.fromkeys(
            ("transformer", "tcn"), explanation.label
        )


def test_paper_preset_reports_the_start_token_attention():
    torch.manual_seed(0)
    batch = make_sample_batch()
    weights = compute_attention(Network(replace(PRESETS["paper"], blocks=2), 3).freeze(), batch)
    np.testing.assert_allclose(
        np.add.reduceat(weights, batch.offsets[:-1]), np.ones((7, 8)), atol=1e-5
    )


def test_stroke_importance_is_the_score_drop_when_it_is_removed(recognizer, examples):
    (house,) = read_sketches(examples / "house.json")
    explanation = recognizer.explain(house, "barn")
    for index, score_drop in enumerate(explanation.strokes):
        ablated = Sketch(house.strokes[:index] + house.strokes[index + 1 :])
        ablated_score = recognizer.classify(ablated, target="barn").target_score
        assert score_drop == pytest.approx(
            explanation.answer.target_score - ablated_score, abs=1e-3
        )
    assert recognizer.explain(house).strokes.argmax() == 1  # the roof


@pytest.mark.parametrize(
    "strokes",
    [
        [[(5, 5)]],
        [[(0, 0), (0, 0)], [(0, 0)]],
        [[(-1e308, 0), (1e308, 1e308)], [(0, 0)]],
        np.random.default_rng(0).random((900, 3, 2)),
    ],
    ids=["a dot", "no length", "huge numbers", "over the network point limit"],
)
def test_degenerate_sketch_is_explained_and_rendered(recognizer, strokes):
    sketch = Sketch(strokes)
    explanation = recognizer.explain(sketch)
    assert np.isfinite(explanation.attention).all()
    assert explanation.strokes.shape == (len(strokes),)
    assert b"nan" not in heat_maps.render_svg([(sketch, explanation)])


def test_explain_command_writes_json_png_and_svg(examples, tmp_path):
    house = examples / "house.json"
    row = json.loads(run_cli("explain", house, "--json", "--out", tmp_path / "a.png").stdout)
    lengths = list(map(len, next(read_sketches(house)).strokes))
    assert [[len(stroke) for stroke in head] for head in row["attention"]] == [lengths] * 4
    assert Image.open(tmp_path / "a.png").size == (5 * 220, 244)
    assert "house; stroke 2 +" in run_cli("explain", house, "--out", tmp_path / "a.svg").stdout
    assert len(ElementTree.parse(tmp_path / "a.svg").findall(".//{*}text")) == 5


def test_explain_command_refuses_to_overwrite_its_input(examples, tmp_path):
    drawing_path = shutil.copy(examples / "bicycle.svg", tmp_path)
    assert (
        "is an input" in run_cli("explain", drawing_path, "--out", drawing_path, exit_code=1).stderr
    )
    assert filecmp.cmp(drawing_path, examples / "bicycle.svg", shallow=False)


def test_label_is_escaped_in_the_svg(recognizer, drawings):
    explanation = recognizer.explain(drawings[0])
    object.__setattr__(explanation, "label", "<b>&\0")
    assert (
        ElementTree.fromstring(heat_maps.render_svg([(drawings[0], explanation)]))
        .find(".//{*}text")
        .text.startswith("<b>& ")
    )
