"""Boards, shapes, scenes and bundled models through a gateway."""

import asyncio
import json
from urllib.request import Request, urlopen

import grpc
import numpy as np
import pytest

from strokewise import AsyncClient, Client, InputError, Recognizer, Sketch, fit_shape
from strokewise.models.model_file import BUNDLED_MODELS, read_card
from strokewise.services.codec import encode_sketch
from strokewise.v1 import recognition_pb2 as pb
from tests.boards import DOODLE_LABELS, ROUGH_RECTANGLE, draw_figures, join_figures
from tests.commands import run_cli
from tests.synthetic_data import draw_sketches


@pytest.fixture
def board(examples):
    return join_figures([[[]], *draw_figures(examples)])[0]


def test_both_clients_equal_the_recognizer(gateway, recognizer, board, drawings):
    rectangle = Sketch([ROUGH_RECTANGLE])
    expected = recognizer.classify_board(board, 2, exclude="cat"), fit_shape(rectangle), None

    async def call_asynchronously():
        async with AsyncClient(gateway.address) as client:
            objects = await client.classify_board(board, 2, exclude="cat")
            return objects, await client.fit_shape(rectangle), await client.fit_shape(drawings[0])

    client = gateway.client
    objects = client.classify_board(board, 2, exclude="cat")
    assert len(objects) == 4
    assert (objects, client.fit_shape(rectangle), client.fit_shape(drawings[0])) == expected
    assert asyncio.run(call_asynchronously()) == expected


def test_client_sends_stated_groups(gateway, board):
    board.groups = np.arange(len(board.strokes)) % 2
    indices = list(board.input_indices)
    objects = gateway.client.classify_board(board)
    assert [item.strokes for item in objects] == [indices[::2], indices[1::2]]


def test_json_endpoint_counts_empty_strokes(gateway, board):
    lengths = [0, *np.diff(board.offsets).tolist()]
    body = {"sketch": {"xy": board.points.ravel().tolist(), "strokeLengths": lengths}}
    request = Request(
        f"{gateway.page_url}v1/ClassifyBoard",
        json.dumps(body | {"groups": [-1] * len(lengths)}).encode(),
        {"Content-Type": "application/json"},
    )
    with urlopen(request) as response:
        *doodles, rectangle = json.load(response)["objects"]
    assert [item["answer"]["predictions"][0]["label"] for item in doodles] == DOODLE_LABELS
    assert rectangle["strokes"] == [len(lengths) - 1]
    assert rectangle["shape"]["outline"]["strokeLengths"] == [5]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"sketch": pb.Sketch()}, "no points"),
        ({"sketch": pb.Sketch(xy=[0, np.nan], stroke_lengths=[1])}, "NaN"),
        ({"sketch": pb.Sketch(xy=[0] * 10_002, stroke_lengths=[1] * 5_001)}, "5,000 strokes"),
        ({"groups": [0]}, "groups has 1 numbers"),
        ({"top_k": 0}, "at least 1"),
        ({"top_k": 21}, "limit of 20"),
        ({"labels": ["housee"]}, "no label"),
        ({"model": "models/weights/quickdraw.safetensors"}, "the server has no model"),
    ],
)
def test_invalid_board_request_is_rejected(gateway, board, fields, message):
    request = pb.ClassifyBoardRequest(**{"sketch": encode_sketch(board)} | fields)
    with pytest.raises(grpc.RpcError, match=message) as error:
        gateway.stub.ClassifyBoard(request)
    assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_every_classification_call_rejects_a_scene(gateway, board, drawings):
    client = gateway.client
    with client.live() as live:
        for stroke in board.strokes:
            live.add(stroke, new_stroke=True)
        answers = [live.guess(), client.classify(board), client.explain(board).answer]
    for options in {}, {"target": "cat"}:
        single, scene = client.classify_many([drawings[0], board], **options)
        assert (single.accepted, single.scene) == (True, False)
        answers.append(scene)
    assert [(answer.accepted, answer.scene) for answer in answers] == [(False, True)] * 5


def test_request_chooses_a_bundled_model(gateway, recognizer, board, drawings):
    small, drawing = Recognizer.load("small"), drawings[0]
    expected = small.classify(drawing)
    with Client(gateway.address, model="small") as client, client.live() as live:
        live.add(drawing.points)
        answers = [client.classify(drawing), *client.classify_many([drawing])]
        assert answers == [expected] * 2
        answers += [live.guess(), client.explain(drawing).answer]
        answers.append(client.classify_board(board)[0].answer)
        assert {answer.model for answer in answers} == {expected.model}
        np.testing.assert_allclose(client.embed([drawing]), small.embed([drawing]), atol=1e-5)
        live.teach(draw_sketches(["ring", "up"], 2, seed=0))
        assert dict(live.guess()).keys() == {"ring", "up"}
        live.select_model(None)
        assert live.guess().model == recognizer.classify(drawing).model != expected.model
        live.select_model("large")
        with pytest.raises(InputError, match="no model 'large'"):
            live.guess()
    assert gateway.client.classify(drawing) == recognizer.classify(drawing)


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_every_bundled_model_is_served(gateway, examples, name):
    card = read_card(name)
    with Client(gateway.address, model=name) as client:
        assert client.labels == card.labels
    options = "--server", gateway.address, "--model", name, "--json"
    result = json.loads(run_cli("board", examples / "star.json", *options).stdout)
    assert result["model"] == card.version
