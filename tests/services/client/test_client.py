import subprocess
import sys
from itertools import islice, repeat

import numpy as np
import pytest

from strokewise import Client, InputError, Sketch
from strokewise.common.errors import ServiceError
from strokewise.services.client.calls import MAX_SKETCHES_PER_CALL
from strokewise.services.network import find_free_port

DOT = Sketch([[(0, 0)]])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"top_k": 10**12},
        {"labels": ["cat", "house", "star"], "exclude": ["star"], "target": "tree"},
        {"labels": "cat"},
        {"exclude": {"house"}, "top_k": 2},
    ],
)
def test_answers_match_the_recognizer(gateway, recognizer, drawings, assert_same_answers, options):
    expected = list(recognizer.classify_many(drawings, **options))
    assert_same_answers(gateway.client.classify_many(drawings, **options), expected)
    assert_same_answers([gateway.client.classify(drawings[0], **options)], expected[:1])


def test_embeddings_match_the_recognizer(gateway, recognizer, drawings):
    sketches = [*drawings, *[DOT] * MAX_SKETCHES_PER_CALL, *drawings]  # two requests
    embeddings, expected = gateway.client.embed(iter(sketches)), recognizer.embed(sketches)
    np.testing.assert_allclose(embeddings, expected, atol=1e-3, strict=True)
    assert gateway.client.embed([]).shape == recognizer.embed([]).shape


def test_labels_match_the_recognizer(gateway, recognizer):
    assert gateway.client.labels == tuple(recognizer.labels)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"top_k": 0}, "at least 1"),
        ({"labels": ["hous"]}, "did you mean 'house'"),
        ({"labels": []}, "no class"),
        ({"labels": ["cat"], "exclude": ["cat"]}, "no class"),
        ({"target": ""}, "no label ''"),
    ],
)
def test_a_bad_option_is_an_input_error(gateway, options, reason):
    with pytest.raises(InputError, match=reason):
        gateway.client.classify(DOT, **options)
    with pytest.raises(InputError, match=reason):
        list(gateway.client.classify_many([DOT], **options))


def test_a_drawing_far_from_the_origin_loses_no_precision(gateway, drawings, assert_same_answers):
    near = [Sketch.from_arrays(sketch.points.round(), sketch.offsets) for sketch in drawings]
    far = [Sketch.from_arrays(sketch.points + 1e12, sketch.offsets) for sketch in near]
    assert_same_answers(gateway.client.classify_many(far), gateway.client.classify_many(near))


def test_a_large_input_is_split_into_several_calls(gateway):
    largest = Sketch([np.arange(200_000).reshape(-1, 2)])
    assert len(list(gateway.client.classify_many([largest] * 12 + [DOT] * 1_100))) == 1_112


def test_classify_many_reads_only_one_call_ahead(gateway):
    sketches = repeat(DOT, 10 * MAX_SKETCHES_PER_CALL)
    assert len(list(islice(gateway.client.classify_many(sketches), 3))) == 3
    assert len(list(sketches)) == 9 * MAX_SKETCHES_PER_CALL


def test_sketches_before_a_failing_reader_are_answered(gateway):
    def read_then_fail():
        yield DOT
        raise InputError("a bad row")

    answers = gateway.client.classify_many(read_then_fail())
    assert len(next(answers)) == 5
    with pytest.raises(InputError, match="a bad row"):
        next(answers)


def test_a_connection_error_names_the_address():
    address = f"127.0.0.1:{find_free_port()}"
    with Client(address) as client, pytest.raises(ServiceError, match=address):
        client.classify(DOT)


def test_the_client_imports_no_engine_and_ignores_an_http_proxy(gateway, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{find_free_port()}")
    for name in ("no_proxy", "no_grpc_proxy", "https_proxy", "grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
    script = (
        "import sys; from strokewise import Client, Sketch\n"
        "assert Client(sys.argv[1]).classify(Sketch([[(0, 0)]]))\n"
        "print(*sorted({'torch', 'onnxruntime', 'numba'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, gateway.address]).strip() == b""
