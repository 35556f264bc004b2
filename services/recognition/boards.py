"""Boards and shapes, which run on their own thread pool so that sketches never wait for them."""

from strokewise.common.errors import LimitError
from strokewise.inference.boards.objects import classify_board
from strokewise.services.board_codec import decode_board_sketch, encode_board_response, encode_shape
from strokewise.services.codec import decode_sketch, decode_top_k
from strokewise.services.executor import BoundedExecutor
from strokewise.services.registry.backends import LiveModel
from strokewise.sketches.shapes.fit import fit_shape
from strokewise.v1 import recognition_pb2 as pb

MAX_PENDING_CALLS = 32  # of each kind
MAX_BOARD_TOP_K = 20  # so that the response for 5,000 objects stays within a message's limit


class BoardHandler:
    """Answers `ClassifyBoard` and `FitShape`.

    Its methods raise `InputError` for an invalid request, and `OverloadError` while
    `MAX_PENDING_CALLS` are pending.
    """

    def __init__(self) -> None:
        self._board_executor = BoundedExecutor(thread_count=2, max_pending=MAX_PENDING_CALLS)
        self._shape_executor = BoundedExecutor(thread_count=1, max_pending=MAX_PENDING_CALLS)

    async def classify_board(
        self, model: LiveModel, request: pb.ClassifyBoardRequest
    ) -> pb.ClassifyBoardResponse:
        """Returns the objects of the request's board, as `model` classifies them."""
        if (top_k := decode_top_k(request)) > MAX_BOARD_TOP_K:
            raise LimitError(f"top_k is {top_k:,}, over the limit of {MAX_BOARD_TOP_K} for a board")
        query = model.ranker.build_query(top_k, request.labels or None, request.exclude or None)
        sketch = decode_board_sketch(request)
        return await self._board_executor.run(
            lambda: encode_board_response(
                classify_board(sketch, model.compute_scores, model.ranker, query)
            )
        )

    async def fit_shape(self, request: pb.FitShapeRequest) -> pb.FitShapeResponse:
        """Returns the shape that the request's sketch forms, if any."""
        shape = await self._shape_executor.run(fit_shape, decode_sketch(request.sketch))
        return pb.FitShapeResponse(shape=encode_shape(shape))
