from datetime import timedelta

import pytest

from catalogctl.model.errors import Conflict, Expired, NotFound, Untrusted, UsageError
from catalogctl.release.moves import write_moves
from catalogctl.release.promote import plan_promotion
from catalogctl.release.request import Assignment
from tests.support.memory_store import MemoryStore
from tests.support.world import US, A, B, C, World, promote_request

ACME = "shop/us/acme:production"
CANARY = "shop/us:canary"
HOUR = timedelta(hours=1)


def test_a_promotion_says_what_changed_and_moves_the_tag(world):
    world.release(A)
    world.push(B)
    [moved] = world.promote(B)
    assert (str(moved.ref), moved.previous_digest, moved.bundle_digest, moved.seq) == (US, A.digest, B.digest, 2)
    assert world.served() == B
    assert world.repo.tag_map["production"] == world.head().digest


def test_the_same_promotion_again_writes_nothing(world):
    world.release(A)
    assert not [r for r in world.requests_of(lambda: world.promote(A)) if r.operation.startswith("put")]
    assert [(moved.changed, moved.seq) for moved in world.promote(A)] == [(False, 1)]


def test_a_dry_run_writes_nothing(world):
    world.push(A)
    assert world.promote(A, dry_run=True)[0].changed
    assert not [tag for tag in world.repo.tags() if tag.startswith("production")]


def test_expect(world):
    world.push(A, B)
    world.promote(A, expect="none")
    for wrong, wanted in (("none", "nothing"), (B.digest, B.digest)):
        with pytest.raises(Conflict) as caught:
            world.promote(B, expect=wrong)
        assert caught.value.message == f"it has {A.digest}, and {wanted} was expected"
    assert world.promote(B, ACME, expect=A.digest[:15])[0].seq == 2


def test_a_move_conflicts_only_if_its_own_scopes_changed(world):
    world.push(A, B, C)
    movers = [world.context(), world.context()]
    same, other = (
        plan_promotion(mover, promote_request(Assignment(B.digest, (scope,))))
        for mover, scope in zip(movers, ("us", "eu"), strict=True)
    )
    world.promote(C)
    with pytest.raises(Conflict, match=f"someone else moved it meanwhile: us now has {C.digest[:19]}"):
        write_moves(movers[0], [same])
    write_moves(movers[1], [other])
    assert [result.bundle_digest for result in world.verify("shop:production")] == [B.digest, C.digest]


def test_a_tenant_follows_its_cell_unless_it_has_an_entry(world):
    world.release(A)
    world.release(B, ref=ACME)
    assert (world.served(), world.served(ACME), world.served("shop/us/other:production")) == (A, B, A)
    world.retire(ACME)
    assert world.served(ACME) == A


def test_several_bundles_move_in_one_record(world):
    world.push(A, B)
    mover = world.context()
    wishes = (Assignment(A.digest, ("us", "eu")), Assignment(B.digest, ("ap",)))
    moved = write_moves(mover, [plan_promotion(mover, promote_request(*wishes))])
    assert [item.seq for item in moved] == [1, 1, 1]
    assert [result.bundle for result in world.verify("shop:production") if result.ok] == [B, A, A]
    with pytest.raises(UsageError, match="its scopes hold different bundles"):
        world.resolve("shop:production")
    with pytest.raises(UsageError, match="would go there"):
        plan_promotion(mover, promote_request(*wishes, Assignment(B.digest, ("us",))))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"item": C}, NotFound, "is not published"),
        ({"item": B}, Untrusted, "no publisher has signed the bundle"),
        ({"ref": "shop/us:prod"}, NotFound, "the policy has no label prod"),
        ({"key": "on-call"}, Untrusted, "on-call does not have the role releaser for shop"),
        ({"break_glass": HOUR, "reason": "outage"}, Untrusted, "releaser does not have the role on-call for shop"),
        ({"break_glass": HOUR, "key": "on-call"}, UsageError, "needs a reason"),
        ({"break_glass": 25 * HOUR, "key": "on-call", "reason": "outage"}, UsageError, "at most 24h"),
        ({"ref": CANARY}, UsageError, "a canary needs a percent"),
        ({"ref": CANARY, "percent": 5}, NotFound, "a canary runs beside a production entry"),
    ],
)
def test_a_refused_promotion_writes_nothing(world, options, error, message):
    world.push(A)
    world.push(B, key="stranger", policy=None)
    before = dict(world.repo.tag_map)
    with pytest.raises(error, match=message):
        world.promote(**{"item": A, **options})
    assert world.repo.tag_map == before


def test_a_canary_gets_its_share_and_ends_when_production_moves(world):
    world.release(A)
    world.release(B, ref=CANARY, percent=50)
    assert {world.served(sticky=str(key)) for key in range(20)} == {A, B}
    assert world.served() == A
    world.release(C)
    assert {world.served(sticky=str(key)) for key in range(20)} == {C}
    assert world.refusal(CANARY).message == "the canary has ended, as production has changed since it began"


def test_a_tenant_with_its_own_entry_is_outside_the_canary(world):
    world.release(A)
    world.release(C, ref=ACME)
    world.release(B, ref=CANARY, percent=100)
    assert (world.served(ACME, sticky="key"), world.served("shop/us/other:production", sticky="key")) == (C, B)


def test_an_expired_break_glass_fails_verify_and_serves_what_a_rollback_would(world):
    world.release(A)
    world.release(B, break_glass=HOUR, key="on-call", reason="outage")
    assert world.served() == B
    world.wait(hours=1)
    error = world.refusal()
    assert (type(error), error.message) == (Expired, "the break-glass expired at 2030-01-01T01:00:00Z")
    assert world.served() == A
    world.promote(B)
    assert (world.refusal(), world.served()) == (None, B)


def test_an_expired_canary_brings_back_no_earlier_one(world):
    world.release(A)
    world.release(B, ref=CANARY, percent=100)
    world.release(C, ref=CANARY, percent=100, break_glass=HOUR, key="on-call", reason="outage")
    world.wait(hours=1)
    assert world.served(sticky="key") == A
    with pytest.raises(Expired):
        world.resolve(CANARY)


def test_everything_works_where_no_tag_can_move():
    world = World(MemoryStore(immutable_tags=True))
    memory = world.memory()
    world.release(A, B, C)
    assert world.served(memory=memory) == C
    reader = world.reader()
    world.rollback(reader=reader)
    assert "The tag shop:production was not moved" in reader.warnings[0]
    assert world.served() == world.served(memory=memory) == B
    world.retire()
    world.renew()
    assert [entry.record.seq for entry in world.log("shop:production")] == [6, 5, 4, 3, 2, 1]
