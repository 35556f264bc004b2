"""Adding a drawing to a data set."""

import pytest
from playwright.sync_api import expect

from tests.browser import (
    MARKUP,
    SQUARE,
    TRIANGLE,
    download_file,
    draw_on_pad,
    expect_verdict,
    open_file,
    submit_text,
)

pytestmark = pytest.mark.browser


def test_double_click_adds_once_and_a_reopened_drawing_is_a_duplicate(page, gateway):
    draw_on_pad(page, TRIANGLE)
    expect(page.locator("#labels option")).to_have_count(345)
    saved_file = download_file(page, "#save")
    page.fill("#dataset", "reopened")
    page.fill("#true-label", "mountain")
    page.dblclick("#add")
    expect(page.locator("#added-status")).to_have_text("Added to reopened as mountain.")
    page.click("#clear")
    open_file(page, "drawing.ndjson", saved_file.read_bytes())
    expect_verdict(page, "triangle")
    expect(page.locator("#added-status")).to_have_text("Added to reopened as mountain.")
    submit_text(page, "#true-label", "mountain")
    expect(page.locator("#added-status")).to_contain_text("reopened already has this drawing")
    assert gateway.client.count("reopened") == {"mountain": 1}


def test_unknown_label_needs_confirmation(page, gateway):
    draw_on_pad(page, SQUARE)
    expect(page.locator("#labels option")).to_have_count(345)
    page.fill("#true-label", "snial")
    page.dblclick("#add")
    expect(page.locator("#label-question")).to_contain_text(
        "no class “snial”. Did you mean “snail”?"
    )
    page.click("#use-suggestion")
    expect(page.locator("#added-status")).to_have_text("Added to corrections as snail.")

    draw_on_pad(page, TRIANGLE)
    submit_text(page, "#true-label", MARKUP)
    expect(page.locator("#use-suggestion")).to_be_hidden()
    page.click("#use-typed")
    expect(page.locator("#added-status")).to_have_text(f"Added to corrections as {MARKUP}.")
    page.click("#undo")
    with page.expect_response("**/v1/Ingest"):
        submit_text(page, "#true-label", MARKUP)  # it is confirmed only once
    assert gateway.client.count("corrections") == {"snail": 1, MARKUP: 2}


def test_added_drawing_can_be_relabelled_and_removed(page, gateway):
    status = page.locator("#added-status")
    page.fill("#dataset", "relabelled")
    expect(page.locator("#labels option")).to_have_count(345)
    for sketch, label in (SQUARE, "door"), (TRIANGLE, "tent"):
        draw_on_pad(page, sketch)
        submit_text(page, "#true-label", label)
        expect(status).to_have_text(f"Added to relabelled as {label}.")
    expect(page.locator("#add")).to_have_text("Relabel")
    submit_text(page, "#true-label", "house")
    expect(status).to_have_text("Relabelled from tent to house in relabelled.")
    assert gateway.client.count("relabelled") == {"door": 1, "house": 1}
    page.click("#undo-add")
    expect(status).to_contain_text("Removed")
    assert gateway.client.count("relabelled") == {"door": 1}
