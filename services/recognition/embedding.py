"""Stroke embeddings, which are computed in the gateway's process whichever backend classifies."""

from collections.abc import Sequence

from strokewise.common.arrays import FloatArray
from strokewise.common.errors import InputError
from strokewise.inference.engine import Engine
from strokewise.services.codec import encode_embedding
from strokewise.services.executor import BoundedExecutor
from strokewise.services.recognition.batch_codec import (
    count_work_points,
    insert_errors,
    pack_messages,
    split_by_work,
)
from strokewise.services.recognition.batcher import MAX_BATCH_POINTS
from strokewise.services.registry.backends import LiveModel
from strokewise.services.registry.model_manager import ModelManager
from strokewise.sketches.batch import PackedBatch
from strokewise.v1 import recognition_pb2 as pb

MAX_PENDING_CALLS = 64


class Embedder:
    """Answers `Embed` calls on a separate pool, so that classification never queues behind them.

    With a Triton backend it uses the CPU model that `model_manager` caches.
    """

    def __init__(self, model_manager: ModelManager) -> None:
        self._model_manager = model_manager
        self._executor = BoundedExecutor(thread_count=2, max_pending=MAX_PENDING_CALLS)

    async def embed_sketches(
        self, model: LiveModel, sketches: Sequence[pb.Sketch]
    ) -> pb.EmbedResponse:
        """Returns a result for each of `sketches`. Raises `OverloadError` if the pool is full."""
        response = pb.EmbedResponse(model_version=model.version)

        def embed_chunk(messages: Sequence[pb.Sketch]) -> None:
            batch, errors = pack_messages(messages)
            embeddings = self._compute_embeddings(model, batch)
            response.width = embeddings.shape[1]
            for result in insert_errors(list(embeddings), errors):
                if isinstance(result, InputError):
                    response.results.add(error=str(result))
                else:
                    encode_embedding(result, response.results.add().embedding)

        # One chunk at a time, so that small calls can overtake a large one.
        chunks = split_by_work(count_work_points(sketches), MAX_BATCH_POINTS)
        for messages in [sketches[chunk] for chunk, _ in chunks] or [[]]:
            await self._executor.run(embed_chunk, messages)
        return response

    def _compute_embeddings(self, model: LiveModel, batch: PackedBatch) -> FloatArray:
        engine = model.engine or Engine(
            self._model_manager.get_cpu_model(model.version).runner, model.ranker
        )
        return engine.compute_embeddings(batch)
