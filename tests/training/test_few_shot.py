import re
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest

from strokewise import InputError, Sketch, read_sketches, teach
from strokewise.inference.cuda_runner import GpuRunner
from strokewise.inference.export import cache
from strokewise.inference.stage_runner import load_stage
from strokewise.models.device_layout import make_device_layout
from strokewise.models.model_file import read_model
from strokewise.models.network import Network
from strokewise.models.stages import STAGES
from strokewise.sketches.io.writers import encode_ndjson_row
from strokewise.sketches.normalise import pack_sketches
from tests.commands import run_cli
from tests.synthetic_data import ARROW_ANGLES, LABELS, draw_circle, draw_sketches, write_classes


@pytest.fixture
def isolated_cache():
    """Disable cache isolation, so that these tests share engines."""


def measure_accepted_accuracy(model, sketches):
    pairs = zip(model.classify_many(sketches), sketches, strict=True)
    return np.mean(
        [answer.accepted and answer[0].label == sketch.label for answer, sketch in pairs]
    )


@pytest.mark.parametrize(("per_class", "min_accuracy"), [(1, 0.8), (5, 0.9)])
def test_taught_model_classifies_arrows_and_rejects_other_drawings(
    drawings, tmp_path, per_class, min_accuracy
):
    model = teach(draw_sketches(ARROW_ANGLES, per_class, 0), tmp_path / "m")
    assert model.labels == tuple(sorted(ARROW_ANGLES))
    assert measure_accepted_accuracy(model, draw_sketches(ARROW_ANGLES, 25, 1)) >= min_accuracy
    assert not any(
        answer.accepted for answer in model.classify_many(drawings + draw_sketches(["ring"], 5, 2))
    )


def test_base_model_is_not_replaced(tmp_path):
    path, link = tmp_path / "m", tmp_path / "link"
    teach(draw_sketches(["up", "down"], 1, 0), path, "small")
    link.symlink_to(path)
    content = path.read_bytes()
    for out in path, link:
        with pytest.raises(InputError, match="is the base model"):
            teach(draw_sketches(["left"], 1, 0), out, path, add=True)
    assert path.read_bytes() == content


def test_added_classes_preserve_base_predictions(recognizer, drawings, tmp_path, monkeypatch):
    # The base's engine must be reused.
    monkeypatch.setattr(cache, "_build_stroke_engine", None)
    model = teach(draw_sketches(ARROW_ANGLES, 3, 0), tmp_path / "m", add=True)
    assert model.labels == (*recognizer.labels, *sorted(ARROW_ANGLES))
    assert measure_accepted_accuracy(model, draw_sketches(ARROW_ANGLES, 25, 1)) >= 0.9
    before, after = (
        [answer[0].label for answer in classifier.classify_many(drawings)]
        for classifier in (recognizer, model)
    )
    assert before == after


def test_teach_reports_estimated_class_losses(tmp_path, capsys):
    rings = [draw_circle(start, "ring") for start in range(5)]
    (tmp_path / "rings.ndjson").write_bytes(b"".join(map(encode_ndjson_row, rings)))
    result = run_cli("teach", tmp_path / "rings.ndjson", "--add", "--out", tmp_path / "m")
    assert re.search("'ring' .* drawings from 'circle'", result.stderr)
    teach(rings, tmp_path / "m", add=True)
    assert "from 'circle'" in capsys.readouterr().err

    losses = []
    circles = [draw_circle(start, "circle") for start in range(5)]
    teach(circles, tmp_path / "m", add=True, on_losses=losses.extend)
    assert "circle" not in {loss.label for loss in losses}
    teach(draw_sketches(["ring", "up"], 5, 0), tmp_path / "m")
    assert not capsys.readouterr().err


def test_real_digit_zero_is_reported_as_loss_for_circle(real_data_directory, tmp_path):
    digits = list(islice(read_sketches(real_data_directory / "ink" / "pendigits.ndjson.gz"), 100))
    losses = []
    teach(digits, tmp_path / "m", add=True, on_losses=losses.extend)
    assert ("circle", "0") in [(loss.label, loss.taken_by) for loss in losses[:3]]


def test_existing_class_is_extended_by_examples(recognizer, examples, tmp_path):
    user_sketches = [Sketch(sketch.strokes, "star") for sketch in draw_sketches(["up"], 63, 0)]
    model = teach(user_sketches[:3], tmp_path / "m", add=True)
    assert model.labels == recognizer.labels
    assert (
        measure_accepted_accuracy(model, user_sketches[3:]) >= 0.8
    )  # the rest are classified as umbrellas
    assert model.classify(next(read_sketches(examples / "star.json")))[0].label == "star"


def test_teach_writes_standard_model_file_without_importing_torch(recognizer, tmp_path):
    data, out = write_classes(tmp_path / "data", 3), tmp_path / "m"
    program = (
        "import sys; from strokewise.cli.main import main;"
        "main(sys.argv[1:], standalone_mode=False); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, "teach", data, "--out", out], check=True)
    assert run_cli("labels", "--model", out).stdout.split() == LABELS
    assert run_cli("classify", data / "up.ndjson", "--model", out).stdout.count(": up ") == 3
    scores = Network.from_model(read_model(out)).freeze()(
        make_device_layout(pack_sketches(draw_sketches(LABELS, 1, 3)))
    )
    assert scores.argmax(1).tolist() == list(range(5))


def test_taught_model_runs_stage_by_stage(tmp_path):
    teach(draw_sketches(ARROW_ANGLES, 3, 0), tmp_path / "m")
    model = read_model(tmp_path / "m")
    batch = pack_sketches(draw_sketches(sorted(ARROW_ANGLES), 1, 3))
    tensors = {"points": batch.points, "offsets": batch.offsets}
    for name, (inputs, output) in STAGES.items():
        tensors[output] = load_stage(model, name, 1, "cpu").run(*map(tensors.get, inputs))
    assert tensors["scores"].argmax(1).tolist() == [0, 1, 2, 3]
    runner = GpuRunner(model, "cpu")
    assert runner.run_fusion(*runner.compute_embeddings(batch)).argmax(1).tolist() == [0, 1, 2, 3]


def test_taught_model_can_be_a_base_model(tmp_path):
    teach(draw_sketches(["left", "right"], 3, 0), tmp_path / "m")
    model = teach(
        draw_sketches(["up", "ring"], 3, 0), tmp_path / "n", base=tmp_path / "m", add=True
    )
    assert (
        measure_accepted_accuracy(model, draw_sketches(["left", "right", "up", "ring"], 10, 1))
        >= 0.9
    )


@pytest.mark.parametrize(
    ("examples", "reason"),
    [
        ([], "no example"),
        (draw_sketches(["up"], 3, 0), "at least 2 classes"),
        ([Sketch([[(0, 0)]], "a"), Sketch([[(0, 0)]])], "no label"),
        ([Sketch([[(0, 0)]], "a")] * 2001, "limit of 2,000"),
    ],
)
def test_invalid_examples_are_rejected(tmp_path, examples, reason):
    with pytest.raises(InputError, match=reason):
        teach(examples, tmp_path / "m")
    assert not (tmp_path / "m").exists()
