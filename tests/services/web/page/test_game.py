"""The Play tab."""

import pytest
from playwright.sync_api import expect

from strokewise import Sketch
from tests.browser import (
    SQUARE,
    TRIANGLE,
    draw_on_pad,
    expect_verdict,
    format_ndjson,
    open_file,
    start_round,
)

pytestmark = pytest.mark.browser

SCRIBBLE = Sketch([[(0, 30), (50, 40), (40, 0)], [(0, 10), (0, 70), (50, 70)]])


def test_best_guess_wins_even_under_the_threshold_and_another_loses_on_timeout(
    paused_page, recognizer
):
    page = paused_page
    start_round(page, "triangle")
    draw_on_pad(page, TRIANGLE)
    expect(page.locator("#score")).to_have_text("1 of 1 won")

    answer = recognizer.classify(SCRIBBLE)
    assert not answer.accepted
    start_round(page, answer[0].label)
    open_file(page, "a.ndjson", format_ndjson([SCRIBBLE]))
    expect(page.locator("#score")).to_have_text("2 of 2 won")
    expect_verdict(page, f"{answer[0].label}?")

    start_round(page, "star")
    draw_on_pad(page, SQUARE)
    expect_verdict(page, "square")
    page.clock.fast_forward(21_000)
    expect(page.locator("#score")).to_have_text("2 of 3 won")
    expect(page.locator("#outcome")).to_have_text("Its best guess was “square”, not “star”.")
