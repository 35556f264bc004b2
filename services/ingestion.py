"""The Ingestion service, and the read-ahead buffer of its `Ingest` streams."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import closing
from dataclasses import asdict

from strokewise.common.errors import InputError, LimitError
from strokewise.services import logs, metrics
from strokewise.services.codec import decode_drawing, decode_selection, encode_stored_drawing
from strokewise.services.errors import OverloadError
from strokewise.services.executor import BoundedExecutor
from strokewise.services.review.codec import decode_decision, encode_review
from strokewise.services.review.decisions import apply_decisions
from strokewise.services.review.launcher import ReviewLauncher
from strokewise.services.review.records import MAX_DECISIONS
from strokewise.services.review.reviewer import ReviewOptions, check_review
from strokewise.services.shared_state import SharedCounter
from strokewise.services.store import datasets
from strokewise.services.store.database import Database
from strokewise.services.store.encoding import encode_row
from strokewise.services.tokens import Scope
from strokewise.services.validation import (
    check_dataset_name,
    make_next_page_token,
    parse_page_token,
    resolve_page_size,
)
from strokewise.sketches.limits import MAX_DRAWINGS_PER_MESSAGE, MEGABYTE
from strokewise.v1 import ingestion_pb2 as pb

# Both limits are totals over all streams. Above the first, a stream reads only one message ahead.
MAX_READ_AHEAD_BYTES = 48 * MEGABYTE
MAX_BUFFERED_BYTES = 160 * MEGABYTE
OVERHEAD_BYTES = 256  # per message and per drawing, since an empty one also takes memory


class IngestBuffer:
    """Reads an `Ingest` stream ahead, so that the requests that arrive during a commit share one.

    Attributes:
        dataset: The data set that the stream's first request named.
    """

    def __init__(
        self, requests: AsyncIterator[pb.IngestRequest], used_bytes: SharedCounter
    ) -> None:
        self.dataset = ""
        self._used_bytes = used_bytes  # by all streams
        self._pending: list[pb.IngestRequest] = []
        self._pending_bytes = self._in_flight_bytes = 0
        self._request_arrived, self._drained = asyncio.Event(), asyncio.Event()
        self._reader = asyncio.create_task(self._read_requests(requests))
        self._reader.add_done_callback(lambda _: self._request_arrived.set())

    async def take_requests(self) -> list[pb.IngestRequest]:
        """Waits for requests and returns all that are buffered, or [] at the end of the stream.

        Releases the previous result's bytes. An error of the stream is raised only after the
        requests that preceded it have been returned.
        """
        self._used_bytes.add(-self._in_flight_bytes)
        self._in_flight_bytes = 0
        while not self._pending and not self._reader.done():
            self._request_arrived.clear()
            await self._request_arrived.wait()
        if not self._pending:
            self._reader.result()
        requests, self._pending = self._pending, []
        self._in_flight_bytes, self._pending_bytes = self._pending_bytes, 0
        self._drained.set()
        return requests

    def close(self) -> None:
        """Stops reading, and releases this buffer's bytes."""
        if not self._reader.cancel() and not self._reader.cancelled():
            self._reader.exception()  # retrieved, so that asyncio does not log it
        self._used_bytes.add(-self._in_flight_bytes - self._pending_bytes)

    async def _read_requests(self, requests: AsyncIterator[pb.IngestRequest]) -> None:
        async for request in requests:
            self._check_request(request)
            size = request.ByteSize() + OVERHEAD_BYTES * (len(request.drawings) + 1)
            if not self._used_bytes.try_add(size, MAX_BUFFERED_BYTES):
                raise OverloadError(
                    f"the ingestion buffer is full: {size:,} requested + "
                    f"{self._used_bytes.get_total():,} buffered exceeds {MAX_BUFFERED_BYTES:,} "
                    "bytes; try again shortly"
                )
            self._pending_bytes += size
            self._pending.append(request)
            del request  # an idle stream would otherwise retain it, uncounted
            self._request_arrived.set()
            if (
                self._used_bytes.get_total() >= MAX_READ_AHEAD_BYTES
                or self._pending_bytes >= MAX_READ_AHEAD_BYTES // 2
            ):
                self._drained.clear()
                await self._drained.wait()

    def _check_request(self, request: pb.IngestRequest) -> None:
        if not self.dataset:
            check_dataset_name(request.dataset)
            self.dataset = request.dataset
        if request.dataset not in ("", self.dataset):
            raise InputError(
                f"dataset cannot change from {self.dataset!r} within a stream: open a new stream"
            )
        if len(request.drawings) > MAX_DRAWINGS_PER_MESSAGE:
            raise LimitError(
                f"the message has {len(request.drawings):,} drawings, over the limit of "
                f"{MAX_DRAWINGS_PER_MESSAGE:,}: split it"
            )


class IngestionServicer:
    """Implements `IngestionService`, whose calls ingestion.proto documents.

    Args:
        database: The store.
        executor: Runs the blocking database calls.
    """

    descriptor = pb.DESCRIPTOR.services_by_name["IngestionService"]

    def __init__(self, database: Database, executor: BoundedExecutor) -> None:
        self._database = database
        self._executor = executor
        self._buffered_bytes = SharedCounter("ingest_bytes")
        self._review_launcher = ReviewLauncher(database)

    def get_required_scope(self, method: str) -> Scope:
        """Returns the token scope that the RPC `method` requires."""
        # The ingest token ships inside apps, so it may neither read drawings nor remove them.
        return "ingest" if method == "Ingest" else "admin"

    async def Ingest(
        self, requests: AsyncIterator[pb.IngestRequest]
    ) -> AsyncIterator[pb.IngestResponse]:
        acknowledged = 0
        with closing(IngestBuffer(requests, self._buffered_bytes)) as buffer:
            while pending := await buffer.take_requests():
                response = await self._executor.run(
                    self._store_drawings, buffer.dataset, pending, acknowledged
                )
                acknowledged = response.acknowledged
                del pending  # an idle stream would otherwise retain it, uncounted
                yield response

    def _store_drawings(
        self, dataset: str, requests: Sequence[pb.IngestRequest], position: int
    ) -> pb.IngestResponse:
        rows, rejections = [], []
        for request in requests:
            for drawing in request.drawings:
                try:
                    rows.append(encode_row(decode_drawing(drawing)))
                except InputError as error:
                    rejections.append(pb.Rejection(position=position, reason=error.reason))
                position += 1
        added_count = datasets.add_drawings(self._database, dataset, rows)
        duplicate_count = len(rows) - added_count
        outcomes = {"added": added_count, "duplicate": duplicate_count, "rejected": len(rejections)}
        for outcome, count in outcomes.items():
            metrics.INGESTED_DRAWINGS.labels(outcome).inc(count)
        return pb.IngestResponse(
            acknowledged=position,
            added=added_count,
            duplicates=duplicate_count,
            rejections=rejections,
        )

    async def ListDatasets(self, request: pb.ListDatasetsRequest) -> pb.ListDatasetsResponse:
        size = resolve_page_size(request.page_size)
        names = await self._executor.run(
            datasets.list_dataset_names, self._database, request.page_token, size
        )
        return pb.ListDatasetsResponse(
            datasets=names, next_page_token=make_next_page_token(names, size)
        )

    async def CountDrawings(self, request: pb.CountDrawingsRequest) -> pb.CountDrawingsResponse:
        counts = await self._executor.run(datasets.count_by_label, self._database, request.dataset)
        return pb.CountDrawingsResponse(counts=counts)

    async def ListDrawings(self, request: pb.ListDrawingsRequest) -> pb.ListDrawingsResponse:
        after, size = parse_page_token(request.page_token, 0), resolve_page_size(request.page_size)
        page = await self._executor.run(self._read_page, request, after, size)
        has_more = page and await self._executor.run(self._read_page, request, page[-1].number, 1)
        token = str(page[-1].number) if has_more else ""
        return pb.ListDrawingsResponse(drawings=page, next_page_token=token)

    async def ExportDrawings(
        self, request: pb.ExportDrawingsRequest
    ) -> AsyncIterator[pb.ExportDrawingsResponse]:
        after = request.after_number
        while page := await self._executor.run(
            self._read_page, request, after, datasets.MAX_PAGE_ROWS
        ):
            yield pb.ExportDrawingsResponse(drawings=page)
            after = page[-1].number

    def _read_page(
        self, request: pb.ListDrawingsRequest | pb.ExportDrawingsRequest, after: int, size: int
    ) -> list[pb.StoredDrawing]:
        selection = decode_selection(request.selection)
        page = datasets.list_drawings(self._database, request.dataset, selection, after, size)
        return [encode_stored_drawing(drawing) for drawing in page]

    async def RelabelDrawings(
        self, request: pb.RelabelDrawingsRequest
    ) -> pb.RelabelDrawingsResponse:
        selection = decode_selection(request.selection)
        relabelled_count, merged_count = await self._executor.run(
            datasets.relabel_drawings, self._database, request.dataset, selection, request.label
        )
        logs.info(
            "relabelled drawings",
            dataset=request.dataset,
            count=relabelled_count,
            merged=merged_count,
        )
        return pb.RelabelDrawingsResponse(relabelled=relabelled_count, merged=merged_count)

    async def DeleteDrawings(self, request: pb.DeleteDrawingsRequest) -> pb.DeleteDrawingsResponse:
        selection = decode_selection(request.selection)
        deleted_count = await self._executor.run(
            datasets.delete_drawings, self._database, request.dataset, selection
        )
        logs.info("deleted drawings", dataset=request.dataset, count=deleted_count)
        return pb.DeleteDrawingsResponse(deleted=deleted_count)

    async def DeleteDataset(self, request: pb.DeleteDatasetRequest) -> pb.DeleteDatasetResponse:
        deleted_count = await self._executor.run(
            datasets.delete_dataset, self._database, request.dataset
        )
        logs.info("deleted a data set", dataset=request.dataset, count=deleted_count)
        return pb.DeleteDatasetResponse(deleted=deleted_count)

    async def ReviewDataset(self, request: pb.ReviewDatasetRequest) -> pb.ReviewDatasetResponse:
        options = ReviewOptions(
            request.dataset, request.limit, request.model or "shipped", request.include_kept
        )
        await self._executor.run(check_review, self._database, options)  # before any queueing
        review = await self._review_launcher.run_review(options)
        return await self._executor.run(encode_review, review)

    async def ApplyDecisions(self, request: pb.ApplyDecisionsRequest) -> pb.ApplyDecisionsResponse:
        counts = await self._executor.run(
            lambda: apply_decisions(
                self._database,
                request.dataset,
                [decode_decision(decision) for decision in request.decisions[: MAX_DECISIONS + 1]],
                request.allow_new_labels,
            )
        )
        logs.info("applied review decisions", dataset=request.dataset, **asdict(counts))
        return pb.ApplyDecisionsResponse(**asdict(counts))
