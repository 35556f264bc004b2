"""Helpers that use the drawing page in a real browser."""

import json
from contextlib import contextmanager

import numpy as np
from playwright.sync_api import expect

from strokewise import Sketch, read_sketches

expect.set_options(timeout=60_000)

PHONE_OPTIONS = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
MARKUP = '<img src=x onerror="document.title=1">'
SQUARE = Sketch([[(0, 0), (100, 0), (100, 100), (0, 100), (0, 0)]])
TRIANGLE = Sketch([[(0, 90), (50, 0), (100, 90), (0, 90)]])


@contextmanager
def open_page(browser, gateway, is_clock_paused=False, **options):
    """Yields the page. Fails on a script error, or on a request to another server.

    With `is_clock_paused`, only `page.clock` makes the page's timers expire.
    """
    errors, allowed_prefixes = [], (gateway.page_url, f"blob:{gateway.page_url}", "data:")
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on(
            "request",
            lambda request: request.url.startswith(allowed_prefixes) or errors.append(request.url),
        )
        if is_clock_paused:
            page.clock.install(time=0)
            page.clock.pause_at(3_600)
        page.goto(gateway.page_url)
        yield page
    assert not errors


def compute_pad_strokes(page, sketch):
    """Returns the strokes of `sketch` in viewport pixels, centred on the pad, with fewer points."""
    page.locator("#pad").scroll_into_view_if_needed()
    box = page.locator("#pad").bounding_box()
    centre = np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])
    low, high = sketch.points.min(0), sketch.points.max(0)
    scale = 0.7 * min(box["width"], box["height"]) / (high - low).max()
    strokes = [centre + scale * (stroke - (low + high) / 2) for stroke in sketch.strokes]
    return [
        [*stroke[: -1 : len(stroke) // 24 + 1].tolist(), stroke[-1].tolist()] for stroke in strokes
    ]


def drag_mouse(page, points, lift_pen=True):
    page.mouse.move(*points[0])
    page.mouse.down()
    for point in points[1:]:
        page.mouse.move(*point)
    if lift_pen:
        page.mouse.up()


def draw_on_pad(page, sketch, lift_pen=True):
    for stroke in compute_pad_strokes(page, sketch):
        drag_mouse(page, stroke, lift_pen)


def open_file(page, name, content, selector="#file"):
    buffer = content.encode() if isinstance(content, str) else content
    page.set_input_files(selector, {"name": name, "mimeType": "text/plain", "buffer": buffer})


def format_ndjson(sketches):
    rows = (
        {"word": sketch.label, "drawing": [stroke.T.tolist() for stroke in sketch.strokes]}
        for sketch in sketches
    )
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def download_file(page, selector):
    """Clicks `selector`, and returns the path of the file that it saves."""
    with page.expect_download() as download:
        page.click(selector)
    return download.value.path()


def save_drawing(page):
    (sketch,) = read_sketches(download_file(page, "#save"))
    return sketch


def submit_text(page, selector, text):
    page.fill(selector, text)
    page.keyboard.press("Enter")


def expect_verdict(page, verdict):
    expect(page.locator("#verdict")).to_have_text(verdict)


def expect_notice(page, text):
    expect(page.locator("#notice")).to_contain_text(text)


def start_round(page, word):
    """Starts a round of the game whose word is `word`, among the built-in classes."""
    expect(page.locator("#labels option")).to_have_count(345)
    page.evaluate(
        """(word) => { const { options } = document.getElementById("labels");
        const index = [...options].findIndex(({ value }) => value === word);
        Math.random = () => (index + 0.5) / options.length }""",
        word,
    )
    page.click("#tab-play")
    page.click("#start")
    expect(page.locator("#word")).to_have_text(f"Draw: {word}")


def measure_ink(page):
    """Returns the pad's ink as fractions of its canvas: [left, top, right, bottom], or None."""
    return page.evaluate(
        """async () => { await new Promise((resolve) => requestAnimationFrame(() =>
          requestAnimationFrame(resolve)));
        const pad = document.getElementById("pad"), { width, height } = pad;
        const { data } = pad.getContext("2d").getImageData(0, 0, width, height);
        let [left, top, right, bottom] = [1, 1, 0, 0];
        for (let i = 0; i < width * height; i++) {
          if (!data[4 * i + 3]) continue;
          const x = (i % width) / width, y = Math.floor(i / width) / height;
          left = Math.min(left, x); right = Math.max(right, x);
          top = Math.min(top, y); bottom = y;
        }
        return right ? [left, top, right, bottom] : null }"""
    )
