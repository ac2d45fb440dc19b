"""A registry whose permissions go by tag, as Artifactory's can, does not stand in the way of an undo."""

import pytest

from catalogctl.model.errors import Denied, Unreachable
from catalogctl.model.tags import LAG_NOTICE_TAG
from catalogctl.store.lag import MIN_SETTLE_SECONDS
from tests.support.world import US, A, B, C, World

STAGING = "shop/us:staging"


@pytest.fixture
def world():
    world = World()
    world.release(A, B, ref=STAGING)
    world.release(A, B)
    return world


def refuse(world, *prefixes, operations="", error=Denied):
    def before_request(operation, reference):
        if operation.startswith(operations) and str(reference).startswith(prefixes):
            raise error("the registry said no")

    world.store.before_request = before_request


@pytest.mark.parametrize(("ref", "other"), [(US, "staging"), (US, "canary"), (STAGING, "production")])
def test_a_rollback_goes_on_without_a_label_that_it_may_not_read(world, ref, other):
    refuse(world, other)
    reader = world.reader()
    assert [each.bundle_digest for each in world.rollback(ref, reader=reader)] == [A.digest]
    assert any(warning.startswith(f"shop:{other} was not read") for warning in reader.warnings)
    world.store.before_request = None
    assert world.served(ref) == A


def test_the_label_itself_and_a_promotion_are_still_refused(world):
    world.push(C)
    refuse(world, "staging")
    with pytest.raises(Denied):
        world.rollback(STAGING)
    with pytest.raises(Denied):
        world.promote(C)


@pytest.mark.parametrize("operations", ["", "put"])
def test_a_bundle_leaves_production_although_its_canary_is_denied(world, operations):
    world.release(A, ref="shop/eu:production")
    world.promote(B, "shop/eu:canary", percent=10)
    refuse(world, "canary", operations=operations)
    problems = {each.ref.label: each.problem for each in world.rollback_from(B) if each.problem}
    assert list(problems) == ["canary"] and isinstance(problems["canary"], Denied)
    world.store.before_request = None
    assert world.served() == world.served(STAGING) == A


def test_a_bundle_leaves_production_although_writes_to_its_canary_fail(world):
    world.release(A, ref="shop/eu:production")
    world.promote(B, "shop/eu:canary", percent=10)
    refuse(world, "canary", operations="put", error=Unreachable)
    assert [each.ref.label for each in world.rollback_from(B) if each.problem] == ["canary"]
    world.store.before_request = None
    assert world.served() == world.served(STAGING) == A


@pytest.mark.parametrize("operations", ["", "put"])
def test_an_account_that_is_denied_every_label_gets_one_error(world, operations):
    refuse(world, "canary", "production", "staging", operations=operations)
    with pytest.raises(Denied):
        world.rollback_from(B)


@pytest.mark.parametrize("error", [Denied, Unreachable])
def test_a_lag_notice_that_cannot_be_read_only_makes_the_writer_careful(world, error):
    refuse(world, LAG_NOTICE_TAG, error=error)
    waits = []
    world.rollback(reader=world.reader(sleep=waits.append))
    assert (world.served(), waits) == (A, [MIN_SETTLE_SECONDS] * 3)
