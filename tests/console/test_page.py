"""The page, in headless Chromium, against a real console process."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.console.running import TOOLSET, console, hand_over, key, make_shop, named
from tests.console.steps import confirm, press, retype, tab_to, visit
from tests.support.cli import ROOT
from tests.support.every_key import BUNDLE_FILE, use_every_key
from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION, Shop

pytestmark = pytest.mark.slow

HTML = '<img src=x onerror="window.hacked=1"><script>window.hacked=1</script></textarea></pre><b id=bold>&amp;'
TOOLS_FILE = "tools/support-tools-v4.json"


def test_an_operators_fix_goes_through_the_gates_is_kept_and_returns_to_git(tmp_path, page):
    shop = make_shop(tmp_path, roles=["releaser"])
    with console(shop, *key("ci")) as publisher:
        page.goto(publisher.link)
        visit(page, TOOLSET)
        expect(page.locator("textarea")).not_to_be_editable()
        press(page, "Take over…")
        confirm(page, "Take over", "Operators own")

    with console(shop, *key("desk")) as desk, console(shop, *key("security-lead")) as reviewer:
        page.goto(desk.link)
        visit(page, TOOLSET)
        retype(page, "side_effect: read", "side_effect: reed")
        expect(page.locator(".editor .bad").first).to_contain_text("reed")
        expect(page.get_by_role("button", name="Publish…")).to_be_disabled()
        retype(page, "side_effect: reed", "side_effect: read")
        retype(page, "Look up one order", "Find one order")
        expect(page.locator("ins")).to_have_text("Find")
        visit(page, "Try it")
        expect(page.get_by_role("region", name="Draft").locator("ins")).to_contain_text("Find one order")
        expect(page.get_by_role("region", name="Published").locator("del")).to_contain_text("Look up one order")
        visit(page, "Drafts")
        press(page, "Publish…")
        expect(page.get_by_role("dialog").locator("del")).to_have_text("Look up")
        confirm(page, "Publish", "Nothing serves it yet")
        fixed = page.locator("#notice .chip").get_attribute("title")
        assert shop.serves() == shop.first != fixed

        gates = {"eval": True, "approvals": {"security": 1}}
        shop.update("trust.yaml", labels={"staging": {}, "production": gates})
        visit(page, "Status")
        press(page, named("Promote", fixed))
        page.get_by_label("All cells").check()
        expect(page.get_by_role("dialog").locator(".bad li")).to_contain_text(["eval", "approvals"])
        expect(page.get_by_role("dialog").locator("ins")).to_have_text("Find")
        expect(page.get_by_role("button", name="Promote", exact=True)).to_be_disabled()

        (tmp_path / "result.xml").write_text('<testsuite><testcase name="a"/></testsuite>')
        shop("attest", f"{PRODUCT}@{fixed}", "--eval", tmp_path / "result.xml", "--unstamped", *key("evals"))
        page.goto(reviewer.link)
        press(page, named("Approve", fixed))
        confirm(page, "Approve", "as security")
        page.goto(desk.link)
        press(page, named("Promote", fixed))
        page.get_by_label("All cells").check()
        page.get_by_label("Reason").fill("Clearer wording")
        confirm(page, "Promote", "Promoted in 3 scopes")
        assert shop.serves() == fixed

        shop.edit_prompt("Be brief.")
        assert shop.json("push", *key("ci"))["bundles"][0]["kept"] == [TOOLSET]
        tools = shop.cwd / TOOLS_FILE
        original = tools.read_text()
        tools.write_text(original.replace("Refund part", "Pay back part"))
        assert "pull --owned" in shop("push", *key("ci"), code=4).err
        tools.write_text(original)
        shop("pull", "--owned")
        shop("own", PRODUCT, TOOLSET, "--by", "code", *key("desk"))
        assert "Find one order" in tools.read_text()

        visit(page, "History")
        steps = page.locator(".timeline > article")
        expect(steps).to_have_count(5)
        promotion = steps.filter(has_text="Clearer wording")
        promotion.get_by_text("Evidence and diff").click()
        expect(promotion).to_contain_text("approved it for production, as security")
        expect(promotion.locator("ins")).to_have_text("Find")
        expect(promotion).not_to_contain_text("Not counted")
        page.get_by_label("Chain").select_option("owners")
        expect(steps).to_have_text(
            [re.compile(f"{a}.*by {b}") for a, b in (("return", "desk"), ("edit", "desk"), ("own", "ci"))]
        )


def test_an_abort_and_a_rollback_by_keyboard_and_a_plan_that_has_gone_stale(tmp_path, page):
    shop = make_shop(tmp_path)
    second = shop.release("Second.", "--all-cells")
    shop.release("Third.", "--cell", "eu-west", to="canary")
    with console(shop, *key("pager")) as pager:
        page.goto(pager.link)
        visit(page, "Map")
        page.get_by_role("button", name=re.compile("^eu-west.*canary 5%")).click()
        press(page, "Abort the canary…")
        confirm(page, "Abort", "Aborted the canary in 1 scope")
        expect(page.get_by_role("button", name=re.compile("^eu-west"))).to_contain_text("1 hold")

        page.get_by_role("button", name=re.compile("^us-east")).focus()
        for pressed in ("Enter", "Tab", "Tab", "Enter"):
            page.keyboard.press(pressed)
        roll_back = page.get_by_role("button", name="Roll back", exact=True)
        expect(roll_back).to_be_enabled()
        expect(page.get_by_role("dialog").locator("del")).to_contain_text("Second.")

        fourth = shop.release("Fourth.")
        roll_back.press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("have changed since that plan was made")
        assert shop.serves() == fourth
        expect(page.get_by_role("dialog").locator("del")).to_contain_text("Fourth.")
        expect(roll_back).to_be_enabled()
        roll_back.press("Enter")
        expect(page.locator("#notice")).to_contain_text("Rolled back 1 scope")
        expect(page.get_by_role("button", name=re.compile("^us-east"))).to_be_focused()
        assert shop.serves() == second
        assert shop.json("log", PRODUCTION)["records"][0]["signer"] == "pager"


def test_html_in_a_prompt_a_tenant_and_a_reason_is_text_and_an_auditor_changes_nothing(tmp_path, page):
    shop = make_shop(tmp_path)
    shop.release(HTML, "--all-cells", "--reason", HTML)
    shop("promote", BUNDLE, "--to", "production", "--tenant", "<b id=bold>")
    hand_over(shop, "prompt/support-system")

    def is_inert():
        assert page.locator("main img, main script, #bold").count() == 0 and not page.evaluate("window.hacked")
        assert page.get_by_role("button", name=re.compile("Promote|Approve|Roll back|Publish|Send|Take")).count() == 0

    with console(shop, "--read-only") as auditor:
        page.goto(auditor.link)
        expect(page.locator("#who")).to_have_text("Read-only")
        assert auditor.token not in page.url
        is_inert()
        visit(page, "Map")
        expect(page.locator(".tenant")).to_contain_text("<b id=bold>")
        is_inert()
        visit(page, "History")
        record = page.locator(".timeline > article").filter(has=page.locator("q"))
        record.get_by_text("Evidence and diff").click()
        expect(record.locator("q")).to_have_text(HTML)
        expect(record.locator("ins")).to_contain_text(HTML)
        is_inert()
        visit(page, "Drafts")
        assert HTML in page.locator("textarea").input_value()
        expect(page.locator("textarea")).not_to_be_editable()
        is_inert()
        visit(page, "Playground")
        expect(page.get_by_role("region", name="Published").locator("pre").first).to_contain_text(HTML)
        is_inert()
    press(page, "Refresh")
    expect(page.locator("#alarm")).to_contain_text("Stale")


def test_no_token_another_origin_and_a_registry_that_is_down(tmp_path, page, fake_registry):
    shop = make_shop(tmp_path)
    shop("copy", "--to", mirror := f"{fake_registry.url}/mirror")
    shutil.rmtree(tmp_path / "registry")
    with console(shop, "--registry", mirror) as ours:
        page.goto(ours.origin)
        expect(page.locator("#alarm")).to_contain_text("token is missing or wrong")
        expect(page.locator("body")).not_to_contain_text(PRODUCT)

        page.goto(f"{fake_registry.url}/v2/")
        url, body = f"{ours.origin}/api/overview", json.dumps({"product": PRODUCT})
        statuses = []
        session = page.context.new_cdp_session(page)
        session.on("Network.responseReceivedExtraInfo", lambda event: statuses.append(event["statusCode"]))
        session.send("Network.enable")
        call = "([url, options]) => fetch(url, options).then((answer) => answer.status, () => 'blocked')"
        with_token = {"method": "POST", "body": body, "headers": {"Authorization": f"Bearer {ours.token}"}}
        assert page.evaluate(call, [url, with_token]) == "blocked"
        assert page.evaluate(call, [url, {"method": "POST", "body": body}]) == "blocked"

        page.goto(ours.link)
        expect(page.get_by_role("link", name=TOOLSET)).to_be_visible()
        assert 403 in statuses
        fake_registry.__exit__(None, None, None)
        press(page, "Refresh")
        expect(page.locator("#alarm")).to_contain_text(re.compile("cannot be reached. Stale"))
        expect(page.get_by_role("link", name=TOOLSET)).to_be_visible()


def test_a_revoked_bundle_shows_as_failing_and_can_be_rolled_back(tmp_path, page):
    shop = make_shop(tmp_path)
    shop.update("trust.yaml", revoked=[revoked := shop.release("Second.", "--all-cells")])
    with console(shop, *key("pager")) as pager:
        page.goto(pager.link)
        expect(page.get_by_role("heading", name="Verification fails")).to_be_visible()
        expect(page.locator("li.bundle-row").filter(has_text=revoked[7:19])).to_contain_text("fails verification")
        expect(page.get_by_role("button", name=named("Promote", revoked))).to_have_count(0)
        expect(page.get_by_role("row").filter(has_text=TOOLSET)).to_contain_text("unverified in 3 scopes")
        visit(page, "Map")
        expect(page.get_by_role("button", name=re.compile(f"{revoked[7:19]}.*fails verification"))).to_have_count(3)
        press(page, f"{named('Roll back', revoked)} everywhere")
        confirm(page, "Roll back", "Rolled back 3 scopes")
        expect(page.get_by_role("heading", name="Verification fails")).to_be_hidden()
    assert shop.serves() == shop.first


def test_a_draft_that_was_overtaken_shows_what_it_would_undo(tmp_path, page):
    shop = make_shop(tmp_path)
    hand_over(shop)
    with console(shop, *key("desk")) as desk:
        page.goto(desk.link)
        visit(page, TOOLSET)
        retype(page, "Look up one order", "Find one order")
        publish = page.get_by_role("button", name="Publish…")
        expect(publish).to_be_enabled()
        tools = shop.cwd / TOOLS_FILE
        tools.write_text(tools.read_text().replace("Refund part", "Repay part"))
        shop("push", *key("desk"))
        page.reload()
        expect(page.locator("aside del")).to_have_text(["Look up", "Repay"])
        expect(publish).to_be_disabled()
        press(page, "Go on from version 2")
        expect(publish).to_be_enabled()
        press(page, "Discard draft")
        press(page, "Discard")
        expect(page.locator("textarea")).to_have_value(re.compile("Look up one order.*Repay part", re.DOTALL))


def test_a_draft_is_lost_neither_to_a_second_page_nor_to_a_save_that_fails(tmp_path, page):
    shop = make_shop(tmp_path)
    hand_over(shop)
    with console(shop, *key("desk")) as desk:
        other = page.context.new_page()
        for each in (page, other):
            each.goto(desk.link)
            visit(each, TOOLSET)
            expect(each.get_by_label("Description").first).to_be_editable()
        # A page that has no draft would catch up at its next refresh, and there would be no conflict.
        page.route("**/api/overview", lambda route: route.abort())
        retype(other, "Refund part", "Repay part")
        expect(other.locator("ins")).to_have_text("Repay")
        retype(page, "Look up one order", "Find one order")
        press(page, "Take the other text")
        page.unroute("**/api/overview")
        expect(page.locator("ins")).to_have_text("Repay")

        page.route("**/api/save", lambda route: route.abort())
        retype(page, "Look up one order", "Fetch one order")
        expect(page.get_by_text("Not saved: the console does not answer")).to_be_visible()
        visit(page, "Map")
        expect(page.get_by_role("heading", name="Map")).to_be_visible()
        page.unroute("**/api/save")
        visit(page, "Drafts")
        expect(page.locator("ins")).to_have_text(["Fetch", "Repay"])

        retype(other, "Repay part", "Return part")
        press(other, "Keep this page's text")
        expect(other.locator("ins")).to_have_text("Return")


def test_a_rollback_that_leaves_a_cell_behind_says_so_before_and_after(tmp_path, page):
    shop = make_shop(tmp_path, labels={"staging": {}, "production": {}})
    shop("promote", BUNDLE, "--to", "production")
    second = shop.release("Second.", "--all-cells")
    with console(shop, *key("pager")) as pager:
        page.goto(pager.link)
        press(page, f"{named('Roll back', second)} everywhere")
        expect(page.get_by_role("dialog", name=PRODUCT)).to_contain_text("2 cannot move")
        expect(page.get_by_role("dialog")).to_contain_text("so promote another bundle in its place")
        expect(page.get_by_role("dialog")).not_to_contain_text("To take it out everywhere")
        confirm(page, "Roll back", "Only part was done")
        expect(page.locator("#notice .good")).to_have_count(0)
        visit(page, "History")
        expect(page.locator(".timeline > article").first).to_contain_text(
            re.compile(f"went back to.*{shop.first[7:19]}")
        )


def test_skills_and_agents_by_keyboard_alone_with_no_checkout(tmp_path, page):
    shop = make_shop(tmp_path, roles=["publisher", "releaser"], labels={"staging": {}, "production": {}})
    shutil.copytree(ROOT / "examples" / "hotel", hotel := tmp_path / "hotel")
    (nowhere := tmp_path / "nowhere").mkdir()
    named_only = ["--registry", str(tmp_path / "hotel-registry"), "--trust", str(shop.cwd / "trust.yaml")]
    named_only += ["--key", str(shop.cwd / "keys/desk.key")]
    developer = Shop(hotel, {})
    [pushed] = developer.json("push", *named_only)["bundles"]
    developer("promote", "concierge", "--to", "production", *named_only)

    def choose(role, name):
        tab_to(page.get_by_role(role, name=name, exact=True))
        page.keyboard.press("Enter")

    with console(Shop(nowhere, {}), *named_only) as desk:
        page.goto(desk.link)
        choose("link", "skill/report-a-fault")
        choose("button", "Take over…")
        choose("button", "Take over")
        expect(page.locator("textarea")).to_be_editable()
        tab_to(page.get_by_role("textbox", name="skills/report-a-fault/SKILL.md", exact=True))
        page.keyboard.press("Control+End")
        page.keyboard.type("Apologise once.")
        expect(page.locator("ins")).to_contain_text("Apologise once.")
        choose("link", "Try it")
        tab_to(page.get_by_role("combobox", name="Prompt or agent", exact=True))
        page.keyboard.type("agent")
        expect(page.get_by_label("Prompt or agent")).to_have_value("agent/front-desk")
        expect(page.get_by_role("region", name="Draft").get_by_role("heading", name="system").first).to_be_visible()
        choose("link", "Drafts")
        choose("button", "Publish…")
        choose("button", "Publish")
        expect(page.locator("#notice")).to_contain_text("Nothing serves it yet")
        assert page.locator("#notice .chip").get_attribute("title") != pushed["digest"]


def test_cells_and_workers_that_say_nothing_are_counted(tmp_path, page, fake_registry):
    with console(make_shop(tmp_path), "--worker", fake_registry.url) as desk:
        page.goto(desk.link)
        for view in ("Status", "Map"):
            visit(page, view)
            expect(page.get_by_role("heading", name=view)).to_be_visible()
            expect(page.locator(".head .warn")).to_contain_text(["No report from 3 cells", "1 silent worker"])


def test_a_prompts_own_settings_and_a_builtin_tool_are_shown_as_its_provider_gets_them(tmp_path, page):
    shop = Shop.make(tmp_path / "shop")
    use_every_key(shop)
    search = {"name": "search", "builtin": {"openai-responses": {"type": "web_search"}}}
    shop.update(TOOLS_FILE, tools=[search, *shop.read(TOOLS_FILE)["tools"]])
    shop.write({"models/hosted.yaml": {"provider": "openai-responses", "name": "gpt-5"}})
    sort = {"id": "sort", "servingConfig": "short", "tools": ["look"]}
    spec = {"prompt": "support-system", "toolset": "support-tools-v4", "model": "hosted", "config": "app"}
    shop.set_spec("serving/short.yaml", sampling={"maxTokens": 55})
    shop.update(BUNDLE_FILE, spec=spec | {"prompts": [sort]})
    shop.release()
    with console(shop) as running:
        page.goto(running.link)
        visit(page, "config/app")
        expect(page.locator("textarea")).to_have_value(re.compile("top_k: 4"))
        visit(page, "Playground")
        published = page.get_by_role("region", name="Published")
        expect(published).to_contain_text("tool web_search")
        page.get_by_label("Prompt or agent").select_option("prompt/sort")
        expect(published).to_contain_text('"max_output_tokens": 55')
        expect(published).not_to_contain_text("web_search")
