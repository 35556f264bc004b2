"""The explainer's background loading of the CPU model."""

import asyncio
import shutil

from strokewise.inference.ranking import Ranker
from strokewise.models.cache import ModelCache
from strokewise.models.model_file import SHIPPED_MODEL_PATH, read_model
from strokewise.services.recognition import explain
from strokewise.services.registry.backends import EmbeddedBackend, LiveModel
from strokewise.services.registry.model_manager import ModelManager


def test_attention_recovers_from_a_failed_load(recognizer, drawings, monkeypatch, tmp_path):
    monkeypatch.setattr(explain, "LOAD_RETRY_SECONDS", 0.1)
    path = tmp_path / "model.safetensors"
    model_manager = ModelManager(EmbeddedBackend(threads=1), None, ModelCache(tmp_path), None)
    monkeypatch.setattr(model_manager.registry, "get_file", lambda _: path)
    ranker = Ranker.from_card(read_model().card)
    model = LiveModel(ranker.model_version, ranker, None)
    arguments = model, None, drawings[0], ranker.build_query()

    async def explain_after_repair():
        explainer = explain.Explainer(model_manager)
        assert await explainer.explain_attention(*arguments) is None
        shutil.copy(SHIPPED_MODEL_PATH, path)
        async with asyncio.timeout(20):
            while not (explanation := await explainer.explain_attention(*arguments)):
                await asyncio.sleep(0.05)
        return explanation

    assert asyncio.run(explain_after_repair()).label == recognizer.classify(drawings[0])[0].label
