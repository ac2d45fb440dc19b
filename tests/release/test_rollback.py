from datetime import timedelta

import pytest

from catalogctl.model.errors import Conflict, Held, NotFound, Revoked, UsageError
from catalogctl.model.refs import parse_ref
from catalogctl.release.rollback import UndoRequest
from tests.support.world import US, A, B, C, D

ACME = "shop/us/acme:production"
CANARY = "shop/us:canary"


@pytest.mark.parametrize("key", ["releaser", "on-call"])
def test_rolling_back_twice_goes_back_once(world, key):
    world.release(A, B, C)
    assert [(moved.changed, moved.bundle_digest) for moved in world.rollback(key=key)] == [(True, B.digest)]
    assert [(moved.changed, moved.seq) for moved in world.rollback(key=key)] == [(False, 4)]
    assert world.served() == B
    world.rollback(to=A, key=key)
    assert not world.rollback(to=A, key=key)[0].changed
    assert (world.served(), world.refusal(history=True)) == (A, None)


def test_what_a_rollback_refuses(world):
    world.release(A)
    with pytest.raises(NotFound, match="it has no earlier bundle that can be restored"):
        world.rollback()
    world.release(B, C)
    with pytest.raises(NotFound, match="no promotion ever gave it"):
        world.rollback(to=D)
    with pytest.raises(Conflict, match="was expected"):
        world.rollback(expect=B.digest)
    with pytest.raises(UsageError, match="--from already says which bundle to expect"):
        UndoRequest(ref=parse_ref(US), only_from=C.digest, expect=B.digest)
    world.set_policy(revoked=[A.digest])
    with pytest.raises(Revoked):
        world.rollback(to=A)
    world.rollback()
    with pytest.raises(Held):
        world.rollback(to=C)
    assert world.head().seq == 4


def test_a_rollback_passes_over_held_revoked_and_break_glass_bundles(world):
    world.release(A, B)
    world.rollback()
    world.release(C)
    world.release(B, ref="shop/eu:production")
    world.release(D, break_glass=timedelta(hours=1), key="on-call", reason="outage")
    world.promote(B, lift_hold=True, reason="mended")
    world.set_policy(revoked=[C.digest])
    world.rollback()
    assert (world.served(), world.served("shop/eu:production")) == (A, B)


def test_a_hold_keeps_a_bundle_out_of_canary_and_production_until_it_is_lifted(world):
    world.release(A, B)
    world.rollback()
    for options in ({}, {"ref": CANARY, "percent": 5}):
        with pytest.raises(Held) as caught:
            world.promote(B, **options)
        assert caught.value.message == f"{B.digest[:19]} is held out of us, since record 3 of production took it out"
    world.promote(B, "shop/us:staging")
    world.promote(B, "shop/eu:production")
    with pytest.raises(UsageError, match="needs a reason"):
        world.promote(B, lift_hold=True)
    world.promote(B, lift_hold=True, reason="mended")
    assert (world.served(), world.head().state.holds) == (B, frozenset())
    world.rollback()
    with pytest.raises(Held):
        world.promote(B)


def test_a_hold_that_a_canary_lifted_no_longer_stops_production(world):
    world.release(A, B)
    world.rollback()
    world.promote(B, CANARY, percent=5, lift_hold=True, reason="mended")
    with pytest.raises(Held):
        world.rollback(to=B)
    world.promote(B)
    assert (world.served(), world.refusal(history=True)) == (B, None)


def test_an_aborted_canary_is_held_out_of_production(world):
    world.release(A)
    world.release(B, ref=CANARY, percent=100)
    assert [world.abort(key="on-call")[0].changed for _ in range(2)] == [True, False]
    assert world.served(sticky="key") == A
    with pytest.raises(Held, match="since record 2 of canary took it out"):
        world.promote(B)
    world.promote(B, lift_hold=True, reason="mended")
    assert world.served() == B


def test_retire_drops_an_entry_and_a_rollback_restores_it(world):
    world.release(A, B)
    assert [world.retire()[0].changed for _ in range(2)] == [True, False]
    with pytest.raises(NotFound, match="its entry was dropped"):
        world.resolve()
    world.rollback()
    assert (world.served(), world.head().state.holds) == (B, frozenset())


def test_a_tenant_with_no_past_goes_back_to_its_cell(world):
    world.release(A)
    with pytest.raises(NotFound, match="the tenant has no entry of its own"):
        world.rollback(ACME)
    world.release(B, ref=ACME)
    assert [world.rollback(ACME)[0].changed for _ in range(2)] == [True, False]
    assert world.served(ACME) == A


def test_from_takes_one_bundle_out_of_every_scope_canaries_first(world):
    world.release(A, scopes=["us", "eu", "ap"])
    world.release(B, scopes=["us", "us/acme"])
    world.release(C, ref="shop/ap:production")
    world.promote(B, "shop/eu:canary", percent=5)
    refs = ["shop/eu:canary", US, ACME]
    assert [(str(moved.ref), moved.changed) for moved in world.rollback_from(B)] == [(ref, True) for ref in refs]
    assert [(str(moved.ref), moved.changed) for moved in world.rollback_from(B)] == [(ref, False) for ref in refs]
    assert [result.bundle for result in world.verify("shop:production")] == [C, A, A]
    with pytest.raises(NotFound, match="no scope of shop holds"):
        world.rollback_from(D)


def test_from_reports_a_scope_that_has_nowhere_to_go(world):
    world.release(A)
    world.release(B, scopes=["us", "eu"])
    stuck, moved = world.rollback_from(B)
    assert (stuck.ref.scope, type(stuck.problem), moved.bundle_digest) == ("eu", NotFound, A.digest)
