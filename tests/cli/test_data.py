import hashlib
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

import pytest
from click.testing import CliRunner

from strokewise.cli.main import main
from strokewise.sketches.io import download

ROWS = [json.dumps({"key_id": n, "drawing": [[[n], [1]]]}).encode() + b"\n" for n in range(9000)]
CONTENT = b"".join(ROWS)
CAT_PATH = "/full/simplified/cat.ndjson"


class BucketHandler(BaseHTTPRequestHandler):
    """Each request consumes one of `server.faults`: a status, or a byte count to disconnect at."""

    def do_GET(self):
        server = self.server
        body = server.files.get(unquote(self.path))
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.has_ranges else 0
        server.range_starts.append(start)
        fault = server.faults.pop(0) if server.faults else None
        if body is None or fault == "503" or start >= len(body):
            self.send_error(404 if body is None else 503 if fault else 416)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(body) - start)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body[start:][:fault])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(download, "RETRY_DELAYS_SECONDS", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), BucketHandler) as server:
        server.files, server.faults, server.range_starts, server.has_ranges = (
            {CAT_PATH: CONTENT},
            [],
            [],
            True,
        )
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def run_pull(server, tmp_path):
    def run_pull(*arguments):
        options = ["--out", str(tmp_path), "--base-url", f"http://127.0.0.1:{server.server_port}"]
        return CliRunner().invoke(main, ["data", "pull", *arguments, *options])

    return run_pull


@pytest.fixture
def pull_cat_class(run_pull):
    return lambda *arguments: run_pull("quickdraw", "--classes", "cat", *arguments)


def test_only_the_first_drawings_of_the_chosen_classes_are_fetched(server, run_pull, tmp_path):
    names = ["The Eiffel Tower", "cat"]
    server.files = {f"/full/raw/{name}.ndjson": CONTENT for name in names}
    server.faults = [2000, 2000]  # reading to the end would hit these and retry
    result = run_pull("quickdraw", "--raw", "--classes", "The Eiffel Tower, cat", "--first", "7")
    assert result.stdout.splitlines() == [str(tmp_path / f"{name}.ndjson") for name in names]
    assert (tmp_path / "The Eiffel Tower.ndjson").read_bytes() == b"".join(ROWS[:7])
    assert server.range_starts == [0, 0]


@pytest.mark.parametrize("has_ranges", [True, False])
def test_errors_and_dropped_connections_are_retried(server, pull_cat_class, tmp_path, has_ranges):
    server.has_ranges, server.faults = has_ranges, ["503", 50_000, "503", 90_000, 100_000]
    assert pull_cat_class("--all").exit_code == 0
    assert (tmp_path / "cat.ndjson").read_bytes() == CONTENT


def test_failed_pull_leaves_no_partial_file_and_is_resumed(server, pull_cat_class, tmp_path):
    server.faults = [100_000, "503", "503"]
    assert "again to resume" in pull_cat_class("--all").stderr
    assert not (tmp_path / "cat.ndjson").exists()
    assert pull_cat_class("--all").exit_code == 0
    assert server.range_starts[-1] > 90_000
    assert (tmp_path / "cat.ndjson").read_bytes() == CONTENT


@pytest.mark.parametrize("changed", [b"".join(ROWS[::-1]), ROWS[0]], ids=["same size", "shorter"])
def test_changed_remote_file_is_downloaded_again(server, pull_cat_class, tmp_path, changed):
    server.faults = [100_000, "503", "503"]
    pull_cat_class("--all")
    server.files[CAT_PATH] = changed
    assert pull_cat_class("--all").exit_code == 0
    assert (tmp_path / "cat.ndjson").read_bytes() == changed


def test_a_finished_file_grows_but_never_shrinks(pull_cat_class, tmp_path):
    for first, rows in [(500, 500), (600, 600), (5, 600), (99_999, 9000), (99_999, 9000)]:
        assert pull_cat_class("--first", str(first)).exit_code == 0
        assert (tmp_path / "cat.ndjson").read_bytes() == b"".join(ROWS[:rows])


def test_unrelated_file_is_not_overwritten(pull_cat_class, tmp_path):
    (tmp_path / "cat.ndjson").write_text("mine\n")
    assert "choose another directory" in pull_cat_class().stderr
    assert (tmp_path / "cat.ndjson").read_text() == "mine\n"


def test_a_web_page_is_not_saved_as_drawings(server, pull_cat_class, tmp_path):
    server.files[CAT_PATH] = b"<html>\nSign in\n</html>\n"
    assert "damaged or different" in pull_cat_class().stderr
    assert not list(tmp_path.glob("*cat*"))


def test_unknown_class_names_fail_without_retries(server, run_pull):
    assert (
        "did you mean 'The Eiffel Tower'"
        in run_pull("quickdraw", "--classes", "eiffel tower").stderr
    )
    assert server.range_starts == []
    assert "404" in run_pull("quickdraw", "--classes", "dog").stderr
    assert server.range_starts == [0]


def test_tu_berlin_must_match_its_checksum(server, run_pull, tmp_path, monkeypatch):
    server.files["/sketches_svg.zip"] = CONTENT
    assert "damaged" in run_pull("tu-berlin").stderr
    assert not list(tmp_path.glob("*.zip*"))
    monkeypatch.setitem(download.TU_BERLIN_MD5, "svg", hashlib.md5(CONTENT).hexdigest())
    assert [run_pull("tu-berlin").exit_code for _ in range(2)] == [0, 0]
    assert (tmp_path / "sketches_svg.zip").read_bytes() == CONTENT
    assert len(server.range_starts) == 2
