import itertools

import pytest

from catalogctl.fetch.find_evidence import listed, tagged
from catalogctl.model.errors import NotFound, Revoked, Tampered, Untrusted
from catalogctl.model.statement import BUNDLE_ATTESTATION, PROVENANCE, SIGNATURE
from catalogctl.store.referrers import list_referrers
from tests.support.memory_store import MemoryStore
from tests.support.world import PRODUCT, A, B, World, bundle


def uploads(requests):
    return [request for request in requests if request.operation.startswith("put")]


def statements_by(world, name, digest):
    found = tagged(world.reader().product(PRODUCT), [digest])
    return {item.statement.predicate_type for item in found if name in item.signer.names}


def assert_whole(world, name):
    assert world.refusal(A) is None
    assert statements_by(world, name, A.digest) == {SIGNATURE, PROVENANCE, BUNDLE_ATTESTATION}
    for member in A.members:
        assert world.repo.has_manifest(member.digest)
        assert statements_by(world, name, member.digest) == {SIGNATURE}


@pytest.mark.parametrize("referrers_api", [False, True])
def test_a_second_push_uploads_nothing(referrers_api):
    world = World(MemoryStore(referrers_api=referrers_api))
    assert [item.changed for item in world.push(A)] == [True]
    assert_whole(world, "publisher")
    assert len(list_referrers(world.repo, A.digest)) == 3
    assert uploads(world.requests_of(lambda: world.push(A))) == []
    assert [item.changed for item in world.push(A, B)] == [False, True]


def test_each_product_has_its_own_repository(world):
    other = bundle("A", product="other")
    world.push(A, other)
    assert world.store.products() == ["other", "shop"]
    assert world.served(other) == other
    assert isinstance(world.refusal(f"shop@{other.digest}"), NotFound)


def test_a_dry_run_uploads_nothing(world):
    assert [item.changed for item in world.push(A, dry_run=True)] == [True]
    assert uploads(world.store.requests) == []


@pytest.mark.parametrize("damage", [dict.pop, lambda blobs, digest: blobs.update({digest: b"junk"})])
def test_push_mends_content(world, damage):
    world.release(A)
    damage(world.repo.blobs, next(digest for digest, data in world.repo.blobs.items() if data == A.members[1].content))
    assert isinstance(world.refusal(), Tampered)
    assert world.push(A)[0].changed
    assert world.refusal() is None


def test_push_mends_a_list_of_referrers(world):
    world.push(A)
    del world.repo.tag_map[A.digest.replace(":", "-")]
    assert not world.push(A)[0].changed
    assert len(list_referrers(world.repo, A.digest)) == 3


def test_a_new_key_signs_again(world):
    world.push(A)
    world.set_policy(signers={"publisher": {"key": world.pem("new")}})
    assert isinstance(world.refusal(A), Untrusted)
    assert world.push(A, key="new")[0].changed
    assert_whole(world, "publisher")


@pytest.mark.parametrize("immutable_tags", [False, True])
@pytest.mark.parametrize("signed_before", [False, True])
def test_a_push_killed_at_any_request_is_finished_by_a_rerun(immutable_tags, signed_before):
    for step in itertools.count():
        world = World(MemoryStore(immutable_tags=immutable_tags))
        if signed_before:
            world.push(A, key="old", policy=None)
        killed = world.killed_at(step, lambda world=world: world.push(A))
        if world.refusal(A) is None:
            assert_whole(world, "publisher")
        world.push(A)
        assert_whole(world, "publisher")
        if not killed:
            break
    assert step > 20


@pytest.mark.parametrize(
    ("key", "message"),
    [("releaser", "releaser does not have the role publisher for shop"), ("stranger", "is not a signer in the policy")],
)
def test_only_a_publisher_pushes(world, key, message):
    with pytest.raises(Untrusted, match=message):
        world.push(A, key=key)
    assert uploads(world.store.requests) == []


def test_a_revoked_member_stops_the_whole_push(world):
    world.set_policy(revoked=[B.spec.prompt.digest])
    with pytest.raises(Revoked, match=r"the prompt system \(sha256:\w+\) is revoked"):
        world.push(A, B)
    assert uploads(world.store.requests) == []


@pytest.mark.parametrize("immutable_tags", [False, True])
def test_eight_statements_attached_at_once_all_count(immutable_tags):
    names = [f"signer{number}" for number in range(8)]
    world = World(MemoryStore(immutable_tags=immutable_tags))
    world.set_policy(signers={name: {"key": world.pem(name)} for name in names})
    world.push(A, key="old", policy=None)
    waiting = list(names)

    def let_the_next_overtake(operation, reference):
        # Each has read the list of referrers before any writes it.
        if waiting and (operation, reference) == ("put_manifest", A.digest.replace(":", "-")):
            world.attest(waiting.pop(), None, A.artifact)

    world.store.before_request = let_the_next_overtake
    world.attest(waiting.pop(), None, A.artifact)
    assert not waiting
    assert len(listed(world.reader().product(PRODUCT), [A.digest])) < 8
    for name in names:
        world.set_policy(roles={"publisher": [name]})
        assert world.refusal(A) is None
