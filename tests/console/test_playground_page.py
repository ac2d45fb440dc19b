"""The playground in headless Chromium, against a real console process and a scripted model."""

import json
import secrets
import threading

import pytest
from playwright.sync_api import expect

from catalogctl.fetch.seen_records import state_dir
from tests.console.playing import ORDER, VALID, edit_draft, make_playground_shop
from tests.console.running import TOOLSET, console, key
from tests.console.steps import press, visit
from tests.support.cli import ROOT
from tests.support.loopback_model import Calls, LoopbackModel, Raw, Text, stream_events
from tests.support.promptfoo import evaluate
from tests.support.shop import BUNDLE

pytestmark = pytest.mark.slow


@pytest.fixture
def model():
    with LoopbackModel() as model:
        yield model


@pytest.fixture
def shop(tmp_path):
    return make_playground_shop(tmp_path)


@pytest.fixture
def running(shop, model):
    with console(shop, *key("desk"), "--endpoint", model.url) as running:
        yield running


def open_playground(page, running):
    page.goto(running.link)
    visit(page, "Playground")
    expect(card(page, "Published")).to_contain_text("support agent")


def card(page, side):
    return page.get_by_role("region", name=side, exact=True)


def log(page, side="Published"):
    return page.get_by_role("log", name=f"{side} conversation")


def say(page, text):
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    page.get_by_label("User message").fill(text)
    page.keyboard.press("Enter")


def is_of_draft(request):
    return "Find one" in json.dumps(request.body)


def test_what_is_sent_is_what_is_shown_once_and_never_a_secret(page, shop, running, model):
    edit_draft(running, shop, TOOLSET, "Look up", "Find")
    open_playground(page, running)
    message, secret, api_key = page.get_by_label("User message"), "ghp_" + secrets.token_hex(18), secrets.token_hex(9)
    page.get_by_label("API key").fill(api_key)
    say(page, f"My token is {secret}")
    expect(page.locator("#view")).to_contain_text("the message holds")
    expect(page.locator("#view")).not_to_contain_text("[secret]")

    message.fill("Where")
    card(page, "Draft").get_by_text("The whole request, as JSON").press("Enter")
    message.fill("Where is my lamp?")
    expect(card(page, "Draft")).to_contain_text("Where is my lamp?")
    expect(card(page, "Draft").locator("pre").last).to_be_visible()
    edit_draft(running, shop, TOOLSET, "Look up", "Fetch")
    press(page, "Send both")
    expect(page.locator("#view")).to_contain_text("Nothing was sent")
    expect(card(page, "Draft")).to_contain_text("Fetch one order")
    expect(message).to_have_value("Where is my lamp?")
    assert not model.requests

    shown = [card(page, side).locator("pre").last.text_content() for side in ("Published", "Draft")]
    page.get_by_role("button", name="Send both").dblclick()
    for side in ("Published", "Draft"):
        expect(log(page, side)).to_contain_text("11 tokens in · 7 out")
    expect(card(page, "Draft")).to_contain_text("waits for your next message")
    assert sorted(json.dumps(each.body, indent=2, ensure_ascii=False) for each in model.requests) == sorted(shown)
    assert not any(api_key.encode() in path.read_bytes() for path in state_dir().rglob("*") if path.is_file())
    assert api_key not in page.evaluate("JSON.stringify([sessionStorage, localStorage, document.body.innerHTML])")


def test_both_sides_stream_at_once_and_stop_drops_both(page, shop, running, model):
    dropped, is_over = threading.Semaphore(0), threading.Event()

    def endless(text):
        try:
            yield from stream_events("chat", Text(text))[:2]
            while not is_over.wait(0.02):
                yield b": waiting\n\n"
        finally:
            dropped.release()

    edit_draft(running, shop, TOOLSET, "Look up", "Find")
    model.answer_with(lambda request: Raw(endless("New" if is_of_draft(request) else "<b>Old")))
    try:
        open_playground(page, running)
        say(page, "Hello")
        expect(log(page)).to_contain_text("<b>Old")
        expect(log(page, "Draft")).to_contain_text("New")
        page.get_by_label("User message").focus()
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(log(page, "Draft")).to_contain_text("Stopped")
        assert dropped.acquire(timeout=20) and dropped.acquire(timeout=20)
    finally:
        is_over.set()

    # Only the published side calls a tool, so only it gets the result.
    model.answer_with(lambda request: Text(VALID) if is_of_draft(request) else Calls(("get_order", ORDER)))
    press(page, "Send again")
    expect(page.get_by_label("Result of get_order")).to_be_focused()
    model.script(Text("Late."))
    page.keyboard.type("It is late\n")
    expect(log(page)).to_contain_text("Invalid output")
    expect(log(page, "Draft")).not_to_contain_text("Invalid output")
    assert len(model.requests) == 5
    assert [turn["role"] for turn in model.requests[-1].body["messages"]] == ["system", "user", "assistant", "tool"]


def test_an_answer_that_is_cut_off_denied_or_withheld_says_so(page, running, model):
    cut_off = b"".join(stream_events("chat", Text("It arrives on"))).replace(b'"stop"', b'"length"')
    large = Calls(("refund_order", ORDER | {"amount_usd": 80}))
    model.script(Raw(cut_off), Calls(("drop_table", {})), large, large)
    open_playground(page, running)
    say(page, "Where is my lamp?")
    expect(log(page)).to_contain_text("Cut off")
    say(page, "Refund it")
    expect(log(page)).to_contain_text("Tool call denied")
    press(page, "Send again")
    expect(log(page)).to_contain_text("Tool call needs approval")
    page.get_by_label("Deliver calls that need approval").check()
    press(page, "Send again")
    expect(log(page).locator(".call")).to_contain_text("needs approval")

    visit(page, "Status")
    visit(page, "Playground")
    expect(page.get_by_label("Result of refund_order")).to_be_visible()
    press(page, "Start over")
    expect(page.get_by_label("User message")).to_have_value("Where is my lamp?")
    expect(log(page)).to_have_text("Nothing has been said yet.")


def test_try_it_opens_the_agent_of_a_prompt_and_no_other_draft(page, shop, running):
    edit_draft(running, shop, TOOLSET, "Look up", "Find")
    page.goto(running.link)
    visit(page, "prompt/for-messages")
    visit(page, "Try it")
    expect(card(page, "Published")).to_contain_text("You work at the messages desk.")
    expect(page.get_by_label("With the draft of")).to_have_value("")

    edit_draft(running, shop, "prompt/for-messages", "You work", "You sit")
    page.reload()
    expect(page.get_by_label("Prompt or agent")).to_have_value("agent/on-messages")
    expect(card(page, "Draft").locator("ins")).to_have_text("You sit at the messages desk.")


def test_it_recovers_from_an_outage_and_saves_a_case_that_promptfoo_runs(page, tmp_path, model, outage):
    shop, tricky = make_playground_shop(tmp_path, registry=outage.location), 'file://x {{ 6 * 7 }} {% é "#1" {#'
    with console(shop, *key("desk"), "--endpoint", model.url) as running:
        open_playground(page, running)
        model.script(Calls(("get_order", ORDER)), Text(VALID))
        with outage:
            say(page, tricky)
            expect(page.locator("#view")).to_contain_text("Nothing was sent")
            expect(card(page, "Published").get_by_role("button", name="Try again")).to_be_visible()
        press(page, "Refresh")
        expect(card(page, "Published")).to_contain_text(tricky)
        press(page, "Send")
        page.get_by_label("Result of get_order").fill('{"status": {"late": true}}')
        press(page, "Send results")
        expect(log(page)).to_contain_text("Friday")

        def save(number, name, expected=""):
            log(page).get_by_role("button", name="Save as eval case…").nth(number).press("Enter")
            page.keyboard.type(name)
            page.keyboard.press("Tab")
            with page.expect_download() as saved:
                page.keyboard.type(f"{expected}\n")
            saved.value.save_as(shop.cwd / "evals/cases" / saved.value.suggested_filename)
            page.keyboard.press("Escape")

        with outage:
            save(0, "Looks it up")
        save(1, "Names the day", "Friday")
        save(1, "Names another day", "Monday")

    in_playground = [each.body for each in model.requests]
    model.reset()
    model.answer_with(
        lambda request: Text(VALID) if "tool_call_id" in str(request.body) else Calls(("get_order", ORDER))
    )
    shop("export", "promptfoo", BUNDLE, "--url", model.url, "-o", "evals/bundle.cjs")
    config = {"providers": ["file://bundle.cjs"], "prompts": ["{{question}}"], "tests": ["file://cases/*.yaml"]}
    result = evaluate(shop.cwd / "evals", config, env={"PYTHONPATH": str(ROOT)})
    rows = json.loads(result.read_text())["results"]["results"]
    passed = {row["testCase"]["description"]: row["success"] for row in rows}
    assert passed == {"Looks it up": True, "Names the day": True, "Names another day": False}
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    assert len(model.requests) == 3 and all(each.body | streaming in in_playground for each in model.requests)
    counts = shop.json("attest", BUNDLE, "--eval", result, *key("evals"))["counts"]
    assert (counts["passed"], counts["total"]) == (2, 3)


def test_a_view_that_is_drawn_before_its_link_is_handled_is_not_drawn_again(page, running):
    # The first overview can arrive between a click on a link and the browser's event for it.
    open_playground(page, running)
    page.get_by_label("API key").fill("typed")
    page.evaluate("dispatchEvent(new HashChangeEvent('hashchange'))")
    expect(page.locator("#view")).to_be_focused()
    expect(page.get_by_label("API key")).to_have_value("typed")
