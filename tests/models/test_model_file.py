import pickle

import numpy as np
import pytest
from msgspec.structs import replace
from safetensors.numpy import save

from strokewise.common.errors import ModelError
from strokewise.models.model_file import SHIPPED_MODEL_PATH, read_model, write_model
from strokewise.models.network import Network


@pytest.fixture(scope="module")
def shipped_model():
    return read_model()


def test_the_shipped_model_stores_its_labels_recipe_and_credit(shipped_model):
    assert len(set(shipped_model.card.labels)) == 345
    assert "CC BY 4.0" in shipped_model.card.training["recipe"]["credit"]
    assert SHIPPED_MODEL_PATH.stat().st_size <= 12e6


def test_a_model_round_trips_byte_for_byte(shipped_model, tmp_path):
    write_model(tmp_path / "m", shipped_model.card, shipped_model.weights)
    assert read_model(tmp_path / "m").card == shipped_model.card


@pytest.mark.parametrize(
    "content",
    [b"", pickle.dumps({"a": 1}), save({"a": np.zeros(1)}), SHIPPED_MODEL_PATH.read_bytes()[:-100]],
    ids=["empty", "pickle", "foreign", "truncated"],
)
def test_a_file_that_is_not_a_model_is_rejected(tmp_path, content):
    (tmp_path / "m").write_bytes(content)
    with pytest.raises(ModelError, match="not a strokewise model"):
        read_model(tmp_path / "m")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 4}, "needs a newer strokewise"),
        ({"labels": ("a", "b")}, "do not match its 2 labels"),
        ({"rule": "product"}, "unknown fusion rule"),
    ],
)
def test_an_incompatible_card_is_rejected(shipped_model, tmp_path, change, message):
    write_model(tmp_path / "m", replace(shipped_model.card, **change), shipped_model.weights)
    with pytest.raises(ModelError, match=message):
        Network.from_model(read_model(tmp_path / "m"))
