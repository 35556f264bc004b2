"""What the page shows while the server is stopped, hung or refusing."""

import json
import signal
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from strokewise import Sketch
from strokewise.services.network import find_free_port
from tests.browser import (
    SQUARE,
    TRIANGLE,
    draw_on_pad,
    expect_notice,
    expect_verdict,
    format_ndjson,
    open_file,
    open_page,
    start_round,
    submit_text,
)
from tests.servers import wait_until

pytestmark = pytest.mark.browser


@contextmanager
def suspend_gateway(gateway):
    gateway.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        gateway.process.send_signal(signal.SIGCONT)


def advance_clock_until(page, condition):
    wait_until(lambda: page.clock.run_for(200) or condition())


def expect_no_guess(page):
    expect_verdict(page, "No guess")
    expect(page.locator("#guesses")).to_have_text("")
    expect(page.locator("#branches dd")).to_have_count(0)


def test_token_prompt_and_restart(browser, start_gateway):
    token = "a-token-to-classify-with"
    options = f"--web-port={find_free_port()}", f"--classify-token={token}"
    with start_gateway(*options) as first, open_page(browser, first, is_clock_paused=True) as page:
        for entered_token in "a-token-that-is-wrong", token:
            advance_clock_until(page, page.locator("#sign-in").is_visible)
            expect(page.locator("#token")).to_have_value("")
            submit_text(page, "#token", entered_token)
        advance_clock_until(page, page.locator("#labels option").count)
        expect(page.locator("#warning")).to_be_hidden()
        expect(page.locator("#tab-photos")).to_be_hidden()
        start_round(page, "star")
        for _ in range(4):
            draw_on_pad(page, SQUARE)
            page.click("#clear")
        draw_on_pad(page, SQUARE)
        expect_verdict(page, "square")
        first.process.terminate()
        assert first.process.wait(30) == 0
        expect_no_guess(page)
        expect(page.locator("#outcome")).to_contain_text("this round does not count")
        expect(page.locator("#start")).to_be_disabled()

        page.click("#clear")
        draw_on_pad(page, TRIANGLE)
        open_file(page, "a.ndjson", format_ndjson([SQUARE]))  # its error is a notice, which fades
        expect_notice(page, "cannot be reached")
        page.clock.fast_forward(30_000)
        page.clock.resume()
        expect(page.locator("#notice")).to_be_hidden()
        expect(page.locator("#warning")).to_contain_text("Reconnecting")
        expect(page.locator("#warning")).to_be_visible()
        expect_no_guess(page)
        expect(page.locator("#score")).to_have_text("")
        with start_gateway(*options):
            expect_verdict(page, "triangle")
            expect(page.locator("#warning")).to_be_hidden()
            expect(page.locator("#start")).to_be_enabled()


def test_hung_server_fades_the_guesses_then_warns_and_voids_the_round(paused_page, gateway):
    page = paused_page
    start_round(page, "star")
    draw_on_pad(page, SQUARE)
    expect_verdict(page, "square")
    page.clock.fast_forward(18_000)
    with suspend_gateway(gateway):
        draw_on_pad(page, TRIANGLE)
        page.clock.run_for(3_000)  # past the round's end, and within the response timeout
        expect(page.locator("#guesses")).to_have_css("opacity", "0.25")
        page.clock.run_for(3_000)
        expect(page.locator("#warning")).to_contain_text("not answering")
        expect_no_guess(page)
        expect(page.locator("#outcome")).to_contain_text("this round does not count")
        page.click("#undo")
    expect_verdict(page, "square")
    expect(page.locator("#guesses")).to_have_css("opacity", "1")
    expect(page.locator("#warning")).to_be_hidden()
    expect(page.locator("#score")).to_have_text("")

    page.click("#tab-board")
    expect(page.locator("#objects li")).to_have_count(1)
    with suspend_gateway(gateway):
        page.select_option("#board-model", "")  # a call, with no change for the stream to send
        page.clock.run_for(7_000)
        expect(page.locator("#warning")).to_be_visible()
        expect(page.locator("#objects li")).to_have_count(0)
        page.clock.fast_forward(60_000)  # the socket is replaced
    expect(page.locator("#objects li")).to_have_count(1)
    expect(page.locator("#warning")).to_be_hidden()


def test_drawing_that_the_server_refuses_has_no_guess(page):
    corners = SQUARE.strokes[0]
    at_limit = Sketch([corners, *[corners[:1]] * 4_999])
    open_file(page, "a.ndjson", format_ndjson([at_limit]))
    expect(page.locator("#guesses li").first).to_contain_text("%")
    draw_on_pad(page, TRIANGLE)
    expect(page.locator("#warning")).to_contain_text("over the limit of 5,000 strokes")
    expect_no_guess(page)
    page.click("#undo")
    expect(page.locator("#guesses li").first).to_contain_text("%")
    expect(page.locator("#warning")).to_be_hidden()


def test_explanation_is_requested_again_if_the_server_omits_it(page):
    omitted_explanations = []

    def intercept_socket(client):
        def forward_response(text):
            response = json.loads(text)
            if not omitted_explanations and "explanation" in response:
                omitted_explanations.append(response.pop("explanation"))
            client.send(json.dumps(response))

        client.connect_to_server().on_message(forward_response)

    page.route_web_socket("**/v1/Draw", intercept_socket)
    page.reload()
    draw_on_pad(page, SQUARE)
    expect(page.locator("#branches dd")).to_contain_text(["square", "square"])
    assert omitted_explanations
