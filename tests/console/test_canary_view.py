"""A canary's chart, from the scores that a real worker has counted."""

import re
from itertools import count

import pytest
from playwright.sync_api import expect

from tests.console.running import console, key, make_shop
from tests.console.steps import confirm, press, visit
from tests.support.shop import BUNDLE, PRODUCT
from tests.support.worker import Worker

pytestmark = pytest.mark.slow

REQUESTS = count()
SERVE = ("--ttl", "0.2", f"--preload={PRODUCT}/us-east")


def score(worker, pairs, scores):
    for _ in range(pairs):
        request = f"request-{next(REQUESTS)}"
        for digest, value in scores.items():
            assert worker.post("/v1/score", bundle_digest=digest, request_id=request, score=value).status == 200


def test_a_rollouts_canary_is_charted_against_its_floor_until_it_fails_and_is_aborted(tmp_path, page, outage):
    shop = make_shop(tmp_path, registry=outage.location)
    shop.update("catalog.yaml", waves=[{"cells": ["us-east"], "percent": 5}])
    new = shop.push("Guess when unsure.")
    with Worker(shop, *SERVE) as worker:
        rollout = ("rollout", BUNDLE, "--soak", "0s", "--min-delta", "-0.05", "--worker", worker.url)
        assert shop.json(*rollout, code=1)["error"]["code"] == "undecided"
        with console(shop, *key("pager"), "--worker", worker.url) as desk:
            page.goto(desk.link)
            visit(page, "Map")
            page.get_by_role("button", name=re.compile("^us-east")).click()
            visit(page, "See how it is doing")
            canary, standing = page.locator(".watched"), page.locator(".watched h2")
            expect(standing).to_contain_text("No traffic yet")
            expect(page.get_by_role("dialog")).to_have_count(0)
            expect(canary).to_contain_text("Watched since")
            expect(page.get_by_role("img")).to_have_count(0)

            score(worker, 10, {shop.first: 1, new: 1})
            press(page, "Refresh")
            expect(standing).to_contain_text("Undecided")
            expect(canary).to_contain_text(re.compile(r"needs about [\d,]+ more pairs"))
            expect(page.get_by_role("img")).to_have_accessible_name(re.compile("quality.*floor -0.05: undecided"))
            expect(page.locator(".chart text.limit")).to_have_text("floor -0.05")

            with outage:
                press(page, "Refresh")
                expect(page.locator("#view")).to_contain_text("What follows was read earlier", timeout=30_000)
                score(worker, 70, {shop.first: 1, new: 0})
            expect(standing).to_contain_text("Failed", timeout=30_000)
            expect(page.locator("#view")).not_to_contain_text("read earlier")
            # All of the newest interval is drawn below the floor.
            interval, floor = (page.locator(f".chart line.{name}") for name in ("newest", "limit"))
            heights = [float(line.get_attribute("y1").removesuffix("%")) for line in (interval, floor)]
            assert heights[0] > heights[1]
            page.get_by_text("The chart as a table").press("Enter")
            expect(canary.locator("details tbody tr").last).to_contain_text("80 pairs")
            expect(canary.locator("details tbody tr").last).to_contain_text("failed")

            page.get_by_role("button", name="Abort in us-east…").press("Enter")
            confirm(page, "Abort", "Aborted the canary")
            expect(page.locator("#view")).to_contain_text("No canary is running")


def test_it_says_why_there_is_no_chart_and_never_gives_a_pass(tmp_path):
    shop = make_shop(tmp_path)
    shop.update("catalog.yaml", canaryLimits={"errors": 0.2})
    new = shop.release("Second.", to="canary")

    def canary(desk):
        [shown] = desk.ask("canaries")["canaries"]
        return shown

    with console(shop, "--read-only") as desk:
        shown = canary(desk)
        assert (shown["title"], shown["signals"], shown["scopes"]) == ("Not watched", [], {"us-east": 5})
        assert "No workers are named" in shown["detail"]
    with Worker(shop, *SERVE) as worker, console(shop, "--read-only", "--worker", worker.url) as desk:
        score(worker, 40, {shop.first: 1, new: 0})
        shown = canary(desk)
        assert "no pass" in shown["detail"]
        assert "those of catalog.yaml" in shown["held_to"]
        assert [each["rows"][-1]["state"] for each in shown["signals"]] == ["not judged"]
        assert "saw no model calls" in shown["notes"][0]
        worker.stop()
        shown = canary(desk)
        assert (shown["title"], len(shown["signals"])) == ("Not known", 1)
        assert "No named worker answers for us-east" in shown["detail"]
