"""The Draw stream, which applies every request immediately and classifies only the latest state."""

import asyncio
import math
from array import array
from collections.abc import AsyncIterator
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from strokewise.common.errors import InputError
from strokewise.services.codec import (
    decode_query,
    decode_sketch,
    decode_stroke,
    encode_answer,
    encode_explanation,
    write_packed_field,
)
from strokewise.services.errors import OverloadError
from strokewise.services.memory_budget import MemoryBudget, Reservation
from strokewise.services.rate_limit import TokenBucket
from strokewise.services.recognition.batcher import Batcher
from strokewise.services.recognition.explain import Explainer
from strokewise.services.recognition.few_shot import FewShotTrainer
from strokewise.services.registry.backends import LiveModel
from strokewise.services.registry.model_manager import ModelManager
from strokewise.sketches.limits import MEGABYTE
from strokewise.sketches.sketch import Sketch, check_size
from strokewise.v1 import recognition_pb2 as pb

if TYPE_CHECKING:
    from strokewise.inference.cpu_model import CpuModel

RESPONSE_INTERVAL_SECONDS = 0.02  # the rate limit, so that a 240 Hz pen cannot saturate the cores
BURST_RESPONSE_COUNT = 2
OVERLOAD_RETRY_SECONDS = 0.1
MAX_ERROR_LENGTH = 2_000

MAX_STATE_BYTES = 256 * MEGABYTE  # the drawings and lessons of all streams together
BYTES_PER_POINT = 32  # two float64s, on the canvas and in the sketch that is being classified
BYTES_PER_STROKE = 48
FEW_SHOT_OVERHEAD_BYTES = MEGABYTE  # a few-shot model's fusion stage, without its weights


def create_state_budget() -> MemoryBudget:
    """Returns the memory budget for all of a gateway's Draw streams to share."""
    return MemoryBudget("draw_state_bytes", "live drawings and lessons", MAX_STATE_BYTES)


class Canvas:
    """The drawing in progress of one Draw stream."""

    def __init__(self) -> None:
        self._xy = array("d")
        self._offsets = [0]  # the first point of each stroke, then the point count
        self._is_pen_up = True  # whether the next points start a new stroke

    @property
    def point_count(self) -> int:
        """The number of points in all strokes."""
        return self._offsets[-1]

    @property
    def stroke_count(self) -> int:
        """The number of strokes, including one that is still being drawn."""
        return len(self._offsets) - 1

    def apply_request(self, request: pb.DrawRequest) -> None:
        """Applies `request` atomically. On `InputError`, the canvas is unchanged."""
        kept_count = 0 if request.clear else max(self.stroke_count - request.undo, 0)
        added = decode_sketch(request.strokes) if request.strokes.xy else None
        is_pen_up = (
            self._is_pen_up or request.new_stroke or kept_count < self.stroke_count or bool(added)
        )
        kept_end = self._offsets[kept_count]
        added_ends = (kept_end + added.offsets[1:]).tolist() if added else []
        point_count = (added_ends[-1] if added_ends else kept_end) + len(request.xy) // 2
        check_size(point_count, kept_count + len(added_ends) + bool(request.xy and is_pen_up))
        segment = decode_stroke(request.xy) if request.xy else None

        del self._xy[2 * kept_end :]
        self._offsets[kept_count + 1 :] = added_ends
        if added:
            self._xy.frombytes(added.points.tobytes())
        if segment:
            self._xy.frombytes(segment.points.tobytes())
            if is_pen_up:
                self._offsets.append(point_count)
            else:
                self._offsets[-1] = point_count
        self._is_pen_up = is_pen_up and not segment

    def to_sketch(self) -> Sketch | None:
        """Returns a copy of the drawing, or None if it has no points."""
        if not self._xy:
            return None
        return Sketch.from_arrays(np.array(self._xy).reshape(-1, 2), self._offsets)

    def to_message(self) -> pb.Sketch:
        """Returns a copy of the drawing, as the batcher takes it."""
        message = pb.Sketch(stroke_lengths=[end - start for start, end in pairwise(self._offsets)])
        write_packed_field(message, np.asarray(self._xy, "<f8").tobytes())
        return message


class DrawStream:
    """The state of one `Draw` call: its canvas, ranking options and few-shot model.

    The arguments are shared by all streams. `budget` is charged for this stream's state.
    """

    def __init__(
        self,
        model_manager: ModelManager,
        batcher: Batcher,
        explainer: Explainer,
        trainer: FewShotTrainer,
        budget: MemoryBudget,
    ) -> None:
        self._model_manager, self._batcher = model_manager, batcher
        self._explainer, self._trainer = explainer, trainer
        self._reservation = Reservation(budget)
        self._canvas, self._choices = Canvas(), pb.Choices()
        self._few_shot_model: CpuModel | None = None
        self._few_shot_bytes = 0
        self._bundled_model: LiveModel | None = None  # in place of the live model
        self._pending_error = ""
        self._choices_error = ""  # the last one reported since a model change invalidated them
        self._received_sequence = 0
        self._acked_sequence = math.inf  # flow control is off until the client sends `seen`
        self._state_changed = asyncio.Event()

    async def generate_responses(
        self, requests: AsyncIterator[pb.DrawRequest]
    ) -> AsyncIterator[pb.DrawResponse]:
        """Yields responses until one includes the last of `requests`.

        An invalid request is reported in the next response's `error`, and the stream continues.

        Raises:
            OverloadError: The stream's state does not fit in the budget.
            ServiceError: No model can answer.
        """
        reader = asyncio.create_task(self._read_requests(requests))
        reader.add_done_callback(lambda _: self._state_changed.set())
        burst_seconds = (BURST_RESPONSE_COUNT - 1) * RESPONSE_INTERVAL_SECONDS
        bucket = TokenBucket(RESPONSE_INTERVAL_SECONDS, burst_seconds)
        sent_sequence = 0
        try:
            while sent_sequence < self._received_sequence or not reader.done():
                is_awaiting_ack = self._acked_sequence < sent_sequence and not reader.done()
                if sent_sequence == self._received_sequence or is_awaiting_ack:
                    self._state_changed.clear()
                    await self._state_changed.wait()
                    continue
                delay = bucket.get_delay()
                bucket.consume_token()
                if delay > 0:
                    await asyncio.sleep(delay)
                try:
                    response = await self._build_response()
                except OverloadError:  # the canvas is kept, so the retry loses no request
                    await asyncio.sleep(OVERLOAD_RETRY_SECONDS)
                    continue
                sent_sequence = response.sequence
                yield response
            reader.result()
        finally:
            if not reader.cancel() and not reader.cancelled():
                reader.exception()  # marks it as retrieved, so that asyncio does not log it
            self._reservation.resize(0)

    async def _read_requests(self, requests: AsyncIterator[pb.DrawRequest]) -> None:
        async for request in requests:
            if request.HasField("seen"):
                self._acked_sequence = request.seen
            if not (request.HasField("seen") and len(request.ListFields()) == 1):
                await self._apply_request(request)
                self._received_sequence += 1
            del request  # otherwise an idle stream would keep it in memory
            self._state_changed.set()

    async def _apply_request(self, request: pb.DrawRequest) -> None:
        """Applies `model`, `lesson` and then `choices`, which may name the lesson's labels."""
        try:
            model = await self._model_manager.select_model(request.model) if request.model else None
            self._canvas.apply_request(request)
        except InputError as error:
            return self._report_error(f"request {self._received_sequence + 1}: {error}")
        if request.HasField("model"):
            self._bundled_model, self._few_shot_model, self._few_shot_bytes = model, None, 0
        if request.HasField("lesson"):
            self._update_reservation(request.ByteSize())
            try:
                await self._apply_lesson(request.lesson)
            except InputError as error:
                self._report_error(str(error))
        self._update_reservation()
        if request.HasField("choices"):
            try:
                decode_query(self._get_model().ranker, request.choices)
                self._choices, self._choices_error = _copy_choices(request.choices), ""
            except InputError as error:
                self._report_error(str(error))

    async def _apply_lesson(self, lesson: pb.Lesson) -> None:
        if not lesson.examples:
            self._few_shot_model, self._few_shot_bytes = None, 0
            return
        while True:
            try:
                base_model = self._bundled_model or self._model_manager.get_live_model()
                self._few_shot_model = await self._trainer.fit_model(base_model, lesson)
                break
            except OverloadError:
                await asyncio.sleep(OVERLOAD_RETRY_SECONDS)
        weights = self._few_shot_model.model.weights  # all but the fusion stage's are shared
        head_bytes = sum(weights[name].nbytes for name in weights if name.startswith("fusion."))
        self._few_shot_bytes = FEW_SHOT_OVERHEAD_BYTES + 2 * head_bytes

    def _update_reservation(self, request_bytes: int = 0) -> None:
        """Raises `OverloadError`, which ends the stream, if the budget cannot hold its state."""
        canvas = self._canvas
        canvas_bytes = BYTES_PER_POINT * canvas.point_count + BYTES_PER_STROKE * canvas.stroke_count
        self._reservation.resize(canvas_bytes + self._few_shot_bytes + request_bytes)

    def _report_error(self, reason: str) -> None:
        """Keeps `reason` for the next response, unless an earlier error is pending."""
        self._pending_error = self._pending_error or reason[:MAX_ERROR_LENGTH]

    def _get_model(self) -> LiveModel:
        live_model, few_shot_model = self._model_manager.get_live_model(), self._few_shot_model
        if few_shot_model is None:
            return self._bundled_model or live_model
        ranker = few_shot_model.ranker
        return LiveModel(ranker.model_version, ranker, few_shot_model.runner.compute_scores)

    async def _build_response(self) -> pb.DrawResponse:
        response = pb.DrawResponse(sequence=self._received_sequence)
        model = self._get_model()
        try:
            query = decode_query(model.ranker, self._choices)
        except InputError as error:  # a promotion or a lesson has removed a chosen label
            if self._choices_error != str(error):
                self._choices_error = str(error)
                self._report_error(str(error))
            response.error, self._pending_error = self._pending_error, ""
            return response
        self._choices_error = ""
        # Both copies precede any await, during which a request could change the canvas.
        sketch, message = (
            self._choices.explain and self._canvas.to_sketch(),
            self._canvas.to_message(),
        )
        if sketch and (
            explanation := await self._explainer.explain_attention(
                model, self._few_shot_model, sketch, query
            )
        ):
            response.explanation.CopyFrom(encode_explanation(explanation))
            encode_answer(explanation.answer, response.answer)
        elif message.stroke_lengths:
            response.answer.MergeFromString(
                await self._batcher.classify_sketch(model, query, message)
            )
        response.error, self._pending_error = self._pending_error, ""
        return response


def _copy_choices(choices: pb.Choices) -> pb.Choices:
    """Copies `choices` without duplicate labels or unknown fields.

    A reference to the submessage would keep its whole request in memory.
    """
    fields = {field.name: value for field, value in choices.ListFields()}
    fields |= {name: set(fields[name]) for name in ("labels", "exclude") if name in fields}
    return pb.Choices(**fields)
