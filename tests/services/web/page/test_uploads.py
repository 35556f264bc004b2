"""Files with several drawings, labels or groups, which `ReadSketch` returns for `max_count`."""

import json

import grpc
import numpy as np
import pytest
from playwright.sync_api import expect

from strokewise import Sketch
from strokewise.v1 import recognition_pb2 as pb
from tests.browser import (
    SQUARE,
    TRIANGLE,
    download_file,
    draw_on_pad,
    expect_notice,
    expect_verdict,
    format_ndjson,
    open_file,
    save_drawing,
)

pytestmark = pytest.mark.browser


def test_file_of_many_drawings_says_so_and_shows_each(page):
    open_file(page, "a.ndjson", f"{format_ndjson([SQUARE])}{{}}\n{format_ndjson([TRIANGLE])}")
    expect_verdict(page, "square")
    expect(page.locator("#page-number")).to_have_text("Drawing 1 of 3 in a.ndjson")
    page.click("#next-drawing")
    expect_notice(page, "a.ndjson:2")
    page.click("#next-drawing")
    expect_verdict(page, "triangle")
    expect(page.locator("#next-drawing")).to_be_disabled()
    for _ in range(2):
        page.keyboard.press("Control+z")
    expect(page.locator("#page-number")).to_be_visible()
    expect(page.locator("#page-number")).to_have_text("Drawing 1 of 3 in a.ndjson")
    open_file(page, "b.ndjson", format_ndjson([SQUARE]))
    expect_verdict(page, "square")
    expect(page.locator("#pager")).to_be_hidden()
    open_file(page, "c.ndjson", format_ndjson([TRIANGLE]) * 2_001)
    expect(page.locator("#page-number")).to_have_text("Drawing 1 of the first 2000 in c.ndjson")


def test_board_keeps_the_groups_that_a_file_states(page):
    def open_scene(group_ids):
        line = {"type": "line", "y": 0, "points": SQUARE.points.tolist(), "groupIds": group_ids}
        elements = [line | {"x": x} for x in (0, 900)]
        open_file(page, "a.excalidraw", json.dumps({"type": "excalidraw", "elements": elements}))

    page.click("#tab-board")
    objects = page.locator("#objects li")
    open_scene(["pair"])
    expect(objects).to_have_count(1)
    open_scene([])
    expect(objects).to_have_count(2)
    page.click("#undo")
    expect(objects).to_have_count(1)
    draw_on_pad(page, TRIANGLE)
    expect(objects).to_have_count(2)
    assert json.loads(download_file(page, "#save").read_text())["stroke_groups"] == [0, 0, -1]


def test_save_keeps_the_label_of_a_file_and_undo_reverts_its_opening(page):
    open_file(page, "a.ndjson", format_ndjson([Sketch(SQUARE.strokes + TRIANGLE.strokes, "box")]))
    assert save_drawing(page).label == "box"
    page.fill("#true-label", "house")
    assert save_drawing(page).label == "house"
    page.click("#tab-board")  # which hides the typed label
    assert save_drawing(page).label == "box"
    page.click("#undo")
    expect(page.locator("#save")).to_be_disabled()


def test_saved_examples_load_back_even_over_the_upload_limit(page):
    page.click("#tab-teach")
    page.uncheck("#use")
    box_row = format_ndjson([Sketch(SQUARE.strokes, "box")])
    for rows, notice, count in (
        (f"{box_row}{{}}", "examples.ndjson:2", 0),
        (box_row + box_row.replace("box", "a\\tb"), "control character", 0),
        (box_row, "Loaded 1 example.", 1),
    ):
        open_file(page, "examples.ndjson", rows, "#examples-file")
        expect_notice(page, notice)
        expect(page.locator("#classes svg")).to_have_count(count)

    angles = np.linspace(0, 2 * np.pi, 18_000)
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    content = box_row + format_ndjson([Sketch([circle * radius], "ring") for radius in (1, 2, 3)])
    assert len(content) > 2 << 20
    with page.expect_file_chooser() as chooser:
        page.click("#import")
    chooser.value.set_files({"name": "a.ndjson", "mimeType": "", "buffer": content.encode()})
    expect_notice(page, "Loaded 3 examples. Skipped 1 duplicate.")
    saved = download_file(page, "#export").read_text()
    assert [*map(json.loads, saved.splitlines())] == [*map(json.loads, content.splitlines())]


def test_read_sketch_limits_its_response(gateway):
    def read_file(content, max_count):
        request = pb.ReadSketchRequest(name="a.ndjson", content=content, max_count=max_count)
        return gateway.stub.ReadSketch(request)

    content = format_ndjson([SQUARE, TRIANGLE]).encode()
    responses = [read_file(content, max_count) for max_count in range(3)]
    assert [(len(r.drawings), r.has_more) for r in responses] == [(0, False), (1, True), (2, False)]
    assert all(response.sketch.stroke_lengths == [5] for response in responses)
    with pytest.raises(grpc.RpcError, match="max_count is 2,001"):
        read_file(content, 2_001)
    with pytest.raises(grpc.RpcError, match=r"a\.ndjson:1"):
        read_file(b"{}\n{}\n", 2)
