"""Every call of `Client` ends at its timeout, and on Ctrl-C, when the server dies or hangs."""

import asyncio
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from itertools import count

import pytest

from strokewise import Client, ServiceError, Sketch
from strokewise.services.client import AsyncClient

DOT = Sketch([[(0, 0)]], "dot")
# Far above the clients' timeouts, and below gRPC's keepalive, which would also end the calls.
MAX_WAIT_SECONDS = 25


def request_live_guess(client):
    with client.live() as live:
        live.add([(0, 0)])
        return live.guess()


CALLS = {
    "classify": lambda client: client.classify(DOT),
    "ingest": lambda client: client.ingest("dots", [DOT]),
    "count": lambda client: client.count("dots"),
    "search": lambda client: client.search(DOT),
    "drawings": lambda client: list(client.drawings("dots")),
    "watch_job": lambda client: list(client.watch_job(1)),
    "live": request_live_guess,
}


async def list_async_errors(address):
    """Returns the type of the error of each kind of call of `AsyncClient`."""
    async with AsyncClient(address, timeout=2) as client:
        with client.live() as live:
            live.add([(0, 0)])
            calls = client.classify(DOT), client.classify(DOT), client.search(DOT), live.guess()
            return [*map(type, await asyncio.gather(*calls, return_exceptions=True))]


def start_call(function, *arguments):
    """Runs `function` on a daemon thread, so that a hang fails the test but not the whole run."""
    future = Future()

    def run_function():
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run_function, daemon=True).start()
    return future


@contextmanager
def suspend_server(gateway):
    gateway.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        gateway.process.send_signal(signal.SIGCONT)


@pytest.fixture(scope="module")
def server(start_gateway):
    with start_gateway("--no-worker") as gateway:
        gateway.client.ingest("lines", (make_line(number) for number in range(50)))
        yield gateway


def make_line(number):
    return Sketch([[(0, 0), (number, 1), (2, 2)]], "ab"[number % 2])


def test_a_stream_outlasts_the_timeout_while_the_server_responds(server):
    job = server.client.start_job("lines")
    with Client(server.address, timeout=2) as client:
        states = start_call(lambda: [update.state for update in client.watch_job(job.number)])
        time.sleep(3)
        server.client.cancel_job(job.number)
        assert states.result(MAX_WAIT_SECONDS) == ["queued", "cancelled"]


def test_every_call_times_out_when_the_server_hangs(server):
    with ExitStack() as stack:
        clients = {name: stack.enter_context(Client(server.address, timeout=2)) for name in CALLS}
        assert all(client.labels for client in clients.values())
        with suspend_server(server):
            futures = {name: start_call(call, clients[name]) for name, call in CALLS.items()}
            async_errors = start_call(asyncio.run, list_async_errors(server.address))
            assert async_errors.result(MAX_WAIT_SECONDS) == [ServiceError] * 4
            errors = {
                name: type(future.exception(MAX_WAIT_SECONDS)) for name, future in futures.items()
            }
        assert errors == dict.fromkeys(CALLS, ServiceError)
        assert all(client.labels for client in clients.values())


INTERRUPTED_CLIENT = """
import os, signal, sys, threading
from strokewise import Client
from tests.services.client.test_timeouts import CALLS

signal.signal(signal.SIGINT, signal.default_int_handler)
with Client(sys.argv[1], timeout=600) as client:
    print(len(client.labels), flush=True)
    input()
    for name, call in CALLS.items():
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            call(client)
        except KeyboardInterrupt:
            print(name)
"""


def test_ctrl_c_ends_every_call(server, pytestconfig):
    with subprocess.Popen(
        [sys.executable, "-c", INTERRUPTED_CLIENT, server.address],
        cwd=pytestconfig.rootpath,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert process.stdout.readline()
            with suspend_server(server):
                output, _ = process.communicate("\n", MAX_WAIT_SECONDS)
        finally:
            process.kill()
    assert (output.split(), process.returncode) == (list(CALLS), 0)


def test_ingest_times_out_when_the_server_is_killed(server):
    """This must stay the module's last test."""

    def kill_server(receipt):
        if receipt.added > 8_000:
            server.process.kill()
            server_killed.set()

    def ingest_until_failure():
        with Client(server.address, timeout=5) as client:
            client.ingest("many", map(make_line, count()), on_progress=kill_server)

    server_killed = threading.Event()
    future = start_call(ingest_until_failure)
    assert server_killed.wait(120)
    with pytest.raises(ServiceError, match=server.address):
        future.result(MAX_WAIT_SECONDS)
