"""The view of the policy, and the mark on a bundle that is revoked."""

import pytest
from playwright.sync_api import expect

from tests.console.running import console, key, make_shop
from tests.console.steps import press, visit
from tests.support.shared_prompt import ON_CALL, PRODUCTS, SharedPrompt

pytestmark = pytest.mark.slow

REASON = "It leaks <b id=bold>addresses</b>"


def test_a_revoked_prompt_is_listed_and_marks_its_bundles_and_the_view_outlasts_an_outage(tmp_path, page, outage):
    shop = SharedPrompt.published(tmp_path / "shop", outage.location)
    good, bad = (shop.release_all(line)[PRODUCTS[0]] for line in ("Be kind.", "Quote the address."))
    prompt = shop.json("resolve", f"{PRODUCTS[0]}@{bad}")["prompt_digest"]
    with console(shop, "--read-only") as desk:
        page.goto(desk.link)
        visit(page, "History")
        chips = page.locator(f'[data-bundle="{bad}"]')
        expect(chips.first).to_contain_text("UTC")
        expect(page.locator("#view")).not_to_contain_text("revoked")

        shop("revoke", prompt, "--reason", REASON, *ON_CALL)
        press(page, "Refresh")
        expect(chips.first).to_contain_text("revoked")
        expect(page.locator(f'[data-bundle="{good}"]').first).not_to_contain_text("revoked")

        with outage:
            page.get_by_role("link", name="Policy v1 1 revoked").press("Enter")
            expect(page.locator("#view").get_by_role("button", name="Try again")).to_be_visible()
        expect(page.locator("#view .info")).to_contain_text("Version 1 is in force", timeout=30_000)
        expect(page.locator("#view .info")).to_contain_text("Signed by security-lead")
        row = page.get_by_role("row").filter(has_text=prompt[7:19]).first
        expect(row.get_by_role("cell")).to_contain_text([REASON, ", ".join(PRODUCTS), "pager"])

        shop.update("trust.yaml", admins={"signers": ["security-lead", "eval-lead"], "threshold": 2})
        shop("policy", "publish", *key("security-lead"))
        shop.update("trust.yaml", admins={"signers": ["security-lead"], "threshold": 1})
        press(page, "Refresh")
        expect(page.locator("#view")).to_contain_text("Version 2 is not in force yet")
        expect(page.locator("#view")).to_contain_text("1 more signature, from eval-lead")


def test_a_policy_file_shows_its_own_list(tmp_path, page):
    shop = make_shop(tmp_path)
    shop.release("Second.", "--all-cells")
    shop.update("trust.yaml", revoked=[{"digest": shop.first, "reason": REASON}, f"sha256:{'0' * 64}"])
    with console(shop, "--read-only") as desk:
        page.goto(desk.link)
        visit(page, "Policy 2 revoked")
        expect(page.locator("#view")).to_contain_text("No published version")
        expect(page.locator("tbody tr")).to_contain_text([REASON, "none given"])
        expect(page.locator("tbody .bundle")).to_contain_text(["UTC · by ci"])
        visit(page, "History")
        expect(page.locator(f'[data-bundle="{shop.first}"]').first).to_contain_text("revoked")
