import subprocess
import sys

import numpy as np
import pytest
import torch

from strokewise import InputError, Recognizer
from strokewise.inference.preprocessing import open_image, resize_to_square
from strokewise.models.device_layout import make_device_layout
from strokewise.models.model_file import read_any_model, read_model
from strokewise.services.network import find_free_port
from strokewise.sketches.images.render import convert_to_picture
from strokewise.sketches.io.writers import encode_ndjson_row
from strokewise.sketches.normalise import pack_sketches
from strokewise.sketches.sketch import Sketch
from strokewise.training.data.loader import NO_CLASS
from strokewise.training.distillation import transfer_set
from strokewise.training.distillation.sketch_embedder import draw_images
from strokewise.training.distillation.teachers import TeacherEnsemble, load_teacher
from strokewise.training.recipe import Distillation
from tests.commands import run_cli
from tests.synthetic_data import LABELS, TINY_NETWORK, draw_sketches, write_config

CPU = torch.device("cpu")


def measure_top1(path, sketches):
    answers = zip(Recognizer.load(path).classify_many(sketches), sketches, strict=True)
    return np.mean([answer[0].label == sketch.label for answer, sketch in answers])


def test_rasterized_images_match_traced_pictures():
    sketches = draw_sketches(LABELS, 1, seed=0)
    images = draw_images(make_device_layout(pack_sketches(sketches)), 64).numpy()
    expected = np.stack(
        [
            resize_to_square(open_image(convert_to_picture(sketch).get_traced_png()), 64)
            for sketch in sketches
        ]
    )
    assert np.corrcoef(images.ravel(), expected.ravel())[0, 1] > 0.8
    assert (255 - images).sum() == pytest.approx((255 - expected).sum(), rel=0.25)


def test_stroke_teacher_targets_use_student_class_order():
    labels = ["star", "cat", "triangle"]
    triangle = Sketch([[(0, 90), (50, 0), (100, 90), (0, 90)]])
    teacher = load_teacher(read_model(), labels, CPU)
    ensemble = TeacherEnsemble([teacher], Distillation(temperature=1, label_weight=0.25))
    targets = ensemble.compute_targets(
        make_device_layout(pack_sketches([triangle] * 2)), torch.tensor([1, NO_CLASS])
    )
    assert targets[0].tolist() == pytest.approx([0, 0.25, 0.75], abs=0.01)
    assert targets[1].tolist() == pytest.approx([1 / 3] * 3)


def test_teacher_with_missing_class_is_rejected():
    with pytest.raises(InputError, match="lacks 1 of the data's 2 classes, such as 'left'"):
        load_teacher(read_model(), ["cat", "left"], CPU)


def test_student_learns_from_picture_teacher_under_torchrun(picture_model, tmp_path):
    # Every label is wrong, so the student can only become accurate through the teacher.
    next_label = dict(zip(LABELS, np.roll(LABELS, 1).tolist(), strict=True))
    rows = (
        encode_ndjson_row(Sketch(sketch.strokes, next_label[sketch.label]))
        for sketch in draw_sketches(LABELS, 30, seed=0)
    )
    (tmp_path / "data.ndjson").write_bytes(b"".join(rows))
    config = write_config(
        tmp_path / "config.toml",
        network=TINY_NETWORK,
        schedule={"epochs": 1, "least_steps": 120},
        augmentation={"distortion": 0.5, "prefix": 0},
    )
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    arguments = [tmp_path / "data.ndjson", "--out", tmp_path / "student", "--config", config]
    command = [f"--master-port={find_free_port()}", "-m", "strokewise.cli", "train", *arguments]
    subprocess.run([sys.executable, *torchrun, *command, "--teacher", picture_model], check=True)
    assert measure_top1(tmp_path / "student", draw_sketches(LABELS, 10, seed=1)) >= 0.7
    teachers = read_model(tmp_path / "student").card.training["teachers"]
    assert teachers == [read_any_model(picture_model).card.version]


def test_two_teacher_recipe_writes_three_accurate_students(
    arrow_directory, tiny_backbone, tmp_path
):
    config = write_config(
        tmp_path / "config.toml",
        network=TINY_NETWORK,
        schedule={"epochs": 1, "least_steps": 50, "warmup_steps": 5, "rate": 0.01},
        augmentation={"prefix": 0},
    )
    options = "--config", config, "--backbone", tiny_backbone, "--image-size", 32, "--minutes", 60
    output = run_cli("distill", arrow_directory, "--out", tmp_path / "models", *options).stdout
    paths = [tmp_path / "models" / f"{name}.safetensors" for name in ("large", "default", "small")]
    assert output.splitlines() == list(map(str, paths))
    for path in paths:
        assert measure_top1(path, draw_sketches(LABELS, 10, seed=1)) >= 0.8
    assert not list((tmp_path / "models").rglob("*.checkpoint"))


def test_transfer_set_replays_each_phase_within_byte_limit(monkeypatch):
    monkeypatch.setattr(transfer_set, "MAX_PHASE_BYTES", 16)
    batches, buffer = transfer_set.TransferSet(), torch.zeros(1)
    for value, progress in enumerate([0.0, 0.1, 0.2, 0.8, 0.99]):
        assert not batches.is_complete
        batches.add_batch(progress, buffer.fill_(value), buffer)
    assert batches.is_complete
    for progress, expected in {0.5: {0, 1}, 0.85: {3}, 1.0: {4}}.items():
        assert {batches.sample_batch(progress, seed)[0].item() for seed in range(30)} == expected
