"""The client's methods for training jobs and models."""

import secrets
from collections.abc import Callable, Iterator
from functools import cached_property
from os import PathLike
from pathlib import Path

from strokewise.models.model_file import locate_model, write_model_content
from strokewise.services.client.connection import Connection
from strokewise.services.codec import decode_class_loss, decode_comparison, decode_job, decode_model
from strokewise.services.records import Job, StoredModel
from strokewise.training.class_losses import ClassLoss, print_losses
from strokewise.training.model_comparison import ModelComparison
from strokewise.v1 import training_pb2 as pb
from strokewise.v1.training_pb2_grpc import TrainingServiceStub


class TrainingCalls(Connection):
    """The `TrainingService` methods of `Client`.

    Calls with the same `request_id` execute once. It defaults to a random id, which covers the
    client's internal retries.
    """

    @cached_property
    def _training(self) -> TrainingServiceStub:
        return TrainingServiceStub(self._channel)

    def start_job(
        self,
        dataset: str,
        init: str | None = None,
        minutes: float | None = None,
        config: str | None = None,
        request_id: str | None = None,
        add: bool = False,
    ) -> Job:
        """Queues training on a snapshot of `dataset`, and returns the job.

        Args:
            dataset: The name of the data set.
            init: The version of a model to start from. By default, the job trains from scratch.
            minutes: The time limit. By default, the job runs its whole schedule.
            config: Training settings, as the text of a TOML file.
            request_id: The idempotency key.
            add: Keeps the classes of `init`, which then defaults to the live model, and fits only
                the class heads. It excludes `minutes` and `config`.
        """
        request = pb.StartJobRequest(
            dataset=dataset,
            init=init or "",
            minutes=minutes,
            config=config or "",
            add=add,
            request_id=_resolve_request_id(request_id),
        )
        return decode_job(self._call_store(self._training.StartJob, request, is_slow=True).job)

    def watch_job(self, number: int) -> Iterator[Job]:
        """Yields the job's current state and then each change, until it has finished."""
        responses = self._iterate_stream(self._training.WatchJob, pb.WatchJobRequest(number=number))
        return (decode_job(response.job) for response in responses)

    def cancel_job(self, number: int) -> Job:
        """Cancels the job unless it has finished, and returns it."""
        request = pb.CancelJobRequest(number=number)
        return decode_job(self._call_store(self._training.CancelJob, request, is_slow=True).job)

    def jobs(self) -> Iterator[Job]:
        """Yields all jobs, newest first."""
        pages = self._iterate_pages(self._training.ListJobs, pb.ListJobsRequest())
        return (decode_job(job) for page in pages for job in page.jobs)

    def models(self) -> Iterator[StoredModel]:
        """Yields all stored models, newest first."""
        pages = self._iterate_pages(self._training.ListModels, pb.ListModelsRequest())
        return (decode_model(model) for page in pages for model in page.models)

    def live_version(self) -> str:
        """Returns the version of the live model."""
        return self._call_store(
            self._training.ListModels, pb.ListModelsRequest(page_size=1)
        ).live_version

    def import_model(self, path: str | PathLike[str], dataset: str | None = None) -> StoredModel:
        """Stores a model file or an `hf://` model on the server, and returns its metadata.

        With `dataset`, the metadata has the model's accuracy on that data set's held-out drawings.
        """
        request = pb.ImportModelRequest(
            content=locate_model(path).read_bytes(), dataset=dataset or ""
        )
        response = self._call_store(self._training.ImportModel, request, is_slow=bool(dataset))
        return decode_model(response.model)

    def export_model(self, version: str, path: str | PathLike[str]) -> None:
        """Writes the model `version` to `path`. An existing file must be a model file."""
        response = self._call_store(
            self._training.ExportModel, pb.ExportModelRequest(version=version)
        )
        write_model_content(Path(path), response.content)

    def compare_models(
        self, first: str, second: str, dataset: str, all_drawings: bool = False
    ) -> ModelComparison:
        """Runs two models on the held-out drawings of `dataset`, and returns their results.

        Args:
            first: The model that changes are measured from: a stored version, `live`, or the name
                of a bundled model.
            second: The other model.
            dataset: The name of the data set.
            all_drawings: Also uses the drawings that jobs train and calibrate on.
        """
        request = pb.CompareModelsRequest(
            first=first, second=second, dataset=dataset, all_drawings=all_drawings
        )
        return decode_comparison(
            self._call_store(self._training.CompareModels, request, is_slow=True)
        )

    def promote(
        self,
        version: str,
        force: bool = False,
        dataset: str | None = None,
        request_id: str | None = None,
        on_losses: Callable[[list[ClassLoss]], None] = print_losses,
    ) -> str:
        """Makes a model live, and returns its version.

        Args:
            version: A stored version, `live`, or the name of a bundled model.
            force: Skips the label and accuracy checks.
            dataset: The data set to compare it with the live model on. By default, the one that it
                was trained on, or else the live model's.
            request_id: The idempotency key.
            on_losses: Receives the classes that lose drawings. By default they go to stderr.
        """
        request = pb.PromoteModelRequest(
            version=version,
            force=force,
            dataset=dataset or "",
            request_id=_resolve_request_id(request_id),
        )
        response = self._call_store(self._training.PromoteModel, request, is_slow=True)
        on_losses(list(map(decode_class_loss, response.losses)))
        return response.version

    def roll_back(self, request_id: str | None = None) -> str:
        """Undoes the last promotion, and returns the version that is then live."""
        request = pb.RollBackModelRequest(request_id=_resolve_request_id(request_id))
        return self._call_store(self._training.RollBackModel, request, is_slow=True).version


def _resolve_request_id(request_id: str | None) -> str:
    return request_id or secrets.token_hex(16)
