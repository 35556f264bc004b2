"""Explanations, which run on the gateway's CPU whichever backend classifies."""

import asyncio
import math
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from strokewise.inference import heat_maps
from strokewise.inference.explanation import Explanation, explain_sketch
from strokewise.inference.ranking import Query
from strokewise.services import logs
from strokewise.services.codec import decode_sketch, decode_top_k, encode_answer, encode_explanation
from strokewise.services.executor import BoundedExecutor
from strokewise.services.registry.backends import LiveModel
from strokewise.services.registry.model_manager import ModelManager
from strokewise.sketches.sketch import Sketch
from strokewise.v1 import recognition_pb2 as pb

if TYPE_CHECKING:
    from strokewise.inference.cpu_model import CpuModel

LOAD_WAIT_SECONDS = 0.3  # enough to load an engine from the cache
LOAD_RETRY_SECONDS = 5.0  # after a failed load, since each attempt may start an export

_RENDERERS = {pb.IMAGE_FORMAT_PNG: heat_maps.render_png, pb.IMAGE_FORMAT_SVG: heat_maps.render_svg}


@dataclass
class _BackgroundLoad:
    """An attempt to load a CPU model into the model manager's cache."""

    version: str
    task: "asyncio.Task[None] | None" = None
    retry_time: float = math.inf  # when another attempt may start, on the monotonic clock


class Explainer:
    """Computes explanations on thread pools, with the CPU model that `model_manager` caches."""

    def __init__(self, model_manager: ModelManager) -> None:
        self._model_manager = model_manager
        self._last_load: _BackgroundLoad | None = None
        self._request_executor = BoundedExecutor(thread_count=2, max_pending=64)
        self._attention_executor = BoundedExecutor(thread_count=2, max_pending=256)

    async def explain_request(
        self, model: LiveModel, request: pb.ExplainRequest
    ) -> pb.ExplainResponse:
        """Answers an `Explain` call, and loads `model` on the CPU first if necessary.

        Raises:
            InputError: The sketch, `label` or `top_k` is invalid.
            OverloadError: Too many explanations are pending.
        """
        sketch = decode_sketch(request.sketch)
        query = model.ranker.build_query(
            decode_top_k(request),
            target=request.label if request.HasField("label") else None,
        )

        def build_response() -> pb.ExplainResponse:
            cpu_model = self._model_manager.get_cpu_model(model.version)
            explanation = explain_sketch(cpu_model, sketch, query)
            render_image = _RENDERERS.get(request.format)
            image = render_image([(sketch, explanation)]) if render_image else b""
            response = pb.ExplainResponse(explanation=encode_explanation(explanation), image=image)
            encode_answer(explanation.answer, response.answer)
            return response

        return await self._request_executor.run(build_response)

    async def explain_attention(
        self, model: LiveModel, few_shot_model: "CpuModel | None", sketch: Sketch, query: Query
    ) -> Explanation | None:
        """Explains `sketch` for a Draw stream, without the stroke ablations.

        Args:
            model: The live model.
            few_shot_model: The stream's few-shot model, which replaces `model` if it is given.
            sketch: The drawing so far.
            query: The stream's ranking options.

        Returns:
            None if the CPU model does not load within `LOAD_WAIT_SECONDS`. With a Triton or GPU
            backend, its engine may have to be built first.

        Raises:
            OverloadError: Too many explanations are pending.
        """
        cpu_model = few_shot_model or await self._wait_for_cpu_model(model.version)
        if cpu_model is None:
            return None
        return await self._attention_executor.run(
            explain_sketch, cpu_model, sketch, query, score_strokes=False
        )

    async def _wait_for_cpu_model(self, version: str) -> "CpuModel | None":
        if cpu_model := self._model_manager.get_cached_cpu_model(version):
            return cpu_model
        load = self._last_load
        if load is None or load.version != version or time.monotonic() >= load.retry_time:
            load = self._last_load = _BackgroundLoad(version)
        load.task = load.task or asyncio.create_task(self._load_cpu_model(load))
        await asyncio.wait([load.task], timeout=LOAD_WAIT_SECONDS)
        return self._model_manager.get_cached_cpu_model(version)

    async def _load_cpu_model(self, load: _BackgroundLoad) -> None:
        try:
            await asyncio.to_thread(self._model_manager.get_cpu_model, load.version)
        except Exception as error:  # ONNX Runtime's errors have no common base class
            load.retry_time = time.monotonic() + LOAD_RETRY_SECONDS
            logs.warning("cannot load the CPU model for explanations", reason=str(error))
        else:
            load.retry_time = -math.inf  # if another version evicts it, it reloads immediately
