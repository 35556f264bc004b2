"""Stalled, idle and oversized clients against a gateway with capped memory and file descriptors."""

import asyncio
import http.client
import json
import queue
import socket
import sqlite3
import sys
from collections import Counter
from contextlib import ExitStack, closing, suppress
from urllib.parse import urlsplit

import aiohttp
import grpc
import numpy as np
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from strokewise import Client, Sketch
from strokewise.services.codec import encode_sketch
from strokewise.services.errors import OverloadError
from strokewise.services.gateway.dispatch import MAX_REQUEST_BYTES
from strokewise.services.network import find_free_port
from strokewise.services.recognition.draw_stream import MAX_STATE_BYTES
from strokewise.services.web.connections import MAX_BUFFERED_BYTES
from strokewise.sketches.limits import MEGABYTE
from strokewise.v1 import ingestion_pb2
from strokewise.v1 import recognition_pb2 as pb
from tests.servers import fetch_metrics, wait_until

LINE = Sketch([[(0, 0), (1, 1)]])
LINE_JSON = json.dumps({"sketch": {"xy": [0, 0, 1, 1], "strokeLengths": [2]}})
LARGE_BYTES = 15 * MEGABYTE
# A field that no message defines, so any message may end with it: number 1,000, 15 MB long.
UNKNOWN_FIELD = b"\xc2\x3e\x80\x80\xc0\x07" + bytes(LARGE_BYTES)

# Sets the limits, and any timeouts in argv[1], and then runs `python -m strokewise.cli ...`.
LIMITED_LAUNCHER = """
import json, resource, runpy, sys
resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000, 1_500_000_000))
resource.setrlimit(resource.RLIMIT_NOFILE, (1_024, 1_024))
if timeouts := json.loads(sys.argv[1]):
    from strokewise.services import connection_limits
    vars(connection_limits).update(timeouts)
sys.argv = sys.argv[4:]
runpy.run_module("strokewise.cli", run_name="__main__")
"""


def make_wrapper(**timeouts):
    return [sys.executable, "-c", LIMITED_LAUNCHER, json.dumps(timeouts)]


@pytest.fixture(scope="module")
def capped_gateway(start_gateway, recognizer):
    """`recognizer` has prepared the engine, whose export would not fit under the cap."""
    ports = {"health": find_free_port(), "metrics": find_free_port()}
    options = [f"--{name}-port={port}" for name, port in ports.items()]
    with start_gateway("--no-worker", "--threads=1", *options, wrapper=make_wrapper()) as gateway:
        gateway.ports = ports | {"http": urlsplit(gateway.page_url).port}
        yield gateway
        assert "Traceback" not in gateway.log_path.read_text()


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def get_resident_bytes(gateway):
    return psutil.Process(gateway.process.pid).memory_info().rss


def open_socket(stack, port, data=b""):
    client_socket = stack.enter_context(socket.create_connection(("127.0.0.1", port), 60))
    with suppress(ConnectionError):
        client_socket.sendall(data)
    return client_socket


def is_closed(client_socket):
    with suppress(ConnectionError):
        while client_socket.recv(MEGABYTE):
            pass
    return True


def make_post_headers(content_length, call="Classify"):
    return (
        f"POST /v1/{call} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        f"Content-Length: {content_length}\r\n\r\n"
    ).encode()


def post_classify(gateway, body=LINE_JSON):
    with closing(
        http.client.HTTPConnection(urlsplit(gateway.page_url).netloc, timeout=60)
    ) as client:
        client.request("POST", "/v1/Classify", body, {"Content-Type": "application/json"})
        response = client.getresponse()
        return response.status, response.read().decode()


def assert_serving(gateway):
    """On new connections. A local subchannel pool keeps gRPC from reusing an earlier one."""
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(gateway.address, options) as channel:
        classify = channel.unary_unary("/strokewise.v1.RecognitionService/Classify")
        assert classify(pb.ClassifyRequest(sketch=encode_sketch(LINE)).SerializeToString(), 8)
    assert post_classify(gateway)[0] == 200


def test_stalled_uploads_over_the_budget_are_rejected(capped_gateway):
    baseline = get_resident_bytes(capped_gateway)
    upload = make_post_headers(LARGE_BYTES + 1) + b" " * LARGE_BYTES
    with ExitStack() as stack:
        sockets = [open_socket(stack, capped_gateway.ports["http"], upload) for _ in range(80)]
        assert get_resident_bytes(capped_gateway) - baseline < 2 * MAX_BUFFERED_BYTES
        assert_serving(capped_gateway)
        statuses = Counter()
        for client_socket in sockets:
            with suppress(ConnectionError):
                client_socket.sendall(b" ")
                statuses[client_socket.recv(12)[-3:]] += 1
        assert statuses[b"429"] > 8
    padded_body = LINE_JSON + " " * LARGE_BYTES
    wait_until(lambda: post_classify(capped_gateway, padded_body)[0] == 200)


def test_unfinished_websocket_messages_stay_within_the_budget(capped_gateway, stack):
    baseline = get_resident_bytes(capped_gateway)
    handshake = (
        b"GET /v1/Draw HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
    )
    size, zero_mask = 4 * MEGABYTE - 1, bytes(4)
    frames = b"\x81\x82" + zero_mask + b"{}" + b"\x81\xff" + size.to_bytes(8) + zero_mask
    for _ in range(100):
        client_socket = open_socket(stack, capped_gateway.ports["http"], handshake)
        assert b" 101 " in client_socket.recv(1_000)
        with suppress(ConnectionError):
            client_socket.sendall(frames + b" " * (size - 1))
    assert_serving(capped_gateway)
    assert get_resident_bytes(capped_gateway) - baseline < 2 * MAX_BUFFERED_BYTES


def test_websocket_releases_the_budget_after_each_message(capped_gateway):
    message_count = MAX_BUFFERED_BYTES // (3 * MEGABYTE) + 2

    async def send_messages():
        async with (
            aiohttp.ClientSession() as session,
            session.ws_connect(f"{capped_gateway.page_url}v1/Draw") as websocket,
        ):
            for _ in range(message_count):
                await websocket.send_str("{}" + " " * 3 * MEGABYTE)
                response = await websocket.receive_json()
            return response["sequence"]

    assert asyncio.run(send_messages()) == message_count


def test_json_with_too_many_containers_is_rejected(capped_gateway):
    status, body = post_classify(capped_gateway, '{"labels": [' + "{}," * 5_000_000 + "{}]}")
    assert (status, "200,000 JSON objects and arrays" in body) == (400, True)


@pytest.mark.parametrize("port_name", ["http", "health", "metrics"])
def test_idle_sockets_do_not_block_other_clients(capped_gateway, stack, port_name):
    process = psutil.Process(capped_gateway.process.pid)
    baseline = process.num_fds()
    for _ in range(1_100):
        open_socket(stack, capped_gateway.ports[port_name])
    assert_serving(capped_gateway)
    assert process.num_fds() - baseline < 512


@pytest.mark.parametrize(
    ("method", "request_bytes"),
    [
        ("RecognitionService/Draw", pb.DrawRequest(xy=[0, 0]).SerializeToString()),
        ("RecognitionService/Draw", pb.DrawRequest(xy=[0]).SerializeToString()),
        ("RecognitionService/Draw", pb.DrawRequest(choices={"top_k": 1}).SerializeToString()),
        ("IngestionService/Ingest", ingestion_pb2.IngestRequest(dataset="d").SerializeToString()),
    ],
    ids=["accepted", "refused", "choices", "ingest"],
)
def test_open_stream_does_not_retain_its_last_request(capped_gateway, stack, method, request_bytes):
    baseline = get_resident_bytes(capped_gateway)
    for _ in range(8):
        requests = queue.SimpleQueue()
        call = capped_gateway.channel.stream_stream(f"/strokewise.v1.{method}")(
            iter(requests.get, None)
        )
        stack.callback(requests.put, None)
        stack.callback(call.cancel)
        requests.put(request_bytes + UNKNOWN_FIELD)
        next(call)
    assert get_resident_bytes(capped_gateway) - baseline < 7 * LARGE_BYTES


def test_live_drawings_share_a_budget(capped_gateway):
    points = np.zeros((100_000, 2))

    def open_drawing(stack, client):
        live = stack.enter_context(client.live())
        live.add(points)
        return live.guess()

    with Client(capped_gateway.address) as client:
        with ExitStack() as stack:
            with pytest.raises(OverloadError, match="live drawings"):  # noqa: PT012
                for _ in range(MAX_STATE_BYTES // points.nbytes):
                    open_drawing(stack, client)
            with client.live() as live:
                live.add([(0, 0), (1, 1)])
                assert live.guess()
        with ExitStack() as stack:
            assert_serving(capped_gateway)
            assert open_drawing(stack, client)


def test_health_and_reflection_reject_large_requests(capped_gateway):
    name, channel = "a" * MEGABYTE, capped_gateway.channel
    for call in (
        health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest(service=name)),
        reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(
            iter([reflection_pb2.ServerReflectionRequest(host=name, list_services="")])
        ),
    ):
        with pytest.raises(grpc.RpcError, match="limit of 4,096"):
            next(call)


def test_requests_in_progress_share_a_budget(start_gateway, tmp_path):
    """The calls wait for SQLite's write lock, which the test holds."""
    request = ingestion_pb2.DeleteDatasetRequest(dataset="d").SerializeToString() + UNKNOWN_FIELD
    with (
        start_gateway("--no-worker", f"--database=sqlite:///{tmp_path}/test.db") as gateway,
        closing(sqlite3.connect(tmp_path / "test.db", timeout=60)) as database,
    ):
        gateway.client.ingest("d", [Sketch([[(0, 0)]], "dot")])
        database.execute("BEGIN IMMEDIATE")
        method = gateway.channel.unary_unary("/strokewise.v1.IngestionService/DeleteDataset")
        calls = [method.future(request) for _ in range(MAX_REQUEST_BYTES // LARGE_BYTES + 1)]
        (rejected_call,) = wait_until(lambda: [call for call in calls if call.done()])
        assert "128 MB for requests in progress" in rejected_call.details()
        assert gateway.client.classify(LINE)
        database.rollback()


def test_stalled_clients_time_out_on_every_port(start_gateway, recognizer, stack):
    wrapper = make_wrapper(IDLE_TIMEOUT_SECONDS=1, TRANSFER_TIMEOUT_SECONDS=2)
    health_port, metrics_port = find_free_port(), find_free_port()
    options = "--no-worker", f"--health-port={health_port}", f"--metrics-port={metrics_port}"
    gateway = stack.enter_context(start_gateway(*options, wrapper=wrapper))
    http_port, grpc_port = urlsplit(gateway.page_url).port, int(gateway.address.split(":")[1])
    silent_sockets = [
        open_socket(stack, port) for port in (http_port, grpc_port, health_port, metrics_port)
    ]
    second_request = open_socket(stack, http_port, make_post_headers(2, "ListLabels") + b"{}")
    assert b" 200 " in second_request.recv(20)
    second_request.sendall(b"GET / HT")
    stalled_body = open_socket(stack, http_port, make_post_headers(100) + b"{")
    no_requests = queue.SimpleQueue()
    stack.callback(no_requests.put, None)
    classify = gateway.channel.stream_unary("/strokewise.v1.RecognitionService/Classify")
    call = classify.future(iter(no_requests.get, None))

    assert all(map(is_closed, [*silent_sockets, second_request]))
    assert b" 408 " in stalled_body.recv(20)
    assert "did not arrive within 2 s" in call.exception(60).details()
    assert fetch_metrics(f"127.0.0.1:{metrics_port}")
    assert "Traceback" not in gateway.log_path.read_text()
