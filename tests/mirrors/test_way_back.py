"""An undo that was forced in a mirror stays undone, reaches the source, and ends with everyone following again."""

from contextlib import suppress
from datetime import timedelta
from itertools import count

import pytest

from catalogctl.model.errors import Conflict, Forked, GateClosed, Held, NotFound, Unreachable, Untrusted
from catalogctl.model.value import replace
from catalogctl.store.open import open_store
from catalogctl.verify.what_is_served import ViewOptions
from tests.support.mirrors import Region, forced
from tests.support.published import PublishedWorld
from tests.support.registry import RealRegistry
from tests.support.world import PRODUCT, A, B, C, D, World, bundle, tool

EU, CANARY = "shop/eu:production", "shop/us:canary"
# This has B's prompt, and a change of its own.
B_AND_MORE = bundle("B", tools=[tool()])


def undone(world=None, **options):
    """A region whose mirror has rolled B back to A in us. Its reader remembers that."""
    region = Region(world or World(), **options)
    region.source.release(A, B)
    region.source.promote(A, EU)
    region.source.push(C, D, B_AND_MORE)
    assert region.copy() == []
    region.mirror.rollback(key="on-call", **forced())
    assert region.serves() == A
    return region


def held(world, scope="us"):
    return world.reader().product(PRODUCT).view("production", ViewOptions(all_holds=True)).holds.bundles(scope)


def check_follows_again(region, served):
    assert region.copy() == []
    assert region.serves() == region.source.served() == served
    for world in (region.source, region.mirror):
        assert B.digest in held(world)
        assert world.refusal(history=True) is None
    with pytest.raises(Held):
        region.source.promote(B)
    assert region.rejoin() == []
    region.source.promote(D)
    assert region.copy() == [] and region.serves() == D


SOURCE_MOVES = {
    "nothing": (lambda source: None, A),
    "an empty round": (lambda source: source.open_door("production", 4), A),
    "a renewal": (lambda source: source.renew(), A),
    "another cell": (lambda source: [source.promote(each, EU) for each in (C, D, C)], A),
    "the same undo": (lambda source: source.rollback(), A),
    "a fix": (lambda source: source.promote(C), C),
    "the same change and more": (lambda source: source.promote(B_AND_MORE), A),
    "a return to it": (lambda source: (source.promote(C), source.rollback()), A),
}


@pytest.mark.parametrize("immutable_tags", [False, True])
@pytest.mark.parametrize("meanwhile", SOURCE_MOVES)
def test_the_way_back_whatever_the_source_did_meanwhile(meanwhile, immutable_tags):
    region, (move, served) = undone(immutable_tags=immutable_tags), SOURCE_MOVES[meanwhile]
    move(region.source)
    on_source = region.source.memory()
    region.source.served(memory=on_source)
    assert region.copy() == ["production"] and region.serves() == A
    before, mirrored = dict(region.source.repo.tag_map), dict(region.mirror.repo.tag_map)
    [planned] = region.rejoin(dry_run=True)
    assert region.source.repo.tag_map == before
    [done] = region.rejoin()
    assert [replace(each, seq=None) for each in done.moves] == planned.moves
    assert done.source_moved == (meanwhile not in ("nothing", "an empty round"))
    assert region.mirror.repo.tag_map == mirrored
    assert region.source.served(memory=on_source) == served
    check_follows_again(region, served)
    assert region.mirror.repo.tag_map["production.4"] == mirrored["production.4"]


def test_a_rollback_of_the_fix_passes_over_what_the_mirror_undid():
    region = undone()
    region.source.promote(C)
    region.rejoin()
    with pytest.raises(Held, match="same change"):
        region.source.promote(B_AND_MORE)
    region.source.rollback()
    assert region.source.served() == A


def test_a_cell_that_the_source_has_retired_stays_retired_and_gets_the_hold():
    region = undone()
    region.source.retire()
    [planned], [done] = region.rejoin(dry_run=True), region.rejoin()
    assert [replace(each, seq=None) for each in done.moves] == planned.moves
    assert region.copy() == [] and region.mirror.served(EU, memory=region.memory) == A
    assert region.mirror.head().state.live_scopes == ["eu"]
    assert region.source.refusal(EU, history=True) is None
    for item in (B, B_AND_MORE):
        with pytest.raises(Held):
            region.source.promote(item)
    region.source.rollback()
    assert region.source.served() == A


@pytest.mark.parametrize(("of_cell", "served"), [(C, C), (B, A), (B_AND_MORE, A)])
def test_a_tenant_that_the_source_has_retired_gets_the_hold_and_never_the_undone_change(of_cell, served):
    region, acme = Region(World()), "shop/us/acme:production"
    region.source.release(of_cell)
    region.source.release(A, B, ref=acme)
    region.copy()
    region.mirror.rollback(acme, **forced())
    assert region.serves(acme) == A
    region.source.retire(acme)
    region.rejoin()
    assert region.copy() == [] and region.serves(acme) == served
    assert held(region.source, "us/acme") == {B.digest}
    assert ("us/acme" in region.source.head().state.live_scopes) == (served != of_cell)


def aborted_in_the_mirror_and_replaced_in_the_source():
    region = Region(World())
    region.source.release(A)
    region.source.release(B, ref=CANARY, percent=10)
    region.source.push(D)
    region.copy()
    region.mirror.abort(**forced())
    region.source.release(C, ref=CANARY, percent=10)
    return region


@pytest.mark.parametrize("ends", [World.abort, World.retire])
def test_an_aborted_canary_stays_held_after_the_source_has_ended_a_later_one(ends):
    region = aborted_in_the_mirror_and_replaced_in_the_source()
    ends(region.source, CANARY)
    region.rejoin()
    assert region.source.head("canary").state.live_scopes == []
    check_follows_again(region, A)


def test_a_retired_cell_is_served_nothing_wherever_the_rejoin_is_stopped():
    for allowed in count():
        region, writes = undone(), count()
        region.source.retire()

        def stop(operation, reference, writes=writes, allowed=allowed):
            if operation == "put_manifest" and next(writes) >= allowed:
                raise Unreachable("the connection was lost")

        region.source.store.before_request = stop
        with suppress(Unreachable):
            region.rejoin()
        region.source.store.before_request = None
        assert region.source.head().state.live_scopes == ["eu"]
        region.rejoin()
        assert region.source.head().state.live_scopes == ["eu"] and held(region.source) == {B.digest}
        if next(writes) <= allowed:
            break
    assert allowed > 10


def test_a_scope_with_nothing_to_go_back_to_keeps_no_other_from_its_undo():
    region, staging = Region(World()), "shop/{}:staging".format
    region.source.release(A, ref=EU)
    for cell, item in (("asia", B), ("eu", C)):
        region.source.release(A, item, ref=staging(cell), new_cell=True)
    region.copy()
    region.mirror.rollback("shop:staging", **forced())
    region.source.promote(B, "shop/asia:production")
    region.source.promote(C, EU)
    with pytest.raises(NotFound, match="nothing to go back to"):
        region.rejoin()
    assert region.source.served(EU) == A
    region.source.retire("shop/asia:production")
    region.rejoin()
    assert region.copy() == []


def test_an_on_call_key_is_enough_unless_a_promotion_must_carry_the_hold():
    region = undone()
    region.source.promote(C, EU)
    region.rejoin("on-call")
    check_follows_again(region, A)
    region = undone()
    region.source.promote(C)
    with pytest.raises(Untrusted, match=r"releaser.*carry the hold"):
        region.rejoin("on-call")
    assert region.copy() == ["production"] and region.serves() == A


def test_two_rollbacks_in_a_row_are_both_made_again():
    region = Region(World())
    region.source.release(A, B, C)
    region.source.push(D)
    region.copy()
    region.mirror.rollback(**forced())
    region.mirror.rollback(to=A, **forced())
    assert region.serves() == A
    region.source.renew()
    [planned], [done] = region.rejoin("on-call", dry_run=True), region.rejoin("on-call")
    for result in (planned, done):
        moves = [(each.action, each.bundle_digest) for each in result.moves]
        assert moves == [("rollback", B.digest), ("rollback", A.digest)]
    assert held(region.source) == {B.digest, C.digest}
    check_follows_again(region, A)


@pytest.mark.parametrize("expires_first", [True, False])
def test_a_break_glass_in_the_source_does_not_end_on_the_undone_bundle(expires_first):
    region = undone()
    region.source.promote(C, break_glass=timedelta(hours=1), key="on-call", reason="outage")
    worlds = (region.source, region.mirror)
    for world in worlds:
        world.wait(hours=2 if expires_first else 0)
    [done] = region.rejoin("on-call")
    assert B.digest not in [each.bundle_digest for each in done.moves]
    assert region.source.served() == (A if expires_first else C)
    for world in worlds:
        world.wait(hours=2)
    assert region.copy() == [] and region.serves() == region.source.served() == A
    assert B.digest in held(region.source)


def test_a_forced_break_glass_to_the_undone_bundle_can_be_given_up_and_the_hold_stays():
    region = undone()
    options = {"break_glass": timedelta(hours=1), "key": "on-call", "reason": "outage", "lift_hold": True}
    region.mirror.promote(B, **options, **forced())
    assert region.serves() == B
    region.source.renew()
    region.rejoin(discard=True)
    check_follows_again(region, A)


def test_an_aborted_canary_stays_held_after_the_source_has_released_a_fix_through_a_canary():
    region = aborted_in_the_mirror_and_replaced_in_the_source()
    region.source.promote(C)
    region.rejoin()
    assert region.source.reader().product(PRODUCT).view("production").scopes["us"].canary is None
    check_follows_again(region, C)


@pytest.mark.parametrize("has_canary", [True, False])
def test_it_names_a_canary_that_carrying_the_hold_ends(has_canary):
    region = undone()
    region.source.promote(C)
    if has_canary:
        region.source.promote(D, CANARY, percent=10)
    region.rejoin()
    assert any("ends the canary" in each for each in region.warnings) == has_canary


def test_no_hold_is_carried_by_a_promotion_that_readers_would_refuse():
    region = undone()
    region.source.promote(C)
    region.source.wait(days=1)
    window = {"from": "2030-01-01T12:00:00Z", "to": "2030-01-03T00:00:00Z", "reason": "holidays"}
    region.source.set_policy(labels={"production": {"freeze": [window]}})
    with pytest.raises(GateClosed, match="carry the hold"):
        region.rejoin()
    assert region.source.served() == C


def test_readers_at_each_forced_record_follow_and_a_mirror_may_be_forced_again():
    region = undone()
    early = region.mirror.memory()
    region.mirror.served(memory=early)
    for _ in range(3):
        region.mirror.renew(**forced())
    region.source.renew()
    region.rejoin()
    region.mirror.renew(**forced())
    assert region.copy() == ["production"] and region.serves() == A
    region.rejoin()
    check_follows_again(region, A)
    assert region.mirror.served(memory=early) == D


def test_a_mirror_of_the_mirror_follows_again_too():
    region = undone()
    far = Region(region.mirror)
    far.mirror.store.location = "far.test/catalog"
    assert far.copy() == [] and far.serves() == A
    region.source.promote(C)
    region.rejoin()
    assert region.copy() == far.copy() == [] and far.serves() == C


def test_a_forced_promotion_is_taken_over_or_else_given_up_only_on_request():
    new = bundle("pushed only to the mirror")
    region = undone()
    region.mirror.release(new, **forced())
    region.rejoin()
    check_follows_again(region, new)

    region = undone()
    region.mirror.promote(C, **forced())
    region.source.renew()
    with pytest.raises(Conflict, match="--discard"):
        region.rejoin()
    assert region.source.served() == A
    assert region.copy() == ["production"] and region.serves() == C
    region.rejoin(discard=True)
    check_follows_again(region, A)


def test_of_moves_that_do_not_say_that_they_were_forced_only_undos_are_given_up():
    for move, is_given_up in ((World.rollback, True), (lambda mirror: mirror.promote(A), False)):
        region = Region(World())
        region.source.release(A, B)
        region.copy()
        del region.mirror.repo.tag_map["mirror.of"]
        move(region.mirror)
        assert region.serves() == A
        region.source.release(D, C)
        if is_given_up:
            region.rejoin()
            check_follows_again(region, C)
        else:
            with pytest.raises(Forked, match="not forced"):
                region.rejoin(discard=True)


def test_a_canary_that_was_aborted_in_the_mirror_does_not_come_back_as_production():
    region = Region(World())
    region.source.release(A)
    region.source.release(B, ref=CANARY, percent=10)
    region.source.push(D)
    region.copy()
    region.mirror.abort(**forced())
    region.source.promote(B)
    region.source.promote(B, "shop/us:staging")
    assert region.copy() == ["canary", "production"]
    assert (region.serves(), region.serves("shop/us:staging")) == (A, B)
    region.rejoin("on-call")
    check_follows_again(region, A)


def test_a_canary_is_not_run_beside_a_release_that_it_was_not_compared_with():
    region = undone()
    region.source.promote(C)
    region.source.promote(D, CANARY, percent=10)
    assert region.copy() == ["canary", "production"]


@pytest.mark.slow
@pytest.mark.parametrize("source_moves", [False, True])
def test_killed_at_any_request_it_is_finished_by_a_second_run(source_moves):
    for step in count(0, 3):
        region = undone()
        if source_moves:
            region.source.promote(C, EU)
        killed = region.source.killed_at(step, region.rejoin)
        region.copy()
        assert region.serves() == A
        region.rejoin()
        check_follows_again(region, A)
        if not killed:
            break
    assert step > 30


def test_a_copy_that_is_killed_after_a_rejoin_never_serves_the_undone_bundle():
    for step in count(0, 2):
        region = undone()
        region.source.promote(C, EU)
        region.rejoin()
        killed = region.mirror.killed_at(step, region.copy)
        assert region.serves() == A
        assert region.copy() == [] and region.serves(EU) == C
        if not killed:
            break
    assert step > 30


@pytest.mark.slow
@pytest.mark.parametrize("behind", [1, 3, 5])
def test_an_undo_that_is_forced_at_any_request_of_a_copy_is_not_lost(monkeypatch, behind):
    # With this limit, five rounds are too many to copy with their doors first.
    monkeypatch.setattr("catalogctl.publish.mirror.rounds.MAX_EMPTY_ROUNDS", 8)
    for step in count():
        region, left = Region(World()), iter(range(step, -1, -1))
        region.source.release(A, B)
        region.copy()
        for _ in range(behind):
            region.source.renew()

        def force(operation, reference, mirror=region.mirror, left=left):
            if next(left) == 0:
                mirror.store.before_request = None
                mirror.rollback(**forced())

        region.mirror.store.before_request = force
        region.copy()
        if region.mirror.store.before_request:
            break
        assert region.serves() == A
        assert region.copy() == ["production"] and region.serves() == A
        if behind == 5 and step % 4 == 0:
            region.rejoin()
            assert region.copy() == [] and region.serves() == region.source.served() == A
    assert step > 20


def test_a_move_that_is_forced_at_any_request_of_a_labels_first_copy_is_not_lost():
    for step in count():
        region, left = Region(World()), iter(range(step, -1, -1))
        region.source.push(A, B)
        region.copy()
        region.source.promote(A)

        def force(operation, reference, mirror=region.mirror, left=left):
            if next(left) == 0:
                mirror.store.before_request = None
                mirror.promote(B, **forced())

        region.mirror.store.before_request = force
        region.copy()
        if region.mirror.store.before_request:
            break
        assert region.copy() == ["production"] and region.serves() == B
    assert step > 20


def test_rounds_that_a_failed_writer_left_empty_in_the_mirror_stop_nothing():
    region = Region(World())
    region.source.release(A, B)
    region.copy()
    for seq in (3, 4):
        region.mirror.open_door("production", seq)
    region.source.rollback()
    assert region.copy() == [] and region.serves() == A


@pytest.mark.slow
def test_nothing_that_a_rejoined_history_needs_is_collected_as_garbage(tmp_path):
    with RealRegistry(tmp_path) as registry:
        region = Region(World(open_store(f"{registry.url}/source")))
        region.mirror.store = open_store(f"{registry.url}/mirror")
        region.source.release(A, B)
        region.source.release(A, B, ref=EU)
        region.copy()
        region.mirror.rollback("shop:production", **forced())
        assert region.serves() == A
        region.source.release(D, C)
        region.source.retire(EU)
        region.rejoin()
        region.copy()
        registry.garbage_collect()
        check_follows_again(region, C)


@pytest.mark.parametrize("meanwhile", ["nothing", "a version", "a revocation", "a promotion"])
def test_a_forced_revocation_is_merged_into_the_sources_policy(meanwhile):
    region = undone(PublishedWorld())
    source, mirror = region.source, region.mirror
    mirror.revoke(B.digest, **forced())
    worker = mirror.published(region.memory)
    if meanwhile == "a version":
        source.set_policy(labels={"dev": {}})
        source.publish()
        source.renew_policy()
    elif meanwhile == "a revocation":
        source.revoke(C.digest)
    elif meanwhile == "a promotion":
        source.promote(A, "shop/asia:staging")
        source.promote(B, "shop/asia:staging")
    assert region.copy() == ["policy", "production", *(["staging"] if meanwhile == "a promotion" else [])]
    region.rejoin("on-call")
    assert region.copy() == []
    elsewhere = Region(source)
    elsewhere.copy()
    wanted = source.published()
    assert B.digest in wanted.policy.revoked_in(PRODUCT)
    for found in (mirror.chain(region.memory).poll(worker), mirror.published(), elsewhere.mirror.published()):
        assert (found.current.number, found.policy.revocations) == (wanted.current.number, wanted.policy.revocations)
        assert found.problems == wanted.problems == ()
    assert region.serves() == A and region.rejoin() == []
    if meanwhile == "a promotion":
        assert region.serves("shop/asia:staging") == A


def test_a_forced_version_is_merged_unless_the_source_has_a_rival():
    for has_rival in (False, True):
        region = Region(PublishedWorld())
        region.source.release(A)
        region.copy()
        region.mirror.set_policy(labels={"dev": {}})
        region.mirror.publish(**forced())
        if not has_rival:
            region.rejoin("ann")
            assert region.copy() == [] and region.source.published().current.number == 2
            continue
        region.source.set_policy(labels={"qa": {}})
        region.source.publish()
        with pytest.raises(Forked, match="does not count"):
            region.rejoin("ann")
        assert region.source.published().problems == ()


def test_a_revocation_that_is_forced_at_any_request_of_a_copy_is_not_lost():
    for step in count():
        region, left = Region(PublishedWorld()), iter(range(step, -1, -1))
        region.copy()
        region.source.renew_policy()

        def force(operation, reference, mirror=region.mirror, left=left):
            if next(left) == 0:
                mirror.store.before_request = None
                mirror.revoke(B.digest, **forced())

        region.mirror.store.before_request = force
        region.copy()
        if region.mirror.store.before_request:
            break
        region.copy()
        assert B.digest in region.mirror.published().policy.revoked_in(PRODUCT)
    assert step > 20
