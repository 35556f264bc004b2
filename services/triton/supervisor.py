"""Runs a private Triton server for one gateway, and restarts it when it stops responding.

A server does not restart a stage's dead process, and still reports itself healthy.

It listens on a Unix socket in a directory that only this user can access. A token would not protect
it, since the server takes that on its command line, which every user can read.
"""

import re
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from pathlib import Path

from PIL.Image import Image

from strokewise.common.arrays import FloatArray
from strokewise.common.errors import ServiceError
from strokewise.inference.export.cache import prepare_engine
from strokewise.models.model_file import SHIPPED_MODEL_PATH, PictureModel, read_model
from strokewise.services import logs
from strokewise.services.registry.backends import LiveModel
from strokewise.services.triton import launcher
from strokewise.services.triton.devices import precheck_device
from strokewise.services.triton.installation import find_wheel
from strokewise.services.triton.pool import TritonPool
from strokewise.services.triton.protocol import ENSEMBLE_NAME

START_TIMEOUT_SECONDS = 300  # a start takes about 5 s, or longer while GPU kernels compile
RESTART_DELAY_SECONDS = 10  # after a failed restart, so that a crash loop does not use every core
MAX_TEMPORARY_PATH_BYTES = 60  # a socket's whole path must fit in 107


class TritonSupervisor:
    """The `Backend` of `--triton local`.

    Args:
        get_model_path: Returns the server's default model file. It is called at every start.
        threads: The server's CPU thread count, or None for one per core.
        device: The stages' `--device`.
        on_fatal_error: Called from the supervising thread if the server cannot start.

    Raises:
        ServiceError: NVIDIA's wheel is not usable.
        DeviceError: `device` is not usable.
    """

    max_replica_count = 1

    def __init__(
        self,
        get_model_path: Callable[[], Path],
        threads: int | None,
        device: str,
        on_fatal_error: Callable[[Exception], None],
    ) -> None:
        find_wheel()
        precheck_device(device)
        self._device = device
        self.read_default_model = cache(SHIPPED_MODEL_PATH.read_bytes)
        self._socket_directory = _create_socket_directory()
        self._addresses: set[str] = set()
        self._pool = TritonPool(lambda: self._addresses, ENSEMBLE_NAME, None)
        self._has_started, self._closed = threading.Event(), threading.Event()
        self._picture_call_failed = threading.Event()
        self._thread = threading.Thread(
            target=self._supervise_server,
            args=(get_model_path, threads, on_fatal_error),
            daemon=True,
        )
        self._thread.start()

    def get_replica_count(self) -> int:
        return 1

    def load_model(self, path: Path) -> LiveModel:
        """Waits for the server's first start, and then loads the model file at `path`."""
        self._has_started.wait()
        return self._pool.load_model(path)

    def create_remote_embedder(
        self, model: PictureModel
    ) -> Callable[[Sequence[Image]], FloatArray]:
        """Returns a function that embeds images with `model`. A failure triggers a health check."""
        embed_remotely = self._pool.create_remote_embedder(model)

        def embed_images(images: Sequence[Image]) -> FloatArray:
            try:
                return embed_remotely(images)
            except ServiceError:
                self._picture_call_failed.set()
                raise

        return embed_images

    def close(self) -> None:
        """Stops the server, and removes its socket directory."""
        self._pool.close()
        self._closed.set()
        self._has_started.set()  # unblocks `load_model`
        self._thread.join(10)
        self._socket_directory.cleanup()

    def _supervise_server(
        self,
        get_model_path: Callable[[], Path],
        threads: int | None,
        on_fatal_error: Callable[[Exception], None],
    ) -> None:
        try:
            # This reports a bad model in one line, not four tracebacks.
            (read_model if self._device.startswith("cuda") else prepare_engine)(get_model_path())
            directory = Path(self._socket_directory.name)
            for attempt in count():
                port = attempt % 65_535 + 1  # a new address makes the pool reconnect
                if self._closed.is_set():
                    return
                with launcher.run_launcher(
                    port,
                    get_model_path(),
                    threads=threads,
                    device=self._device,
                    socket_directory=directory,
                ) as process:
                    self._addresses = {launcher.get_socket_address(directory, port)}
                    has_responded = self._monitor_server(process.poll)
                if self._closed.is_set():
                    return
                if not self._has_started.is_set():
                    raise ServiceError("the Triton server did not start: its log is above")
                logs.warning("restarting the Triton server")
                self._closed.wait(0 if has_responded else RESTART_DELAY_SECONDS)
        except Exception as error:
            on_fatal_error(error)

    def _monitor_server(self, poll_exit_status: Callable[[], int | None]) -> bool:
        """Blocks until the server fails or `close` is called. Returns whether it ever responded."""
        deadline, has_responded = time.monotonic() + START_TIMEOUT_SECONDS, False
        while poll_exit_status() is None and not self._closed.wait(0.1):
            current = (
                replica
                for replica in self._pool.replicas
                if replica.client.address in self._addresses
            )
            if any(replica.default_version and not replica.loader_error for replica in current):
                has_responded = True
                self._has_started.set()
                if self._has_dead_auxiliary_model():
                    break
            elif has_responded or time.monotonic() > deadline:
                break
        return has_responded

    def _has_dead_auxiliary_model(self) -> bool:
        try:
            if self._picture_call_failed.is_set():
                self._picture_call_failed.clear()
                for replica in self._pool.replicas:
                    replica.client.check_auxiliary_models()
        except ServiceError:
            return True
        return False


def _create_socket_directory() -> "tempfile.TemporaryDirectory[str]":
    """Creates it with mode 0700, in /tmp if TMPDIR cannot be part of a gRPC socket address."""
    parent = tempfile.gettempdir()
    is_usable = len(parent) <= MAX_TEMPORARY_PATH_BYTES and re.fullmatch(r"[\w./-]+", parent, re.A)
    return tempfile.TemporaryDirectory(
        prefix="strokewise-socket-", dir=parent if is_usable else "/tmp"
    )
