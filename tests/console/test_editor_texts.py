"""No action of the editor loses a text, or acts on another than the one on screen."""

import json
import re
import secrets

import pytest
from playwright.sync_api import expect

from catalogctl.fetch.seen_records import state_dir
from tests.console.editing import PROMPT_DEFINITION, added, describe, description, open_editor, part
from tests.console.running import TOOLSET, console, hand_over, key, make_shop
from tests.console.steps import confirm, press, visit
from tests.support.released import unpack_released
from tests.support.shop import PRODUCT, Shop

pytestmark = pytest.mark.slow

PUBLISHED = "Look up one order by its number."


@pytest.fixture
def shop(tmp_path):
    shop = make_shop(tmp_path)
    hand_over(shop)
    return shop


@pytest.fixture
def desk(shop):
    with console(shop, *key("desk")) as running:
        yield running


@pytest.fixture
def other(page, desk):
    """A second page, which has changed the draft since `page` saved it."""
    describe(open_editor(page, desk), "First page.")
    other = open_editor(page.context.new_page(), desk)
    describe(other, "Second page.")
    return other


def saved(running, shop, definition=TOOLSET):
    draft = running.ask("source", definition=definition, bundle=shop.first)["draft"]
    return "".join(draft["files"].values()) if draft else None


def expect_question(page, here, there):
    expect(page.get_by_role("region", name="This page's text").locator("mark")).to_contain_text(here)
    expect(page.get_by_role("region", name="The other page's text").locator("mark")).to_contain_text(there)
    expect(page.get_by_role("dialog")).to_have_count(0)


def restore(page, words):
    press(page, "Earlier texts")
    entry = page.get_by_role("dialog").locator("details").filter(has_text=words)
    if entry.get_attribute("open") is None:
        entry.locator("summary").click()
    press(entry, "Make this the draft")
    expect(description(page)).to_have_value(words)
    expect(page.get_by_role("dialog")).to_have_count(0)


@pytest.mark.parametrize("action", ["Discard draft", "Publish…"])
def test_a_page_with_older_text_asks_first_and_both_texts_can_be_got_back(page, other, desk, shop, action):
    press(page, action)
    expect_question(page, "First page.", "Second page.")
    expect(page.get_by_role("heading", name="Another page has changed")).to_be_focused()
    assert "Second page." in saved(desk, shop)

    press(page, "Take the other text")
    expect(description(page)).to_have_value("Second page.")
    restore(page, "First page.")
    assert "First page." in saved(desk, shop)
    press(page, "Discard draft")
    press(page, "Discard")
    expect(description(page)).to_have_value(PUBLISHED)
    assert saved(desk, shop) is None
    restore(page, "Second page.")
    restore(page, "First page.")


def test_a_page_with_older_text_asks_before_it_tries_the_draft_or_removes_a_part(page, other):
    visit(page, "Try it")
    expect_question(page, "First page.", "Second page.")

    press(page, "Keep this page's text")
    expect(page.get_by_role("button", name="Publish…")).to_be_enabled()
    press(part(other, "Tool get_order", "Parameter order_id"), "Remove")
    expect_question(other, "Second page.", "First page.")
    expect(part(other, "Parameter order_id")).to_be_visible()


def test_a_discarded_text_stays_although_it_is_restored_and_typed_over_in_a_conflict(page, desk):
    describe(open_editor(page, desk), "Discarded.")
    press(page, "Discard draft")
    press(page, "Discard")
    expect(description(page)).to_have_value(PUBLISHED)
    press(page, "Earlier texts")
    # The page must not learn of the other draft from a refresh.
    page.route("**/api/overview", lambda route: route.abort())
    describe(open_editor(page.context.new_page(), desk), "Second page.")
    press(page, "Make this the draft")
    expect_question(page, "Discarded.", "Second page.")
    description(page).fill("Typed over.")
    expect_question(page, "Typed over.", "Second page.")
    press(page, "Earlier texts")
    entries = page.get_by_role("dialog").locator("details")
    expect(entries).to_have_text([re.compile("Typed over"), re.compile("description: Discarded")])


def test_typing_into_older_text_keeps_both_and_an_earlier_text_can_be_deleted(page, other, desk, shop):
    for words in ("First page, half", "First page, done."):
        description(page).fill(words)
        expect_question(page, words, "Second page.")
    press(page, "Keep this page's text")
    expect(page.get_by_role("button", name="Publish…")).to_be_enabled()
    assert "First page, done." in saved(desk, shop)

    press(page, "Earlier texts")
    entries = page.get_by_role("dialog").locator("details")
    expect(entries).to_have_text([re.compile("Second page"), re.compile("First page, done")])
    press(entries.first, "Delete…")
    expect(page.get_by_role("button", name="Keep it")).to_be_focused()
    press(entries.first, "Delete for good")
    expect(entries).to_have_count(1)
    assert not [path for path in state_dir().rglob("*.json") if b"Second page" in path.read_bytes()]


def test_a_draft_that_changes_under_an_open_dialog_is_neither_discarded_nor_published(page, other, desk, shop):
    press(other, "Discard draft")
    press(page, "Publish…")
    press(page, "Keep this page's text")
    expect(page.get_by_role("button", name="Publish…")).to_be_enabled()
    press(other, "Discard")
    expect_question(other, "Second page.", "First page.")

    press(page, "Publish…")
    expect(page.get_by_role("button", name="Publish", exact=True)).to_be_enabled()
    press(other, "Keep this page's text")
    expect(other.get_by_role("button", name="Publish…")).to_be_enabled()
    press(page, "Publish")
    expect(page.get_by_role("dialog").locator(".plan")).to_contain_text("another page has changed this draft")
    expect(page.get_by_role("button", name="Publish", exact=True)).to_be_disabled()
    assert len(shop.json("log", f"{PRODUCT}:owners")["records"]) == 1 and "Second page." in saved(desk, shop)


def test_text_typed_while_the_console_is_stopped_is_saved_by_one_on_another_port(page, shop):
    hand_over(shop, PROMPT_DEFINITION)
    # Random words do not compress, so this takes several cookies.
    long = f"Größe {' '.join(secrets.token_hex(3) for _ in range(2000))}"
    with console(shop, *key("desk")) as stopped:
        describe(open_editor(page, stopped), "Saved in time.")
        prompt = open_editor(page.context.new_page(), stopped, PROMPT_DEFINITION)
    description(page).fill("Typed too late, #1042.")
    prompt.get_by_label("System message").fill(long)
    for each in (page, prompt):
        expect(each.get_by_text("Your text is kept in this browser")).to_be_visible()
    assert "too late" not in json.dumps(page.context.cookies())
    prompt.close()
    page.goto("about:blank")

    with console(shop, *key("desk")) as started:
        assert started.origin != stopped.origin
        page.goto(started.link)
        expect(page.locator("#notice .good")).to_have_count(2)
        visit(page.locator("#notice"), TOOLSET)
        expect(description(page)).to_have_value("Typed too late, #1042.")
        assert long in saved(started, shop, PROMPT_DEFINITION)
        assert page.context.cookies() == []


def test_text_from_a_stopped_console_replaces_no_later_draft_and_too_much_of_it_says_so(page, shop):
    with console(shop, *key("desk")) as stopped:
        open_editor(page, stopped)
    description(page).fill("Typed too late.")
    expect(page.get_by_text("Your text is kept in this browser")).to_be_visible()
    description(page).fill(secrets.token_hex(60_000))
    expect(page.get_by_text("Your text is only in this page")).to_be_visible()

    with console(shop, *key("desk")) as started, page.context.browser.new_context() as another_browser:
        describe(open_editor(another_browser.new_page(), started), "Typed since.")
        later = page.context.new_page()
        later.goto(started.link)
        expect(later.locator("#notice")).to_contain_text("kept under Earlier texts")
        visit(later.locator("#notice"), TOOLSET)
        expect(description(later)).to_have_value("Typed since.")
        restore(later, "Typed too late.")


def test_a_draft_that_release_0_1_saved_opens_and_is_published(page, shop, tmp_path):
    released = Shop(shop.cwd, {"PYTHONPATH": str(unpack_released(tmp_path / "released"))})
    with console(released, *key("desk")) as old:
        page.goto(old.link)
        visit(page, TOOLSET)
        box = page.locator("textarea.source")
        box.fill(box.input_value().replace("Look up", "Find"))
        expect(page.locator("ins")).to_have_text("Find")
    with console(shop, *key("desk")) as desk:
        open_editor(page, desk)
        expect(description(page)).to_have_value("Find one order by its number.")
        press(page, "Publish…")
        confirm(page, "Publish", "Nothing serves it yet")


def test_the_editor_and_its_dialogs_outlast_an_outage(page, tmp_path, outage):
    shop = make_shop(tmp_path, registry=outage.location, roles=["publisher"])
    dialog = page.get_by_role("dialog")
    with console(shop, *key("desk")) as desk:
        open_editor(page, desk)
        with outage:
            press(page, "Take over…")
            expect(dialog.get_by_role("button", name="Try again")).to_be_visible()
        confirm(page, "Take over", "Operators own")

        visit(page, "Status")
        with outage:
            visit(page, TOOLSET)
            expect(page.locator("#view").get_by_role("button", name="Try again")).to_be_visible()
        expect(description(page)).to_have_value(PUBLISHED)

        with outage:
            description(page).fill("Typed in the outage.")
            expect(page.get_by_text("Saved", exact=True)).to_be_visible()
            expect(page.locator("#view").get_by_role("button", name="Try again")).to_be_visible()
            expect(page.get_by_role("button", name="Publish…")).to_be_disabled()
            press(page, "Discard draft")
            press(page, "Discard")
            expect(description(page)).to_be_hidden()
        expect(description(page)).to_have_value(PUBLISHED)
        with outage:
            restore(page, "Typed in the outage.")
        expect(added(page).first).to_contain_text("Typed in")

        with outage:
            press(page, "Publish…")
            expect(dialog.get_by_role("button", name="Try again")).to_be_visible()
        confirm(page, "Publish", "Nothing serves it yet")


def test_a_draft_of_what_has_gone_back_to_code_can_be_read_and_discarded(page, desk, shop):
    describe(open_editor(page, desk), "Left over.")
    shop("own", PRODUCT, TOOLSET, "--by", "code", *key("desk"))
    press(page, "Refresh")
    page.get_by_text("You have a draft from when operators owned this").click()
    expect(page.locator(".whole-text")).to_contain_text("Left over.")
    expect(page.locator("textarea")).to_have_value(re.compile(PUBLISHED))
    press(page, "Discard draft")
    press(page, "Discard")
    expect(page.locator(".whole-text")).to_have_count(0)
    assert saved(desk, shop) is None
