"""The client's methods for ingesting drawings and managing data sets."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import Any, Unpack

import grpc

from strokewise.common.errors import InputError
from strokewise.services.client.connection import Connection
from strokewise.services.codec import decode_stored_drawing, encode_drawing, encode_selection
from strokewise.services.records import Receipt, Selection, StoredDrawing
from strokewise.services.review.codec import decode_counts, decode_review, encode_decision
from strokewise.services.review.records import MAX_FINDINGS, Decision, DecisionCounts, Review
from strokewise.services.validation import check_dataset_name
from strokewise.sketches.batch import group_drawings
from strokewise.sketches.sketch import Sketch
from strokewise.v1 import ingestion_pb2 as pb
from strokewise.v1.ingestion_pb2_grpc import IngestionServiceStub

# Each request is one commit, and this many drawings amortize its fsync.
MAX_DRAWINGS_PER_REQUEST = 4_096
MAX_POINTS_PER_REQUEST = 300_000  # fits a message even with texts of the maximum length


class IngestionCalls(Connection):
    """The `IngestionService` methods of `Client`.

    A `selection` is any of `numbers`, `id`, `writer` and `label`, and a drawing must match all that
    are given. Methods that change drawings require at least one.
    """

    @cached_property
    def _ingestion(self) -> IngestionServiceStub:
        return IngestionServiceStub(self._channel)

    def ingest(
        self,
        dataset: str,
        sketches: Iterable[Sketch],
        on_error: Callable[[InputError], object] | None = None,
        on_progress: Callable[[Receipt], object] | None = None,
    ) -> Receipt:
        """Adds labelled sketches to a data set, and returns the counts. Duplicates are skipped.

        Args:
            dataset: The name of the data set, which is created if necessary.
            sketches: The drawings, which are read lazily.
            on_error: Receives each rejected drawing's error. Without it, the first error is raised
                after the other drawings are stored.
            on_progress: Receives the counts so far, whenever more drawings are durable.
        """
        check_dataset_name(dataset)
        receipt, first_error = Receipt(), None
        for group, response in self._send_in_groups(dataset, sketches):
            for rejection in response.rejections:
                sketch = group[rejection.position]
                index = receipt.added + receipt.duplicates + receipt.rejected + rejection.position
                source = sketch.source or f"drawing {index + 1}"
                error = InputError(rejection.reason, source=source, id=sketch.id)
                if on_error:
                    on_error(error)
                else:
                    first_error = first_error or error
            receipt = Receipt(
                receipt.added + response.added,
                receipt.duplicates + response.duplicates,
                receipt.rejected + len(response.rejections),
            )
            if on_progress:
                on_progress(receipt)
        if first_error:
            raise first_error
        return receipt

    def datasets(self) -> list[str]:
        """Returns the names of all data sets, in order."""
        pages = self._iterate_pages(self._ingestion.ListDatasets, pb.ListDatasetsRequest())
        return [name for page in pages for name in page.datasets]

    def count(self, dataset: str) -> dict[str, int]:
        """Returns the drawing count of each label in `dataset`."""
        request = pb.CountDrawingsRequest(dataset=dataset)
        response = self._call_store(self._ingestion.CountDrawings, request, is_slow=True)
        return dict(sorted(response.counts.items()))

    def drawings(
        self, dataset: str, after: int = 0, **selection: Unpack[Selection]
    ) -> Iterator[StoredDrawing]:
        """Lazily yields the selected drawings with numbers above `after`, oldest first."""
        request = pb.ExportDrawingsRequest(
            dataset=dataset, selection=encode_selection(selection), after_number=after
        )
        for response in self._iterate_stream(self._ingestion.ExportDrawings, request):
            request.after_number = response.drawings[-1].number
            yield from map(decode_stored_drawing, response.drawings)

    def relabel(self, dataset: str, to: str, **selection: Unpack[Selection]) -> tuple[int, int]:
        """Gives the selected drawings the label `to`.

        Returns:
            The relabelled count, and the count of others that were deleted as duplicates.
        """
        request = pb.RelabelDrawingsRequest(
            dataset=dataset, selection=encode_selection(selection), label=to
        )
        response = self._call_store(self._ingestion.RelabelDrawings, request, is_slow=True)
        return response.relabelled, response.merged

    def delete_drawings(self, dataset: str, **selection: Unpack[Selection]) -> int:
        """Deletes the selected drawings, and returns their count."""
        request = pb.DeleteDrawingsRequest(dataset=dataset, selection=encode_selection(selection))
        return self._call_store(self._ingestion.DeleteDrawings, request, is_slow=True).deleted

    def delete_dataset(self, dataset: str) -> int:
        """Deletes `dataset`, and returns how many drawings it held. Its models remain."""
        request = pb.DeleteDatasetRequest(dataset=dataset)
        return self._call_store(self._ingestion.DeleteDataset, request, is_slow=True).deleted

    def review_dataset(
        self, dataset: str, limit: int = 0, model: str = "shipped", include_kept: bool = False
    ) -> Review:
        """Ranks the likely wrong labels and near-duplicates of `dataset`, and changes nothing.

        Args:
            dataset: The name of the data set.
            limit: How many likely wrong labels to list, or 0 for 5% of the drawings.
            model: The bundled model that embeds the drawings.
            include_kept: Also list the drawings that earlier decisions kept.
        """
        if not 0 <= limit <= MAX_FINDINGS:
            raise InputError(f"limit must be from 0 to {MAX_FINDINGS:,}, not {limit:,}")
        request = pb.ReviewDatasetRequest(
            dataset=dataset, limit=limit, model=model, include_kept=include_kept
        )
        return decode_review(self._call_store(self._ingestion.ReviewDataset, request, is_slow=True))

    def apply_decisions(
        self, dataset: str, decisions: Iterable[Decision], allow_new_labels: bool = False
    ) -> DecisionCounts:
        """Keeps, relabels and deletes reviewed drawings: all of them or, after an error, none.

        A label that `dataset` lacks is an error unless `allow_new_labels`.
        """
        request = pb.ApplyDecisionsRequest(
            dataset=dataset,
            decisions=map(encode_decision, decisions),
            allow_new_labels=allow_new_labels,
        )
        response = self._call_store(self._ingestion.ApplyDecisions, request, is_slow=True)
        return decode_counts(response)

    def _send_in_groups(
        self, dataset: str, sketches: Iterable[Sketch]
    ) -> Iterator[tuple[list[Sketch], pb.IngestResponse]]:
        """Yields each group of sketches with its acknowledgement.

        Each request is a separate call, so that it has a deadline and can be retried: on the wire,
        a stream of one request and one response is a unary call. The next request is read and
        encoded while the server stores the previous one.
        """
        method = self._channel.unary_unary(
            f"/{pb.DESCRIPTOR.services_by_name['IngestionService'].full_name}/Ingest",
            pb.IngestRequest.SerializeToString,
            pb.IngestResponse.FromString,
        )
        in_flight: list[tuple[list[Sketch], pb.IngestRequest]] = []
        call: Any = None

        def receive_response(request: pb.IngestRequest, timeout: float) -> pb.IngestResponse:
            nonlocal call
            call = call or method.future(request, timeout, self._metadata)
            try:
                response: pb.IngestResponse = call.result()
            except grpc.RpcError:
                call = None
                raise
            return response

        def wait_for_acknowledgement() -> Iterator[tuple[list[Sketch], pb.IngestResponse]]:
            while in_flight:
                group, request = in_flight.pop()
                yield group, self._call_with_retry(partial(receive_response, request))

        try:
            for group in group_drawings(sketches, MAX_DRAWINGS_PER_REQUEST, MAX_POINTS_PER_REQUEST):
                request = pb.IngestRequest(dataset=dataset)
                for sketch in group:
                    encode_drawing(sketch, request.drawings.add())
                yield from wait_for_acknowledgement()
                call = method.future(request, self._timeout, self._metadata)
                in_flight.append((group, request))
            yield from wait_for_acknowledgement()
        except Exception:  # the drawings before a reader's error are still stored
            yield from wait_for_acknowledgement()
            raise
        finally:
            if call:
                call.cancel()
