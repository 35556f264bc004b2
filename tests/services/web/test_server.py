"""The JSON and WebSocket endpoints."""

import asyncio
import base64
import gzip
import http.client
import json
from urllib.parse import urlsplit

import aiohttp
import pytest

from strokewise import InputError
from strokewise.services.errors import PreconditionError
from strokewise.services.web.origins import WebConfig
from strokewise.services.web.server import DATASET_METHODS

TRIANGLE = {"sketch": {"xy": [0, 90, 50, 0, 100, 90, 0, 90], "strokeLengths": [4]}}
TOKEN, APP_ORIGIN = "a-token-to-classify-with", "https://app.example.com"


@pytest.fixture(scope="module")
def secure_gateway(start_gateway):
    options = "--web-origin", APP_ORIGIN, "--web-host=Draw.Example.com", "--rate-limit=20"
    with start_gateway(*options, environment={"STROKEWISE_CLASSIFY_TOKEN": TOKEN}) as gateway:
        yield gateway


def send_request(gateway, path, body=None, method=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(gateway.page_url).netloc)
    body = json.dumps(body) if isinstance(body, dict | list) else body
    headers = {"Content-Type": "application/json"} | headers
    connection.request(method or ("GET" if body is None else "POST"), path, body, headers)
    response = connection.getresponse()
    response.body = response.read()
    connection.close()
    return response


def exchange_messages(gateway, *messages, **options):
    """Returns the first reply to each message that has one, and the WebSocket's close code."""

    async def run_exchange():
        async with (
            aiohttp.ClientSession() as session,
            session.ws_connect(f"{gateway.page_url}v1/Draw", **options) as socket,
        ):
            replies = []
            for message in messages:
                await socket.send_str(message if isinstance(message, str) else json.dumps(message))
                if message != {"token": TOKEN}:
                    replies.append(await socket.receive_json())
            if "status" in replies[-1]:
                await socket.receive()
            return replies, socket.close_code

    return asyncio.run(run_exchange())


def test_post_uses_the_grpc_messages_as_json(gateway):
    answer = json.loads(send_request(gateway, "/v1/Classify", TRIANGLE | {"topK": 2}).body)[
        "answer"
    ]
    assert [prediction["label"] for prediction in answer["predictions"]][:1] == ["triangle"]
    assert (len(answer["predictions"]), answer["accepted"]) == (2, True)


def test_post_returns_embeddings(gateway):
    request = {"sketches": [TRIANGLE["sketch"], {}]}
    response = json.loads(send_request(gateway, "/v1/Embed", request).body)
    valid, invalid = response["results"]
    assert len(valid["embedding"]["values"]) == response["width"]
    assert sum(value**2 for value in valid["embedding"]["values"]) == pytest.approx(1, abs=1e-4)
    assert "no points" in invalid["error"]


def make_upload_request(name, content):
    return {"name": name, "content": base64.b64encode(content).decode()}


@pytest.mark.parametrize(
    ("path", "body", "status", "reason"),
    [
        ("Classify", "{", 400, "not JSON"),
        ("Classify", [], 400, "JSON object"),
        ("Classify", {"strokes": []}, 400, "no field named"),
        ("Classify", {"sketch": {"xy": [[0, 1]]}}, 400, "xy"),
        ("Classify", {"sketch": 3}, 400, "sketch"),
        ("Classify", TRIANGLE | {"labels": ["tirangle"]}, 400, "did you mean"),
        ("Classify", " " * (17 << 20), 400, "16 MB"),
        ("SearchPhotos", TRIANGLE, 409, "--index"),
        ("DeleteDataset", {"dataset": "a"}, 404, "the calls are"),
        ("ReadSketch", make_upload_request("a.json", gzip.compress(bytes(3 << 20))), 400, "2 MB"),
        ("ReadSketch", make_upload_request("a.svg", b" " * (3 << 20)), 400, "2 MB"),
        ("ReadSketch", make_upload_request("a.svg", b"<svg"), 400, "a.svg"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_invalid_request_gets_a_status_and_a_reason(gateway, path, body, status, reason):
    response = send_request(gateway, f"/v1/{path}", body)
    assert (response.status, reason in json.loads(response.body)["error"]) == (status, True)


def test_unlisted_origins_and_hosts_are_rejected(gateway):
    ingest = "/v1/Ingest", {"dataset": "forged", "drawings": [TRIANGLE | {"label": "a"}]}
    for origin in APP_ORIGIN, "null", "http://127.0.0.1:1":
        assert send_request(gateway, *ingest, Origin=origin).status == 403
    assert (
        send_request(
            gateway, *ingest, Host="app.example.com", Origin="http://app.example.com"
        ).status
        == 403
    )
    assert send_request(gateway, *ingest, **{"Content-Type": "text/plain"}).status == 400
    with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        exchange_messages(gateway, {}, origin=APP_ORIGIN)
    assert "forged" not in gateway.client.datasets()
    page = send_request(gateway, "/", Host="localhost:1")
    assert (page.status, "default-src 'self'" in page.getheader("Content-Security-Policy")) == (
        200,
        True,
    )
    assert send_request(gateway, "/..%2Fserver.py").status == 404


def test_listed_origins_are_authenticated_and_rate_limited(secure_gateway):
    headers = {"Origin": APP_ORIGIN, "Host": "draw.example.com"}
    preflight = send_request(secure_gateway, "/v1/Classify", method="OPTIONS", **headers)
    assert (preflight.status, preflight.getheader("Access-Control-Allow-Origin")) == (
        204,
        APP_ORIGIN,
    )
    assert send_request(secure_gateway, "/v1/Classify", TRIANGLE, **headers).status == 401
    headers["Authorization"] = f"Bearer {TOKEN}"
    assert send_request(secure_gateway, "/v1/Classify", TRIANGLE, **headers).status == 200
    for method in "Teach", *DATASET_METHODS:
        assert send_request(secure_gateway, f"/v1/{method}", {}, **headers).status == 403

    points = {"xy": TRIANGLE["sketch"]["xy"]}
    for first_message in points, {"token": "not-the-right-token-at-all"}:
        (rejection,), code = exchange_messages(secure_gateway, first_message)
        assert (rejection["status"], code) == ("UNAUTHENTICATED", 4016)
    (valid_reply, odd_xy_reply, final_reply), code = exchange_messages(
        secure_gateway, {"token": TOKEN}, points, {"xy": [1]}, "?", origin=APP_ORIGIN
    )
    assert (valid_reply["sequence"], valid_reply["answer"]["predictions"][0]["label"]) == (
        1,
        "triangle",
    )
    assert (odd_xy_reply["answer"], "odd count" in odd_xy_reply["error"]) == (
        valid_reply["answer"],
        True,
    )
    assert (final_reply["status"], code) == ("INVALID_ARGUMENT", 4003)
    assert 429 in (
        send_request(secure_gateway, "/v1/CountPhotos", {}, **headers).status for _ in range(500)
    )


def test_without_tokens_only_local_callers_reach_stored_drawings(gateway):
    page_origin = gateway.page_url.rstrip("/")
    assert send_request(gateway, "/v1/ListDatasets", {}, Origin=page_origin).status == 200
    for headers in {"X-Forwarded-For": "192.0.2.1"}, {"Host": "192.0.2.1"}:
        for method in DATASET_METHODS:
            response = send_request(gateway, f"/v1/{method}", {}, **headers)
            assert (response.status, b"ADMIN_TOKEN" in response.body) == (409, True)

    headers, other_origin = {"Host": "127.0.0.1:8080"}, "http://localhost:3000"
    WebConfig(None, (), [other_origin]).check_is_local(headers)
    for config, extra_headers in [
        (WebConfig(None, (), [other_origin]), {"Origin": other_origin}),
        (WebConfig(None, (), [APP_ORIGIN]), {}),
        (WebConfig(None, ["draw.example.com"], ()), {}),
    ]:
        with pytest.raises(PreconditionError):
            config.check_is_local(headers | extra_headers)


def test_origins_are_normalized_and_wildcards_are_rejected():
    with pytest.raises(InputError, match="not like"):
        WebConfig(None, (), ["*"])
    WebConfig(None, (), ["https://App.example.com:443/"]).check_request(
        "[::1]:8080", APP_ORIGIN, "::1"
    )
