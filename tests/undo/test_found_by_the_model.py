"""Faults that test_state_machine.py found, each in its fewest moves."""

from catalogctl.audit.status.read import read_status
from tests.support.world import A, B, C, World

ACME = "shop/us/acme:production"


def test_status_works_after_a_tenant_with_a_canary_goes_back_to_its_cell():
    world = World()
    world.release(A)
    world.release(B, ref=ACME)
    world.release(C, ref="shop/us/acme:canary", percent=5)
    world.rollback(ACME)

    [status] = read_status(world.reader(), None, None, ["shop"])

    [cell] = status.cells
    assert [(each.bundle_digest, each.canary) for each in (cell, *cell.tenants)] == [(A.digest, None)] * 2
