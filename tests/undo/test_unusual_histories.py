"""Undos in histories that are out of the ordinary: a break-glass to an old bundle, retired pilots, people who left."""

from datetime import timedelta

import pytest

from catalogctl.fetch.seen_records import SeenRecords
from catalogctl.model.errors import Held, NotFound, Untrusted
from tests.support.stage import gets
from tests.support.world import US, A, B, C

ACME, EU = "shop/us/acme:production", "shop/eu:production"


def break_glass(world, item):
    world.promote(item, US, break_glass=timedelta(hours=1), key="on-call", reason="Outage")


@pytest.mark.parametrize("hours", [0, 2])
def test_a_rollback_to_the_bundle_of_a_break_glass_advises_a_promotion(world, hours):
    world.release(A, B)
    break_glass(world, A)
    world.wait(hours=hours)
    with pytest.raises(NotFound, match="catalogctl promote shop@"):
        world.rollback(to=A)
    world.promote(A)
    world.wait(hours=2)
    assert world.served() == A


def test_a_rollback_says_why_it_passes_over_the_bundle_of_an_expired_break_glass(world):
    world.release(C, A, B)
    break_glass(world, A)
    world.wait(hours=2)
    reader = world.reader()
    world.rollback(reader=reader)
    assert world.served() == C
    assert any("a rollback would end that by holding it" in warning for warning in reader.warnings)


@pytest.mark.parametrize("cell_first", [False, True])
def test_a_retired_pilot_is_not_pinned_to_its_cells_bad_bundle(world, cell_first):
    world.release(A)
    world.release(B, ref=ACME)
    world.promote(B)
    world.retire(ACME)
    if cell_first:
        world.rollback()
    with pytest.raises(NotFound, match="no earlier bundle"):
        world.rollback(ACME)
    world.rollback()
    assert world.served(ACME) == A


def test_a_held_tenant_is_named_before_a_break_glass_advises_lift_hold(world):
    world.release(A)
    world.release(B, ref=ACME)
    world.rollback(ACME)
    world.push(C)
    break_glass(world, C)
    with pytest.raises(Held, match="us/acme"):
        world.promote(B)


def test_a_pin_is_not_retired_while_a_label_that_may_hold_it_fails(world):
    world.release(A)
    world.promote(A, ACME)
    world.release(B, ref="shop/us/acme:canary", percent=5)
    world.abort("shop/us/acme:canary", key="on-call")
    world.promote(B)
    world.set_policy(roles={"on-call": ["security"]})
    with pytest.raises(Untrusted):
        world.retire(ACME)
    assert world.served(ACME) == A


def test_a_repair_from_an_untrusted_record_gives_the_command_that_works(world):
    world.release(A)
    world.push(B)
    break_glass(world, B)
    base = world.head().digest
    world.set_policy(roles={"on-call": ["security"]})
    with pytest.raises(Untrusted, match=f"renew shop:production --repair {base}"):
        world.rollback(repair=base)
    world.renew(repair=base)
    world.rollback()
    assert world.served() == A


def test_a_restarted_worker_follows_a_rollback_after_an_on_call_has_left(stage):
    stage.release(A, B)
    stage.release(A, B, ref=EU)
    stage.started().close()
    stage.rollback(EU, key="on-call")
    stage.rollback()
    stage.set_policy(roles={"on-call": ["security"]})
    assert gets(stage.started()) == ("A", "published")


def test_a_withheld_canary_is_not_given_by_digest(stage):
    stage.release(A)
    stage.release(A, B, ref="shop/us:staging")
    stage.canary(B, 100)
    resolver = stage.started()
    assert resolver.held(B.digest, "us").bundle_digest == B.digest
    stage.rollback("shop/us:staging")
    resolver.reload()
    with pytest.raises(NotFound):
        resolver.held(B.digest)


def test_a_rollback_in_another_cell_leaves_this_cells_snapshot_usable(stage):
    stage.release(A, B)
    stage.release(A, B, ref=EU)
    stage.started().close()
    stage.rollback(EU, memory=SeenRecords(stage.state, stage.store.location))
    stage.down()
    assert gets(stage.resolver()) == ("B", "last-known-good")
