"""The Review tab, on a gateway with tokens."""

import io

import pytest
from PIL import Image
from playwright.sync_api import expect

from strokewise import Client, Sketch
from tests.browser import MARKUP, PHONE_OPTIONS, open_page, submit_text
from tests.synthetic_data import draw_sketches

pytestmark = pytest.mark.browser

CLASSIFY_TOKEN, ADMIN_TOKEN = "a-token-to-classify-with", "a-token-for-every-call"


@pytest.fixture(scope="module")
def gateway(start_gateway):
    tokens = {"STROKEWISE_CLASSIFY_TOKEN": CLASSIFY_TOKEN, "STROKEWISE_ADMIN_TOKEN": ADMIN_TOKEN}
    with start_gateway(environment=tokens) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def client(gateway):
    with Client(gateway.address, token=ADMIN_TOKEN) as client:
        yield client


def ingest_drawings(client, name, copy_count):
    """Ingests rings and arrows, of which two are mislabelled, and copies of the last arrow."""
    sketches = draw_sketches(["ring", "up"], 15, seed=0)
    for sketch in sketches[15:]:
        sketch.label = MARKUP
    sketches[0].label, sketches[15].label = MARKUP, "ring"
    copies = [
        Sketch([stroke + shift for stroke in sketches[-1].strokes], MARKUP)
        for shift in range(1, copy_count + 1)
    ]
    client.ingest(name, sketches + copies)
    return [drawing.number for drawing in client.drawings(name)]


def open_review_tab(page):
    expect(page.locator("#token-prompt")).to_contain_text("classify scope")
    submit_text(page, "#token", CLASSIFY_TOKEN)
    expect(page.locator("#labels option")).to_have_count(345)
    page.click("#tab-review")
    expect(page.locator("#token-prompt")).to_contain_text("admin scope")
    submit_text(page, "#token", ADMIN_TOKEN)


def run_review(page, name, drawing_count):
    page.select_option("#review-dataset", name)
    page.click("#run-review")
    expect(page.locator("#review-status")).to_contain_text(
        f"{name}: {drawing_count} drawings", timeout=120_000
    )


def find_card(page, number):
    selector = f"figure:first-child figcaption[title^='{number}:']"
    return page.locator("#findings li").filter(has=page.locator(selector))


def get_button(card, name):
    return card.get_by_role("button", name=name, exact=True)


def test_drawings_are_kept_relabelled_and_deleted(browser, gateway, client):
    numbers = ingest_drawings(client, "noisy", copy_count=0)
    with open_page(browser, gateway) as page:
        open_review_tab(page)
        run_review(page, "noisy", 30)
        cards = page.locator("#findings li")
        kept, relabelled = find_card(page, numbers[0]), find_card(page, numbers[15])
        expect(relabelled).to_contain_text(f"likely to be {MARKUP}")
        assert page.locator("#findings img").count() == 0
        for color_scheme in "dark", "light":
            page.emulate_media(color_scheme=color_scheme)
            thumbnail = Image.open(io.BytesIO(kept.get_by_role("img").first.screenshot()))
            darkest, lightest = thumbnail.convert("L").getextrema()
            assert lightest - darkest > 150
        boxes = [card.bounding_box() for card in cards.all()]

        get_button(kept, "Keep").dblclick()
        expect(kept).to_contain_text("Kept.")
        get_button(relabelled, "Relabel").dblclick()
        expect(relabelled).to_contain_text("Relabelled as")
        expect(page.locator(".decided")).to_have_count(2)
        assert [card.bounding_box() for card in cards.all()] == boxes
        assert client.count("noisy") == {"ring": 14, MARKUP: 16}

        deleted = cards.nth(2)
        get_button(deleted, "Delete").dblclick()
        get_button(deleted, "Cancel").click()
        assert sum(client.count("noisy").values()) == 30
        get_button(deleted, "Delete").click()
        get_button(deleted, "Confirm deletion").dblclick()
        expect(deleted).to_contain_text("Deleted.")

        renamed = cards.nth(3)
        renamed.locator("input").fill("rnig")
        page.keyboard.press("Enter")
        expect(renamed).to_contain_text("The data set has no label “rnig”")
        assert "rnig" not in client.count("noisy")
        get_button(renamed, "Add the label").click()
        expect(renamed).to_contain_text("Relabelled as rnig.")
        assert client.count("noisy")["rnig"] == 1

        run_review(page, "noisy", 29)
        expect(cards.nth(7)).to_be_visible()
        expect(kept).to_have_count(0)


def test_duplicates_and_stale_cards_on_a_phone(browser, gateway, client):
    numbers = ingest_drawings(client, "copies", copy_count=26)
    with open_page(browser, gateway, **PHONE_OPTIONS) as page:
        open_review_tab(page)
        run_review(page, "copies", 56)
        page.get_by_role("button", name="Show more").click()
        copy = find_card(page, numbers[-1])
        expect(copy).to_contain_text(f"100% similar to {numbers[29]}")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        client.delete_drawings("copies", numbers=[numbers[29]])
        get_button(copy, "Delete").click()
        get_button(copy, "Confirm deletion").click()
        expect(copy).to_contain_text("would leave neither it nor its duplicate")
        assert sum(client.count("copies").values()) == 55
