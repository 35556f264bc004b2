"""The Recognition service, called through raw gRPC stubs."""

import math
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from google.protobuf import json_format

from strokewise.services.codec import decode_answer, decode_embedding, encode_sketch
from strokewise.v1 import recognition_pb2 as pb

INVALID_SKETCHES = {
    "no points": pb.Sketch(),
    "NaN or infinite": pb.Sketch(xy=[0, 0, math.nan, 1], stroke_lengths=[2]),
    "odd count": pb.Sketch(xy=[0, 0, 1], stroke_lengths=[1]),
    "do not add up": pb.Sketch(xy=[0, 0, 1, 1], stroke_lengths=[2**32 - 1, 3]),
    "stroke lengths": pb.Sketch(xy=[0, 0, 1, 1]),
    "100,000 points": pb.Sketch(xy=[0] * 200_002, stroke_lengths=[100_001]),
    "5,000 strokes": pb.Sketch(xy=[0] * 10_002, stroke_lengths=[1] * 5_001),
}
DOT = pb.Sketch(xy=[3, 4], stroke_lengths=[1])


def get_rpc_error(method, request):
    with pytest.raises(grpc.RpcError) as exception_info:
        method(request)
    return exception_info.value.code().name, exception_info.value.details()


def test_documented_request_gets_three_predictions(gateway, examples):
    page = (examples.parent / "docs" / "grpc.md").read_text()
    request = json_format.Parse(page.split("-d '")[1].split("'")[0], pb.ClassifyRequest())
    answer = gateway.stub.Classify(request).answer
    assert len(answer.predictions) == 3
    assert answer.model_version == gateway.stub.ListLabels(pb.ListLabelsRequest()).model_version


def test_default_options_give_five_predictions_and_no_target_score(gateway):
    answer = gateway.stub.Classify(pb.ClassifyRequest(sketch=DOT)).answer
    assert len(answer.predictions) == 5
    assert not answer.HasField("target_score")


@pytest.mark.parametrize("reason", INVALID_SKETCHES)
def test_invalid_sketch_is_invalid_argument(gateway, reason):
    code, details = get_rpc_error(
        gateway.stub.Classify, pb.ClassifyRequest(sketch=INVALID_SKETCHES[reason])
    )
    assert code == "INVALID_ARGUMENT"
    assert reason in details


def test_invalid_sketches_do_not_affect_their_batch(
    gateway, recognizer, drawings, assert_same_answers
):
    valid_sketches = (drawings * len(INVALID_SKETCHES))[: len(INVALID_SKETCHES)]
    pairs = zip(INVALID_SKETCHES.values(), map(encode_sketch, valid_sketches), strict=True)
    request = pb.BatchClassifyRequest(sketches=[sketch for pair in pairs for sketch in pair])
    results = gateway.stub.BatchClassify(request).results
    for reason, result in zip(INVALID_SKETCHES, results[::2], strict=True):
        assert reason in result.error
    assert_same_answers(
        [decode_answer(result.answer) for result in results[1::2]],
        recognizer.classify_many(valid_sketches),
    )


def test_invalid_sketches_do_not_affect_the_other_embeddings(gateway, recognizer, drawings):
    request = pb.EmbedRequest(sketches=[*INVALID_SKETCHES.values(), *map(encode_sketch, drawings)])
    response = gateway.stub.Embed(request)
    for reason, result in zip(INVALID_SKETCHES, response.results, strict=False):
        assert reason in result.error
    results, expected = response.results[len(INVALID_SKETCHES) :], recognizer.embed(drawings)
    embeddings = [decode_embedding(result.embedding) for result in results]
    np.testing.assert_allclose(embeddings, expected, atol=1e-3)
    assert response.width == expected.shape[1]
    assert response.model_version == recognizer.classify(drawings[0]).model


def test_empty_batch_gets_no_results(gateway):
    assert not gateway.stub.BatchClassify(pb.BatchClassifyRequest()).results


def test_oversized_batch_error_names_the_limit(gateway):
    request = pb.BatchClassifyRequest(sketches=[DOT] * 1_025)
    code, details = get_rpc_error(gateway.stub.BatchClassify, request)
    assert code == "INVALID_ARGUMENT"
    assert "1,024" in details


def test_request_may_exceed_4_mb_but_not_16(gateway):
    largest = pb.Sketch(xy=range(200_000), stroke_lengths=[100_000])
    results = gateway.stub.BatchClassify(pb.BatchClassifyRequest(sketches=[largest] * 10)).results
    assert [len(result.answer.predictions) for result in results] == [5] * 10
    request = pb.BatchClassifyRequest(sketches=[largest] * 11)
    assert get_rpc_error(gateway.stub.BatchClassify, request)[0] == "RESOURCE_EXHAUSTED"


def test_malformed_request_is_invalid_argument(gateway):
    method = gateway.channel.unary_unary("/strokewise.v1.RecognitionService/Classify")
    assert get_rpc_error(method, b"\xff\xff") == (
        "INVALID_ARGUMENT",
        "the request is not a ClassifyRequest",
    )
    assert "Traceback" not in gateway.log_path.read_text()


def test_concurrent_callers_get_their_own_answers(
    gateway, recognizer, drawings, assert_same_answers
):
    calls = [(drawings[index % len(drawings)], 1 + index % 3) for index in range(64)]
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda call: gateway.client.classify(*call), calls))
    assert_same_answers(answers, [recognizer.classify(*call) for call in calls])
