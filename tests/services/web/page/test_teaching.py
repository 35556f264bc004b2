"""The Teach tab, and the examples that it stores."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

from strokewise import Recognizer
from tests.browser import (
    MARKUP,
    SQUARE,
    TRIANGLE,
    download_file,
    draw_on_pad,
    expect_notice,
    expect_verdict,
    format_ndjson,
    open_file,
    submit_text,
)
from tests.synthetic_data import draw_sketch

pytestmark = pytest.mark.browser

STORAGE_KEY = "strokewise-examples"
# As commit e72c31a stored it, which did not check labels. Never regenerate it.
VERSION_1_STATE = (
    '{"format":1,"examples":['
    '{"label":"box","strokes":[[[-300,-300],[300,-290],[310,300],[-300,300],[-300,-300]]]},'
    '{"label":"tab\\there","strokes":[[[0,-200],[0,200]],[[-200,0],[200,0]]]},'
    '{"label":"tent ⛺","strokes":[[[-400,360.5],[0,-360.5],[400,360.5],[-400,360.5]]]},'
    '{"label":"box","strokes":[[[-90,-80],[90,-80],[90,85]],[[-90,-80],[-90,85],[90,85]]]}'
    '],"keep":false,"use":true}'
)
VERSION_1_EXAMPLES = json.loads(VERSION_1_STATE)["examples"]


def store_state(page, text=VERSION_1_STATE):
    page.evaluate("([key, text]) => localStorage.setItem(key, text)", [STORAGE_KEY, text])
    page.reload()


def read_stored_examples(page):
    return page.evaluate("(key) => JSON.parse(localStorage.getItem(key)).examples", STORAGE_KEY)


def test_taught_classes_are_predicted_persisted_and_saved(page, sketches_by_name):
    rng = np.random.default_rng(0)
    page.click("#tab-teach")
    for shape, label in [("left", "left"), ("right", MARKUP)] * 2:
        draw_on_pad(page, draw_sketch(shape, rng))
        submit_text(page, "#example-label", label)
    page.reload()
    page.click("#tab-teach")
    expect(page.locator("#classes svg")).to_have_count(4)
    draw_on_pad(page, draw_sketch("right", rng))
    expect_verdict(page, MARKUP)
    assert (page.title(), page.locator("main img").count()) == ("strokewise", 0)
    open_file(page, "a.ndjson", format_ndjson([sketches_by_name["star"]]))
    expect_verdict(page, "None of these")
    page.check("#keep")
    expect_verdict(page, "star")
    recognizer = Recognizer.load(download_file(page, "#download"))
    assert recognizer.classify(draw_sketch("left", rng))[0].label == "left"


def test_version_1_examples_open_whole_and_an_invalid_label_disables_only_its_class(page):
    store_state(page)
    page.click("#tab-teach")
    expect(page.locator("#classes svg")).to_have_count(4)
    assert (page.is_checked("#use"), page.is_checked("#keep")) == (True, False)
    rows = map(json.loads, download_file(page, "#export").read_text().splitlines())
    assert [
        {"label": row["word"], "strokes": [np.transpose(s).tolist() for s in row["drawing"]]}
        for row in rows
    ] == VERSION_1_EXAMPLES

    draw_on_pad(page, TRIANGLE)
    labels = page.locator("#guesses span:first-child")
    expect(labels).to_have_text(["tent ⛺", "box", "", "", ""])
    expect(page.locator("#classes li").nth(1)).to_contain_text("Not in use until renamed")
    submit_text(page, "#classes input >> nth=1", "cross")
    expect(page.locator("#guesses")).to_contain_text("cross")

    for selector in "#example-label", "#classes input >> nth=0":
        submit_text(page, selector, f"a\t{selector}")
        expect_notice(page, f'{selector}" has a control character')
    renamed = [*VERSION_1_EXAMPLES]
    renamed[1] = renamed[1] | {"label": "cross"}
    assert read_stored_examples(page) == renamed
    expect(labels.first).to_have_text("tent ⛺")


def test_removal_needs_a_selection_and_can_be_undone(page):
    store_state(page)
    page.click("#tab-teach")
    thumbnails = page.locator("#classes button")
    thumbnails.first.dblclick()
    thumbnails.first.click()
    assert read_stored_examples(page) == VERSION_1_EXAMPLES
    page.dblclick("#remove")
    assert read_stored_examples(page) == VERSION_1_EXAMPLES[1:]
    page.click("#undo-removal")
    assert read_stored_examples(page) == [*VERSION_1_EXAMPLES[1:], VERSION_1_EXAMPLES[0]]

    draw_on_pad(page, SQUARE)
    page.fill("#example-label", "box")
    page.dblclick("#example button")
    expect(thumbnails).to_have_count(5)
    expect(page.locator("#notice")).not_to_have_class("error")

    thumbnails.last.click()
    page.click("#remove")
    draw_on_pad(page, SQUARE)
    page.click("#example button")
    page.click("#undo-removal")
    expect_notice(page, "Restored 0 examples")
    expect(thumbnails).to_have_count(5)

    for index, label in enumerate(["caf\u00e9", "cafe\u0301"]):
        submit_text(page, f"#classes input >> nth={index}", label)
    expect(page.locator("#classes li")).to_have_count(2)


def test_guess_and_play_state_that_taught_classes_are_in_use(page):
    store_state(page)
    draw_on_pad(page, TRIANGLE)
    expect(page.locator("#guesses li").first).to_contain_text("tent ⛺")
    for tab in "play", "guess":
        page.click(f"#tab-{tab}")
        expect(page.get_by_text("Guessing with your 2 taught classes only.")).to_be_in_viewport()
    page.click("#toggle-taught")
    expect_verdict(page, "triangle")
    expect(page.locator("#taught-status")).to_have_text("Guessing without your 2 taught classes.")
