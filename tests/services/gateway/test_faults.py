"""A gateway under crashes, outages, full disks and overload."""

import asyncio
import queue
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

import grpc
import numpy as np
import psycopg
import pytest

from strokewise import Client, Sketch
from strokewise.services.codec import encode_drawing, encode_sketch
from strokewise.services.errors import OverloadError
from strokewise.services.gateway.dispatch import MAX_CALLS, MAX_STREAMS
from strokewise.services.network import find_free_port
from strokewise.services.recognition.batcher import MAX_QUEUED_POINTS
from strokewise.v1 import ingestion_pb2, training_pb2
from strokewise.v1 import recognition_pb2 as pb
from tests.servers import (
    DATABASE_KINDS,
    INGESTION_SERVICE,
    RECOGNITION_SERVICE,
    TRAINING_SERVICE,
    generate_load,
    start_postgresql,
    wait_until,
)


def make_numbered_sketch(number, point_count=2):
    sketch = Sketch([np.full((point_count, 2), number)], f"class {number % 2}")
    sketch.id = str(number)
    return sketch


def generate_ingest_requests(size=50):
    for start in count(0, size):
        drawings = (encode_drawing(make_numbered_sketch(n)) for n in range(start, start + size))
        yield ingestion_pb2.IngestRequest(dataset="d", drawings=drawings)


def list_stored_ids(gateway):
    return [int(drawing.sketch.id) for drawing in gateway.client.drawings("d")]


@pytest.mark.parametrize("kind", DATABASE_KINDS)
def test_sigkill_during_ingestion_loses_no_acknowledged_drawing(
    start_gateway, create_database, kind
):
    database, acknowledged = f"--database={create_database(kind)}", 0
    with start_gateway(database) as gateway, pytest.raises(grpc.RpcError, match="UNAVAILABLE"):  # noqa: PT012
        for response in gateway.ingestion.Ingest(generate_ingest_requests()):
            acknowledged = response.acknowledged
            if acknowledged > 3_000:
                gateway.process.kill()
    with start_gateway(database) as gateway:
        stored_ids = list_stored_ids(gateway)
        assert stored_ids == list(range(len(stored_ids)))
        assert len(stored_ids) >= acknowledged
        receipt = gateway.client.ingest(
            "d", map(make_numbered_sketch, range(len(stored_ids) + 100))
        )
        assert (receipt.added, receipt.duplicates) == (100, len(stored_ids))


@pytest.mark.postgresql
def test_gateway_recovers_from_a_postgresql_restart(
    start_gateway, postgresql, drawings, make_model_variant
):
    database = f"--database={postgresql.create_database()}"
    with start_gateway(database) as gateway:
        client, acknowledged = gateway.client, 0
        live_version = client.promote(
            client.import_model(make_model_variant("reordered")).version, force=True
        )
        request = pb.ClassifyRequest(sketch=encode_sketch(drawings[0]))
        with generate_load(lambda: gateway.stub.Classify(request), thread_count=1):
            responses = gateway.ingestion.Ingest(generate_ingest_requests())
            acknowledged = next(responses).acknowledged
            postgresql.stop()
            try:
                with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):  # noqa: PT012
                    for response in responses:
                        acknowledged = response.acknowledged
                wait_until(lambda: gateway.get_health_status(INGESTION_SERVICE) == "NOT_SERVING")
                assert gateway.get_health_status(TRAINING_SERVICE) == "NOT_SERVING"
                assert (
                    gateway.get_health_status()
                    == gateway.get_health_status(RECOGNITION_SERVICE)
                    == "SERVING"
                )
                # A new replica cannot know which model is live, so it does not serve.
                replica_context = start_gateway(database, port=find_free_port())
                replica = replica_context.__enter__()
                wait_until(lambda: "refused" in replica.log_path.read_text())
                assert replica.get_health_status() == "NOT_SERVING"
                with pytest.raises(grpc.RpcError, match="database error: "):
                    replica.stub.Classify(request)
            finally:
                postgresql.start()
            try:
                wait_until(
                    lambda: (
                        gateway.get_health_status(INGESTION_SERVICE)
                        == replica.get_health_status()
                        == "SERVING"
                    )
                )
                assert replica.client.classify(drawings[0]).model == live_version
            finally:
                replica_context.__exit__(None, None, None)
        assert list_stored_ids(gateway)[:acknowledged] == list(range(acknowledged))
        assert client.ingest("d", [make_numbered_sketch(-1)]).added == 1
        assert (
            postgresql.password not in gateway.log_path.read_text() + replica.log_path.read_text()
        )


def make_small_disk_wrapper(directory):
    """Returns a command prefix that mounts 40 MB at `directory`, with a 25 MB filler file."""
    script = """mkdir -p "$0" && mount -t tmpfs -o size=40m none "$0" &&
        head -c 25m /dev/zero >"$0/filler" && exec "$@" """
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, directory]


@pytest.fixture(params=DATABASE_KINDS)
def small_disk_gateway(request, start_gateway, tmp_path):
    """A gateway, and the file that takes up most of its database's disk."""
    if request.param == "sqlite":
        with start_gateway(
            f"--data-dir={tmp_path}", "--no-worker", wrapper=make_small_disk_wrapper(tmp_path)
        ) as gateway:
            yield gateway, Path(f"/proc/{gateway.process.pid}/root{tmp_path}/filler")
        return
    non_root_wrapper = "unshare", "--map-user=1", "--map-group=1"
    with start_postgresql(False, [*make_small_disk_wrapper("small"), *non_root_wrapper]) as server:
        with psycopg.connect(server.get_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE TABLESPACE small LOCATION '{server.directory}/small'")
        pid = (server.directory / "data" / "postmaster.pid").read_text().split()[0]
        with start_gateway(f"--database={server.create_database('TABLESPACE small')}") as gateway:
            yield gateway, Path(f"/proc/{pid}/root{server.directory}/small/filler")


@pytest.mark.small_disk
def test_full_disk_rejects_drawings_and_loses_none(small_disk_gateway, drawings):
    gateway, filler_path = small_disk_gateway
    client, receipts = gateway.client, []
    noise = np.random.default_rng(0).random((1_000, 1_000, 2))  # which no database can compress
    large_sketches = [Sketch([points], "noise", str(number)) for number, points in enumerate(noise)]
    with pytest.raises(OverloadError, match="disk is full"):  # noqa: PT012
        for start in range(0, len(large_sketches), 10):
            receipts.append(client.ingest("d", large_sketches[start : start + 10]))
    wait_until(lambda: gateway.get_health_status(INGESTION_SERVICE) == "NOT_SERVING")
    assert receipts
    assert list_stored_ids(gateway) == list(range(10 * len(receipts)))
    assert gateway.get_health_status() == "SERVING"
    assert client.classify(drawings[0])

    filler_path.unlink()
    wait_until(lambda: gateway.get_health_status(INGESTION_SERVICE) == "SERVING")
    assert client.ingest("d", large_sketches).duplicates == 10 * len(receipts)
    assert list_stored_ids(gateway) == list(range(len(large_sketches)))


@pytest.mark.small_disk
def test_job_fails_with_the_reason_on_a_full_disk(start_gateway, create_database, tmp_path):
    options = f"--data-dir={tmp_path}", f"--database={create_database('sqlite')}"
    with start_gateway(*options, wrapper=make_small_disk_wrapper(tmp_path)) as gateway:
        Path(f"/proc/{gateway.process.pid}/root{tmp_path}/more").write_bytes(bytes(10 << 20))
        gateway.client.ingest("d", map(make_numbered_sketch, range(50)))
        job = gateway.client.start_job("d", config="schedule = {epochs = 0.1, least_steps = 1}")
        *_, final_job = gateway.client.watch_job(job.number)
    assert (final_job.state, final_job.attempts) == ("failed", 1)
    assert "No space left" in final_job.error


IDLE_CLIENT_SCRIPT = """
import sys, time, grpc
from strokewise.v1 import ingestion_pb2 as pb, ingestion_pb2_grpc

def requests():
    dot = {"label": "a", "sketch": {"xy": [0, 0], "stroke_lengths": [1]}}
    yield pb.IngestRequest(dataset="d", drawings=[dot])
    time.sleep(600)

stub = ingestion_pb2_grpc.IngestionServiceStub(grpc.insecure_channel(sys.argv[1]))
streams = [stub.Ingest(requests()) for _ in range(int(sys.argv[2]))]
print(sum(next(stream).acknowledged for stream in streams), flush=True)
time.sleep(600)
"""


@pytest.fixture(scope="module")
def shared_gateway(start_gateway):
    """For the tests that leave it running. Its memory peak is that of all of them."""
    with start_gateway() as gateway:
        yield gateway


@pytest.fixture
def gateway(shared_gateway):
    yield shared_gateway
    for dataset in shared_gateway.client.datasets():
        shared_gateway.client.delete_dataset(dataset)
    assert "Traceback" not in shared_gateway.log_path.read_text()


def test_killed_client_releases_its_streams(gateway):
    command = [sys.executable, "-c", IDLE_CLIENT_SCRIPT, gateway.address, str(MAX_STREAMS)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as client_process:
        try:
            assert int(client_process.stdout.readline()) == MAX_STREAMS
            with pytest.raises(OverloadError, match="streams"):
                gateway.client.ingest("d", [make_numbered_sketch(1)])
        finally:
            client_process.kill()

    def try_ingest():
        with suppress(OverloadError):
            return gateway.client.ingest("d", [make_numbered_sketch(1)])

    assert wait_until(try_ingest).added == 1


def test_expired_deadlines_leave_the_gateway_consistent(gateway, drawings):
    batch = pb.BatchClassifyRequest(sketches=[encode_sketch(drawings[0])] * 1_024)
    status_counts = Counter()
    for milliseconds in range(1, 200, 8):
        for call in (
            lambda timeout_seconds: gateway.stub.BatchClassify(batch, timeout_seconds),
            lambda timeout_seconds: list(
                gateway.ingestion.Ingest(generate_ingest_requests(), timeout_seconds)
            ),
        ):
            try:
                call(milliseconds / 1000)
            except grpc.RpcError as error:
                status_counts[error.code().name] += 1
    assert set(status_counts) == {"DEADLINE_EXCEEDED"}
    assert len(gateway.stub.BatchClassify(batch).results) == 1_024
    assert list_stored_ids(gateway) == list(range(len(list_stored_ids(gateway))))


def send_concurrent_calls(address, method, request, call_count):
    """Sends all the calls at once, and counts their status codes."""

    async def send_calls():
        async with grpc.aio.insecure_channel(address) as channel:
            call = channel.unary_unary(f"/{RECOGNITION_SERVICE}/{method}")
            return Counter(await asyncio.gather(*(call(request).code() for _ in range(call_count))))

    return {code.name: number for code, number in asyncio.run(send_calls()).items()}


def test_tenfold_overload_is_rejected_in_bounded_memory(gateway, drawings):
    # Each is far more work to classify than to send.
    scribble = encode_sketch(Sketch([np.random.default_rng(0).random((150, 2))]))
    angles = np.linspace(0, 12, 400)
    spiral = encode_sketch(
        Sketch([np.stack([np.cos(angles), np.sin(angles)], 1) * angles[:, None]])
    )
    bulk = pb.BatchClassifyRequest(sketches=[spiral] * 400).SerializeToString()
    expected_answer = gateway.client.classify(drawings[0])
    for method, request, capacity in (
        ("Classify", pb.ClassifyRequest(sketch=scribble).SerializeToString(), MAX_CALLS),
        ("BatchClassify", bulk, MAX_QUEUED_POINTS // (400 * 432)),
    ):
        status_counts = send_concurrent_calls(gateway.address, method, request, 10 * capacity)
        assert set(status_counts) == {"OK", "RESOURCE_EXHAUSTED"}
        assert status_counts["OK"] >= capacity
        assert gateway.get_health_status() == "SERVING"
        assert gateway.client.classify(drawings[0]) == expected_answer
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    assert int(status.partition("VmHWM:")[2].split()[0]) < 800_000  # kB


def test_client_fails_over_when_one_of_two_gateways_stops(start_gateway, gateway, drawings):
    with (
        start_gateway() as first,
        Client(f"ipv4:{first.address},{gateway.address}") as client,
        generate_load(
            lambda: client.classify(drawings[0]), thread_count=48, interval_seconds=0
        ) as answers,
    ):
        wait_until(lambda: len(answers) > 300)
        first.process.terminate()
        assert first.process.wait(60) == 0


def test_sigterm_ends_streams_and_the_client_resumes(start_gateway, create_database):
    options, port = (f"--database={create_database('sqlite')}", "--no-worker"), find_free_port()
    with start_gateway(*options, port=port) as first:
        wait_until(lambda: first.get_health_status() == "SERVING")
        first.client.ingest("d", map(make_numbered_sketch, range(50)))
        job = first.client.start_job("d")
        job_updates = first.client.watch_job(job.number)
        assert next(job_updates).state == "queued"
        watch = first.training.WatchJob(training_pb2.WatchJobRequest(number=job.number))
        outgoing = queue.Queue()
        ingest = first.ingestion.Ingest(iter(outgoing.get, None))
        outgoing.put(next(generate_ingest_requests()))
        assert next(watch)
        assert next(ingest)

        first.process.send_signal(signal.SIGTERM)
        for stream in (watch, ingest):
            with pytest.raises(grpc.RpcError, match=r"(?s)UNAVAILABLE.*stopping"):
                next(stream)
        outgoing.put(None)
        assert first.process.wait(60) == 0
        with start_gateway(*options, port=port) as second:
            wait_until(lambda: second.get_health_status() == "SERVING")
            second.client.cancel_job(job.number)
            assert [job.state for job in job_updates][-1] == "cancelled"
    assert "Traceback" not in first.log_path.read_text()
