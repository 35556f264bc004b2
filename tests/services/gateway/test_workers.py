"""`strokewise serve --workers N`. The tests share one gateway, and run in this order."""

import json
import queue
import signal
import subprocess
from contextlib import ExitStack, suppress
from urllib.request import ProxyHandler, Request, build_opener

import grpc
import psutil
import pytest

from strokewise.services.codec import encode_drawing, encode_sketch
from strokewise.services.gateway.dispatch import MAX_STREAMS
from strokewise.services.network import CHANNEL_OPTIONS, find_free_port
from strokewise.v1 import ingestion_pb2
from strokewise.v1 import recognition_pb2 as pb
from strokewise.v1.ingestion_pb2_grpc import IngestionServiceStub
from strokewise.v1.recognition_pb2_grpc import RecognitionServiceStub
from tests.servers import fetch_metrics, get_health_status, has_exited, wait_until

DOT_REQUEST = pb.ClassifyRequest(sketch={"xy": [0, 0], "stroke_lengths": [1]})
CLASSIFY_COUNT_KEY = "strokewise_calls_total", "Classify", "OK"


@pytest.fixture(scope="module")
def server(start_gateway):
    ports = {"health": find_free_port(), "metrics": find_free_port()}
    options = [f"--{name}-port={port}" for name, port in ports.items()]
    with start_gateway("--workers=2", *options) as gateway:
        gateway.addresses = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
        yield gateway
        assert "Traceback" not in gateway.log_path.read_text()


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def list_sockets(gateway, process, status):
    port = int(gateway.address.rpartition(":")[2])
    with suppress(psutil.NoSuchProcess):
        return [s for s in process.net_connections() if (s.laddr.port, s.status) == (port, status)]
    return []


def list_workers(gateway):
    return [p for p in gateway.list_processes() if list_sockets(gateway, p, psutil.CONN_LISTEN)]


def connect_to_each_worker(gateway, stack):
    """Opens connections until the kernel has given one to each worker. Returns them by process."""
    workers, channels = list_workers(gateway), {}
    assert len(workers) == 2

    def list_peers(worker):
        return {s.raddr for s in list_sockets(gateway, worker, psutil.CONN_ESTABLISHED)}

    while len(channels) < len(workers):
        previous_peers = {worker: list_peers(worker) for worker in workers}
        options = *CHANNEL_OPTIONS, ("grpc.use_local_subchannel_pool", 1)
        channel = stack.enter_context(grpc.insecure_channel(gateway.address, options))
        assert get_health_status(channel) == "SERVING"
        (worker,) = (worker for worker in workers if list_peers(worker) - previous_peers[worker])
        channels[worker] = channel
    return channels


def classify_dot(channel):
    return RecognitionServiceStub(channel).Classify(DOT_REQUEST).answer


def test_every_worker_answers_and_the_metrics_add_up(server, stack, recognizer, drawings):
    request = pb.ClassifyRequest(sketch=encode_sketch(drawings[0]))
    expected = recognizer.classify(drawings[0])
    for channel in connect_to_each_worker(server, stack).values():
        answer = RecognitionServiceStub(channel).Classify(request).answer
        assert answer.predictions[0].label == expected[0].label
    wait_until(lambda: fetch_metrics(server.addresses["metrics"]).get(CLASSIFY_COUNT_KEY) == 2, 20)
    assert fetch_metrics(server.addresses["metrics"])["strokewise_model_info", expected.model] == 1


def test_page_and_probes_are_served(server):
    request = Request(
        f"{server.page_url}v1/ListLabels", b"{}", {"Content-Type": "application/json"}
    )
    with build_opener(ProxyHandler({})).open(request) as response:
        assert "cat" in json.load(response)["labels"]
    with grpc.insecure_channel(server.addresses["health"]) as channel:
        assert get_health_status(channel, "readiness") == "SERVING"
        assert get_health_status(channel, "liveness") == "SERVING"
    assert set(server.list_listening_hosts()) == {"127.0.0.1"}


def test_second_gateway_cannot_share_the_port(server, serve_command):
    command = [*serve_command, "--workers=2", f"--port={server.address.rpartition(':')[2]}"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, "in use" in line) == (1, True)


def test_promotion_returns_once_every_worker_has_switched(server, stack, make_model_variant):
    channels, client = connect_to_each_worker(server, stack).values(), server.client
    version = client.promote(client.import_model(make_model_variant("fewer")).version, force=True)
    assert [classify_dot(channel).model_version for channel in channels] == [version] * 2
    base_version = client.roll_back()
    assert [classify_dot(channel).model_version for channel in channels] == [base_version] * 2


def test_limits_are_shared_and_a_killed_worker_is_replaced(server, stack, drawings):
    (victim, victim_channel), (survivor, channel) = connect_to_each_worker(server, stack).items()
    drawing = encode_drawing(drawings[0])
    drawing.label = "any"

    def open_stream(channel):
        requests = queue.SimpleQueue()
        stack.callback(requests.put, None)
        requests.put(ingestion_pb2.IngestRequest(dataset="d", drawings=[drawing]))
        call = IngestionServiceStub(channel).Ingest(iter(requests.get, None))
        stack.callback(call.cancel)
        return next(call)

    for _ in range(MAX_STREAMS):
        open_stream(victim_channel)
    with pytest.raises(grpc.RpcError, match="open streams"):
        open_stream(channel)
    call_count = fetch_metrics(server.addresses["metrics"])[CLASSIFY_COUNT_KEY]

    victim.kill()
    wait_until(lambda: "ended with signal 9" in server.log_path.read_text())
    assert open_stream(channel).acknowledged == 1

    def is_replaced():
        """Every new connection is answered meanwhile: a worker listens only once it is ready."""
        options = *CHANNEL_OPTIONS, ("grpc.use_local_subchannel_pool", 1)
        with grpc.insecure_channel(server.address, options) as new_channel:
            assert RecognitionServiceStub(new_channel).ListLabels(pb.ListLabelsRequest()).labels
        return len(list_workers(server)) == 2

    wait_until(is_replaced)
    channels = connect_to_each_worker(server, stack)
    assert survivor in channels
    assert fetch_metrics(server.addresses["metrics"])[CLASSIFY_COUNT_KEY] >= call_count
    assert all(classify_dot(channel).predictions for channel in channels.values())


def test_workers_end_when_the_supervisor_is_killed(server):
    processes = server.list_processes()
    server.process.kill()
    wait_until(lambda: all(map(has_exited, processes)), 25)


def test_rate_limit_is_shared_and_sigterm_drains_the_workers(start_gateway, stack, drawings):
    # The burst is two seconds' worth, which at this rate is one call.
    gateway = stack.enter_context(start_gateway("--workers=2", "--rate-limit=0.001"))
    processes = gateway.list_processes()
    first, second = connect_to_each_worker(gateway, stack).values()
    request = pb.BatchClassifyRequest(sketches=[encode_sketch(drawings[0])] * 512)
    call = RecognitionServiceStub(first).BatchClassify.future(request)
    # One connection delivers in order, so a later response shows that `call` has arrived.
    for channel in (first, second):
        with pytest.raises(grpc.RpcError, match="--rate-limit"):
            classify_dot(channel)
    gateway.process.send_signal(signal.SIGTERM)
    assert len(call.result().results) == 512
    assert gateway.process.wait(60) == 0
    wait_until(lambda: all(map(has_exited, processes)), 25)
    assert "replacing" not in gateway.log_path.read_text()


def test_error_of_a_starting_worker_is_one_line(serve_command, tmp_path):
    path = tmp_path / "notes.index"
    path.write_text("not an index")
    command = [*serve_command, "--port=0", "--no-web", "--workers=2", f"--index={path}"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout, path.name in line) == (1, "", True)
