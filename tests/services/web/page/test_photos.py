"""The Photos tab."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser import draw_on_pad
from tests.servers import wait_until
from tests.synthetic_data import draw_sketch

pytestmark = pytest.mark.browser


def test_drawing_searches_photos_and_a_missing_one_says_so(page):
    page.click("#tab-photos")
    draw_on_pad(page, draw_sketch("ring", np.random.default_rng(9)))
    expect(page.locator("#matches li")).to_have_count(9)
    assert page.locator("#matches li").first.get_attribute("title").startswith("ring/")
    expect(page.locator("#matches li[title='ring/0.jpg']")).to_contain_text("Missing")
    images = page.locator("#matches img")
    wait_until(lambda: images.evaluate_all("(all) => all.map((i) => i.naturalWidth)") == [200] * 8)
