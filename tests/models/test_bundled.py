import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from strokewise import Recognizer, read_strokes, teach
from strokewise.models import model_file
from strokewise.models.model_file import read_card, read_model, read_picture_model, write_model
from tests.commands import run_cli


@pytest.fixture(params=["small"])
def name(request, tmp_path, monkeypatch):
    """A bundled name, whose model has the shipped one's labels in upper case."""
    _, card, weights = read_model()
    path = tmp_path / "bundled"
    write_model(path, replace(card, labels=tuple(map(str.upper, card.labels))), weights)
    assert model_file.BUNDLED_MODELS[request.param].name == f"quickdraw-{request.param}.safetensors"
    monkeypatch.setitem(model_file.BUNDLED_MODELS, request.param, path)
    monkeypatch.chdir(tmp_path)
    return request.param


def test_name_selects_the_bundled_model(name, examples):
    Path(name).mkdir()  # a directory of that name is not a model
    assert ": STAR " in run_cli("classify", examples / "star.json", "--model", name).stdout
    assert "STAR" in teach(read_strokes(examples), "taught", base=name, add=True).labels
    assert Recognizer.load(name).picture_labels == read_picture_model().card.labels
    assert read_picture_model(name).path == model_file.SHIPPED_PICTURE_MODEL_PATH


def test_file_of_the_same_name_takes_precedence(name):
    shutil.copy(model_file.SHIPPED_MODEL_PATH, name)
    assert "star" in Recognizer(name).labels
    assert not Recognizer(name).takes_pictures
    shutil.copy("bundled", "shipped")
    assert "star" in read_card("shipped").labels
