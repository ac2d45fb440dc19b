"""The editor says truly where a text is served, and leads into no dead end."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.editing import PROMPT_DEFINITION, added, describe, description, open_editor
from tests.console.playing import make_playground_shop
from tests.console.running import TOOLSET, console, hand_over, key, make_shop, named
from tests.console.steps import confirm, press, visit
from tests.support.shop import BUNDLE, PRODUCT, Shop

pytestmark = pytest.mark.slow

PUBLISHED = "Look up one order by its number."


@pytest.fixture
def shop(tmp_path):
    shop = make_shop(tmp_path, roles=["releaser"])
    hand_over(shop)
    return shop


def with_no_checkout(shop, folder):
    (folder / "nowhere").mkdir()
    places = ["--registry", folder / "registry", "--trust", shop.cwd / "trust.yaml"]
    return console(Shop(folder / "nowhere", {}), *places, "--key", shop.cwd / "keys/desk.key")


def publish(page):
    press(page, "Publish…")
    confirm(page, "Publish", "Nothing serves it yet")
    return page.locator("#notice .chip").get_attribute("title")


def heading(page):
    return page.locator("section > .head")


def test_only_a_text_that_is_served_is_labelled_production(page, shop):
    with console(shop, *key("desk")) as desk:
        open_editor(page, desk)
        expect(heading(page)).to_contain_text("production, 3 scopes")
        describe(page, "A bad text.")
        expect(heading(page)).to_contain_text("Draft, served nowhere")
        bad = publish(page)
        expect(heading(page)).to_have_text(re.compile("Version 2, the newest published *served nowhere$"))
        expect(page.locator(".other-version")).to_contain_text("has not been promoted")
        visit(page, "Try it")
        expect(page.get_by_role("region", name="Published")).to_contain_text("A bad text.")

        shop("promote", f"{PRODUCT}@{bad}", "--to", "production", "--cell", "us-east")
        visit(page.locator("#views"), "Drafts")
        expect(heading(page)).to_contain_text("production, 1 scope")
        shop("rollback", f"{PRODUCT}/us-east:production")
        press(page, "Refresh")
        expect(heading(page)).to_have_text(re.compile("served nowhere *rolled back$"))
        expect(page.locator(".other-version ins").first).to_contain_text("A bad text")

        press(page, "Start from the text in that bundle")
        expect(description(page)).to_have_value(PUBLISHED)
        press(page, "Publish…")
        expect(page.get_by_role("dialog").locator("del").first).to_contain_text("A bad text")
        confirm(page, "Publish", "is the newest version again")
        expect(heading(page)).to_have_text(re.compile("Version 3, the newest published *production, 3 scopes$"))
    assert shop.push() == shop.first


def test_an_edit_that_a_release_has_overtaken_is_published_on_that_release(page, shop, tmp_path):
    release = shop.push("Be brief.")
    with with_no_checkout(shop, tmp_path) as desk:
        describe(open_editor(page, desk), "Find an order.")
        stale = publish(page)
        shop("promote", f"{PRODUCT}@{release}", "--to", "production", "--all-cells")

        visit(page, "Status")
        expect(page.locator(".headline")).to_contain_text("publish it on that bundle")
        expect(page.locator("#view")).not_to_contain_text(f"catalogctl promote {PRODUCT}@{stale}")
        visit(page, TOOLSET)
        expect(page.locator(".other-version")).to_contain_text("Publish it on this one")
        again = publish(page)
        expect(page.get_by_role("button", name="Publish…")).to_be_disabled()
        visit(page, "Status")
        press(page, named("Promote", again))
        expect(page.get_by_role("dialog").locator("ins").first).to_contain_text("Find an")
        expect(page.get_by_role("dialog")).not_to_contain_text("Be brief")
        confirm(page, "Promote", "Promoted in 3 scopes")
    assert shop.serves() == again == shop.push() != stale


def test_a_draft_says_which_other_edits_are_published_with_it(page, shop):
    hand_over(shop, PROMPT_DEFINITION)
    note = page.locator(".other-edits")
    with console(shop, *key("desk")) as desk:
        describe(open_editor(page, desk), "A bad text.")
        bad = publish(page)
        expect(note).to_have_count(0)
        visit(page, f"{PROMPT_DEFINITION} operator")
        expect(note.get_by_role("listitem")).to_have_text(TOOLSET)

        shop("promote", f"{PRODUCT}@{bad}", "--to", "production", "--cell", "us-east")
        shop("rollback", f"{PRODUCT}/us-east:production")
        press(page, "Refresh")
        expect(note).to_contain_text("It was rolled back")
        visit(note, TOOLSET)
        press(page, "Start from the text in that bundle")
        press(page, "Publish…")
        confirm(page, "Publish", "is the newest version again")
        visit(page, f"{PROMPT_DEFINITION} operator")
        expect(page.get_by_label("System message")).to_be_visible()
        expect(note).to_have_count(0)


def test_an_unreleased_text_that_was_taken_over_is_not_called_an_overtaken_edit(page, shop):
    shop.set_spec(f"bundles/{BUNDLE}.yaml", catalogVer="next")
    shop.push("Guess when unsure.")
    hand_over(shop, PROMPT_DEFINITION)
    with console(shop, *key("desk")) as desk:
        box = open_editor(page, desk, PROMPT_DEFINITION).locator(".other-version")
        expect(box).to_contain_text("It is the text that operators took over from code")
        expect(box).not_to_contain_text("Publish it on this one")


def test_take_over_is_refused_while_the_policy_has_no_operator(page, tmp_path):
    shop = Shop.make(tmp_path / "shop")
    shop.release()
    with console(shop, *key("ci")) as publisher:
        press(open_editor(page, publisher), "Take over…")
        expect(page.get_by_role("dialog").locator(".bad")).to_contain_text("the policy has no operator")
        expect(page.get_by_role("button", name="Take over", exact=True)).to_be_disabled()


def test_a_lint_exception_elsewhere_blocks_no_draft_and_covers_no_new_finding(page, shop, tmp_path):
    shop.edit_prompt("Write \u202ebackwards\u202c when asked.")
    fingerprints = {each["fingerprint"] for each in shop.json("lint", code=1)["findings"]}
    shop.update(
        "catalog.yaml", lint={"exceptions": [{"fingerprint": each, "reason": "Meant."} for each in fingerprints]}
    )
    shop.release(None, "--all-cells")
    with with_no_checkout(shop, tmp_path) as desk:
        description(open_editor(page, desk)).fill("Find \u202ean\u202c order.")
        expect(page.locator("aside .bad").first).to_contain_text("hidden-text")
        describe(page, "Find an order.")
        assert publish(page) == shop.json("push", BUNDLE, *key("ci"))["bundles"][0]["digest"]


def test_try_it_opens_the_agent_whose_prompt_was_just_typed(page, tmp_path):
    shop = make_playground_shop(tmp_path)
    hand_over(shop, PROMPT_DEFINITION)
    with console(shop, *key("desk")) as desk:
        open_editor(page, desk, PROMPT_DEFINITION).get_by_label("System message").fill("Another draft.")
        expect(added(page).first).to_be_visible()
        visit(page, "prompt/for-messages operator")
        expect(page.get_by_label("System message")).to_have_value("You work at the messages desk.")
        page.get_by_label("System message").fill("You sit at the messages desk.")
        visit(page, "Try it")
        expect(page.get_by_label("Prompt or agent")).to_have_value("agent/on-messages")
        expect(page.get_by_role("region", name="Draft").locator("ins")).to_have_text("You sit at the messages desk.")
