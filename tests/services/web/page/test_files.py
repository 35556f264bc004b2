"""Opening and saving files."""

import base64
import gzip

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from benchmarks.picture_variants import encode_image
from strokewise import Sketch
from tests.browser import (
    SQUARE,
    draw_on_pad,
    expect_notice,
    expect_verdict,
    format_ndjson,
    measure_ink,
    open_file,
    save_drawing,
)
from tests.servers import wait_until

pytestmark = pytest.mark.browser


def test_files_can_be_dropped_or_opened(page, examples, pictures, blank_picture):
    data_transfer = page.evaluate_handle(
        """(text) => { const transfer = new DataTransfer();
        transfer.items.add(new File([text], "a.svg", { type: "image/svg+xml" }));
        return transfer }""",
        (examples / "bicycle.svg").read_text(),
    )
    page.dispatch_event("#pad", "drop", {"dataTransfer": data_transfer})
    expect_verdict(page, "bicycle")
    page.set_input_files("#file", pictures / "ring" / "0.png")
    expect(page.locator("#guesses li").first).to_contain_text("ring")
    page.set_input_files("#file", blank_picture)
    expect(page.locator("#notice")).to_contain_text("blank")
    page.click("#undo")
    expect_verdict(page, "bicycle")


def test_notebook_data_url_and_tiff_can_be_opened(page, pictures, sketches_by_name):
    strokes = "".join(
        f"<stroke>{' '.join(map(str, stroke.ravel()))}</stroke>"
        for stroke in sketches_by_name["house"].strokes
    )
    notebook = gzip.compress(f"<xournal><page><layer>{strokes}</layer></page></xournal>".encode())
    png = pictures / "ring" / "0.png"
    for name, content in (
        ("a.txt", b"data:image/png;base64," + base64.b64encode(png.read_bytes())),
        ("a.tiff", encode_image(Image.open(png), "TIFF")),
    ):
        open_file(page, "a.xopp", notebook)
        expect_verdict(page, "house")
        open_file(page, name, content)
        expect(page.locator("#guesses li").first).to_contain_text("ring")


def test_opened_file_keeps_its_coordinates_and_scores(page, sketches_by_name, recognizer):
    star = sketches_by_name["star"]
    for scale, offset in (1e-4 / 3, 0.5), (37.1, -1e9):
        sketch = Sketch([stroke * scale + offset for stroke in star.strokes])
        open_file(page, "a.ndjson", format_ndjson([sketch]))
        expected = [
            f"{label}{score:.{int(score < 0.1)}%}" for label, score in recognizer.classify(sketch)
        ]
        expect(page.locator("#guesses li")).to_have_text(expected)
        assert np.array_equal(save_drawing(page).points, sketch.points)
        _, top, _, bottom = measure_ink(page)
        assert 0.7 < bottom - top < 0.85

        draw_on_pad(page, SQUARE)  # 70% of the pad, where the file takes 80%
        extent = np.ptp(sketch.points, axis=0).max()
        new_stroke = save_drawing(page).strokes[-1]
        assert np.ptp(new_stroke, axis=0) / extent == pytest.approx(7 / 8, abs=0.01)
        page.click("#clear")


def test_late_file_does_not_replace_a_newer_drawing(page, pictures, examples):
    for method, path in (
        ("Classify", pictures / "ring" / "0.png"),
        ("ReadSketch", examples / "star.json"),
    ):
        routes = []
        page.route(f"**/v1/{method}", lambda route, *, routes=routes: routes.append(route))
        page.set_input_files("#file", path)
        wait_until(lambda routes=routes: page.wait_for_timeout(20) or routes)
        with page.expect_event("requestfailed"):
            draw_on_pad(page, SQUARE, lift_pen=False)
        page.mouse.up()
        expect_notice(page, f"{path.name} was not opened")
        routes[0].continue_()
        expect_verdict(page, "square")
        assert len(save_drawing(page).points) == 5
        page.click("#clear")
