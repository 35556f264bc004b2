"""Balances batches over all the Triton servers that an address resolves to.

A gRPC channel would keep the servers that it first resolved. So each server gets its own client,
and the name is resolved periodically.
"""

import io
import random
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
from PIL.Image import Image

from strokewise.common.arrays import FloatArray
from strokewise.common.errors import ModelError, ServiceError
from strokewise.inference.ranking import Ranker
from strokewise.models.model_file import PictureModel, compute_model_version, read_card
from strokewise.services import logs, metrics
from strokewise.services.network import format_address, parse_host
from strokewise.services.registry.backends import LiveModel
from strokewise.services.triton.client import LOAD_TIMEOUT_SECONDS, ModelArtifact, TritonClient
from strokewise.sketches.batch import PackedBatch

PROBE_INTERVAL_SECONDS = 1.0
RETRY_INTERVAL_SECONDS = 0.2
LOAD_ERROR_TTL_SECONDS = 10.0  # before a model that failed to load is retried
RESOLVE_INTERVAL_SECONDS = 1.0
MAX_ATTEMPTS = 3  # replicas per batch, in case the batch itself makes them fail
CLOSE_TIMEOUT_SECONDS = 5.0


class Replica:
    """One Triton server. A thread uploads the required models, and probes them periodically.

    Args:
        client: The connection to the server, which the replica closes.
        list_artifacts: Returns the models that the server should hold.
    """

    def __init__(
        self, client: TritonClient, list_artifacts: Callable[[], list[ModelArtifact]]
    ) -> None:
        self.client = client
        self.default_version: str | None = None  # None while the server is unavailable
        self.last_error = f"the Triton server at {client.address} has not answered yet"
        self.ready_versions: set[str] = set()
        self.load_errors: dict[str, str] = {}
        self.loader_error: str | None = None  # why the last upload failed
        self.in_flight_count = 0  # maintained by the pool
        self.is_retired = False
        self._list_artifacts = list_artifacts
        self._uploading_versions: set[str] = set()
        self._uploaded_versions: set[str] = set()
        self._check_requested = threading.Event()
        self._thread = threading.Thread(target=self._run_health_checks, daemon=True)
        self._thread.start()

    def is_loading(self, version: str) -> bool:
        """Returns whether the server is available and `version` is neither ready nor failed."""
        cannot_upload = self.loader_error and version != self.default_version
        is_settled = version in self.ready_versions or version in self.load_errors or cannot_upload
        return bool(self.default_version and not is_settled)

    def request_check(self) -> None:
        """Starts the next health check immediately."""
        self._check_requested.set()

    def _mark_unavailable(self, error: ServiceError) -> None:
        """Clears all state, because the server may return as a new process with no models."""
        if self.default_version and not self.is_retired:
            logs.warning("lost a Triton server", replica=self.client.address, reason=str(error))
        self.default_version, self.last_error = None, str(error)
        self.ready_versions, self._uploaded_versions, self.loader_error = set(), set(), None

    def retire_when_idle(self) -> None:
        """Stops the health checks and closes the client, once no call is in flight."""
        self.is_retired = True
        self.request_check()

    def join(self, timeout_seconds: float) -> None:
        """Waits up to `timeout_seconds` for a retired replica to close."""
        self._thread.join(timeout_seconds)

    def _run_health_checks(self) -> None:
        # Disconnecting during a call would crash the server, so the client outlives the last call.
        while not self.is_retired or self.in_flight_count:
            self._check_requested.clear()
            try:
                self._check_server()
            except ServiceError as error:
                self._mark_unavailable(error)
            self._check_requested.wait(
                PROBE_INTERVAL_SECONDS if self.default_version else RETRY_INTERVAL_SECONDS
            )
        self.client.close()

    def _check_server(self) -> None:
        default_version = self.client.probe_model()
        if self.default_version is None:
            logs.info("a Triton server is available", replica=self.client.address)
        self.default_version = default_version
        artifacts = self._list_artifacts()
        versions = {model.version for model in artifacts}
        self.ready_versions &= versions
        self._uploaded_versions &= versions
        if versions <= self.ready_versions:
            self.loader_error = None  # the next upload tests the loader again
        for model in artifacts:
            version = model.version
            if version in self.ready_versions:
                if version != default_version:  # which has just been probed
                    self.client.probe_model(version)
            elif version in self._uploading_versions or version in self.load_errors:
                continue
            elif version == default_version or version in self._uploaded_versions:
                self._warm_up_model(version)
            else:
                self._uploading_versions.add(version)
                arguments = version, model.content
                threading.Thread(target=self._upload_model, args=arguments, daemon=True).start()

    def _warm_up_model(self, version: str) -> None:
        try:
            for sketch_count in (1, 2):  # a single sketch and a batch use different graphs
                self.client.probe_model(version, sketch_count)
            self.ready_versions.add(version)
        except ServiceError as error:
            self.client.probe_model()  # raises if the server, not this model, has failed
            self._uploaded_versions.discard(version)
            self._record_load_error(version, error)

    def _upload_model(self, version: str, content: bytes) -> None:
        try:
            self.client.upload_model(content)
            self._uploaded_versions.add(version)
            self.loader_error = None
        except ModelError as error:
            self._record_load_error(version, error)
        except ServiceError as error:
            if not self.loader_error:
                logs.warning("cannot upload a model to a Triton server", reason=str(error))
            self.loader_error = str(error)
            time.sleep(PROBE_INTERVAL_SECONDS)
        self._uploading_versions.discard(version)
        self.request_check()

    def _record_load_error(self, version: str, error: Exception) -> None:
        logs.warning("a Triton server did not load a model", version=version, reason=str(error))
        self.load_errors[version] = str(error)
        expiry_timer = threading.Timer(
            LOAD_ERROR_TTL_SECONDS, self.load_errors.pop, (version, None)
        )
        expiry_timer.daemon = True
        expiry_timer.start()


def make_resolver(address: str) -> Callable[[], set[str]]:
    """Returns a function that resolves `HOST:PORT` to the `IP:PORT` of each server."""

    def resolve_addresses() -> set[str]:
        port = int(address.rpartition(":")[2])
        entries = socket.getaddrinfo(parse_host(address), port, type=socket.SOCK_STREAM)
        return {format_address(str(entry[4][0]), port) for entry in entries}

    return resolve_addresses


class TritonPool:
    """A `Backend` that sends each batch to the least loaded replica, and fails over to others.

    Args:
        resolve: Returns the servers' current addresses.
        prefix: The ensemble's name on those servers.
        token: Their `--triton-token`.
    """

    max_replica_count = 16

    def __init__(self, resolve: Callable[[], set[str]], prefix: str, token: str | None) -> None:
        self.replicas: list[Replica] = []  # least recently used first
        self._resolve, self._prefix, self._token = resolve, prefix, token
        self._artifacts: WeakValueDictionary[str, ModelArtifact] = WeakValueDictionary()
        self._default_model: ModelArtifact | None = None
        self._resolve_error = "the Triton server's address is being looked up"
        self._lock = threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._watch_addresses, daemon=True).start()

    def get_replica_count(self) -> int:
        """Returns how many replicas have a model ready, and at least 1."""
        return max(1, sum(bool(replica.ready_versions) for replica in self.replicas))

    def read_default_model(self) -> bytes:
        """Returns the servers' default model file.

        While they differ, as in a rolling update, the result stays the same as long as any has it.
        """
        available = [replica for replica in self.replicas if replica.default_version]
        if self._default_model is None or available:
            if not available:
                raise self._make_unavailable_error()
            if self._default_model is None or all(
                replica.default_version != self._default_model.version for replica in available
            ):
                # A retry may pick another replica.
                content = random.choice(available).client.read_default_model()
                self._default_model = ModelArtifact(compute_model_version(content), content)
        return self._default_model.content

    def load_model(self, path: Path) -> LiveModel:
        """Waits for every available replica to load `path`, so that its first calls are balanced.

        Raises:
            ModelError: No replica has it ready, and one failed to load it.
            ServiceError: No replica is available.
        """
        card = read_card(path)
        version = card.version
        with self._lock:
            artifact = self._artifacts.setdefault(
                version, ModelArtifact(version, path.read_bytes())
            )
        for replica in self.replicas:
            replica.request_check()
        deadline = time.monotonic() + LOAD_TIMEOUT_SECONDS
        while time.monotonic() < deadline and not self._closed.is_set():
            if not any(replica.is_loading(version) for replica in self.replicas):
                break
            time.sleep(0.05)
        if any(version in replica.ready_versions for replica in self.replicas):
            return LiveModel(
                version, Ranker.from_card(card), partial(self._compute_scores, artifact)
            )
        for replica in self.replicas:
            if load_error := replica.load_errors.get(version):
                raise ModelError(load_error)
        raise self._make_unavailable_error()

    def create_remote_embedder(
        self, model: PictureModel
    ) -> Callable[[Sequence[Image]], FloatArray]:
        """Returns a function that embeds images with `model` on the replicas."""
        artifact = ModelArtifact(model.card.version, model.path.read_bytes())
        return lambda images: np.concatenate(
            [self._compute_embedding(artifact, image) for image in images]
        )

    def close(self) -> None:
        """Disconnects from each replica once its calls have finished."""
        with self._lock:
            self._closed.set()
            replicas, self.replicas = self.replicas, []
        for replica in replicas:
            replica.retire_when_idle()
        for replica in replicas:
            replica.join(CLOSE_TIMEOUT_SECONDS)

    def _compute_scores(self, model: ModelArtifact, batch: PackedBatch) -> FloatArray:
        def call_replica(client: TritonClient) -> FloatArray:
            scores = client.compute_scores(model.version, batch)
            metrics.TRITON_BATCHES.labels(client.address).inc()
            return scores

        return self._call_with_failover(
            lambda replica: model.version in replica.ready_versions, call_replica
        )

    def _compute_embedding(self, model: ModelArtifact, image: Image) -> FloatArray:
        file = io.BytesIO()
        image.save(file, "PNG", compress_level=1)
        call_replica = partial(
            TritonClient.compute_embedding, model=model, traced_png=file.getvalue()
        )
        return self._call_with_failover(lambda replica: bool(replica.default_version), call_replica)

    def _call_with_failover(
        self,
        is_eligible: Callable[[Replica], bool],
        call_replica: Callable[[TritonClient], FloatArray],
    ) -> FloatArray:
        tried: list[Replica] = []
        failure = None
        while len(tried) < MAX_ATTEMPTS and (selected := self._acquire_replica(is_eligible, tried)):
            tried.append(selected)
            try:
                return call_replica(selected.client)
            except ServiceError as error:
                failure = str(error)
                selected.request_check()  # its probe tells a server failure from a bad batch
            finally:
                with self._lock:
                    selected.in_flight_count -= 1
        raise ServiceError(failure) if failure else self._make_unavailable_error()

    def _acquire_replica(
        self, is_eligible: Callable[[Replica], bool], tried: list[Replica]
    ) -> Replica | None:
        with self._lock:
            candidates = (
                replica
                for replica in self.replicas
                if is_eligible(replica) and replica not in tried
            )
            selected = min(candidates, key=lambda replica: replica.in_flight_count, default=None)
            if selected:
                selected.in_flight_count += 1
                self.replicas = [
                    *(other for other in self.replicas if other is not selected),
                    selected,
                ]
            return selected

    def _make_unavailable_error(self) -> ServiceError:
        replicas = self.replicas
        if available := [replica for replica in replicas if replica.default_version]:
            return ServiceError(
                available[0].loader_error or "the Triton servers are loading the model"
            )
        return ServiceError(
            min((replica.last_error for replica in replicas), default=self._resolve_error)
        )

    def _watch_addresses(self) -> None:
        while not self._closed.is_set():
            try:
                self._update_replicas(self._resolve())
            except (OSError, UnicodeError) as error:  # the known servers may still be available
                self._resolve_error = f"cannot look up the Triton server: {error}"
            self._closed.wait(RESOLVE_INTERVAL_SECONDS)

    def _update_replicas(self, addresses: set[str]) -> None:
        with self._lock:
            if self._closed.is_set():
                return
            kept = [replica for replica in self.replicas if replica.client.address in addresses]
            for address in addresses - {replica.client.address for replica in kept}:
                kept.append(
                    Replica(TritonClient(address, self._prefix, self._token), self._list_artifacts)
                )
            # A replica that no longer resolves stays in use until the others have its models ready.
            covered_versions = {version for replica in kept for version in replica.ready_versions}
            for removed in set(self.replicas) - set(kept):
                if removed.ready_versions - covered_versions:
                    kept.append(removed)
                    continue
                removed.retire_when_idle()
                with suppress(KeyError):
                    metrics.TRITON_BATCHES.remove(removed.client.address)
            self.replicas = kept

    def _list_artifacts(self) -> list[ModelArtifact]:
        with self._lock:
            return list(self._artifacts.values())
