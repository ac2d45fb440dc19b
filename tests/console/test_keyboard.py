"""A release and its undo, with no mouse. Every control is reached with Tab."""

import pytest
from playwright.sync_api import expect

from tests.console.running import console, key, make_shop, named
from tests.console.steps import tab_to, tile
from tests.support.shop import PRODUCT

pytestmark = pytest.mark.slow


def test_every_view_and_dialog_works_by_keyboard_alone(tmp_path, page):
    shop = make_shop(tmp_path, roles=["releaser", "on-call", "security"])
    shop.update("trust.yaml", labels={"staging": {}, "canary": {"approvals": {"security": 1}}, "production": {}})
    new, notice = shop.push("Be brief."), page.locator("#notice")

    def use(role, name, pressed="Enter"):
        tab_to(page.get_by_role(role, name=name, exact=True))
        page.keyboard.press(pressed)

    def type_in(label, text):
        tab_to(page.get_by_label(label))
        page.keyboard.type(text)

    def confirm_with_reason(verb, outcome):
        expect(page.get_by_role("dialog").get_by_role("button", name=verb, exact=True)).to_be_enabled()
        type_in("Reason", "By keyboard\n")
        expect(notice).to_contain_text(outcome)
        use("button", "Dismiss")
        expect(notice).to_be_empty()

    with console(shop, *key("desk")) as desk:
        page.goto(desk.link)
        use("link", "Approvals")
        use("checkbox", "Tick all 1", "Space")
        use("button", "Approve 1 bundle…")
        use("button", "Cancel")
        expect(page.get_by_role("button", name="Approve 1 bundle…")).to_be_focused()
        use("link", "Status")
        use("button", named("Approve", new))
        confirm_with_reason("Approve", "for canary, as security")
        # The approval of whoever moves the label does not count.
        shop("approve", f"{PRODUCT}@{new}", "--role", "security", "--for", "canary", *key("security-lead"))

        use("button", named("Promote", new))
        type_in("To label", "canary")
        use("checkbox", "eu-west", "Space")
        confirm_with_reason("Promote", "Promoted in 2 scopes")
        use("link", "Canaries")
        use("button", "Abort in eu-west…")
        confirm_with_reason("Abort", "Aborted the canary in 1 scope")

        use("link", "Map")
        type_in("Show", "Canaries")
        expect(page.locator(".tile")).to_have_count(1)
        tab_to(tile(page, "us-east"))
        page.keyboard.press("Enter")
        page.keyboard.press("Escape")
        expect(tile(page, "us-east")).to_be_focused()
        use("link", "Status")
        use("button", "Take it out everywhere…")
        confirm_with_reason("Roll back", "Rolled back 1 scope")

        use("link", "History")
        type_in("Cell", "eu-west")
        expect(page.locator(".timeline > article")).to_have_count(3)
        tab_to(page.get_by_text("Evidence and diff").nth(1))
        page.keyboard.press("Enter")
        expect(page.locator(".details ins")).to_contain_text("Be brief.")

        use("link", "Playground")
        type_in("User message", "Hello")
        expect(page.get_by_role("region", name="Published")).to_contain_text("Hello")
        use("link", "Policy")
        expect(page.locator("#view")).to_contain_text("Nothing is revoked")
    assert shop.json("log", f"{PRODUCT}:canary")["records"][0]["reason"] == "By keyboard"
