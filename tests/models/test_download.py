"""`hf://` model names, against a loopback mock of the Hugging Face hub."""

import hashlib
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest
from huggingface_hub import constants

from strokewise import InputError, Recognizer, read_sketches, teach
from strokewise.common.errors import ModelError
from strokewise.models.model_file import (
    BUNDLED_MODELS,
    SHIPPED_PICTURE_MODEL_PATH,
    read_card,
    read_picture_model,
)
from strokewise.services.errors import NotFoundError
from tests.commands import run_cli
from tests.servers import STROKEWISE_COMMAND

SMALL, SHIPPED = BUNDLED_MODELS["small"], BUNDLED_MODELS["shipped"]
COMMIT = "c" * 40
# Each repository's model.safetensors, by revision. None is a revision without that file.
REPOSITORIES = {
    "ann/doodles": {"main": SMALL, "v1.0": SHIPPED, "refs/pr/1": SHIPPED, COMMIT: SHIPPED},
    "ann/pictures": {"main": SHIPPED_PICTURE_MODEL_PATH},
    "ann/empty": {"main": None},
    "ann/text": {"main": Path(__file__)},
}


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.paths.append(self.path)
        repository, _, rest = self.path[1:].partition("/resolve/")
        revision, _, file_name = map(unquote, rest.partition("/"))
        content, headers = b"", {}
        if repository not in REPOSITORIES:
            headers["X-Error-Code"] = "RepoNotFound"
        elif revision not in REPOSITORIES[repository]:
            headers["X-Error-Code"] = "RevisionNotFound"
        elif not REPOSITORIES[repository][revision] or file_name != "model.safetensors":
            headers["X-Error-Code"] = "EntryNotFound"
        else:
            content = REPOSITORIES[repository][revision].read_bytes()
            digest = hashlib.sha256(content).hexdigest()
            commit = COMMIT if revision == COMMIT else digest[:40]
            headers = {"X-Repo-Commit": commit, "ETag": f'"{digest}"'}
        self.send_response(200 if content else 404)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """The mock, with an empty cache, for this process and its subprocesses."""
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.paths = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("HF_ENDPOINT", endpoint)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "expected_path"),
    [
        ("hf://ann/doodles", SMALL),
        (Path("hf://ann/doodles"), SMALL),
        ("hf://ann/doodles@v1.0", SHIPPED),
        ("hf://ann/doodles@refs/pr/1", SHIPPED),
    ],
)
def test_name_selects_the_revision(name, expected_path):
    assert read_card(name).version == read_card(expected_path).version


def test_cached_commit_needs_no_request(hub):
    card = read_card(f"hf://ann/doodles@{COMMIT}")
    hub.paths.clear()
    assert read_card(f"hf://ann/doodles@{COMMIT}") == card
    assert hub.paths == []


def test_cached_branch_loads_when_the_hub_is_unreachable(hub, examples):
    version = read_card("hf://ann/doodles").version
    hub.shutdown()
    hub.server_close()
    command = [*STROKEWISE_COMMAND, "classify", "--json", "--model=hf://ann/doodles", examples]
    assert version in subprocess.check_output(command, env=os.environ, text=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hf://ann/missing", "cannot download hf://ann/missing: there is no such repository"),
        ("hf://ann/doodles@v9", "there is no revision v9"),
        ("hf://ann/empty", "revision main has no file named model.safetensors"),
        ("hf://ann/text", "hf://ann/text: not a strokewise model"),
        ("hf://ann/pictures", "takes pictures"),
    ],
)
def test_unusable_repository_names_the_cause(name, message):
    with pytest.raises(ModelError, match=message):
        read_card(name)


@pytest.mark.parametrize(
    "name", ["", "ann", "ann/doodles/file", "ann/doodles@", "ann/doodles@../x"]
)
def test_malformed_name_sends_no_request(name, hub):
    with pytest.raises(ModelError, match=r"expected hf://USER/REPO\[@REVISION\]"):
        Recognizer.load(f"hf://{name}")
    assert hub.paths == []


def test_model_arguments_accept_hub_names(examples, tmp_path):
    house, small = examples / "house.json", read_card(SMALL)
    result = run_cli("classify", house, "--json", "--model", "hf://ann/doodles")
    assert small.version in result.stdout
    assert run_cli("explain", house, "--model", "hf://ann/doodles").stdout
    assert run_cli("labels", "--model", "hf://ann/pictures").stdout.splitlines() == list(
        read_picture_model().card.labels
    )
    assert Recognizer(pictures="hf://ann/pictures").picture_labels
    teach(read_sketches(examples / "ladder.ndjson"), tmp_path / "m", "hf://ann/doodles", add=True)
    assert read_card(tmp_path / "m").config == small.config


def test_output_cannot_be_a_hub_name(examples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="must be a local file"):
        teach(read_sketches(examples / "ladder.ndjson"), "hf://ann/mine", add=True)


def test_server_downloads_its_own_model_and_none_that_a_caller_names(
    hub, start_gateway, drawings, tmp_path
):
    with start_gateway("--model=hf://ann/doodles", "--no-worker") as gateway:
        client, name = gateway.client, "hf://ann/doodles@v1.0"
        assert client.classify(drawings[0]).model == read_card(SMALL).version
        hub.paths.clear()
        for call in (
            lambda: client.promote(name, force=True),
            lambda: client.start_job("any", init=name),
            lambda: client.export_model(name, tmp_path / "m"),
        ):
            with pytest.raises(NotFoundError, match="model"):
                call()
        assert hub.paths == []
        assert client.import_model(name).version == read_card(SHIPPED).version  # by the client
