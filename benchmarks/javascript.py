"""The npm package's download size, and its latency in Chromium. Run `make javascript` first.

python -m benchmarks.javascript DRAWINGS
python -m benchmarks.javascript --sizes
"""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import orjson
from playwright.sync_api import sync_playwright

from benchmarks.harness import ResultRow, format_spread, print_results
from benchmarks.static_server import serve_directory
from strokewise import Recognizer, read_sketches
from strokewise.common.tables import format_table

DIST_DIRECTORY = Path(__file__).parents[1] / "javascript" / "dist"
MODULE_FILES = "index.js", "worker.js", "small.onnx", "onnxruntime.wasm"
MAX_GUESS_MS = 10

SIZE_SCRIPT = """
const content = fs.readFileSync(process.argv[1]);
[content, zlib.gzipSync(content), zlib.brotliCompressSync(content)].map((b) => b.length).join(" ")
"""
LOAD_SCRIPT = """async (sketchesJson) => {
    const start = performance.now();
    globalThis.recognizer = await (await import("./index.js")).Recognizer.load();
    const loadMs = performance.now() - start;
    globalThis.sketches = JSON.parse(sketchesJson);
    return loadMs;
}"""
# A guess is timed from the call to its answer. `blockingMs` is the part before the call returns.
TIMING_SCRIPT = """async () => {
    const result = { guessMs: [], blockingMs: [], labels: [] };
    for (const sketch of sketches) {
        const start = performance.now();
        const call = recognizer.classify(sketch);
        result.blockingMs.push(performance.now() - start);
        const { predictions } = await call;
        result.guessMs.push(performance.now() - start);
        result.labels.push(predictions[0].label);
    }
    return JSON.stringify(result);
}"""


def get_renderer_cpu_seconds(browser):
    """Return the CPU time so far of the browser's renderers, which run pages and their workers."""
    processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    return sum(process["cpuTime"] for process in processes if process["type"] == "renderer")


def measure_sizes(name):
    """Return the bytes of a file of `DIST_DIRECTORY`: uncompressed, with gzip, and with Brotli."""
    output = subprocess.check_output(["node", "--print", SIZE_SCRIPT, DIST_DIRECTORY / name])
    return np.array(output.split(), int)


def print_sizes():
    sizes = {name: measure_sizes(name) for name in MODULE_FILES}
    sizes["Total"] = sum(sizes.values())
    sizes["standalone.js"] = measure_sizes("standalone.js")
    rows = [[name, *(f"{size / 1e6:.2f} MB" for size in row)] for name, row in sizes.items()]
    print(format_table(["File", "Uncompressed", "gzip", "Brotli"], rows))


def print_timings(sketches):
    strokes = [sketch.strokes for sketch in sketches]
    sketches_json = orjson.dumps(strokes, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    executable_path = shutil.which("chromium") or shutil.which("google-chrome")
    with serve_directory(DIST_DIRECTORY) as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable_path)
        page = browser.new_page()
        page.goto(url)
        load_ms = page.evaluate(LOAD_SCRIPT, sketches_json)
        start_cpu_seconds = get_renderer_cpu_seconds(browser)
        result = orjson.loads(page.evaluate(TIMING_SCRIPT))
        cpu_ms = 1000 * (get_renderer_cpu_seconds(browser) - start_cpu_seconds) / len(sketches)
    answers = Recognizer.load("small", device="cpu").classify_many(sketches)
    agreement = np.mean(np.array([answer[0].label for answer in answers]) == result["labels"])
    guess_ms = result["guessMs"]
    median, p99 = np.percentile(guess_ms, [50, 99])
    rows = [
        (
            "One guess",
            format_spread(guess_ms, 1, "ms"),
            f"{MAX_GUESS_MS} ms",
            median < MAX_GUESS_MS,
        ),
        ("One guess, 99th percentile", f"{p99:.1f} ms"),
        ("One guess, mean CPU time of all threads", f"{cpu_ms:.1f} ms"),
        ("The first guess", f"{guess_ms[0]:.1f} ms"),
        ("The first 20 guesses", format_spread(guess_ms[:20], 1, "ms")),
        ("Main thread blocked by the call, mean", f"{np.mean(result['blockingMs']):.2f} ms"),
        ("Import and load, over loopback", f"{load_ms:.0f} ms"),
        (f"Python's top label, of {len(sketches):,}", f"{agreement:.2%}", "99%", agreement >= 0.99),
    ]
    print_results([ResultRow(name, value, "", "", *target) for name, value, *target in rows])


if __name__ == "__main__":
    if sys.argv[1] == "--sizes":
        print_sizes()
    else:
        print_timings(list(read_sketches(sys.argv[1])))
