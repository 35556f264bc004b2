"""`strokewise_classify` on NVIDIA's real Triton server, called without a gateway."""

import os
import re
import subprocess
import sys
import time
from concurrent.futures import Future
from contextlib import closing
from itertools import batched
from pathlib import Path

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from strokewise import Sketch, read_sketches
from strokewise.common.errors import ServiceError
from strokewise.models.model_file import read_card
from strokewise.services.triton.client import TritonClient
from strokewise.services.triton.installation import find_wheel
from tests.manual import ROOT, read_code_blocks, run_shell
from tests.servers import get_health_status, has_exited, wait_until
from tests.triton_servers import (
    encode_inputs,
    filter_by_name,
    find_stub_process,
    make_inputs,
    read_answer,
    run_standalone_server,
)

pytestmark = pytest.mark.triton_server

MODEL = "strokewise_classify"
DOCUMENTED_ADDRESS = "127.0.0.1:8001"
LINE = [[(0, 0), (5, 5)]]
INVALID_REQUESTS = [
    (LINE, [[3]], 5, "stroke_lengths adds up to 3, but xy has 2 points"),
    (LINE, [[3, -1]], 5, "stroke_lengths must not be negative, but has -1"),
    (LINE, [[2**31 - 1, 2**31 - 1, 4]], 5, "stroke_lengths adds up to 4,294,967,298"),
    (LINE, [[2]], 0, "top_k must be at least 1, not 0"),
    ([[(0, 0), (np.nan, 5)]], [[2]], 5, "NaN or infinite"),
    (np.zeros((1, 0, 2)), [[]], 5, "no points"),
    (np.zeros((1, 100_001, 2)), [[100_001]], 5, "limit of 100,000 points"),
    (np.zeros((1, 5_001, 2)), [[1] * 5_001], 5, "limit of 5,000 strokes"),
    (LINE * 2, [[2], [2]], 5, "a request is one sketch"),
    (np.zeros((1, 2, 3)), [[2]], 5, "unexpected shape for input 'xy'"),
]


@pytest.fixture(scope="module")
def server():
    """One server, whose classify model the last test kills."""
    with run_standalone_server() as started:
        yield started


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server[0]) as client:
        yield client


def call_concurrently(client, requests, **options):
    """Sends all `requests` at once, and returns each one's `Answer` or error."""
    futures = [Future() for _ in requests]
    for inputs, future in zip(requests, futures, strict=True):
        client.async_infer(
            MODEL,
            inputs,
            lambda result, error, future=future: future.set_result(error or result),
            **options,
        )
    outcomes = [future.result(120) for future in futures]
    return [item if isinstance(item, Exception) else read_answer(item) for item in outcomes]


def get_statistics(client):
    return client.get_inference_statistics(MODEL).model_stats[0]


def test_real_drawings_get_the_embedded_labels(
    client, recognizer, real_data_directory, assert_same_answers
):
    sketches = list(read_sketches(real_data_directory / "quickdraw" / "validation"))
    answers = [
        answer
        for group in batched(sketches, 512, strict=False)
        for answer in call_concurrently(client, [*map(encode_inputs, group)])
    ]
    expected = list(recognizer.classify_many(sketches))
    assert len(answers) > 3_000
    assert {answer.accepted for answer in answers} == {True, False}
    assert [answer[0].label for answer in answers] == [answer[0].label for answer in expected]
    assert_same_answers(answers, expected)


def test_concurrent_calls_share_a_batch_and_keep_their_own_top_k(
    client, recognizer, drawings, assert_same_answers
):
    scribble = Sketch([np.random.default_rng(0).integers(1_000, size=(5_000, 2))])
    sketches = [scribble, Sketch([[(1, 1)]]), *drawings]
    calls = [(sketch, top_k) for top_k in (1, 2**31 - 1, 3, 2) for sketch in sketches]
    before = get_statistics(client).execution_count
    answers = call_concurrently(client, [encode_inputs(*call) for call in calls])
    assert get_statistics(client).execution_count - before < len(calls)
    assert_same_answers(answers, [recognizer.classify(*call) for call in calls])


def test_an_invalid_request_fails_alone(client, recognizer, drawings, assert_same_answers):
    requests = []
    for xy, lengths, top_k, _ in INVALID_REQUESTS:
        arrays = {"xy": np.float32(xy), "stroke_lengths": np.int32(lengths)}
        requests += [make_inputs(**arrays, top_k=np.full((len(xy), 1), top_k, np.int32))]
        requests += [encode_inputs(drawings[0], 5)]
    outcomes = call_concurrently(client, requests)
    for error, (*_, expected_message) in zip(outcomes[::2], INVALID_REQUESTS, strict=True):
        assert expected_message in error.message()
        assert error.status() == "StatusCode.INVALID_ARGUMENT"
    assert_same_answers(outcomes[1::2], [recognizer.classify(drawings[0])] * len(INVALID_REQUESTS))


def test_cancelled_expired_and_disconnected_calls_do_not_crash_it(server, client, drawings):
    (process,) = filter_by_name(server[1].children(), "tritonserver")
    requests = [encode_inputs(drawings[0])] * 24
    expired_count = 0
    for milliseconds in (1, 2, 4, 8, 16, 32):
        outcomes = call_concurrently(client, requests, client_timeout=milliseconds / 1000)
        expired_count += sum("Deadline Exceeded" in str(outcome) for outcome in outcomes)
        for cancel_each in (True, False):
            with triton.InferenceServerClient(server[0]) as other:  # closing cancels the rest
                calls = [other.async_infer(MODEL, inputs, lambda **_: None) for inputs in requests]
                time.sleep(milliseconds / 1000)
                for call in calls if cancel_each else ():
                    call.cancel()
    assert expired_count
    assert read_answer(client.infer(MODEL, requests[0]))[0].label == "bicycle"
    assert not has_exited(process)


@pytest.mark.parametrize("model", ["strokewise", "augmenter", "transformer", "tcn"])
def test_the_inner_models_refuse_raw_points(client, model):
    version = np.frombuffer(b"own", np.uint8)
    arrays = {
        "strokewise": {"model": version},
        "transformer": {
            "features": np.zeros((2, read_card().config.width), np.float32),
            "augmenter_status": version,
        },
    }.get(model, {"gateway_status": version})
    points = np.float32([(40, 40, 0), (90, 120, 1)])
    inputs = make_inputs(points=points, offsets=np.int64([0, 2]), **arrays)
    try:
        message = client.infer(model, inputs).as_numpy("status").tobytes().decode()
    except InferenceServerException as error:  # only the ensemble's last stage reports errors
        message = error.message()
    assert "the points are not normalised" in message


def test_the_tritonclient_example_runs(server, capsys):
    (code,) = read_code_blocks("docs/triton.md", "python")
    exec(code.replace(DOCUMENTED_ADDRESS, server[0]), {})
    assert capsys.readouterr().out == "triangle True\n"


@pytest.fixture
def perf_analyzer_variables(tmp_path):
    """Installs the `perf_analyzer` of server 2.51's release. Later ones need glibc 2.38."""
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile"]
    subprocess.run([*pip, f"--target={tmp_path}", "tritonclient==2.51.0"], check=True)
    # It links two libraries that the server's wheel holds under other names.
    libraries = Path(find_wheel().site_packages, "nvidia_pytriton.libs")
    for name in ("libb64.so.0d", "libcudart.so.12"):
        (tmp_path / name).symlink_to(*libraries.glob(f"{name.partition('.')[0]}-*"))
    return {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "LD_LIBRARY_PATH": str(tmp_path)}


def test_the_perf_analyzer_example_runs(server, client, perf_analyzer_variables):
    (script,) = read_code_blocks("docs/triton.md", "sh", "Load testing")
    before = get_statistics(client).inference_stats.success.count
    report = run_shell(
        script.replace(DOCUMENTED_ADDRESS, server[0]), ROOT, **perf_analyzer_variables
    )
    assert re.search(r"Concurrency: 32, throughput: [1-9][\d.]* infer/sec", report)
    assert get_statistics(client).inference_stats.success.count - before >= 500


def test_a_killed_instance_fails_the_probes(server):
    with grpc.insecure_channel(server[2]) as channel, closing(TritonClient(server[0])) as client:
        wait_until(lambda: get_health_status(channel, "liveness") == "SERVING")
        find_stub_process(server[1].children(recursive=True), MODEL).kill()
        wait_until(lambda: get_health_status(channel, "liveness") == "NOT_SERVING")
        for _ in range(3):
            with pytest.raises(ServiceError, match=MODEL):
                client.check_classify_model()
