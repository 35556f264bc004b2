import asyncio

import numpy as np
import pytest

from strokewise import InputError, ServiceError, Sketch
from strokewise.services.client import AsyncClient
from strokewise.services.client.calls import MAX_SKETCHES_PER_CALL, EmbeddingCollector
from strokewise.services.errors import PreconditionError
from strokewise.v1 import recognition_pb2 as pb

DOT = Sketch([[(0, 0)]])


def run_with_client(address, function):
    client = AsyncClient(address)  # outside the event loop, as at the top of a module

    async def call_function():
        async with client:
            return await function(client)

    return asyncio.run(call_function())


def test_results_match_the_blocking_client(gateway, recognizer, drawings):
    options = {"top_k": 2, "exclude": ["house"], "target": "tree"}

    async def compare_results(client):
        expected = list(gateway.client.classify_many(drawings, **options))
        assert [answer async for answer in client.classify_many(drawings, **options)] == expected
        answer = await client.classify(drawings[0], **options)
        expected_answer = gateway.client.classify(drawings[0], **options)
        assert (answer, answer.target_score) == (expected_answer, expected_answer.target_score)
        np.testing.assert_allclose(
            await client.embed(drawings), recognizer.embed(drawings), atol=1e-3
        )
        assert await client.list_labels() == gateway.client.labels
        np.testing.assert_array_equal(
            (await client.explain(drawings[0])).strokes, gateway.client.explain(drawings[0]).strokes
        )
        with pytest.raises(InputError, match="did you mean 'house'"):
            await client.classify(DOT, labels=["hous"])
        with pytest.raises(PreconditionError, match="--index"):
            await client.search(DOT)

    run_with_client(gateway.address, compare_results)


def test_embeddings_of_two_model_versions_are_not_mixed():
    first, second = EmbeddingCollector().iterate_calls([DOT] * (MAX_SKETCHES_PER_CALL + 1))
    result = pb.EmbeddingResult(embedding={"values": [1]})
    first.decode_response(
        pb.EmbedResponse(results=[result] * MAX_SKETCHES_PER_CALL, model_version="old")
    )
    with pytest.raises(ServiceError, match="changed from old to new"):
        second.decode_response(pb.EmbedResponse(results=[result], model_version="new"))


def test_live_drawing_follows_its_changes(gateway, drawings):
    async def draw_sketch(client):
        with client.live() as live:
            assert await live.guess() is None
            for stroke in drawings[0].strokes:
                live.add(stroke, new_stroke=True)
            assert await live.guess() == await client.classify(drawings[0])
            live.choose(labels=["hous"])
            with pytest.raises(InputError, match="did you mean 'house'"):
                await live.guess()
        live.clear()
        with pytest.raises(ServiceError, match="the stream has ended"):
            await live.guess()

    run_with_client(gateway.address, draw_sketch)


def test_closing_the_client_fails_its_calls_with_a_service_error(gateway):
    async def close_during_call(client):
        task = asyncio.create_task(client.list_labels())
        await asyncio.sleep(0)
        await client.close()
        live = client.live()
        live.clear()
        for call in (task, client.classify(DOT), live.guess(), client.search(DOT)):
            with pytest.raises(ServiceError, match="the client is closed"):
                await call

    run_with_client(gateway.address, close_during_call)
