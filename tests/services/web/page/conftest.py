import shutil

import pytest
from playwright.sync_api import sync_playwright

from strokewise import PhotoIndex
from strokewise.services.network import find_free_port
from tests.browser import PHONE_OPTIONS, open_page

VIEWPORT = {"width": 1000, "height": 600}
# The first line's start renderer processes for each context, which doubles its CPU time. The
# second's contact other servers, and are repeated because the flag replaces Playwright's own.
DISABLED_FEATURES = (
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,PreloadTopChromeWebUI,SpareRendererForSitePerProcess,"
    "AimEnabled,HttpsUpgrades,LensOverlay,MediaRouter,NetworkTimeServiceQuerying,OptimizationHints"
)


@pytest.fixture(scope="package")
def playwright():
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="package")
def browser(playwright):
    executable_path = shutil.which("chromium") or shutil.which("google-chrome")
    return playwright.chromium.launch(
        executable_path=executable_path, args=[f"--disable-features={DISABLED_FEATURES}"]
    )


@pytest.fixture(scope="package")
def gateway(start_gateway, picture_model, photos, tmp_path_factory):
    """A gateway whose index lists ring/0.jpg, which is deleted. localhost is a listed origin."""
    directory, port = tmp_path_factory.mktemp("page"), find_free_port()
    index = directory / "photos.index"
    PhotoIndex.update(shutil.copytree(photos, directory / "photos"), index, picture_model)
    (directory / "photos" / "ring" / "0.jpg").unlink()
    web_options = f"--web-port={port}", f"--web-origin=http://localhost:{port}"
    with start_gateway("--picture-model", picture_model, "--index", index, *web_options) as gateway:
        yield gateway


@pytest.fixture
def page(browser, gateway):
    with open_page(browser, gateway, viewport=VIEWPORT) as page:
        yield page


@pytest.fixture
def paused_page(browser, gateway):
    with open_page(browser, gateway, is_clock_paused=True, viewport=VIEWPORT) as page:
        yield page


@pytest.fixture
def phone_page(browser, gateway):
    with open_page(browser, gateway, color_scheme="dark", **PHONE_OPTIONS) as page:
        yield page


@pytest.fixture(scope="package")
def sketches_by_name(drawings):
    return {sketch.source.rpartition("/")[2].partition(".")[0]: sketch for sketch in drawings}
