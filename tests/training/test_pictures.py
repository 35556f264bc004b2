import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import torch

from strokewise import InputError, Picture, Recognizer, read_sketches
from strokewise.common.errors import ModelError
from strokewise.inference.picture_engine import load_backbone, load_torch_backbone
from strokewise.inference.sample_inputs import make_sample_images
from strokewise.models.backbone import Embedder
from strokewise.models.hub import fetch_backbone, pin_revision
from strokewise.models.model_file import Backbone, read_picture_model
from strokewise.services.network import find_free_port
from strokewise.sketches.images.render import convert_to_picture
from strokewise.training.data.splits import DataSource
from strokewise.training.evaluation.cross_validation import split_picture_folds
from strokewise.training.pictures.dataset import is_picture_dataset, load_picture_dataset
from strokewise.training.pictures.recipe import PRESETS
from tests.commands import run_cli
from tests.pictures import require_backbone, write_backbone_config, write_pictures
from tests.servers import STROKEWISE_COMMAND
from tests.synthetic_data import LABELS, draw_sketch, write_classes


@pytest.fixture
def isolated_cache():
    """Disable cache isolation, so that these tests share engines."""


@pytest.fixture(scope="module")
def held_out_archive(tmp_path_factory):
    directory = write_pictures(tmp_path_factory.mktemp("unseen") / "test", 8, seed=1)
    return shutil.make_archive(directory, "zip", directory)


def test_model_trains_on_directory_and_evaluates_on_archive(
    picture_model, held_out_archive, tmp_path
):
    result = run_cli(
        "evaluate",
        held_out_archive,
        "--model",
        picture_model,
        "--json",
        "--mistakes",
        tmp_path / "m",
    )
    report = json.loads(result.stdout)
    assert (report["count"], list(report["classes"])) == (40, LABELS)
    assert report["top1"] >= 0.8
    assert len((tmp_path / "m").read_text().splitlines()) == round(40 * (1 - report["top1"]))
    assert picture_model.stat().st_size < 20_000  # the backbone is not in it


def test_mixed_inputs_are_routed_by_kind_in_order(picture_model, pictures, drawings, blank_picture):
    ring = Picture(pictures / "ring" / "0.png")
    recognizer = Recognizer.load(pictures=picture_model)
    answers = recognizer.classify_many([drawings[0], ring, ring, drawings[4]], top_k=1)
    assert [answer[0].label for answer in answers] == ["bicycle", "ring", "ring", "star"]
    assert next(recognizer.classify_many([ring], labels=["up"])) == [("up", 1)]
    assert (
        Recognizer.load(picture_model).classify(draw_sketch("ring", np.random.default_rng(5)))[0][0]
        == "ring"
    )
    arguments = ring.source, drawings[4].source, "--picture-model", picture_model
    result = run_cli("classify", *arguments, "--labels=star,sun", exit_code=1)
    assert ("no label 'star'" in result.stderr, ": star 100" in result.stdout) == (True, True)
    result = run_cli(
        "classify", blank_picture, ring.source, "--model", picture_model, "--json", exit_code=1
    )
    first, second = map(json.loads, result.stdout.splitlines())
    assert ("blank" in first["error"], second["predictions"][0]["label"]) == (True, "ring")


def test_explicit_stroke_model_rejects_pictures(make_model_variant, pictures, examples):
    ring, model = pictures / "ring" / "0.png", make_model_variant("fewer")
    with pytest.raises(InputError, match="takes pen strokes"):
        Recognizer.load(model).classify(Picture(ring))
    result = run_cli("classify", ring, examples / "house.json", "--model", model, exit_code=1)
    assert "takes pen strokes" in result.stderr
    assert re.search(r"house\.json: house [89]\d\.", result.stdout)


def test_folds_test_each_sketch_once_and_exclude_photos(pictures, photos):
    full_dataset = load_picture_dataset(
        DataSource(pictures, hold_out=False), photos, PRESETS["paper"].photos, 0
    )
    assert {variant: len(rows) for variant, rows in full_dataset.photos.items()} == dict.fromkeys(
        ("plain", "enhanced", "edges"), 40
    )
    tested_files = []
    for dataset, test in split_picture_folds(full_dataset, 3, 0):
        assert not set(test.files) & {*dataset.train.files, *dataset.validation.files}
        tested_files += test.files
    assert sorted(tested_files) == sorted(full_dataset.sketches.files)


def test_cross_validation_reports_backbone_and_photo_ablations(
    tiny_backbone, pictures, photos, tmp_path
):
    extra_toml = "[[backbones]]\nname = '{}'\nsize = 48\n[photos]\nvariants = ['plain', 'edges']"
    other = shutil.copytree(tiny_backbone, tmp_path / "other")
    config = write_backbone_config(tmp_path / "c.toml", tiny_backbone, extra_toml.format(other))
    result = run_cli(
        "evaluate", pictures, "--folds=3", "--config", config, "--photos", photos, "--json"
    )
    report = json.loads(result.stdout)
    assert (report["count"], len(report["folds"]), len(report["heads"])) == (125, 3, 5)
    assert report["top1"] >= 0.8
    assert "without photos" in report["heads"]


def test_pretrained_cnn_is_fine_tuned_by_name(pictures, held_out_archive, tmp_path):
    backbone = Backbone("timm/resnet18.a1_in1k", 32)
    require_backbone(backbone)
    schedule = "tune = true\n[schedule]\nepochs = 1\nleast_steps = 12"
    config = write_backbone_config(tmp_path / "c.toml", backbone.name, schedule)
    run_cli("train", pictures, "--config", config, "--out", tmp_path / "m")
    model = read_picture_model(tmp_path / "m")
    before = Embedder(pin_revision(backbone)).export_weights()
    assert len(model.card.backbones[0].revision) == 40
    first_layer = "timm_model.conv1.weight"
    assert 0 < np.abs(model.get_tuned_weights(0)[first_layer] - before[first_layer]).max() < 0.1
    assert (
        json.loads(run_cli("evaluate", held_out_archive, "--model", model.path, "--json").stdout)[
            "top1"
        ]
        > 0.7
    )


def test_engines_match_reference_backbone(tiny_backbone):
    from PIL import Image

    backbone = pin_revision(Backbone(str(tiny_backbone), 32))
    images = make_sample_images(32)[:, ::-1].copy()
    with torch.no_grad():
        expected = Embedder(backbone)(torch.from_numpy(images)).numpy()
    exported = load_backbone(backbone, {})(list(map(Image.fromarray, images)))
    for actual in exported, load_torch_backbone(backbone, {}, "cpu")(images):
        assert np.linalg.norm(actual - expected, axis=1).max() < 0.1
    assert np.linalg.norm(expected[0] - expected[-1]) > 0.2


def test_offline_backbone_download_fails_with_one_line_error(pictures, tmp_path):
    directories = {"HF_HOME": tmp_path, "HF_HUB_CACHE": tmp_path, "STROKEWISE_CACHE": tmp_path}
    environment = os.environ | directories | {"HF_ENDPOINT": f"http://127.0.0.1:{find_free_port()}"}
    command = [*STROKEWISE_COMMAND, "classify", pictures / "up" / "0.png"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("error: cannot download the backbone google/")
    assert "Traceback" not in result.stderr


def test_hub_mirror_is_reached_with_very_large_timeout(tmp_path):
    requested_paths = []

    class MirrorHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requested_paths.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), MirrorHandler) as mirror:
        threading.Thread(target=mirror.serve_forever, daemon=True).start()
        environment = os.environ | {
            "HF_HOME": tmp_path,
            "HF_HUB_CACHE": tmp_path,
            "HF_ENDPOINT": f"http://127.0.0.1:{mirror.server_port}",
            "HF_HUB_ETAG_TIMEOUT": "1500000000",
        }
        code = "from strokewise.models.hub import *; pin_revision(Backbone('some/backbone', 32))"
        subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
        mirror.shutdown()
    assert "/some/backbone/resolve/main/config.json" in requested_paths


def test_modified_backbone_directory_is_rejected(tiny_backbone, tmp_path):
    directory = shutil.copytree(tiny_backbone, tmp_path / "backbone")
    backbone = pin_revision(Backbone(str(directory), 32))
    (directory / "model.safetensors").write_bytes(b"other")
    with pytest.raises(ModelError, match="has changed"):
        fetch_backbone(backbone)


def test_invalid_picture_fails_before_training(pictures, blank_picture, picture_model, tmp_path):
    data = shutil.copytree(pictures, tmp_path / "data")
    shutil.copy(blank_picture, data / "up")
    result = run_cli("train", data, "--init", picture_model, "--out", tmp_path / "m", exit_code=1)
    assert "nothing was trained" in result.stderr
    assert "blank.png: the picture is blank" in result.stderr


def test_dataset_kind_is_decided_by_majority(pictures, tmp_path):
    (shutil.copytree(pictures, tmp_path / "a") / "labels.json").write_text('["up", "down"]')
    shutil.copytree(pictures / "up", write_classes(tmp_path / "b", 9) / "plots")
    assert (is_picture_dataset(tmp_path / "a"), is_picture_dataset(tmp_path / "b")) == (True, False)


def test_shipped_model_classifies_pictures_by_default(examples, tmp_path):
    require_backbone(read_picture_model().card.backbones[0])
    names = {"bicycle", "envelope", "house", "ladder", "umbrella"}
    for sketch in read_sketches(examples):
        name = sketch.source.rpartition("/")[2].partition(".")[0]
        if name in names:
            (tmp_path / f"{name}.png").write_bytes(convert_to_picture(sketch).get_traced_png())
    rows = map(json.loads, run_cli("classify", tmp_path, "--json").stdout.splitlines())
    assert [row["predictions"][0]["label"] for row in rows] == sorted(names)
