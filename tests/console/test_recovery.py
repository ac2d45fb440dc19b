"""The page outlasts a registry that fails, and never shows one thing in another's place."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.console.running import console, key, make_shop, named, release
from tests.console.steps import headline, press, tile, visit
from tests.support.cli import ROOT
from tests.support.shop import PRODUCT, PRODUCTION, Shop

pytestmark = pytest.mark.slow


def release_concierge(shop, registry):
    """Adds a product whose name sorts before the shop's."""
    folder = shutil.copytree(ROOT / "examples" / "hotel", shop.cwd.parent / "hotel")
    hotel = Shop(folder, {"CATALOG_REGISTRY": registry, "CATALOG_TRUST": shop.cwd / "trust.yaml"})
    hotel("push", "--key", shop.cwd / "keys/ci.key")
    hotel("promote", "concierge", "--to", "production", "--key", shop.cwd / "keys/release.key")


def test_views_and_dialogs_recover_when_the_registry_returns(tmp_path, page, outage):
    shop = make_shop(tmp_path, roles=["releaser", "on-call", "security"], registry=outage.location)
    second = release(shop, "v2", "Be brief.", "--all-cells")
    release(shop, "v3", "Be kind.", "--cell", "eu-west", to="canary")
    shop.update("trust.yaml", labels={"staging": {"approvals": {"security": 1}}, "canary": {}, "production": {}})
    dialog, again = page.get_by_role("dialog"), page.get_by_role("button", name="Try again")

    def recovers(open_it, shown):
        with outage:
            open_it()
            expect(again).to_be_visible()
            expect(page.locator(".box").filter(has=again)).to_contain_text("the network, then try again.")
        # This is what the next poll does.
        page.locator("#refresh").dispatch_event("click")
        expect(shown).to_be_visible()
        expect(again).to_have_count(0)
        page.keyboard.press("Escape")

    def from_the_map(action):
        tile(page, "eu-west").click()
        press(page, action)

    def promote():
        press(page, named("Promote", second))
        page.get_by_label("All cells").check()

    with console(shop, *key("desk")) as desk:
        page.goto(desk.link)
        expect(headline(page)).to_be_visible()
        recovers(promote, dialog.get_by_text("This would change nothing."))
        recovers(lambda: press(page, named("Approve", second)), dialog.locator(".primary:enabled"))
        everywhere = f"{named('Roll back', second)} everywhere"
        recovers(lambda: press(page, everywhere), dialog.locator(".danger:enabled"))
        visit(page, "Map")
        for action in ("Roll back…", "Abort the canary…"):
            recovers(lambda action=action: from_the_map(action), dialog.locator(".danger:enabled"))
        recovers(lambda: visit(page, "History"), page.locator(".timeline"))
        recovers(page.get_by_text("Evidence and diff").first.click, page.locator(".details ins"))

        visit(page, "Map")
        tile(page, "us-east").click()
        with outage:
            page.locator("#refresh").dispatch_event("click")
            expect(dialog.get_by_text("This may be out of date")).to_be_visible()
        shop("rollback", PRODUCTION)
        page.locator("#refresh").dispatch_event("click")
        expect(dialog.get_by_role("heading", name="Held out")).to_be_visible()
        expect(page.locator("#alarm")).to_be_empty()


def test_one_product_is_never_shown_under_anothers_name(tmp_path, page, outage):
    shop = make_shop(tmp_path, registry=outage.location)
    release_concierge(shop, outage.location)
    with console(shop, *key("pager")) as pager:
        page.goto(pager.link)
        page.get_by_label("Product").select_option(PRODUCT)
        visit(page, "Map")
        expect(tile(page, "us-east")).to_be_visible()
        with outage:
            page.get_by_label("Product").select_option("concierge")
            expect(page.locator("#alarm")).to_contain_text("cannot be reached")
            expect(page.locator("main button")).to_have_count(0)
            visit(page, "Status")
            expect(page).to_have_url(re.compile("#status"))
            expect(page.locator("main")).to_be_empty()
        press(page, "Refresh")
        expect(page.get_by_role("link", name="agent/front-desk")).to_be_visible()
        expect(page.get_by_label("Product")).to_have_value("concierge")


def test_status_and_the_map_load_by_themselves_once_the_registry_returns(tmp_path, page, outage):
    with console(make_shop(tmp_path, registry=outage.location), *key("pager")) as pager:
        page.goto(pager.link)
        for view, shown in (("Map", tile(page, "us-east")), ("Status", headline(page))):
            visit(page, view)
            with outage:
                page.reload()
                expect(page.locator("#alarm")).to_contain_text("cannot be reached")
            expect(shown).to_be_visible(timeout=30_000)
            expect(page.locator("#alarm")).to_be_empty()


def test_a_write_that_fails_says_whether_it_was_made(tmp_path, page, outage):
    shop = make_shop(tmp_path, registry=outage.location)
    second, third = release(shop, "v2", "Be brief."), release(shop, "v3", "Be kind.")
    dialog = page.get_by_role("dialog")
    with console(shop, *key("pager")) as pager:
        page.goto(pager.link)
        visit(page, "Map")
        tile(page, "us-east").click()
        press(page, "Roll back…")
        expect(dialog.locator("del")).to_contain_text("Be kind.")
        with outage:
            press(dialog, "Roll back")
            expect(dialog.get_by_role("button", name="Try again")).to_be_visible()
            expect(dialog).to_contain_text("may have been made")
        expect(dialog).to_contain_text("does not seem to have been made", timeout=30_000)
        assert shop.serves() == third

        def lose_the_answer(route):
            route.fetch()
            route.abort()

        page.route("**/api/confirm", lose_the_answer, times=1)
        press(dialog, "Roll back")
        expect(dialog).to_contain_text("no longer the same, so the change may have been made")
        expect(dialog).to_contain_text("already rolled back")
        expect(dialog.get_by_role("button", name="Cancel")).to_be_focused()
    assert shop.serves() == second


def test_a_new_product_does_not_take_the_page_and_a_dialog_does_not_outlive_its_view(tmp_path, page):
    shop = make_shop(tmp_path)
    with console(shop, *key("pager")) as pager:
        page.goto(pager.link)
        expect(headline(page)).to_be_visible()
        release_concierge(shop, str(tmp_path / "registry"))
        press(page, "Refresh")
        expect(page.locator("#product option")).to_have_count(2)
        expect(page.get_by_label("Product")).to_have_value(PRODUCT)

        visit(page, "Map")
        tile(page, "us-east").click()
        expect(page.get_by_role("dialog")).to_be_visible()
        page.go_back()
        expect(headline(page)).to_be_visible()
        expect(page.get_by_role("dialog")).to_have_count(0)
