"""The example in docs/page.md."""

from urllib.parse import urlsplit

import pytest

from tests.manual import read_code_blocks
from tests.servers import wait_until

pytestmark = pytest.mark.browser


def test_example_runs_in_a_plain_script_on_a_listed_origin_and_logs_errors(browser, gateway):
    (code,) = read_code_blocks("docs/page.md", "js")
    code = code.replace("127.0.0.1:8080", urlsplit(gateway.page_url).netloc)
    with browser.new_context(bypass_csp=True) as context:
        page, messages = context.new_page(), []
        page.on("console", lambda message: messages.append(message.text))

        def run_script(content, expected_text):
            """Waits for `expected_text` from both the POST and the WebSocket."""
            page.goto(gateway.page_url.replace("127.0.0.1", "localhost"))
            page.add_script_tag(content=content)
            wait_until(
                lambda: (
                    page.wait_for_timeout(50)
                    or sum(expected_text in text for text in messages) == 2
                ),
                60,
            )

        run_script(code, "triangle")
        run_script(code.replace("[0, 90]]]", "[0]]]"), "each point needs an x and a y")
