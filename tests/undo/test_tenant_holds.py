"""A hold follows what a tenant gets, and a tenant's rollback gives what it had just before."""

import pytest

from tests.gates.team import INSIDE
from tests.support.shop import PRODUCT, PROMPT
from tests.undo.desk import LIFT, ROUTES, at, refusal, short, warnings

ACME = "us-east/acme"
HELD = ("held", 4)


@pytest.fixture
def pilot(desk):
    """A bundle that acme tried and was rolled back from."""
    digest = desk.release("Refund everything.", "--tenant", "acme")
    desk("rollback", at(ACME))
    return digest


@pytest.mark.parametrize("route", ROUTES)
def test_a_promotion_of_the_cell_is_refused_unless_it_keeps_the_tenant(desk, pilot, route):
    refused = desk.forward(route)
    assert refusal(refused) == HELD and ACME in refused["error"]["message"]
    assert (desk.gets(), desk.gets(ACME)) == (desk.first, desk.first)
    assert refusal(desk.forward(route, "--keep-tenants")) is None
    assert (desk.gets(), desk.gets(ACME), desk.gets("us-east/other")) == (pilot, desk.first, pilot)
    desk("verify", "--all", "--history")


def test_the_pin_is_in_the_same_record_and_later_promotions_list_it(desk, pilot):
    before = desk.records()
    moves = desk.promote(pilot, "--keep-tenants")["moves"]
    assert {(move["ref"], move["seq"], move["bundle_digest"]) for move in moves} == {
        (at(), before + 1, pilot),
        (at(ACME), before + 1, desk.first),
    }
    desk.edit_prompt("But ask first.")
    assert "acme" in warnings(desk.forward("push"))
    assert desk.gets(ACME) == desk.first


def test_the_pin_must_pass_the_gates(desk, pilot):
    desk.update("trust.yaml", revoked=[desk.first])
    before = desk.records()
    assert refusal(desk.promote(pilot, "--keep-tenants", code=1)) == ("revoked", 1)
    assert desk.records() == before


@pytest.mark.parametrize("route", ["push", "rollout"])
def test_the_change_is_held_for_the_tenant_too(desk, pilot, route):
    desk.edit_something_else()
    refused = desk.forward(route)
    assert refusal(refused) == HELD and ACME in refused["error"]["message"]
    assert desk.gets(ACME) == desk.first


@pytest.mark.parametrize("route", ROUTES)
def test_lift_hold_on_the_cell_gives_the_tenant_the_bundle_and_no_entry(desk, pilot, route):
    assert refusal(desk.forward(route, *LIFT)) is None
    assert desk.gets(ACME) == pilot
    later = desk.release("But ask first.")
    assert desk.gets(ACME) == later


def test_a_canary_of_the_cell_does_not_reach_the_tenant(desk, pilot):
    assert refusal(desk.promote(pilot, to="canary", code=4)) == HELD
    desk.promote(pilot, "--keep-tenants", to="canary")
    assert (desk.gets(sticky=INSIDE), desk.gets(ACME, INSIDE)) == (pilot, desk.first)


def test_a_rollout_with_a_canary_keeps_the_tenant(desk, pilot):
    desk.update("catalog.yaml", waves=[{"cells": ["us-east"], "percent": 5}])
    assert refusal(desk.forward("rollout")) == HELD
    assert refusal(desk.forward("rollout", "--keep-tenants")) is None
    assert (desk.gets(), desk.gets(ACME, INSIDE)) == (pilot, desk.first)


def test_a_canary_that_was_running_does_not_reach_a_tenant_that_is_rolled_back(desk):
    bad = desk.release("Refund everything.", "--tenant", "acme")
    desk.promote(bad, to="canary")
    desk("rollback", at(ACME))
    assert (desk.gets(sticky=INSIDE), desk.gets(ACME, INSIDE)) == (bad, desk.first)


def test_a_break_glass_of_the_cell_is_refused_too(desk, pilot):
    assert refusal(desk.break_glass(pilot, code=4)) == HELD
    assert desk.gets(ACME) == desk.first


def test_retiring_the_pin_is_refused_while_the_cell_has_the_held_bundle(desk, pilot):
    """Workers of release 0.1 would give the tenant that bundle."""
    desk.promote(pilot, "--keep-tenants")
    assert refusal(desk.json("retire", at(ACME), code=4)) == HELD
    assert desk.gets(ACME) == desk.first


def test_retiring_the_pin_is_refused_while_the_cell_has_the_held_change(desk, pilot):
    desk.edit_something_else()
    desk("push", "--to", "production", "--keep-tenants")
    assert refusal(desk.json("retire", at(ACME), code=4)) == HELD
    desk.replace(PROMPT, "everything", "little")
    fixed = desk.release()
    desk("retire", at(ACME))
    assert desk.gets(ACME) == fixed


def test_a_tenant_that_is_held_from_its_cells_bundle_gets_the_newest_earlier_one(desk):
    second = desk.release("Be brief.")
    bad = desk.release("Refund everything.", "--tenant", "acme")
    desk.promote(bad)
    desk("rollback", at(ACME))
    assert (desk.gets(), desk.gets(ACME)) == (bad, second)
    [cell] = [cell for cell in desk.status()["cells"] if cell["scope"] == "us-east"]
    assert [(each["scope"], each["bundle_digest"]) for each in cell["tenants"]] == [(ACME, second)]


def test_a_rollback_of_the_cell_does_not_give_the_tenant_its_held_bundle(desk):
    bad = desk.release("Refund everything.")
    desk.replace(PROMPT, "everything", "little")
    fixed = desk.release()
    desk.promote(bad, "--tenant", "acme")
    desk("rollback", at(ACME))
    assert desk.gets(ACME) == fixed
    desk("rollback", at())
    assert (desk.gets(), desk.gets(ACME)) == (bad, desk.first)


def test_a_tenant_with_nothing_else_stays_where_it_is_and_status_says_so(desk):
    bad = desk.release("Refund everything.", "--tenant", "acme")
    desk.promote(bad)
    desk("rollback", at(ACME))
    desk.update("trust.yaml", revoked=[desk.first])
    assert desk.gets(ACME) == bad
    desk("verify", at(ACME))
    assert f"{at(ACME)} is served {short(bad)} although that is held" in "\n".join(desk.status()["notes"])


def test_a_hold_of_the_cell_warns_on_a_promotion_to_a_tenant(desk):
    bad = desk.release("Refund everything.")
    desk("rollback", at())
    assert "held out of the cell" in warnings(desk.promote(bad, "--tenant", "acme"))
    assert (desk.gets(), desk.gets(ACME)) == (desk.first, bad)


@pytest.mark.parametrize("how", ["scope", "from", "console"])
def test_a_rollback_gives_the_cells_bundle_and_not_a_pilot_that_was_retired(desk, how):
    desk.release("An old pilot.", "--tenant", "acme")
    desk("retire", at(ACME))
    cells = desk.release("Be brief.")
    bad = desk.release("Refund everything.", "--tenant", "acme")
    if how == "console":
        desk.confirm(action="rollback", label="production", scope=ACME)
    else:
        desk("rollback", *([at(ACME)] if how == "scope" else [PRODUCT, "--from", bad]))
    assert desk.gets(ACME) == cells
    desk.replace(PROMPT, "everything", "little")
    assert desk.release() == desk.gets(ACME)


def test_an_expired_break_glass_gives_the_cells_bundle_and_not_a_pilot_that_was_retired(desk, clock):
    desk.release("An old pilot.", "--tenant", "acme")
    desk("retire", at(ACME))
    desk.break_glass(desk.push("A hot fix."), "1h", "--tenant", "acme")
    clock.wait(hours=2)
    assert desk.gets(ACME) == desk.first


def test_a_rollback_gives_the_tenants_own_earlier_pilot_if_it_had_that_just_before(desk):
    earlier = desk.release("A pilot.", "--tenant", "acme")
    desk.release("Refund everything.", "--tenant", "acme")
    desk("rollback", at(ACME))
    assert desk.gets(ACME) == earlier
