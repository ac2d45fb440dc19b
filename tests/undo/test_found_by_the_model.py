"""Faults that test_state_machine.py found, each in its fewest moves."""

from datetime import timedelta

from catalogctl.audit.status.read import read_status
from tests.support.world import A, B, C, World

ACME = "shop/us/acme:production"
BREAK_GLASS = {"break_glass": timedelta(hours=1), "key": "on-call", "reason": "an incident"}


def test_status_works_after_a_tenant_with_a_canary_goes_back_to_its_cell():
    world = World()
    world.release(A)
    world.release(B, ref=ACME)
    world.release(C, ref="shop/us/acme:canary", percent=5)
    world.rollback(ACME)

    [status] = read_status(world.reader(), None, None, ["shop"])

    [cell] = status.cells
    assert [(each.bundle_digest, each.canary) for each in (cell, *cell.tenants)] == [(A.digest, None)] * 2


def test_rollback_from_takes_the_bundle_from_a_tenant_that_has_it_through_an_expired_break_glass():
    world = World()
    world.release(A)
    world.promote(A, ACME, **BREAK_GLASS)
    world.release(B)
    world.wait(hours=2)
    assert world.served(ACME) == B

    world.rollback_from(B)

    assert world.served(ACME) == A


def test_rollback_from_fails_for_a_tenant_that_a_hold_and_an_expired_break_glass_keep_on_the_bundle():
    world = World()
    world.release(A, B)
    world.release(B, ref=ACME)
    world.rollback(ACME)
    world.release(C, ref=ACME, **BREAK_GLASS)
    world.wait(hours=2)
    assert world.served(ACME) == A

    [result] = world.rollback_from(A)

    assert (str(result.ref), result.changed, result.problem.code) == (ACME, False, "not-found")


def test_rollback_from_fails_for_a_tenant_that_is_held_from_what_its_cell_goes_back_to():
    world = World()
    world.release(B, A)
    world.release(A, ref=ACME)
    world.rollback(ACME)
    world.promote(B)

    cell, tenant = world.rollback_from(B)

    assert (world.served(), world.served(ACME)) == (A, B)
    assert (cell.changed, cell.problem) == (True, None)
    assert (str(tenant.ref), tenant.changed, tenant.problem.code) == (ACME, False, "not-found")
