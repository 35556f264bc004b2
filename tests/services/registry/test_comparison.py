"""Which stored drawings a promotion compares on, and what it must load."""

import numpy as np
import pytest
from msgspec.structs import replace

from strokewise import teach
from strokewise.models.cache import ModelCache
from strokewise.models.model_file import (
    BUNDLED_MODELS,
    compute_model_version,
    read_card,
    read_model,
    write_model,
)
from strokewise.services.errors import PreconditionError
from strokewise.services.registry.backends import EmbeddedBackend
from strokewise.services.registry.comparison import compare_models
from strokewise.services.registry.model_manager import ModelManager
from strokewise.services.registry.promotion import PromotionRequest, promote_model
from strokewise.services.store import datasets, jobs, models
from strokewise.services.store.encoding import encode_row
from strokewise.services.store.idempotency import IdempotencyKey
from strokewise.training.evaluation.metrics import AccuracyMetrics
from strokewise.training.recipe import Recipe
from tests.synthetic_data import draw_sketches, select_comparison_sketches


@pytest.fixture(scope="module")
def live_model():
    return EmbeddedBackend(threads=1).load_model(read_model().path)


def add_drawings(database, seed):
    sketches = draw_sketches(["up", "down"], 60, seed)
    datasets.add_drawings(database, "arrows", list(map(encode_row, sketches)))
    return sketches


def count_compared_drawings(database, live_model, card):
    return compare_models(
        database, "arrows", live_model, card, live_model, read_card()
    ).drawing_count


def test_calibration_rows_and_taught_examples_are_left_out(database, live_model, tmp_path):
    sketches = add_drawings(database, 0)
    compared = select_comparison_sketches(sketches)
    held_out_count = sum(encode_row(sketch)["held_out"] for sketch in sketches)
    assert (
        3
        < count_compared_drawings(database, live_model, read_card())
        == len(compared)
        < held_out_count
    )

    teach(compared[:2], tmp_path / "base", add=True)
    teach(compared[2:3], tmp_path / "m", base=tmp_path / "base", add=True)
    assert (
        count_compared_drawings(database, live_model, read_card(tmp_path / "m"))
        == len(compared) - 3
    )


def test_an_earlier_releases_job_is_compared_on_later_drawings_only(database, live_model):
    held_out_count = sum(encode_row(sketch)["held_out"] for sketch in add_drawings(database, 0))
    card = replace(read_card(), training={"validation_drawings": held_out_count})
    spec = jobs.JobSpec("arrows", Recipe(), None, None)
    number = jobs.enqueue_job(database, spec, IdempotencyKey("", b""))
    with database.begin_exclusive_transaction() as connection:
        models.add_model(connection, b"", card, "arrows", AccuracyMetrics(held_out_count))
    assert count_compared_drawings(database, live_model, card) > 0  # as an imported model
    with database.begin_exclusive_transaction() as connection:
        jobs.finish_job(connection, number, "succeeded", model_version=card.version)
    assert count_compared_drawings(database, live_model, card) == 0
    later = select_comparison_sketches(add_drawings(database, 1))
    assert count_compared_drawings(database, live_model, card) == len(later) > 0


@pytest.mark.parametrize("name", ["small"])
def test_bundled_models_are_named_as_versions(
    database, make_model_variant, tmp_path, monkeypatch, name
):
    monkeypatch.setitem(BUNDLED_MODELS, name, make_model_variant("fewer"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text("a file in the server's working directory")
    manager = ModelManager(EmbeddedBackend(threads=1), database, ModelCache(tmp_path), None)
    assert (
        manager.registry.resolve_stored_version(name)
        == read_card(make_model_variant("fewer")).version
    )


@pytest.mark.parametrize("force", [False, True])
def test_a_model_with_nan_weights_cannot_be_promoted(database, tmp_path, force):
    """Earlier releases stored NaN weights without complaint."""
    _, card, weights = read_model()
    weights["fusion.heads.tcn.bias"] = np.full(len(card.labels), np.nan, np.float32)
    write_model(tmp_path / "m", card, weights)
    content = (tmp_path / "m").read_bytes()
    version = compute_model_version(content)
    with database.begin_exclusive_transaction() as connection:
        models.add_model(connection, content, replace(card, version=version))
    manager = ModelManager(EmbeddedBackend(threads=1), database, ModelCache(tmp_path), None)
    with pytest.raises(PreconditionError, match=f"model {version} does not load.*NaN"):
        promote_model(manager, PromotionRequest(version, force, "arrows"), IdempotencyKey("", b""))
    assert manager.registry.get_active_version() == card.version
