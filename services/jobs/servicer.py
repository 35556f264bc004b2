"""The Training service."""

import asyncio
import math
from collections.abc import AsyncIterator
from hashlib import sha256

from strokewise.common.errors import InputError, LimitError
from strokewise.common.extras import check_extra
from strokewise.models.model_file import read_card
from strokewise.services import logs
from strokewise.services.codec import encode_class_loss, encode_comparison, encode_job, encode_model
from strokewise.services.executor import BoundedExecutor
from strokewise.services.registry import comparison, promotion
from strokewise.services.registry.model_manager import ModelManager
from strokewise.services.store import jobs, models
from strokewise.services.store.database import Database
from strokewise.services.store.idempotency import IdempotencyKey
from strokewise.services.tokens import Scope
from strokewise.services.validation import (
    MAX_CURSOR,
    make_next_page_token,
    parse_page_token,
    resolve_page_size,
)
from strokewise.training.model_comparison import ModelComparison
from strokewise.training.recipe import build_recipe
from strokewise.v1 import training_pb2 as pb

WATCH_INTERVAL_SECONDS = 0.5
MAX_CONFIG_LENGTH = 1 << 16


class TrainingServicer:
    """Implements `TrainingService`, whose calls training.proto documents.

    Args:
        database: The store.
        executor: Runs the blocking database calls.
        model_manager: Loads and switches this gateway's live model.
        has_worker: Whether this gateway runs the jobs itself, and so needs the training extra.
    """

    descriptor = pb.DESCRIPTOR.services_by_name["TrainingService"]

    def __init__(
        self,
        database: Database,
        executor: BoundedExecutor,
        model_manager: ModelManager,
        has_worker: bool,
    ) -> None:
        self._has_worker = has_worker
        self._database = database
        self._executor = executor
        self._model_manager = model_manager
        self._registry = model_manager.registry
        # A promotion can take a minute, so it does not occupy `executor`.
        self._promotion_executor = BoundedExecutor(thread_count=1, max_pending=4)
        # Nor does a comparison, which must not delay a rollback either.
        self._comparison_executor = BoundedExecutor(thread_count=1, max_pending=4)

    def get_required_scope(self, method: str) -> Scope:
        """Returns the token scope that the RPC `method` requires."""
        return "admin"

    async def StartJob(self, request: pb.StartJobRequest) -> pb.StartJobResponse:
        if self._has_worker:
            check_extra("training", "a server that runs jobs (it has no --no-worker)")
        number = await self._executor.run(self._enqueue_job, request)
        job = await self._executor.run(jobs.get_job, self._database, number)
        return pb.StartJobResponse(job=encode_job(job))

    def _enqueue_job(self, request: pb.StartJobRequest) -> int:
        minutes = request.minutes if request.HasField("minutes") else None
        if minutes is not None and not 0 < minutes < math.inf:
            raise InputError(f"minutes must be over 0, not {minutes}")
        if len(request.config) > MAX_CONFIG_LENGTH:
            raise LimitError(
                f"config has {len(request.config):,} characters, over the limit of "
                f"{MAX_CONFIG_LENGTH:,}"
            )
        if request.add and (request.config or minutes is not None):
            raise InputError(
                "--add fits only the class heads, and has no training settings: omit --config and "
                "--minutes"
            )
        init_name = request.init or ("live" if request.add else None)
        init = self._registry.resolve_stored_version(init_name) if init_name else None
        # Refitting from the original base uses new and corrected drawings, and adds no losses up.
        earlier = jobs.find_job_spec(self._database, init) if request.add and init else None
        if earlier and (earlier.recipe, earlier.dataset) == (None, request.dataset):
            init = earlier.init
        card = read_card(self._registry.get_file(init)) if init else None
        recipe = None if request.add else build_recipe("default", card, request.config)
        spec = jobs.JobSpec(request.dataset, recipe, init, minutes)
        return jobs.enqueue_job(self._database, spec, _make_idempotency_key(request))

    async def WatchJob(self, request: pb.WatchJobRequest) -> AsyncIterator[pb.WatchJobResponse]:
        previous_job = None
        while True:
            job = await self._executor.run(jobs.get_job, self._database, request.number)
            if job != previous_job:
                yield pb.WatchJobResponse(job=encode_job(previous_job := job))
            if job.is_finished:
                return
            await asyncio.sleep(WATCH_INTERVAL_SECONDS)

    async def CancelJob(self, request: pb.CancelJobRequest) -> pb.CancelJobResponse:
        job = await self._executor.run(jobs.cancel_job, self._database, request.number)
        return pb.CancelJobResponse(job=encode_job(job))

    async def ListJobs(self, request: pb.ListJobsRequest) -> pb.ListJobsResponse:
        before, size = (
            parse_page_token(request.page_token, MAX_CURSOR),
            resolve_page_size(request.page_size),
        )
        page = await self._executor.run(jobs.list_jobs, self._database, before, size)
        token = make_next_page_token([job.number for job in page], size)
        return pb.ListJobsResponse(jobs=map(encode_job, page), next_page_token=token)

    async def ListModels(self, request: pb.ListModelsRequest) -> pb.ListModelsResponse:
        before, size = (
            parse_page_token(request.page_token, MAX_CURSOR),
            resolve_page_size(request.page_size),
        )
        page = await self._executor.run(models.list_models, self._database, before, size)
        return pb.ListModelsResponse(
            models=map(encode_model, page.values()),
            next_page_token=make_next_page_token(list(page), size),
            live_version=await self._executor.run(self._registry.get_active_version),
        )

    async def ImportModel(self, request: pb.ImportModelRequest) -> pb.ImportModelResponse:
        model = await self._executor.run(self._registry.register_model, request.content)
        if request.dataset:
            # Comparing a model with itself runs it once, and records its accuracy.
            await self._compare_models(model.version, model.version, request.dataset)
            model = await self._executor.run(models.get_model, self._database, model.version)
        return pb.ImportModelResponse(model=encode_model(model))

    async def ExportModel(self, request: pb.ExportModelRequest) -> pb.ExportModelResponse:
        version = await self._executor.run(self._registry.resolve_stored_version, request.version)
        content = await self._executor.run(models.read_model_content, self._database, version)
        return pb.ExportModelResponse(content=content)

    async def CompareModels(self, request: pb.CompareModelsRequest) -> pb.CompareModelsResponse:
        return encode_comparison(
            await self._compare_models(
                request.first, request.second, request.dataset, request.all_drawings
            )
        )

    async def _compare_models(
        self, first: str, second: str, dataset: str, all_drawings: bool = False
    ) -> ModelComparison:
        arguments = self._model_manager, first, second, dataset, all_drawings
        return await self._comparison_executor.run(comparison.compare_stored_models, *arguments)

    async def PromoteModel(self, request: pb.PromoteModelRequest) -> pb.PromoteModelResponse:
        promotion_request = promotion.PromotionRequest(
            request.version, request.force, request.dataset
        )
        version, losses = await self._promotion_executor.run(
            promotion.promote_model,
            self._model_manager,
            promotion_request,
            _make_idempotency_key(request),
        )
        logs.info("promoted a model", version=version, forced=request.force)
        return pb.PromoteModelResponse(version=version, losses=map(encode_class_loss, losses))

    async def RollBackModel(self, request: pb.RollBackModelRequest) -> pb.RollBackModelResponse:
        version = await self._promotion_executor.run(
            promotion.roll_back_model, self._model_manager, _make_idempotency_key(request)
        )
        logs.info("rolled back", version=version)
        return pb.RollBackModelResponse(version=version)


def _make_idempotency_key(
    request: pb.StartJobRequest | pb.PromoteModelRequest | pb.RollBackModelRequest,
) -> IdempotencyKey:
    content = request.DESCRIPTOR.name.encode() + request.SerializeToString(deterministic=True)
    return IdempotencyKey(request.request_id, sha256(content).digest())
