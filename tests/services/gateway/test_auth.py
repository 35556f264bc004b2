"""Tokens, TLS and rate limits, and a gateway's probes, metrics and log."""

import json
import re
import secrets
import subprocess

import grpc
import pytest
import trustme
from click.testing import CliRunner

from strokewise import Client, ServiceError, Sketch
from strokewise.cli.main import main
from strokewise.services.errors import OverloadError, ScopeError, TokenError
from strokewise.services.network import find_free_port
from strokewise.v1 import ingestion_pb2, recognition_pb2, training_pb2
from tests.servers import fetch_metrics, get_health_status, wait_until

TOKENS = {name: secrets.token_hex(16) for name in ("classify", "older", "ingest", "admin")}
SKETCH = Sketch([[(0, 0), (98765.4321, 1)]], "cat")
COORDINATE_PATTERN = re.compile(r"(?<![\w.])98765\b")  # not those digits inside a timing or an id


@pytest.fixture(scope="module")
def secure_gateway(start_gateway, tmp_path_factory):
    directory, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(directory / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(directory / "cert.pem")
    certificate.private_key_pem.write_to_path(directory / "key.pem")
    settings = {
        "CLASSIFY_TOKEN": f"{TOKENS['classify']} {TOKENS['older']}",
        "INGEST_TOKEN": TOKENS["ingest"],
        "ADMIN_TOKEN": TOKENS["admin"] + "\n",
        "TLS_CERT": directory / "cert.pem",
        "TLS_KEY": directory / "key.pem",
        "HEALTH_PORT": find_free_port(),
        "METRICS_PORT": find_free_port(),
        "LOG_FORMAT": "json",
    }
    with start_gateway(
        environment={f"STROKEWISE_{k}": str(v) for k, v in settings.items()}
    ) as gateway:
        gateway.settings, gateway.ca_path = settings, directory / "ca.pem"
        gateway.connect = lambda token: Client(gateway.address, token=token, ca=gateway.ca_path)
        yield gateway


@pytest.mark.parametrize("token_name", [*TOKENS, "unknown", "missing"])
def test_each_method_requires_its_scope(secure_gateway, token_name):
    token = TOKENS.get(token_name, secrets.token_hex(16))
    metadata = [] if token_name == "missing" else [("authorization", f"Bearer {token}")]
    credentials = grpc.ssl_channel_credentials(secure_gateway.ca_path.read_bytes())
    allowed_methods, rejection_codes = set(), set()
    with grpc.secure_channel(secure_gateway.address, credentials) as channel:
        assert get_health_status(channel) == "SERVING"
        files = recognition_pb2, ingestion_pb2, training_pb2
        methods = [
            method
            for file in files
            for service in file.DESCRIPTOR.services_by_name.values()
            for method in service.methods
        ]
        for method in methods:
            call = channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")
            code = call(iter([b"\xff"]), metadata=metadata).code().name  # not a valid message
            if code == "INVALID_ARGUMENT":
                allowed_methods.add(method.name)
            else:
                rejection_codes.add(code)
    classify_methods = {"Classify", "BatchClassify", "ListLabels", "Draw", "Explain"}
    classify_methods |= {"SearchPhotos", "CountPhotos", "ReadSketch", "Embed"}
    classify_methods |= {"ClassifyBoard", "FitShape"}
    expected = {
        "classify": classify_methods,
        "older": classify_methods,
        "ingest": {"Ingest"},
        "admin": {method.name for method in methods},
    }
    assert allowed_methods == expected.get(token_name, set())
    assert rejection_codes <= {"PERMISSION_DENIED" if token_name in TOKENS else "UNAUTHENTICATED"}


def test_client_sends_token_over_tls(secure_gateway):
    with secure_gateway.connect(TOKENS["classify"]) as client:
        assert client.classify(SKETCH)
        with pytest.raises(ScopeError, match="ingest scope"):
            client.ingest("pets", [SKETCH])
    with secure_gateway.connect(None) as client, pytest.raises(TokenError, match="needs a token"):
        client.classify(SKETCH)
    environment = {
        "STROKEWISE_SERVER": secure_gateway.address,
        "STROKEWISE_CA": str(secure_gateway.ca_path),
        "STROKEWISE_TOKEN": TOKENS["admin"],
    }
    assert CliRunner().invoke(main, "jobs list", env=environment).exit_code == 0


def test_untrusted_certificate_fails_the_handshake(secure_gateway):
    with (
        Client(secure_gateway.address, token=TOKENS["admin"], tls=True) as client,
        pytest.raises(ServiceError, match=r"(?i)handshake"),
    ):
        client.classify(SKETCH)


@pytest.mark.parametrize(
    ("address", "options", "expected_secure"),
    [
        ("sketch.example:443", {"token": TOKENS["admin"]}, True),
        ("127.0.0.1.example:443", {"token": TOKENS["admin"]}, True),
        ("sketch.example:443", {"token": TOKENS["admin"], "tls": False}, False),
        ("localhost:50051", {"token": TOKENS["admin"]}, False),
        ("[::1]:50051", {"token": TOKENS["admin"]}, False),
    ],
)
def test_client_uses_tls_for_a_token_to_a_remote_address(
    monkeypatch, address, options, expected_secure
):
    channels_are_secure = []
    monkeypatch.setattr(grpc, "secure_channel", lambda *_: channels_are_secure.append(True))
    monkeypatch.setattr(grpc, "insecure_channel", lambda *_: channels_are_secure.append(False))
    Client(address, **options)
    assert channels_are_secure == [expected_secure]


def test_probe_port_needs_no_tls_or_token(secure_gateway):
    with grpc.insecure_channel(f"127.0.0.1:{secure_gateway.settings['HEALTH_PORT']}") as channel:
        assert (
            get_health_status(channel, "readiness")
            == get_health_status(channel, "liveness")
            == "SERVING"
        )
        with pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"):
            channel.unary_unary("/strokewise.v1.RecognitionService/ListLabels")(b"")
    assert secure_gateway.list_listening_hosts() == ["127.0.0.1"] * 4


def test_metrics_count_calls_and_logs_hold_no_secrets(secure_gateway):
    address = f"127.0.0.1:{secure_gateway.settings['METRICS_PORT']}"
    before = fetch_metrics(address)
    with secure_gateway.connect(TOKENS["admin"]) as client:
        (answer, *_) = client.classify_many([SKETCH] * 3)
        client.ingest("pets", [SKETCH, SKETCH])
        client.delete_dataset("pets")
    after = fetch_metrics(address)
    for key, expected_increase in {
        ("strokewise_calls_total", "BatchClassify", "OK"): 1,
        ("strokewise_call_seconds_count", "BatchClassify"): 1,
        ("strokewise_batch_sketches_sum",): 3,
        ("strokewise_ingested_drawings_total", "duplicate"): 1,
    }.items():
        assert after[key] - before.get(key, 0) == expected_increase
    assert after["strokewise_model_info", answer.model] == 1
    assert after["strokewise_jobs", "queued"] == after["strokewise_queued_sketches",] == 0

    log = secure_gateway.log_path.read_text()
    assert "deleted a data set" in [json.loads(line)["event"] for line in log.splitlines()]
    exposed_text = log + repr(after)
    assert not [token for token in TOKENS.values() if token in exposed_text]
    assert not COORDINATE_PATTERN.search(exposed_text)


def test_rate_limit_applies_per_client(start_gateway):
    tokens = {"STROKEWISE_CLASSIFY_TOKEN": f"{TOKENS['classify']} {TOKENS['older']}"}
    with (
        start_gateway("--rate-limit=2", environment=tokens) as gateway,
        Client(gateway.address, token=TOKENS["classify"]) as heavy_client,
        Client(gateway.address, token=TOKENS["older"]) as light_client,
    ):

        def is_admitted(client):
            try:
                return bool(client.labels)
            except OverloadError:
                return False

        outcomes = [is_admitted(heavy_client) for _ in range(100)]
        assert all(outcomes[:4])
        assert sum(outcomes) < 50
        assert is_admitted(light_client)
        wait_until(lambda: is_admitted(heavy_client))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--host=0.0.0.0"], "needs a token"),
        (["--host=::", "--behind-tls-proxy"], "needs a token"),
        (["--host=0.0.0.0", f"--admin-token={TOKENS['admin']}"], "needs TLS"),
        (["--admin-token=hunter2"], "at least 16"),
        (["--admin-token="], "at least 16"),
        ([f"--tls-cert={__file__}"], "go together"),
        ([f"--tls-cert={__file__}", f"--tls-key={__file__}"], "not a PEM certificate"),
    ],
)
def test_unsafe_options_fail_with_a_one_line_error(serve_command, options, reason):
    result = subprocess.run(
        [*serve_command, "--port=0", *options], capture_output=True, text=True, timeout=60
    )
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert reason in line
    assert "hunter2" not in line
