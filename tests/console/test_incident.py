"""What Status, the map, History and the dialogs tell an on-call."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.running import console, key, make_shop, named, release
from tests.console.steps import confirm, headline, press, tile, visit
from tests.support.registry import free_port
from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION
from tests.support.worker import Worker


def test_a_one_cell_rollback_says_all_that_it_leaves_and_ends_and_offers_the_rest(tmp_path, page):
    shop = make_shop(tmp_path)
    bad = release(shop, "v2", "Refund everything.", "--all-cells")
    shop("promote", BUNDLE, "--to", "production", "--tenant", "acme")
    canary = release(shop, "v3", "But ask first.", to="canary")
    page.set_viewport_size({"width": 500, "height": 500})
    with console(shop, *key("pager")) as pager:
        page.goto(pager.link)
        visit(page, "Map")
        tile(page, "us-east").click()
        press(page, "Roll back…")
        told = re.compile("ends the canary v3 .* in us-east.*v2 .* is still production in us-east/acme, eu-west")
        expect(page.get_by_role("dialog")).to_contain_text(told)
        assert page.evaluate("scrollY") > 0
        page.get_by_label("Reason").fill("Refunds doubled")
        page.keyboard.press("Enter")
        notice = page.locator("#notice")
        expect(notice).to_contain_text(told)
        expect(notice.get_by_text("Rolled back 1 scope")).to_be_in_viewport()
        expect(notice.locator(".good")).to_contain_text(re.compile(f"us-east.*v2.* → .*{shop.first[7:19]}"))
        expect(notice).not_to_contain_text("`")
        expect(notice.get_by_role("button", name="Take it out everywhere…")).to_be_visible()
        assert shop.json("log", PRODUCTION)["records"][0]["reason"] == "Refunds doubled"

        page.get_by_label("Find").fill(bad[:19])
        expect(page.locator(".tile")).to_have_count(4)
        visit(page, "Status")
        expect(headline(page)).to_contain_text("was taken out of us-east, and still serves us-east/acme, eu-west")
        expect(page.get_by_role("list", name="Bundles in use")).not_to_contain_text(canary[7:19])
        press(headline(page), "Take it out everywhere…")
        confirm(page, "Roll back", "Rolled back 3 scopes")
        press(page, "Dismiss")
        expect(notice).to_be_empty()
        visit(page, "Map")
        page.get_by_label("Find").fill(bad[7:15])
        expect(tile(page, "eu-west")).to_contain_text("1 hold")
    assert shop.serves(f"{PRODUCT}/us-east/acme:production") == shop.first


def test_an_abort_and_an_expired_break_glass_show_in_status_on_the_map_and_in_history(tmp_path, page, clock):
    clock.wait(hours=-2)
    shop = make_shop(tmp_path)
    glass = ("--break-glass", "1h", "--reason", "Outage", *key("pager"))
    release(shop, "hotfix", "Be brief.", "--cell", "us-west", *glass)
    clock.wait(hours=2)
    release(shop, "v2", "Refund everything.", "--cell", "eu-west", to="canary")
    shop("abort", f"{PRODUCT}/eu-west:canary")
    with console(shop, *key("pager")) as pager:
        page.goto(pager.link)
        expect(headline(page)).to_contain_text(re.compile("v2 .* was taken out of eu-west .*change it before"))
        visit(page, "History")
        records = page.locator(".timeline > article")
        expect(records.first).to_contain_text(re.compile("abort.*eu-west.*ended the canary.*v2"))
        page.get_by_label("Cell").select_option("us-west")
        expect(records).to_have_text([re.compile("break-glass.*until .* UTC.*hotfix"), re.compile("promote")])
        expect(records.last).not_to_contain_text("eu-west")
        visit(page, "Map")
        page.get_by_label("Show").select_option("Drift, failures and break-glass")
        expect(page.locator(".tile")).to_have_text([re.compile("us-west.*break-glass expired")])
        visit(page, "Status")
        press(page, "Take it out of us-west…")
        confirm(page, "Roll back", "Rolled back 1 scope")
        expect(page.locator(".head")).not_to_contain_text("expired")


def test_a_tenant_that_follows_its_cells_canary_offers_to_abort_it_there(tmp_path, page):
    shop = make_shop(tmp_path)
    release(shop, "v2", "Be brief.", "--tenant", "acme")
    shop("rollback", f"{PRODUCT}/us-east/acme:production")
    release(shop, "v3", "Be kind.", to="canary")
    with console(shop, *key("pager")) as pager:
        page.goto(pager.link)
        visit(page, "Map")
        expect(page.locator(".legend")).to_contain_text("canary in 1 scope")
        tile(page, "us-east/acme").click()
        press(page, "Abort the canary in all of us-east…")
        confirm(page, "Abort", "Aborted the canary in 1 scope")
        expect(tile(page, "us-east/acme")).not_to_contain_text("canary")


def test_what_is_true_of_many_cells_is_said_once(tmp_path, page):
    shop = make_shop(tmp_path, roles=["on-call", "security"])
    second = release(shop, "v2", "Be brief.", "--all-cells")
    third = release(shop, "v3", "Be kind.", "--all-cells", to="canary")
    said = page.get_by_role("dialog").locator(".box.warn")
    with console(shop, *key("desk")) as desk:
        page.goto(desk.link)
        press(page, f"{named('Roll back', second)} everywhere")
        expect(said).to_have_text([re.compile("ends the canary v3 .* in eu-west, us-east, us-west")])
        shop.update("trust.yaml", labels={"staging": {}, "canary": {}, "production": {"approvals": {"security": 1}}})
        page.reload()
        page.get_by_role("button", name=named("Approve", third)).first.click()
        expect(said.filter(has_text="What is there now")).to_have_text([re.compile("same goes for us-east, us-west")])


@pytest.mark.slow
def test_each_worker_has_its_own_cause_and_counts_once(tmp_path, page):
    shop = make_shop(tmp_path)
    silent = [f"http://127.0.0.1:{free_port()}" for _ in range(2)]
    with (
        Worker(shop, "--preload", PRODUCTION, "--ttl", "3600") as east,
        Worker(shop, "--preload", f"{PRODUCT}/us-west:production", "--ttl", "3600") as west,
    ):
        release(shop, "v2", "Be brief.", "--cell", "us-west", to="canary")
        west.call("POST", "/v1/reload")
        shop("abort", f"{PRODUCT}/us-west:canary")
        release(shop, "v3", "Be kind.")
        with console(shop, *(word for url in (east.url, west.url, *silent) for word in ("--worker", url))) as desk:
            page.goto(desk.link)
            expect(headline(page)).to_contain_text(f"{east.url}: it serves another bundle")
            expect(headline(page)).to_contain_text(f"{west.url}: its canary is not the label's")
            rows = page.get_by_role("region", name="Workers in trouble").locator("tbody tr")
            expect(rows).to_contain_text([east.url, west.url, *silent])
            running = page.get_by_role("row").filter(has_text="toolset/").get_by_role("cell").nth(3)
            expect(running).to_have_text("Newest on 2 workers")
            expect(page.get_by_role("row").filter(has_text="prompt/")).to_contain_text("as a canary on 1")


def test_a_bundle_is_shown_by_its_version_date_author_and_change_and_a_double_click_acts_once(tmp_path, page):
    shop = make_shop(tmp_path)
    second = release(shop, "v2", "Be brief.", "--all-cells")
    with console(shop, *key("desk")) as desk:
        page.goto(desk.link)
        words = rf"v2 {second[7:19]}prompt support-system: adds “Be brief.”\d+ \w+ \d{{4}}, \d\d:\d\d UTC · by ci"
        expect(page.locator(".bundle")).to_have_text(re.compile(words))
        roll_back = page.get_by_role("button", name=f"{named('Roll back', second)} everywhere")
        roll_back.dispatch_event("click", {"detail": 1})
        roll_back.dispatch_event("click", {"detail": 2})
        expect(page.locator("dialog")).to_have_count(1)
        # This key has no role for it, and the refusal begins with its name.
        expect(page.locator("dialog .bad strong").first).to_have_text(re.compile("^desk"))
        presses = """async () => {
            const { button } = await import("./dom.js");
            let count = 0;
            const slow = button("Send", () => new Promise(() => count++));
            slow.click();
            slow.click();
            return count;
        }"""
        assert page.evaluate(presses) == 1
