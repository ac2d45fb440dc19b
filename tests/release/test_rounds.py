"""One writer at a time: kills, lagging reads, planted doors and repairs."""

import itertools

import pytest

from catalogctl.model.errors import Conflict, Malformed, Tampered, Unreachable, Untrusted
from tests.support.memory_store import MemoryStore
from tests.support.world import A, B, C, World

COMMANDS = {
    "promote": (lambda world: world.promote(C, scopes=["us", "eu"]), [C, C]),
    "rollback": (lambda world: world.rollback("shop:production"), [A, A]),
    "retire": (lambda world: world.retire(), [B]),
}


def bundles(world, **options):
    results = world.verify("shop:production", history=True, **options)
    assert all(result.ok for result in results)
    return [result.bundle for result in results]


@pytest.mark.slow
@pytest.mark.parametrize("immutable_tags", [False, True])
@pytest.mark.parametrize("action", COMMANDS)
def test_a_move_killed_at_any_request_is_whole_or_absent_and_a_rerun_finishes(action, immutable_tags):
    command, wanted = COMMANDS[action]
    for step in itertools.count():
        world = World(MemoryStore(immutable_tags=immutable_tags))
        world.release(A, B, scopes=["us", "eu"])
        world.push(C)
        memory = world.memory()
        killed = world.killed_at(step, lambda world=world: command(world))
        assert bundles(world, memory=memory) in ([B, B], wanted)
        command(world)
        assert bundles(world, memory=memory) == bundles(world) == wanted
        assert [entry.record.header.action for entry in world.log("shop:production")][:-2] == [action]
        assert immutable_tags or world.repo.tag_map["production"] == world.head().digest
        if not killed:
            break
    assert step > 10


@pytest.mark.parametrize("hidden", ["production.2.door", "production.2", "signature_"])
def test_settle_is_waited_before_a_missing_tag_is_believed(hidden):
    world = World(MemoryStore(immutable_tags=True))
    world.release(A)
    world.push(B)
    before = dict(world.repo.tag_map)
    world.promote(B)
    new = {tag for tag in world.repo.tag_map if tag not in before}
    late = {tag: world.repo.tag_map.pop(tag) for tag in new if hidden in (tag, tag[: len("signature_")])}
    waits = []

    def sleep(seconds):
        waits.append(seconds)
        world.repo.tag_map.update(late)

    assert world.verify()[0].bundle != B
    assert world.reader(settle=3, sleep=sleep).product("shop").view("production").scopes["us"].bundle == B
    assert waits == [3]


def test_a_writer_waits_for_settle_before_it_trusts_its_claim(world):
    world.release(A)
    world.push(B)

    def sleep(seconds):
        # A rival's claim, written earlier, shows only now.
        if "production.2.door" in world.repo.tag_map:
            world.repo.tag_map["production.2.claim"] = world.repo.tag_map["production.1.claim"]

    assert world.promote(B, reader=world.reader(settle=3, sleep=sleep))[0].seq == 3


@pytest.mark.parametrize("planted", range(6, 13))
def test_a_door_planted_ahead_hides_no_move_from_a_reader_that_remembers(planted):
    world = World(MemoryStore(immutable_tags=True))
    world.release(C, A, B, A, B)
    memory = world.memory()
    assert world.served(memory=memory) == B
    world.open_door("production", planted)
    world.rollback()
    assert world.served(memory=memory) == world.served() == A


def test_a_writer_never_builds_below_the_head_that_it_read(world):
    world.release(A, B)
    world.open_door("production", 3)
    del world.repo.tag_map["production.2"]
    world.release(C, ref="shop/eu:production")
    assert bundles(world) == [C, B]


@pytest.mark.parametrize(("rival_enters_at", "error"), [("claim", Conflict), ("record", Unreachable)])
def test_a_writer_that_gives_up_says_conflict_only_if_it_wrote_nothing(world, rival_enters_at, error):
    world.push(A)
    tags = world.repo.tag_map

    def rival(operation, reference):
        label, _, rest = reference.partition(".")
        seq, _, kind = rest.partition(".")
        if (operation, label, kind or "record") == ("put_manifest", "production", rival_enters_at) and seq:
            tags[f"production.{int(seq) + (not kind)}.door"] = A.digest

    world.store.before_request = rival
    with pytest.raises(error, match="other writers took 60 rounds in a row"):
        world.promote(A)


def unsigned(world):
    world.forge({"us": world.change(B)}, key="stranger")
    return Untrusted


def altered(world):
    world.promote(B)
    world.repo.manifests[world.head().digest] += b" "
    return Tampered


def oversized(world):
    world.promote(B)
    world.repo.manifests[world.head().digest] += b" " * 2**22
    return Malformed


@pytest.mark.parametrize("spoil", [unsigned, altered, oversized])
def test_writers_go_past_a_record_that_fails_only_with_repair(world, spoil):
    world.release(A)
    world.push(B, C)
    good, memory = world.head(), world.memory()
    assert world.served(memory=memory) == A
    error = spoil(world)
    with pytest.raises(error):
        world.promote(C)
    reader = world.reader()
    world.renew(repair=good.digest, reader=reader)
    assert reader.warnings[0].startswith("Record 2 of shop:production fails; building on record 1")
    assert bundles(world, memory=memory) == [A]
    world.promote(C)
    assert bundles(world) == [C]


def test_an_orphan_that_a_slow_writer_builds_on_is_a_success_and_no_conflict(world):
    world.release(A)
    world.push(B, C)
    first, rivals_change = world.head(), world.change(C)

    def rivals(operation, reference):
        if (operation, reference) == ("put_manifest", "production.2"):
            world.forge({"us": rivals_change}, on=first, seq=3)
            world.open_door("production", 4)
        elif (operation, reference) == ("put_manifest", "production.5.claim"):
            orphan = world.reader().product("shop").record(world.repo.tag_map["production.2"])
            world.forge(action="confirm", on=orphan, seq=4)

    world.store.before_request = rivals
    assert world.promote(B)[0].seq == 2
    assert [entry.record.seq for entry in world.log("shop:production")] == [5, 4, 2, 1]
    assert world.served() == B
