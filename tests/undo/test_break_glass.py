"""A break-glass is not overwritten while it runs, and everyone knows what is served once it has expired."""

from datetime import timedelta
from functools import partial
from itertools import count

import pytest

from catalogctl.model.errors import Held
from tests.support.shop import PRODUCT, PROMPT
from tests.support.world import A, B, C, World
from tests.undo.desk import LIFT, ROUTES, at, ref, refusal, short, warnings

HELD = ("held", 4)


@pytest.fixture
def broken(desk, clock):
    """A break-glass of an hour serves `desk.fix` over `desk.bad`, which is in the working tree."""
    desk.bad = desk.release("Refund everything.")
    desk.replace(PROMPT, "everything", "nothing")
    desk.fix = desk.push()
    desk.break_glass(desk.fix)
    desk.replace(PROMPT, "Refund nothing", "Refund everything")
    return desk


@pytest.fixture
def expired(broken, clock):
    clock.wait(hours=2)
    assert broken.gets() == broken.bad
    return broken


@pytest.mark.parametrize("route", ROUTES)
def test_a_forward_move_is_refused_while_it_runs_unless_it_lifts(broken, route):
    refused = broken.forward(route)
    assert refusal(refused) == ("conflict", 4) and "break-glass" in refused["error"]["message"]
    assert broken.gets() == broken.fix
    assert refusal(broken.forward(route, *LIFT)) is None
    assert broken.gets() == broken.bad


def test_a_canary_is_refused_while_it_runs(broken):
    assert refusal(broken.forward("push", to="canary")) == ("conflict", 4)


@pytest.mark.parametrize("route", ROUTES)
def test_its_own_bundle_can_be_promoted_to_stay(broken, clock, route):
    broken.replace(PROMPT, "Refund everything", "Refund nothing")
    assert refusal(broken.forward(route)) is None
    clock.wait(hours=2)
    assert broken.gets() == broken.fix


def test_status_does_not_advise_the_promotion(broken):
    assert "break-glass" in broken.status()["next"]["summary"]
    assert not [command for command in broken.advice() if "promote" in command and short(broken.fix) not in command]


@pytest.mark.parametrize("how", ["scope", "label", "from", "console", "console-from"])
def test_an_undo_after_expiry_holds_the_bundle_that_was_served(expired, how):
    desk, before = expired, expired.records()
    if how == "console":
        desk.confirm(action="rollback", label="production", scope="us-east")
    elif how == "console-from":
        desk.confirm(action="rollback", bundle=desk.bad)
    elif how == "label":
        desk("rollback", f"{PRODUCT}:production", "--from", desk.bad)
    else:
        [move] = desk.json("rollback", *([at()] if how == "scope" else [PRODUCT, "--from", desk.bad]))["moves"]
        assert (move["previous_digest"], move["bundle_digest"]) == (desk.bad, desk.first)
    assert (desk.gets(), desk.records()) == (desk.first, before + 2)
    assert refusal(desk.forward("push")) == HELD
    desk.edit_something_else()
    assert refusal(desk.forward("push")) == HELD
    desk("verify", "--all", "--history")


def test_rollback_from_takes_the_bundle_out_of_expired_and_ordinary_cells_alike(expired):
    expired.promote(expired.bad, "--cell", "us-west")
    expired("rollback", PRODUCT, "--from", expired.bad)
    assert (expired.gets(), expired.gets("us-west")) == (expired.first, expired.first)


@pytest.mark.parametrize(
    ("undo", "code"), [((PRODUCT, "--from"), 3), ((at("us-west"), "--from"), 0), ((at("us-west"), "--expect"), 0)]
)
def test_an_undo_elsewhere_says_that_the_bundle_comes_back_at_expiry(broken, clock, undo, code):
    broken.promote(broken.bad, "--cell", "us-west")
    said = warnings(broken.json("rollback", *undo, broken.bad, code=code))
    assert f"{short(broken.bad)} comes back in {at()} when its break-glass ends" in said
    assert (broken.gets(), broken.gets("us-west")) == (broken.fix, broken.first)
    broken("rollback", at(), "--to", broken.first)
    clock.wait(hours=2)
    assert broken.gets() == broken.first


def test_rollback_from_names_the_break_glass_that_hides_the_bundle(broken):
    assert f"comes back in {at()}" in broken("rollback", PRODUCT, "--from", broken.bad, code=3).err


@pytest.mark.parametrize("option", ["--from", "--to"])
def test_naming_the_expired_bundle_or_the_served_one_only_ends_the_break_glass(expired, option):
    before = expired.records()
    expired("rollback", at(), option, expired.fix if option == "--from" else expired.bad)
    assert (expired.gets(), expired.records()) == (expired.bad, before + 1)


def test_expect_goes_by_the_served_bundle(expired):
    new = expired.push("Ask first.")
    assert refusal(expired.promote(new, "--expect", expired.fix, code=4)) == ("conflict", 4)
    assert refusal(expired.json("rollback", at(), "--expect", expired.fix, code=4)) == ("conflict", 4)
    assert refusal(expired.json("retire", at(), "--expect", expired.fix, code=4)) == ("conflict", 4)
    expired("rollback", at(), "--expect", expired.bad, "--dry-run")
    [move] = expired.promote(new, "--expect", expired.bad)["moves"]
    assert (move["previous_digest"], expired.gets()) == (expired.bad, new)


def test_diffs_and_status_go_by_the_served_bundle(expired):
    desk, new = expired, expired.push("Ask first.")
    options = ("--role", "security", "--for", "production", "--key", "keys/security-lead.key", "--dry-run")
    diffs = desk.json("approve", ref(new), *options)["diffs"]
    assert [diff["bundle_digest"] for diff in diffs if "us-east" in diff["scopes"]] == [desk.bad]
    for action in (
        {"action": "promote", "bundle": new, "label": "production", "cells": ["us-east"]},
        {"action": "approve", "bundle": new, "label": "production", "role": "security", "key": "security-lead"},
        {"action": "rollback", "label": "production", "scope": "us-east"},
    ):
        diffs = desk.console("plan", **action)["plan"]["diffs"]
        assert [diff["old"] for diff in diffs if "us-east" in diff["scopes"]] == [desk.bad]
    assert desk.json("diff", at(), ref(desk.bad))["changes"] == []
    for status in (desk.status(), desk.console("overview")["product"]["status"]):
        assert [cell["bundle_digest"] for cell in status["cells"] if cell["scope"] == "us-east"] == [desk.bad]


@pytest.mark.slow
@pytest.mark.parametrize("undo", [lambda world: world.rollback_from(B), World.rollback], ids=["from", "scope"])
def test_an_undo_after_expiry_that_is_killed_anywhere_is_finished_by_running_it_again(undo):
    records_at_kill = set()
    for step in count():
        world = World()
        world.release(A, B)
        world.push(C)
        world.promote(C, key="on-call", reason="Outage", break_glass=timedelta(hours=1))
        world.wait(hours=2)
        if not world.killed_at(step, partial(undo, world)):
            break
        records_at_kill.add(world.head().seq)
        assert world.served() == (A if world.head().seq == 5 else B), step
        undo(world)
        assert world.served() == A, step
        with pytest.raises(Held):
            world.promote(B)
    assert records_at_kill == {3, 4, 5}


@pytest.fixture
def lifted(desk, clock):
    """A break-glass of three seconds has lifted the hold of `desk.bad`."""
    desk.bad = desk.release("Refund everything.")
    desk("rollback", at())
    desk.break_glass(desk.bad, "3s", "--lift-hold")
    return desk


@pytest.mark.parametrize("route", ROUTES)
def test_a_hold_that_it_lifted_stands_after_it_has_expired(lifted, clock, route):
    clock.wait(seconds=10)
    assert refusal(lifted.forward(route)) == HELD
    lifted.edit_something_else()
    assert refusal(lifted.forward(route)) == HELD
    assert lifted.gets() == lifted.first
    assert refusal(lifted.forward(route, *LIFT)) is None
    assert lifted.gets() == lifted.push()


def test_a_hold_that_it_lifted_stands_while_it_runs(desk, clock):
    bad = desk.release("Refund everything.")
    desk("rollback", at())
    desk.break_glass(bad, "1h", "--lift-hold")
    assert desk.gets() == bad
    assert refusal(desk.forward("push")) == HELD
    clock.wait(hours=2)
    assert desk.gets() == desk.first


@pytest.mark.parametrize("label", ["production", "canary"])
def test_a_hold_that_it_lifted_stands_after_other_promotions(lifted, clock, label):
    clock.wait(seconds=10)
    lifted.replace(PROMPT, "everything", "little")
    lifted.release()
    latest = lifted.release("Be brief.")
    assert refusal(lifted.promote(lifted.bad, to=label, code=4)) == HELD
    assert lifted.gets() == latest


def test_no_rollback_restores_the_bundle_whose_hold_it_lifted(lifted, clock):
    clock.wait(seconds=10)
    lifted.replace(PROMPT, "everything", "little")
    lifted.release()
    lifted("rollback", at())
    assert lifted.gets() == lifted.first


def test_expiry_does_not_bring_back_a_bundle_that_was_held_meanwhile(broken, clock):
    for digest in (broken.first, broken.bad):
        broken.promote(digest, to="staging")
    broken("rollback", at(label="staging"))
    clock.wait(hours=2)
    assert broken.gets() == broken.first


@pytest.mark.parametrize("seconds", [2, 240])
def test_the_longest_one_works_from_a_clock_that_is_fast(desk, clock, seconds):
    fix = desk.push("A hot fix.")
    clock.wait(seconds=seconds)
    desk.break_glass(fix, "24h")
    clock.wait(seconds=-seconds)
    assert desk.gets() == fix
    desk("verify", "--all")
    clock.wait(hours=24, seconds=seconds)
    assert desk.gets() == desk.first


def test_one_from_a_clock_that_is_far_ahead_causes_no_outage(desk, clock):
    fix = desk.push("A hot fix.")
    clock.wait(hours=3)
    desk.break_glass(fix, "24h")
    clock.wait(hours=-3)
    assert desk.gets() == desk.first


def test_a_change_that_it_went_past_stays_covered(desk, clock):
    desk.release("Refund everything.")
    desk("rollback", at())
    desk.edit_something_else()
    desk.break_glass(desk.push(), "3s", "--lift-hold")
    clock.wait(seconds=10)
    assert refusal(desk.forward("push")) == HELD
    assert desk.gets() == desk.first


@pytest.mark.parametrize("is_edited", [False, True])
@pytest.mark.parametrize("scope", ["the cell", "the tenant"])
def test_a_tenant_whose_break_glass_has_expired_still_blocks_its_cells_promotion(desk, clock, scope, is_edited):
    bad = desk.release("Refund everything.", "--tenant", "acme")
    desk("rollback", at("us-east/acme"))
    if scope == "the cell":
        desk.break_glass(bad, "1h", "--lift-hold")
    else:
        desk.break_glass(desk.first, "1h", "--tenant", "acme")
    clock.wait(hours=2)
    if is_edited:
        desk.edit_something_else()
    pushed = desk.forward("push")
    assert (desk.gets("us-east/acme"), refusal(pushed)) == (desk.first, HELD)


def test_a_tenant_cannot_be_moved_out_from_under_its_cells(broken):
    assert refusal(broken.forward("push", "--tenant", "acme")) == ("conflict", 4)
    assert broken.gets("us-east/acme") == broken.fix


def test_a_tenants_survives_a_promotion_of_its_cell(desk, clock):
    fix = desk.push("A hot fix.")
    desk.break_glass(fix, "1h", "--tenant", "acme")
    later = desk.release("Be brief.")
    assert (desk.gets(), desk.gets("us-east/acme")) == (later, fix)


def test_a_tenant_is_rolled_back_from_the_bundle_that_its_expired_one_left_it(desk, clock):
    bad = desk.release("Refund everything.", "--tenant", "acme")
    desk.break_glass(desk.push("A hot fix."), "1h", "--tenant", "acme")
    clock.wait(hours=2)
    assert desk.gets("us-east/acme") == bad
    desk("rollback", PRODUCT, "--from", bad)
    assert desk.gets("us-east/acme") == desk.first
    assert refusal(desk.promote(bad, code=4)) == HELD


def test_a_second_one_does_not_hide_the_served_bundle_from_an_undo(expired, clock):
    expired.break_glass(expired.push("Another hot fix."))
    clock.wait(hours=2)
    assert expired.gets() == expired.bad
    expired("rollback", at())
    assert expired.gets() == expired.first
