"""The page's main jobs in Firefox, through Selenium: Playwright drives only its own build."""

import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from strokewise import read_sketches
from tests.browser import SQUARE, TRIANGLE, format_ndjson
from tests.manual import make_environment
from tests.servers import wait_until

pytestmark = [pytest.mark.firefox, pytest.mark.cluster_tools]


@pytest.fixture
def firefox(tmp_path):
    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox")
    options.add_argument("--headless")
    options.set_preference("browser.download.folderList", 2)  # the directory below
    options.set_preference("browser.download.dir", str(tmp_path))
    options.set_preference("browser.download.alwaysOpenPanel", False)
    # With an explicit path, Selenium downloads nothing.
    driver_path = shutil.which("geckodriver", path=make_environment()["PATH"])
    assert driver_path, "geckodriver is missing: run `make tools`"
    with webdriver.Firefox(options, webdriver.FirefoxService(driver_path)) as driver:
        yield driver


def test_main_jobs(firefox, gateway, pictures, tmp_path):
    def find_element(selector):
        return firefox.find_element(By.CSS_SELECTOR, selector)

    def expect_text(selector, text):
        wait_until(lambda: text in find_element(selector).text, 60)

    def draw_stroke(sketch):
        actions = webdriver.ActionChains(firefox, duration=0)
        for index, (x, y) in enumerate(sketch.points.astype(int).tolist()):
            actions.move_to_element_with_offset(find_element("#pad"), x, y)
            if index == 0:
                actions.click_and_hold()
        actions.release().perform()

    firefox.get(gateway.page_url)
    draw_stroke(TRIANGLE)
    expect_text("#verdict", "triangle")
    expect_text("#branches", "TCN says\ntriangle")
    find_element("#dataset").send_keys("-firefox")
    find_element("#true-label").send_keys("mountain", Keys.ENTER)
    expect_text("#added-status", "Added to corrections-firefox as mountain.")
    find_element("#tab-board").click()
    expect_text("#objects", "triangle\nsnapped")
    find_element("#tab-photos").click()
    expect_text("#matches", ".jpg")

    find_element("#tab-teach").click()
    find_element("#example-label").send_keys("tent", Keys.ENTER)
    find_element("#file").send_keys(str(pictures / "ring" / "0.png"))
    expect_text("#guesses li", "ring")
    (tmp_path / "a.ndjson").write_text(format_ndjson([SQUARE]))
    find_element("#file").send_keys(str(tmp_path / "a.ndjson"))
    expect_text("#verdict", "square")
    find_element("#save").click()
    saved_path = tmp_path / "drawing.ndjson"
    wait_until(lambda: saved_path.exists() and saved_path.stat().st_size)
    assert next(read_sketches(saved_path)).points.tolist() == SQUARE.points.tolist()
    find_element("#example-label").send_keys("-box", Keys.ENTER)

    firefox.refresh()
    expect_text("#taught-status", "2 taught classes")
    # A round that starts while a slow server is still fitting the examples would not count.
    draw_stroke(TRIANGLE)
    expect_text("#guesses li", "tent")
    find_element("#tab-play").click()
    find_element("#start").click()
    expect_text("#word", "Draw: ")
    draw_stroke({"Draw: tent": TRIANGLE, "Draw: tent-box": SQUARE}[find_element("#word").text])
    expect_text("#score", "1 of 1 won")
