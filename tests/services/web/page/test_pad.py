"""Drawing on the pad, with each kind of pointer and on each size of screen."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser import (
    compute_pad_strokes,
    drag_mouse,
    draw_on_pad,
    expect_verdict,
    measure_ink,
    save_drawing,
)
from tests.servers import wait_until

pytestmark = pytest.mark.browser


def count_pad_colors(page):
    return page.evaluate(
        """() => { const pad = document.getElementById("pad");
        const { data } = pad.getContext("2d").getImageData(0, 0, pad.width, pad.height);
        const opaque = new Uint32Array(data.buffer).filter((p) => p >>> 24 == 255);
        return new Set(opaque.map((p) => p & 0xc0c0c0)).size }"""
    )


def draw_with_device(page, sketch, pointer_type):
    """Draws with a `pen` or by `touch`, which only Chromium's own protocol can emulate."""
    session = page.context.new_cdp_session(page)

    def dispatch_event(step, point):
        position = dict(zip("xy", point, strict=True))
        if pointer_type == "touch":
            event_type = ("touchStart", "touchMove", "touchEnd")[step]
            touch_points = [position] * (step < 2)
            session.send(
                "Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch_points}
            )
        else:
            event_type = ("mousePressed", "mouseMoved", "mouseReleased")[step]
            options = {"button": "left", "clickCount": 1, "pointerType": pointer_type}
            session.send("Input.dispatchMouseEvent", {"type": event_type} | options | position)

    for stroke in compute_pad_strokes(page, sketch):
        dispatch_event(0, stroke[0])
        for point in stroke[1:]:
            dispatch_event(1, point)
        dispatch_event(2, stroke[-1])


def test_predictions_appear_while_the_pen_is_down(page, sketches_by_name):
    draw_on_pad(page, sketches_by_name["star"], lift_pen=False)
    expect_verdict(page, "star")
    expect(page.locator("#guesses li").first).to_contain_text("%")


def test_explanation_undo_clear_and_save(page, sketches_by_name, recognizer):
    draw_with_device(page, sketches_by_name["umbrella"], "pen")
    expect_verdict(page, "umbrella")
    expect(page.locator("#branches dd")).to_contain_text(["umbrella", "umbrella"])
    wait_until(lambda: count_pad_colors(page) > 4)
    page.select_option("#color-mode", "ink")
    wait_until(lambda: count_pad_colors(page) == 1)
    sketch = save_drawing(page)
    label, score = recognizer.classify(sketch)[0]
    expect(page.locator("#guesses li").first).to_have_text(f"{label}{score:.0%}")
    page.click("#clear")
    expect_verdict(page, "Nothing yet")
    page.click("#undo")
    expect_verdict(page, "umbrella")
    for _ in sketch.strokes:
        page.keyboard.press("Control+z")
    expect_verdict(page, "Nothing yet")


def test_keyboard_draws_a_square(page):
    page.focus("#pad")
    page.keyboard.press("Space")
    for key in "Right", "Down", "Left", "Up":
        for _ in range(3):
            page.keyboard.press(f"Shift+Arrow{key}")
    page.keyboard.press("Space")
    expect_verdict(page, "square")
    page.keyboard.press("Delete")
    expect_verdict(page, "Nothing yet")


def test_stroke_ends_at_the_edge_and_another_starts_on_return(page):
    box = page.locator("#pad").bounding_box()
    x, y, right = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, box["x"] + box["width"]
    drag_mouse(page, [(x, y), (right + 200, y), (right + 200, y + 100), (x, y + 100)])
    edge, lower = round(500 * box["width"] / box["height"]), round(100_000 / box["height"])
    assert [stroke.tolist() for stroke in save_drawing(page).strokes] == [
        [[0, 0], [edge, 0]],
        [[edge, lower], [0, lower]],
    ]


def test_dark_phone_takes_touch_input_and_shows_the_guess_in_each_tab(phone_page, sketches_by_name):
    page = phone_page
    draw_with_device(page, sketches_by_name["envelope"], "touch")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 22, 27)")
    for width, height in (360, 700), (700, 360):
        page.set_viewport_size({"width": width, "height": height})
        for tab in "play", "guess", "teach":
            page.tap(f"#tab-{tab}")
            expect_verdict(page, "envelope")
            for selector in "#pad", "#verdict", "#guesses li":
                expect(page.locator(selector).first).to_be_in_viewport(ratio=1)
            assert page.evaluate("[document.documentElement.scrollWidth, scrollY]") == [width, 0]
        expect(page.locator("#example-label")).to_be_in_viewport(ratio=1)


def test_turning_a_phone_keeps_every_stroke_visible_and_unchanged(phone_page):
    page = phone_page
    page.set_viewport_size({"width": 840, "height": 360})
    box = page.locator("#pad").bounding_box()
    for x in box["x"] + 10, box["x"] + box["width"] - 10:
        drag_mouse(page, [(x, box["y"] + 40), (x, box["y"] + 120)])
    points = save_drawing(page).points
    page.set_viewport_size({"width": 360, "height": 840})
    wait_until(lambda: page.locator("#pad").bounding_box()["width"] < 360)
    left, _, right, _ = measure_ink(page)
    assert 0.01 < left < 0.1
    assert 0.9 < right < 0.99
    assert np.array_equal(save_drawing(page).points, points)
