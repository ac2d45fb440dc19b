"""An approver's list, over three products that share a prompt."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3
from playwright.sync_api import expect

from tests.console.running import console, key, named
from tests.console.steps import confirm, press, visit
from tests.support.evaluated import scores
from tests.support.shared_prompt import CELL, PRODUCTS, SharedPrompt

pytestmark = pytest.mark.slow

BILLING, CONCIERGE, SUPPORT = PRODUCTS
CASES = ["refund over limit", "<b id=bold>damaged lamp</b>", "late parcel", "wrong size"]
LABELS = {"canary": {"toolReview": "security"}, "production": {"approvals": {"security": 1}}}
PENDING = ("approve", "--pending", "--role", "security", "--for", "production", *key("security-lead"))


def attest(shop, product, digest, failing=()):
    shop.write({"scores.json": scores(digest, failing, CASES)})
    shop("attest", f"{product}@{digest}", "--eval", "scores.json", *key("evals"))


def push_all(shop, line):
    shop.edit_prompt(line)
    pushed = shop.json("push", *key("ci"))["bundles"]
    return dict(zip(PRODUCTS, (each["digest"] for each in pushed), strict=True))


@pytest.fixture
def shop(tmp_path, outage):
    """One edit waits for security in all three products."""
    shop = SharedPrompt.published(tmp_path / "shop", outage.location)
    shop.update("trust.yaml", labels=LABELS)
    shop("policy", "publish", *key("security-lead"))
    shop.old = push_all(shop, "Be kind.")
    attest(shop, BILLING, shop.old[BILLING])
    shop(*PENDING)
    shop("promote", "--pending", "--to", "production")
    shop.new = push_all(shop, "Offer a voucher.")
    return shop


def still_waiting(shop):
    return [each["ref"].partition("@")[0] for each in shop.json(*PENDING, "--dry-run")["bundles"]]


def open_list(page, desk):
    page.goto(desk.link)
    visit(page, "Approvals")
    expect(page.locator(".approval h2")).to_have_text(list(PRODUCTS))


def card(page, product):
    return page.get_by_role("region", name=re.compile(f"^{product} "))


def chosen(desk):
    names = ("product", "bundle", "label", "role", "fingerprint")
    return [{name: each[name] for name in names} for each in desk.ask("waiting")["waiting"]]


def approve(desk, **body):
    headers = {"Authorization": f"Bearer {desk.token}"}
    return urllib3.request("POST", f"{desk.origin}/api/approve", json=body, headers=headers, retries=False).json()


def test_an_approver_sees_diffs_and_evals_and_approves_two_by_keyboard(shop, page):
    attest(shop, BILLING, shop.new[BILLING], failing=CASES[:2])
    with console(shop, *key("security-lead")) as desk:
        open_list(page, desk)
        billing = card(page, BILLING)
        expect(billing.locator("ins")).to_contain_text("Offer a voucher.")
        expect(billing.get_by_role("row", name="Passed 2 of 4 (50%) 4 of 4 (100%)")).to_be_visible()
        expect(billing.locator(".failing li")).to_have_text(CASES[:2])
        expect(card(page, CONCIERGE)).to_contain_text("No eval of this bundle is attested")
        # The page is about the first product, and the others' bundles are described too.
        expect(card(page, SUPPORT).locator(".bundle")).to_contain_text("by ci")

        for product in (BILLING, SUPPORT):
            card(page, product).get_by_role("checkbox").press("Space")
        page.get_by_label("Tick all 3").focus()
        for pressed in ("Tab", "Enter"):
            page.keyboard.press(pressed)
        expect(page.get_by_role("dialog")).to_contain_text("2 newly failing")
        page.get_by_label("Reason").press("Enter")
        expect(page.locator("#notice")).to_contain_text("Approved 2 of 2")
        expect(page.locator(".approval h2")).to_have_text([CONCIERGE])
    assert still_waiting(shop) == [CONCIERGE]
    shop("promote", f"{SUPPORT}-{CELL}", "--to", "production")


def test_nothing_is_signed_for_a_bundle_that_is_no_longer_as_it_was_shown(shop, page):
    with console(shop, *key("security-lead")) as desk:
        open_list(page, desk)
        page.get_by_label("Tick all 3").check()
        press(page, "Approve 3 bundles…")
        attest(shop, BILLING, shop.new[BILLING], failing=CASES[:1])
        shop("promote", f"{CONCIERGE}@{shop.old[CONCIERGE]}", "--to", "production", "--cell", "us-west")
        confirm(page, "Approve", "Approved 1 of 3")
        expect(page.locator("#notice .good li")).to_contain_text([SUPPORT])
        expect(page.locator("#notice .warn li")).to_contain_text([BILLING, CONCIERGE])
        assert still_waiting(shop) == [BILLING, CONCIERGE]

        expect(card(page, BILLING)).to_contain_text("1 newly failing")
        card(page, BILLING).get_by_role("checkbox").check()
        shown = chosen(desk)
        push_all(shop, "Offer two vouchers.")
        press(page, "Refresh")
        expect(page.locator("#view")).to_contain_text("no longer ticked")
        expect(page.get_by_role("button", name="Approve…")).to_be_disabled()
        answer = approve(desk, approvals=shown[:1])
        assert [each["outcome"] for each in answer["results"]] == ["changed"]
    assert still_waiting(shop) == list(PRODUCTS)


def test_an_approval_from_status_shows_the_evals_and_signs_only_with_those(shop, page):
    with console(shop, *key("security-lead")) as desk:
        page.goto(desk.link)
        press(page, named("Approve", shop.new[BILLING]))
        dialog = page.get_by_role("dialog")
        expect(dialog).to_contain_text("No eval of this bundle is attested")
        attest(shop, BILLING, shop.new[BILLING], failing=CASES[:1])
        press(dialog, "Approve")
        expect(dialog).to_contain_text("Nothing was changed")
        expect(dialog.locator(".failing li")).to_have_text(CASES[:1])
        assert still_waiting(shop) == list(PRODUCTS)
        confirm(page, "Approve", "for production, as security")
    assert still_waiting(shop) == [CONCIERGE, SUPPORT]


def test_the_registry_fails_and_returns_and_a_partial_failure_says_which_were_signed(shop, page, outage, fake_registry):
    with console(shop, *key("security-lead")) as desk:
        page.goto(desk.link)
        expect(page.get_by_role("heading", name="Status")).to_be_visible()
        with outage:
            visit(page, "Approvals")
            expect(page.locator("#view").get_by_role("button", name="Try again")).to_be_visible()
        page.get_by_label("Tick all 3").check(timeout=30_000)
        press(page, "Approve 3 bundles…")
        with outage:
            press(page.get_by_role("dialog"), "Approve")
            expect(page.get_by_role("dialog")).to_contain_text("Nothing was signed")

        fake_registry.inject(403, when=lambda sent: sent.method == "PUT" and CONCIERGE in sent.path, times=None)
        confirm(page, "Approve", "Approved 2 of 3")
        expect(page.locator("#notice .good li")).to_contain_text([BILLING, SUPPORT])
        expect(page.locator("#notice .bad li")).to_contain_text([CONCIERGE])
        fake_registry.reset()

        expect(page.locator(".approval h2")).to_have_text([CONCIERGE])
        page.get_by_label("Tick all 1").check()
        press(page, "Approve 1 bundle…")
        sent = []
        page.on("request", lambda request: request.url.endswith("/approve") and sent.append(request))
        page.get_by_role("button", name="Approve", exact=True).dblclick()
        expect(page.locator("#view")).to_contain_text("Nothing waits for your approval as security")
        assert len(sent) == 1
    assert still_waiting(shop) == []


def test_a_request_that_arrives_twice_signs_once_and_only_an_approver_has_a_list(shop):
    with console(shop, *key("security-lead")) as desk, ThreadPoolExecutor() as pool:
        approvals = chosen(desk)
        answers = pool.map(lambda reason: approve(desk, approvals=approvals, reason=reason), ["One", "Two"])
        outcomes = sorted([each["outcome"] for each in answer["results"]] for answer in answers)
        assert outcomes == [["already-signed"] * 3, ["signed"] * 3]
    with console(shop, *key("release")) as other:
        assert other.ask("waiting")["roles"] == []
        assert approve(other, approvals=approvals)["error"]["code"] == "untrusted"
    with console(shop, "--read-only") as reader:
        assert reader.ask("waiting")["waiting"] == []
        assert approve(reader, approvals=approvals)["error"]["code"] == "read-only"
