"""Fixtures that run real gateways and PostgreSQL servers, and helpers that query them."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import grpc
import msgspec
import numpy as np
import psutil
import psycopg
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from strokewise import Client, Recognizer, read_sketches
from strokewise.models.model_file import read_model, write_model
from strokewise.services.network import CHANNEL_OPTIONS, find_free_port
from strokewise.v1.ingestion_pb2_grpc import IngestionServiceStub
from strokewise.v1.recognition_pb2_grpc import RecognitionServiceStub
from strokewise.v1.training_pb2_grpc import TrainingServiceStub

STROKEWISE_COMMAND = [sys.executable, "-m", "strokewise.cli"]
RECOGNITION_SERVICE, INGESTION_SERVICE, TRAINING_SERVICE = (
    f"strokewise.v1.{name}Service" for name in ("Recognition", "Ingestion", "Training")
)
# PostgreSQL refuses to run as root. Popen's `user` would fork, which gRPC's threads do not survive.
UNPRIVILEGED_PREFIX = ["setpriv", "--reuid=nobody", "--regid=65534", "--clear-groups"] * (
    os.geteuid() == 0
)
DATABASE_KINDS = ["sqlite", pytest.param("postgresql", marks=pytest.mark.postgresql)]


def wait_until(condition, timeout_seconds=120, interval_seconds=0.05):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was false for {timeout_seconds} s"
        time.sleep(interval_seconds)
    return result


def get_health_status(channel, service="", timeout_seconds=60):
    """Return the gRPC health status of `service` by name, such as `SERVING`."""
    request = health_pb2.HealthCheckRequest(service=service)
    response = health_pb2_grpc.HealthStub(channel).Check(
        request, timeout_seconds, wait_for_ready=True
    )
    return health_pb2.HealthCheckResponse.ServingStatus.Name(response.status)


def fetch_metrics(address):
    """Return each Prometheus sample's value, keyed by `(name, *label_values)`."""
    with build_opener(ProxyHandler({})).open(f"http://{address}/metrics") as page:
        families = text_string_to_metric_families(page.read().decode())
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def stop_process(process):
    """Send SIGTERM, and kill `process` if it has not exited in a minute."""
    process.send_signal(signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        process.wait(60)
    process.kill()


class Gateway:
    """A running `strokewise serve` process, with a `Client` and raw gRPC stubs."""

    def __init__(self, process, log_path, address):
        self.process = process
        self.log_path = log_path
        self.address = address
        self.client = Client(address)
        self.channel = grpc.insecure_channel(address, CHANNEL_OPTIONS)  # no retries
        self.stub = RecognitionServiceStub(self.channel)
        self.ingestion = IngestionServiceStub(self.channel)
        self.training = TrainingServiceStub(self.channel)

    def get_health_status(self, service=""):
        return get_health_status(self.channel, service)

    def list_processes(self):
        """Return the gateway's process, followed by its descendants."""
        process = psutil.Process(self.process.pid)
        return [process, *process.children(recursive=True)]

    def list_listening_hosts(self):
        """Return the host of every listening socket of the gateway and its descendants."""
        return [
            connection.laddr.ip.removeprefix("::ffff:")
            for process in self.list_processes()
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]


@pytest.fixture(scope="session")
def serve_command(tmp_path_factory):
    return [*STROKEWISE_COMMAND, "serve", f"--data-dir={tmp_path_factory.mktemp('data')}"]


@pytest.fixture(scope="session")
def start_gateway(tmp_path_factory):
    """A context manager that runs `strokewise serve` with `options` and yields a `Gateway`.

    With an explicit `port` it does not wait for readiness. `wrapper` is a prefix of the command.
    """

    @contextmanager
    def run_gateway(*options, port=0, environment=None, wrapper=()):
        directory = tmp_path_factory.mktemp("gateway")
        log_path = directory / "stderr"
        defaults = {"--port": port, "--web-port": 0, "--data-dir": directory / "data"}
        given_flags = {str(option).partition("=")[0] for option in options}
        command = [*wrapper, *STROKEWISE_COMMAND, "serve"]
        command += [
            f"{flag}={value}" for flag, value in defaults.items() if flag not in given_flags
        ]
        with (
            log_path.open("w") as stderr,
            subprocess.Popen(
                [*command, *map(str, options)],
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                env=os.environ | (environment or {}),
            ) as process,
        ):
            try:
                line = f"127.0.0.1:{port}" if port else process.stdout.readline()
                assert line, log_path.read_text()
                gateway = Gateway(process, log_path, line.split()[-1])
                gateway.page_url = None if port else process.stdout.readline().split()[-1]
                with gateway.client, gateway.channel:
                    yield gateway
            finally:
                stop_process(process)
                print(log_path.read_text())  # pytest shows it beside a failure

    return run_gateway


def find_postgresql_bin_directory():
    installed = [shutil.which("initdb"), *sorted(Path("/usr/lib").glob("postgresql/*/bin/initdb"))]
    return Path(next(filter(None, installed))).resolve().parent


class PostgreSQL:
    """A private server on loopback, with password authentication as in a deployment."""

    def __init__(self, directory, fsync):
        self.fsync = fsync
        self.directory, self.port, self.password = (
            directory,
            find_free_port(),
            secrets.token_hex(12),
        )
        (directory / "password").write_text(self.password)
        if UNPRIVILEGED_PREFIX:
            shutil.chown(directory, "nobody")
        self.run_program(
            "initdb",
            "-Ustrokewise",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--no-sync",
            "-EUTF8",
        )

    def run_program(self, program, *arguments, wrapper=()):
        command = [
            *UNPRIVILEGED_PREFIX,
            *wrapper,
            find_postgresql_bin_directory() / program,
            "-D",
            "data",
            *arguments,
        ]
        subprocess.run(command, cwd=self.directory, check=True, stdout=subprocess.DEVNULL)

    def start(self, wrapper=()):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync={self.fsync}"
        self.run_program("pg_ctl", "start", "--log=log", "--options", options, wrapper=wrapper)

    def stop(self):
        """Stop as in a crash, so that the next start has to recover."""
        self.run_program("pg_ctl", "stop", "--mode=immediate")

    def get_url(self, name):
        return f"postgresql://strokewise:{self.password}@127.0.0.1:{self.port}/{name}"

    def create_database(self, options=""):
        """Create an empty database and return its URL."""
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.get_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.get_url(name)


@contextmanager
def start_postgresql(fsync=True, wrapper=()):
    with tempfile.TemporaryDirectory() as directory:
        server = PostgreSQL(Path(directory), fsync)
        server.start(wrapper)
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgresql():
    # Killing a process loses nothing without fsync, and recovery would sync every test's database.
    with start_postgresql(fsync=False) as server:
        yield server


@pytest.fixture(scope="session")
def create_database(request, tmp_path_factory):
    """A function that returns the URL of an empty `sqlite` or `postgresql` database."""

    def create(kind):
        if kind == "postgresql":
            return request.getfixturevalue("postgresql").create_database()
        return f"sqlite:///{tmp_path_factory.mktemp('sqlite')}/test.db"

    return create


@contextmanager
def generate_load(call, thread_count=4, interval_seconds=0.01):
    """Repeat `call` on several threads during the block, and yield the list of its results.

    The block fails if any call raises.
    """
    results, failures, stop_event = [], [], threading.Event()

    def call_repeatedly():
        while not stop_event.wait(interval_seconds):
            try:
                results.append(call())
            except Exception as failure:
                failures.append(failure)

    threads = [threading.Thread(target=call_repeatedly) for _ in range(thread_count)]
    for thread in threads:
        thread.start()
    try:
        wait_until(lambda: results or failures)
        yield results
    finally:
        stop_event.set()
        for thread in threads:
            thread.join()
    assert not failures


@pytest.fixture(scope="session")
def recognizer():
    return Recognizer.load(threads=1)


@pytest.fixture(scope="session")
def drawings(examples):
    return list(read_sketches(examples))


@pytest.fixture(scope="session")
def make_model_variant(tmp_path_factory):
    """A function that writes a modified copy of the shipped model and returns its path.

    The variants are `reordered`, `fewer` (300 classes), `wrong` (mislabelled classes) and `broken`
    (a fusion rule that does not match the weights).
    """
    directory = tmp_path_factory.mktemp("variants")

    def write_variant(name):
        _, card, weights = read_model()
        labels, order = card.labels, np.arange(len(card.labels))
        if name == "reordered":  # the same answers, with the classes in reverse order
            order = order[::-1]
        elif name == "fewer":
            order = order[:300]
        elif name == "wrong":
            labels = labels[::-1]
        elif name == "broken":
            card = msgspec.structs.replace(card, rule="product")
        weights |= {
            key: tensor[order] for key, tensor in weights.items() if key.startswith("fusion.heads")
        }
        card = msgspec.structs.replace(card, labels=tuple(labels[index] for index in order))
        write_model(directory / name, card, weights)
        return directory / name

    return write_variant
