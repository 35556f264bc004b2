"""The Board tab."""

import pytest
from playwright.sync_api import expect

from tests.boards import DOODLE_LABELS, draw_figures, join_figures
from tests.browser import draw_on_pad, expect_verdict
from tests.servers import wait_until

pytestmark = pytest.mark.browser


def test_board_labels_three_doodles_and_snaps_a_rectangle(page, examples):
    def count_full_rows():
        """Counts the rows of pixels whose ink is nearly as wide as the rectangle."""
        return page.evaluate(
            """() => { const pad = document.getElementById("pad");
            const { data, width } = pad.getContext("2d").getImageData(0, 0, pad.width, pad.height);
            const rows = new Uint32Array(pad.height);
            for (let i = 0; i < width * pad.height; i++)
              if (data[4 * i + 3] > 200 && data[4 * i + 2] < 80) rows[Math.floor(i / width)]++;
            return rows.filter((count) => count > 0.37 * Math.min(width, pad.height)).length }"""
        )

    board, _ = join_figures(draw_figures(examples))
    draw_on_pad(page, board)
    expect_verdict(page, "Several objects: try Board")
    page.click("#tab-board")
    names = page.locator("#objects li span:first-child")
    expect(names).to_have_text([*DOODLE_LABELS, "rectangle"])
    wait_until(lambda: count_full_rows() >= 4)  # the two level sides, each some pixels thick
    page.uncheck("#snap")
    expect(names.last).not_to_have_text("rectangle")
    wait_until(lambda: count_full_rows() == 0)
    page.click("#undo")
    expect(names).to_have_text(DOODLE_LABELS)
    page.click("#clear")
    expect(names).to_have_count(0)
