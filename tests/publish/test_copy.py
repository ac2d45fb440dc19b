import os
import random
from copy import copy as shallow
from itertools import count

import pytest

from catalogctl.model.errors import NotFound, Tampered, Untrusted
from catalogctl.model.manifest import parse_manifest
from catalogctl.model.tags import content_tag
from catalogctl.publish.approve import approve
from catalogctl.publish.mirror.copy_products import copy
from catalogctl.store.open import open_store
from catalogctl.store.referrers import list_referrers
from catalogctl.util.concurrency import in_background
from tests.support.memory_store import MemoryStore
from tests.support.world import PRODUCT, A, B, C, D, World, bundle, tool


def mirror_of(world, **options):
    """The same policy and keys on an empty store."""
    mirror = shallow(world)
    mirror.store = MemoryStore(location="mirror.test/catalog", **options)
    return mirror


def clone(mirror):
    other = mirror_of(mirror, immutable_tags=mirror.store.immutable_tags)
    for name in ("blobs", "manifests", "tag_map"):
        getattr(other.repo, name).update(getattr(mirror.repo, name))
    return other


def sync(world, mirror, **options):
    reader = world.reader()
    return copy(reader, mirror.store, [PRODUCT], **options)[0], reader.warnings


def puts(world, mirror, **options):
    requests = mirror.requests_of(lambda: sync(world, mirror, **options))
    return [request for request in requests if request.operation.startswith("put")]


def serving(mirror, **options):
    try:
        return mirror.served(**options).digest
    except NotFound:
        return None


@pytest.fixture
def world():
    world = World()
    world.release(A, B)
    return world


@pytest.mark.parametrize("source_api", [False, True])
@pytest.mark.parametrize("mirror_api", [False, True])
def test_the_mirror_has_everything_and_a_second_run_sends_nothing(source_api, mirror_api):
    world = World(MemoryStore(referrers_api=source_api))
    world.release(A, B)
    world.push(C)
    mirror = mirror_of(world, referrers_api=mirror_api)
    planned = sync(world, mirror, dry_run=True)[0]
    assert not mirror.repo.blobs
    assert sync(world, mirror) == (planned, [])
    kept = {
        tag: digest
        for tag, digest in world.repo.tag_map.items()
        if not tag.startswith("sha256-") and "claim" not in tag
    }
    assert kept.items() <= mirror.repo.tag_map.items()
    for subject in (A.digest, C.digest, A.spec.prompt.digest, world.head().digest):
        ours, theirs = ({entry.digest for entry in list_referrers(each.repo, subject)} for each in (world, mirror))
        assert ours and ours == theirs
    assert mirror.refusal(history=True) is None
    assert not puts(world, mirror)


@pytest.mark.slow
@pytest.mark.parametrize("state", ["empty", "behind", "behind with immutable tags", "far behind"])
def test_killed_at_any_request_it_serves_what_it_did_or_the_head(monkeypatch, world, state):
    if state == "far behind":
        monkeypatch.setattr("catalogctl.publish.mirror.rounds.MAX_EMPTY_ROUNDS", 4)
    start = mirror_of(world, immutable_tags="immutable" in state)
    if state != "empty":
        sync(world, start)
        world.release(A)
        sync(world, start)
    before = serving(start)
    world.release(C, B, C, D)
    whole = clone(start)
    sync(world, whole)
    for step in count():
        mirror = clone(start)
        killed = mirror.killed_at(step, lambda mirror=mirror: sync(world, mirror))
        assert serving(mirror) in (before, D.digest)
        assert serving(mirror) is None or mirror.refusal(history=True) is None
        sync(world, mirror)
        assert mirror.repo.tag_map == whole.repo.tag_map
        if not killed:
            break
    assert step > 30 and serving(whole) == D.digest


@pytest.mark.parametrize("door_came_first", [False, True])
def test_a_record_that_is_not_settled_never_becomes_so_in_the_mirror(world, door_came_first):
    world.push(C, D)
    base, start = world.head(), mirror_of(world)
    if door_came_first:
        world.open_door("production", 3)
    sync(world, start)
    world.forge({"us": world.change(C)})
    world.open_door("production", 4)
    readers = []
    for step in count():
        mirror, memory = clone(start), start.memory()
        killed = mirror.killed_at(step, lambda mirror=mirror: sync(world, mirror))
        assert serving(mirror, memory=memory) in (B.digest, C.digest)
        readers.append((mirror, memory))
        if not killed:
            break
    assert serving(mirror) == C.digest
    world.forge({"us": world.change(D)}, on=base, seq=4)
    for mirror, memory in readers:
        sync(world, mirror)
        assert serving(mirror, memory=memory) == D.digest


def test_the_source_may_move_at_any_request():
    for step in count():
        world = World()
        world.release(A)
        mirror, left = mirror_of(world), iter(range(step, -1, -1))

        def move(operation, reference, world=world, left=left):
            if next(left) == 0:
                world.store.before_request = None
                world.release(B)

        world.store.before_request = move
        sync(world, mirror)
        assert mirror.refusal(history=True) is None
        if world.store.before_request:
            break
        sync(world, mirror)
        assert serving(mirror) == B.digest
    assert step > 10


@pytest.mark.parametrize(("moves", "cause"), [((), "is ahead"), ((D,), "has forked"), ((D, A), "has forked")])
def test_a_label_that_went_its_own_way_waits_untouched_and_the_others_go_on(world, moves, cause):
    mirror = mirror_of(world)
    sync(world, mirror)
    mirror.release(C)
    world.release(*moves)
    world.promote(A, "shop/us:staging")

    def rounds():
        return {tag: digest for tag, digest in mirror.repo.tag_map.items() if tag.startswith("production")}

    before, waiting = rounds(), sync(world, mirror)[0].waiting
    assert list(waiting) == ["production"] and cause in waiting["production"].message
    assert rounds() == before
    assert (serving(mirror), serving(mirror, ref="shop/us:staging")) == (C.digest, A.digest)


def test_a_head_that_fails_is_not_copied(world):
    world.forge({"us": world.change(A)}, key="stranger")
    mirror = mirror_of(world)
    with pytest.raises(Untrusted):
        sync(world, mirror)
    assert not mirror.repo.blobs


def test_no_altered_byte_reaches_the_mirror(world):
    world.repo.blobs[next(digest for digest, data in world.repo.blobs.items() if b'"content":"A"' in data)] = b"{}"
    mirror = mirror_of(world)
    with pytest.raises(Tampered):
        sync(world, mirror)
    assert serving(mirror) is None


def test_a_lost_bundle_is_a_warning_in_the_past_and_an_error_at_the_head(world):
    del world.repo.manifests[A.digest], world.repo.tag_map[content_tag("bundle", A.digest)]
    assert A.digest in sync(world, mirror_of(world))[1][0]
    del world.repo.manifests[B.digest]
    with pytest.raises(Tampered, match="source lacks"):
        sync(world, mirror_of(world))


def test_a_label_that_the_policy_dropped_is_copied_or_named(world):
    world.promote(A, "shop/us:staging")
    world.forge({"us": world.change(A)}, label="canary", key="stranger")
    mirror = mirror_of(world)
    world.document["labels"] = {"production": {}}
    world.set_policy()
    (warning,) = sync(world, mirror)[1]
    assert warning.startswith("shop:canary was not copied")
    assert mirror.refusal("shop/us:staging", history=True) is None


def test_a_stale_list_of_tags_loses_nothing_that_a_label_needs(world, monkeypatch):
    world.set_policy(labels={"production": {"after": {"label": "staging", "soak": "0s"}}})
    stale = world.repo.tags()
    world.release(C, ref="shop/us:staging")
    world.promote(C)
    monkeypatch.setattr(world.repo, "tags", lambda: stale)
    mirror = mirror_of(world)
    sync(world, mirror)
    assert mirror.refusal(history=True) is None and serving(mirror) == C.digest


def test_requests_do_not_grow_with_history_that_is_already_there(world):
    mirror = mirror_of(world)

    def cost():
        sync(world, mirror)
        world.renew()
        return len(world.requests_of(lambda: sync(world, mirror)))

    for _ in range(10):
        world.renew()
    early = cost()
    for _ in range(50):
        world.renew()
    assert cost() <= early + 2


def test_with_immutable_tags_later_evidence_still_counts(world):
    mirror = mirror_of(world, immutable_tags=True)
    late = bundle("late")
    world.push(late)
    sync(world, mirror)
    world.set_policy(roles={"publisher": ["security"]})
    world.attest("security", None, late.artifact)
    mirror.policy = world.policy
    assert mirror.refusal(late)
    assert "list of referrers" in sync(world, mirror)[1][0]
    assert mirror.refusal(late) is None


def share_a_toolset(store):
    world = World(store, labels={"production": {"toolReview": "security"}})
    for each in (bundle(text, tools=[tool("refund", "write")]) for text in "ABC"):
        world.push(each)
        approve(
            world.reader(),
            world.keys["security"],
            each,
            "security",
            "production",
            replaced=(),
            reason=None,
            dry_run=False,
        )
        world.promote(each)
    return world


def check_copy_to_directory(world, folder):
    mirror = shallow(world)
    mirror.store = open_store(str(folder))
    sync(world, mirror)
    assert mirror.repo.tags() == [tag for tag in world.repo.tags() if not tag.endswith(".claim")]
    assert mirror.served().digest == world.served().digest


def test_copies_from_a_real_registry_to_a_directory(registry_location, tmp_path):
    """CATALOG_TEST_COPIES sets how often it is tried."""
    world = share_a_toolset(open_store(registry_location))
    for run in range(int(os.environ.get("CATALOG_TEST_COPIES", 3))):
        check_copy_to_directory(world, tmp_path / str(run))


@pytest.mark.parametrize("seed", range(12))
def test_a_copy_to_a_directory_does_not_depend_on_which_thread_does_what(tmp_path, seed):
    world, chance = share_a_toolset(MemoryStore()), random.Random(seed)

    def gather(calls):
        shuffled = list(enumerate(calls))
        chance.shuffle(shuffled)
        results = {index: call() if chance.random() < 0.5 else in_background(call)() for index, call in shuffled}
        return [results[index] for index in sorted(results)]

    world.store.gather = gather
    check_copy_to_directory(world, tmp_path)


@pytest.mark.parametrize("referrers_api", [False, True])
def test_a_subject_goes_up_before_what_refers_to_it(world, monkeypatch, referrers_api):
    mirror = mirror_of(world, referrers_api=referrers_api)
    put_manifest, early = mirror.repo.put_manifest, []

    def put(data, tag=None):
        subject = parse_manifest(data).subject
        if subject and subject.digest not in mirror.repo.manifests:
            early.append(tag)
        return put_manifest(data, tag)

    monkeypatch.setattr(mirror.repo, "put_manifest", put)
    sync(world, mirror)
    world.release(C)
    sync(world, mirror)
    assert (early, serving(mirror)) == ([], C.digest)
