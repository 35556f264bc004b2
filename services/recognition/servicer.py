"""The Recognition service."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from strokewise.common.errors import InputError, LimitError
from strokewise.inference.picture_engine import PictureEngine
from strokewise.inference.ranking import Answer, Match, Query
from strokewise.inference.search.photo_index import PhotoIndex
from strokewise.models.model_file import serialize_model
from strokewise.services.codec import decode_picture, decode_query, decode_sketch, encode_answer
from strokewise.services.errors import PreconditionError
from strokewise.services.executor import BoundedExecutor
from strokewise.services.recognition.batch_codec import nest_message, serialize_batch_response
from strokewise.services.recognition.batcher import Batcher
from strokewise.services.recognition.boards import BoardHandler
from strokewise.services.recognition.draw_stream import DrawStream, create_state_budget
from strokewise.services.recognition.embedding import Embedder
from strokewise.services.recognition.explain import Explainer
from strokewise.services.recognition.few_shot import FewShotTrainer
from strokewise.services.recognition.uploads import read_upload
from strokewise.services.registry.model_manager import ModelManager
from strokewise.services.tokens import Scope
from strokewise.sketches.limits import MAX_PICTURES_PER_CALL, MAX_SKETCHES_PER_CALL
from strokewise.v1 import recognition_pb2 as pb

# A picture occupies all cores for about 0.1 s, and may take hundreds of megabytes to decode.
# A second thread decodes while the first embeds.
PICTURE_THREAD_COUNT = 2
MAX_PENDING_PICTURES = 64
DEFAULT_MATCH_COUNT = 9
MAX_MATCH_COUNT = 100


class PictureHandler:
    """Classifies pictures and searches photos on a separate pool, so sketches never wait for them.

    Its methods raise `OverloadError` while `MAX_PENDING_PICTURES` are pending.

    Args:
        engine: The engine of the picture model.
        index_path: The photo index, or None to turn search off.
    """

    def __init__(self, engine: PictureEngine, index_path: Path | None) -> None:
        self.engine = engine
        self.index = None if index_path is None else PhotoIndex(index_path, engine)
        self._executor = BoundedExecutor(PICTURE_THREAD_COUNT, MAX_PENDING_PICTURES)

    async def classify_picture(self, message: pb.Picture, query: Query) -> Answer:
        """Decodes and classifies one picture. Raises `InputError` if it is invalid."""
        (answer,) = await self._executor.run(
            lambda: self.engine.classify_drawings([decode_picture(message)], query)
        )
        return answer

    async def classify_pictures(
        self, messages: Sequence[pb.Picture], query: Query
    ) -> list[Answer | InputError]:
        """Returns an answer or an error for each picture, in order.

        It submits only `PICTURE_THREAD_COUNT` at a time, so that other calls are not starved.
        """
        results: list[Answer | InputError] = []
        for start in range(0, len(messages), PICTURE_THREAD_COUNT):
            chunk = messages[start : start + PICTURE_THREAD_COUNT]
            calls = [self.classify_picture(message, query) for message in chunk]
            for result in await asyncio.gather(*calls, return_exceptions=True):
                if not isinstance(result, Answer | InputError):
                    raise result
                results.append(result)
        return results

    async def search_photos(self, request: pb.SearchPhotosRequest) -> list[Match]:
        """Returns the indexed photos nearest to the request's drawing, nearest first.

        Raises:
            PreconditionError: The gateway has no index.
            InputError: The drawing or `top_k` is invalid.
        """
        index = self.index
        top_k = request.top_k if request.HasField("top_k") else DEFAULT_MATCH_COUNT
        if index is None:
            raise PreconditionError("the server has no photo index: start it with --index")
        if top_k > MAX_MATCH_COUNT:
            raise LimitError(f"top_k is {top_k:,}, over the limit of {MAX_MATCH_COUNT} photos")

        def find_matches() -> list[Match]:
            is_picture = _has_picture(request)
            drawing = (
                decode_picture(request.picture) if is_picture else decode_sketch(request.sketch)
            )
            return index.search(drawing, top_k, request.thumbnails, absolute_paths=False)

        return await self._executor.run(find_matches)


class RecognitionServicer:
    """Implements `RecognitionService`, whose methods recognition.proto documents.

    A call gets the live model once, so one version validates, scores and labels all of it.
    """

    descriptor = pb.DESCRIPTOR.services_by_name["RecognitionService"]

    def __init__(
        self, model_manager: ModelManager, batcher: Batcher, pictures: PictureHandler
    ) -> None:
        self._model_manager, self._batcher, self._pictures = model_manager, batcher, pictures
        # For few-shot training and file parsing, each of which may take a second or more.
        self._slow_task_executor = BoundedExecutor(thread_count=1, max_pending=16)
        self._explainer = Explainer(model_manager)
        self._embedder = Embedder(model_manager)
        self._boards = BoardHandler()
        self._trainer = FewShotTrainer(model_manager, self._slow_task_executor)
        self._stream_budget = create_state_budget()

    def get_required_scope(self, method: str) -> Scope:
        """Returns the token scope that a call to `method` needs."""
        # The classify token ships inside apps, and a taught file holds the live model's weights.
        return "admin" if method == "Teach" else "classify"

    async def Classify(self, request: pb.ClassifyRequest) -> pb.ClassifyResponse | bytes:
        """Classifies one sketch or picture."""
        if not _has_picture(request):
            model = await self._model_manager.select_model(request.model)
            query = decode_query(model.ranker, request)
            return nest_message(await self._batcher.classify_sketch(model, query, request.sketch))
        query = decode_query(self._pictures.engine.ranker, request)
        response = pb.ClassifyResponse()
        encode_answer(
            await self._pictures.classify_picture(request.picture, query), response.answer
        )
        return response

    async def BatchClassify(
        self, request: pb.BatchClassifyRequest
    ) -> pb.BatchClassifyResponse | bytes:
        """Returns an answer or an error for each sketch or picture, in order."""
        if request.pictures:
            return await self._classify_pictures(request)
        _check_batch_size("sketches", len(request.sketches), MAX_SKETCHES_PER_CALL)
        model = await self._model_manager.select_model(request.model)
        query = decode_query(model.ranker, request)
        results = await self._batcher.classify_sketches(model, query, request.sketches[:])
        return serialize_batch_response(results)

    async def ListLabels(self, request: pb.ListLabelsRequest) -> pb.ListLabelsResponse:
        """Returns the labels of the live model, a bundled model or the picture model."""
        if request.pictures:
            ranker = self._pictures.engine.ranker
        else:
            ranker = (await self._model_manager.select_model(request.model)).ranker
        return pb.ListLabelsResponse(labels=ranker.labels, model_version=ranker.model_version)

    def Draw(self, requests: AsyncIterator[pb.DrawRequest]) -> AsyncIterator[pb.DrawResponse]:
        """Classifies a drawing in progress as `requests` change it."""
        stream = DrawStream(
            self._model_manager, self._batcher, self._explainer, self._trainer, self._stream_budget
        )
        return stream.generate_responses(requests)

    async def Explain(self, request: pb.ExplainRequest) -> pb.ExplainResponse:
        """Returns the attention and stroke importances for one sketch."""
        model = await self._model_manager.select_model(request.model)
        return await self._explainer.explain_request(model, request)

    async def Teach(self, request: pb.TeachRequest) -> pb.TeachResponse:
        """Returns the file of a few-shot model that is based on the live model."""
        base_model = self._model_manager.get_live_model()
        model = (await self._trainer.fit_model(base_model, request.lesson)).model
        return pb.TeachResponse(model=serialize_model(model.card, model.weights))

    async def SearchPhotos(self, request: pb.SearchPhotosRequest) -> pb.SearchPhotosResponse:
        """Returns the indexed photos nearest to a drawing."""
        matches = await self._pictures.search_photos(request)
        return pb.SearchPhotosResponse(matches=[pb.Match(**match._asdict()) for match in matches])

    async def CountPhotos(self, request: pb.CountPhotosRequest) -> pb.CountPhotosResponse:
        """Returns the number of indexed photos, which is 0 without an index."""
        return pb.CountPhotosResponse(count=len(self._pictures.index or ()))

    async def ReadSketch(self, request: pb.ReadSketchRequest) -> pb.ReadSketchResponse:
        """Parses the first sketches of an uploaded file."""
        return await self._slow_task_executor.run(read_upload, request)

    async def Embed(self, request: pb.EmbedRequest) -> pb.EmbedResponse:
        """Returns an embedding or an error for each sketch, in order."""
        _check_batch_size("sketches", len(request.sketches), MAX_SKETCHES_PER_CALL)
        model = await self._model_manager.select_model(request.model)
        return await self._embedder.embed_sketches(model, request.sketches[:])

    async def ClassifyBoard(self, request: pb.ClassifyBoardRequest) -> pb.ClassifyBoardResponse:
        """Returns the objects of a board."""
        model = await self._model_manager.select_model(request.model)
        return await self._boards.classify_board(model, request)

    async def FitShape(self, request: pb.FitShapeRequest) -> pb.FitShapeResponse:
        """Returns the shape that a sketch forms, if any."""
        return await self._boards.fit_shape(request)

    async def _classify_pictures(
        self, request: pb.BatchClassifyRequest
    ) -> pb.BatchClassifyResponse:
        if request.sketches:
            raise InputError("the request sets both `sketches` and `pictures`: set only one")
        _check_batch_size("pictures", len(request.pictures), MAX_PICTURES_PER_CALL)
        query = decode_query(self._pictures.engine.ranker, request)
        response = pb.BatchClassifyResponse()
        for result in await self._pictures.classify_pictures(request.pictures, query):
            if isinstance(result, InputError):
                response.results.add(error=str(result))
            else:
                encode_answer(result, response.results.add().answer)
        return response


def _has_picture(request: pb.ClassifyRequest | pb.SearchPhotosRequest) -> bool:
    has_picture = request.HasField("picture")
    if has_picture and request.HasField("sketch"):
        raise InputError("the request sets both `sketch` and `picture`: set only one")
    return has_picture


def _check_batch_size(field_name: str, count: int, max_count: int) -> None:
    if count > max_count:
        raise LimitError(
            f"the request has {count:,} {field_name}, over the limit of {max_count:,}: split it"
        )
