"""The npm package's tarball, installed outside the checkout, on Node.js and in Chromium."""

import json
import shlex
import shutil
import sys
import tomllib

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.static_server import serve_directory
from tests.commands import run_cli
from tests.manual import ROOT, read_code_blocks, run_shell

pytestmark = [pytest.mark.browser, pytest.mark.cluster_tools]

TIMEOUT_MS = 60_000
TRIANGLE = [[[0, 90], [50, 0], [100, 90], [0, 90]]]
TYPESCRIPT_PROGRAM = """
import { type Answer, Client, encodeSketch, Recognizer } from "strokewise";
using recognizer = await Recognizer.load();
const answer: Answer = await recognizer.classify([[{ x: 0, y: 0 }]], { labels: new Set(["cat"]) });
// @ts-expect-error: there is no such option
await recognizer.classify([[[0, 0]]], { top_k: answer.predictions.length });
const response = await new Client("/").call("Explain", { sketch: encodeSketch([[[0, 0]]]) });
// @ts-expect-error: a label is a string
response.explanation.label satisfies number;
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """An npm project that has installed the packed tarball, with no registry."""
    directory = tmp_path_factory.mktemp("project")
    script = "[ -d node_modules ] || npm ci; npm pack --pack-destination "
    run_shell(
        script + shlex.quote(str(directory)), ROOT / "javascript", STROKEWISE_PYTHON=sys.executable
    )
    (directory / "package.json").write_text('{"type": "module"}')
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    run_shell(f"npm install --offline --no-audit ./strokewise-{version}.tgz", directory)
    return directory


@pytest.fixture(scope="module")
def browser():
    executable_path = shutil.which("chromium") or shutil.which("google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path)


@pytest.fixture
def page(browser):
    """A page that fails the test on a script error."""
    errors = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


def run_node(project, code):
    return run_shell(f"node --input-type=module --eval {shlex.quote(code)}", project)


def test_the_documented_examples_run_on_node(project):
    pages = "README.md", "docs/javascript.md", "javascript/README.md"
    for code in {read_code_blocks(page, "js")[0] for page in pages}:
        assert "triangle" in run_node(project, code)


def test_the_documented_client_example_runs(project, start_gateway):
    (code,) = read_code_blocks("docs/javascript.md", "js", "Client")
    with start_gateway() as gateway:
        output = run_node(project, code.replace("http://127.0.0.1:8080", gateway.page_url))
    assert output.split() == ["triangle"] * 4


def test_the_types_check_in_a_strict_project(project):
    (project / "main.ts").write_text(TYPESCRIPT_PROGRAM)
    tsc = shlex.quote(str(ROOT / "javascript/node_modules/.bin/tsc"))
    run_shell(f"{tsc} --noEmit --strict --module nodenext --target es2022 main.ts >&2", project)


def test_the_example_page_guesses_with_the_network_off(project, page):
    requests, verdict = [], page.locator("#verdict")
    page.context.set_offline(True)
    page.context.on("request", lambda request: requests.append(request.url))
    page.goto((project / "node_modules/strokewise/example/index.html").as_uri())
    expect(verdict).to_have_text("Draw something", timeout=TIMEOUT_MS)
    assert len(page.workers) == 1

    box = page.locator("#pad").bounding_box()
    start, *corners = [(box["x"] + 50 + 3 * x, box["y"] + 50 + 3 * y) for x, y in TRIANGLE[0]]
    page.mouse.move(*start)
    page.mouse.down()
    for corner in corners:
        page.mouse.move(*corner, steps=5)
    expect(verdict).to_have_text("triangle", timeout=TIMEOUT_MS)  # before the pen lifts
    page.mouse.up()
    expect(page.locator("#predictions li")).to_have_count(5)

    page.click("#undo")
    expect(verdict).to_have_text("Draw something", timeout=TIMEOUT_MS)
    assert {url.partition(":")[0] for url in requests} <= {"file", "blob", "data"}


def test_the_module_loads_its_own_files_and_an_export(project, page, examples):
    paths = examples / "envelope.ndjson", examples / "ladder.ndjson"
    run_cli("teach", *paths, "--model=small", "--out", project / "mine.safetensors")
    run_cli("export", "--onnx", project / "mine", "--model", project / "mine.safetensors")
    drawing = json.loads(paths[1].read_text())["drawing"]
    ladder = [list(zip(xs, ys, strict=True)) for xs, ys, *_ in drawing]
    script = """async ([source, sketch]) => {
        const { Recognizer } = await import("./node_modules/strokewise/dist/index.js");
        using recognizer = await Recognizer.load(source ?? undefined);
        const { predictions } = await recognizer.classify(sketch);
        return [predictions[0].label, recognizer.labels.length];
    }"""
    requests = []
    page.context.on("request", lambda request: requests.append(request.url))
    with serve_directory(project) as url:
        page.goto(url)
        assert page.evaluate(script, [None, TRIANGLE]) == ["triangle", 345]
        assert page.evaluate(script, ["mine", ladder]) == ["ladder", 2]
    assert all(request.startswith(url) for request in requests)


@pytest.mark.parametrize(
    ("missing_file", "message"),
    [("worker.js", "its script is missing"), ("onnxruntime.wasm", ".wasm is missing")],
)
def test_a_file_that_was_not_deployed_is_a_model_error(
    missing_file, message, project, page, tmp_path
):
    for path in (project / "node_modules/strokewise/dist").iterdir():
        if path.name != missing_file:
            (tmp_path / path.name).symlink_to(path)
    with serve_directory(tmp_path) as url:
        page.goto(url)
        error = page.evaluate(
            'import("./index.js").then(({ Recognizer }) => Recognizer.load()).catch(String)'
        )
    assert error.startswith("ModelError: cannot load the model: ")
    assert message in error
