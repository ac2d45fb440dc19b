"""Publishing, revoking and renewing the policy, and what reading it costs."""

import json
import time
from contextlib import closing
from functools import partial
from itertools import count

import pytest

from catalogctl.fetch.policy_file import load_policy, load_trust
from catalogctl.model.errors import Conflict, InvalidInput, NotFound, Rewound, Untrusted, UsageError
from catalogctl.signing.keyless import open_keyless_signer
from catalogctl.store.open import open_store
from catalogctl.util.concurrency import gather
from tests.support.memory_store import MemoryStore
from tests.support.published import PublishedWorld
from tests.support.sigstore import ISSUER, Sigstore
from tests.support.world import A, B, bundle


@pytest.fixture
def world():
    world = PublishedWorld()
    world.set_policy(labels={"second": {}})
    return world


def test_a_version_is_pending_until_both_thresholds_have_signed(world):
    world.set_admins("ann", "cy")
    first = world.publish("ann")
    assert (first.version, first.in_force, first.missing, first.needed) == (2, False, ("bob", "cy"), 1)
    assert world.publish("ann").missing == ("bob", "cy")
    assert [(each.digest, each.signers) for each in world.chain().pending()] == [(first.digest, ("ann",))]
    assert (world.publish("cy").missing, world.published().current.number) == (("bob",), 1)
    world.revoke(A.digest)
    last = world.publish("bob")
    assert (last.in_force, last.digest, world.chain().pending()) == (True, first.digest, [])
    assert world.published().policy.revoked_in("shop") == {A.digest}


def test_running_a_command_again_writes_nothing(world):
    world.revoke(A.digest)
    tags = world.policy_repo.tags()
    assert world.revoke(A.digest, reason="again")[0].reason == "it leaks"
    assert world.policy_repo.tags() == tags
    world.publish(unrevoke=[A.digest])
    tags = world.policy_repo.tags()
    again = world.publish("ann", unrevoke=[A.digest])
    assert (again.version, again.in_force, world.policy_repo.tags()) == (2, True, tags)


def test_a_dry_run_writes_nothing(world):
    tags = world.policy_repo.tags()
    assert world.publish(dry_run=True).missing == ("ann", "bob")
    assert world.revoke(A.digest, dry_run=True)[0].products == {"shop"}
    world.renew_policy(dry_run=True)
    assert world.policy_repo.tags() == tags


def test_admins_change_themselves_without_a_root(world):
    world.root = None
    world.set_admins("ann", "cy", "di")
    assert (world.publish("ann", "bob", "cy", "di").version, world.published().current.number) == (2, 2)


def test_new_admins_do_not_start_a_second_chain_on_a_machine_that_knows_the_first(world):
    memory = world.memory()
    world.published(memory)
    world.root = None
    world.set_admins("eve")
    with pytest.raises(Untrusted, match="--trust"):
        world.publish("eve", memory=memory)


@pytest.mark.parametrize(
    ("command", "error", "words"),
    [
        (lambda world: world.publish("releaser"), Untrusted, "Sign as ann or bob"),
        (lambda world: world.publish(unrevoke=[A.digest]), NotFound, "is not revoked"),
        (lambda world: world.publish(products=["catalog-policy"]), UsageError, "no product"),
        (lambda world: world.revoke(A.digest, key="ann"), Untrusted, "role on-call"),
        (lambda world: world.revoke(A.digest, reason=" "), UsageError, "reason"),
        (lambda world: world.renew_policy("on-call"), Untrusted, "releaser"),
        (lambda world: world.set_admins("ann", threshold=2), InvalidInput, "only 1 of the admins"),
        (lambda world: world.set_policy(signers={"bob": {"key": world.pem("ann")}}), InvalidInput, "only 1 of"),
        (lambda world: world.set_policy(admins={"signers": ["ann", "bbo"]}), InvalidInput, "no signer"),
        (lambda world: world.set_policy(products={"catalog-policy": {}}), InvalidInput, "no product"),
    ],
)
def test_what_readers_would_refuse_is_not_written(world, command, error, words):
    tags = world.policy_repo.tags()
    with pytest.raises(error, match=words):
        command(world)
    assert world.policy_repo.tags() == tags


@pytest.mark.parametrize("is_first", [True, False])
def test_an_admin_who_dies_at_any_request_is_mended_by_running_again(is_first):
    for step in count():
        world = PublishedWorld(MemoryStore(), publish=not is_first)
        world.set_policy(labels={"second": {}})
        world.publish("ann")
        if not world.killed_at(step, lambda world=world: world.publish("bob")):
            break
        assert world.publish("bob").in_force
        published = world.published()
        assert (published.policy.digest, published.problems) == (world.policy.digest, ())
    assert step > 15


@pytest.mark.slow
@pytest.mark.parametrize("second", ["revokes", "publishes the same", "publishes another"])
def test_a_writer_that_overtakes_another_at_any_request_loses_nothing(second):
    for step in count():
        world = PublishedWorld(MemoryStore(), publish=False)
        world.set_admins("ann", "bob", threshold=1)
        world.publish("ann")
        world.root = world.published().root
        followed = [world.published()]
        limit = len(world.store.requests) + step

        def overtake(operation, reference, world=world, limit=limit, followed=followed):
            if len(world.store.requests) < limit:
                return
            world.store.before_request, world.overtaken_at = None, (operation, reference)
            if second == "revokes":
                world.revoke(B.digest)
            else:
                world.publish("bob", products=["one" if second == "publishes the same" else "two"])
            followed.append(world.chain().poll(followed[-1]))

        world.store.before_request = overtake
        try:
            world.revoke(A.digest) if second == "revokes" else world.publish("ann", products=["one"])
        except Conflict:
            assert second == "publishes another"
        if len(followed) == 1:
            break
        new, running = world.published(), world.chain().poll(followed[-1])
        if second == "publishes another" and world.overtaken_at == ("put_manifest", "policy.2"):
            # The registry cannot refuse a record that is on its way. Both versions are genuine, and that is reported.
            assert [each.code for each in new.problems] == ["broken-history"]
            continue
        assert (new.current.digest, new.problems, running.problems) == (running.current.digest, (), ()), step
        if second == "revokes":
            assert new.policy.revoked_in("shop") == running.policy.revoked_in("shop") == {A.digest, B.digest}
    assert step > 15


def test_admins_who_sign_at_once_in_a_directory(tmp_path):
    world = PublishedWorld(open_store(str(tmp_path / "store")), publish=False)
    results = gather([lambda: world.publish("ann"), lambda: world.publish("bob")])
    assert any(each.in_force for each in results)
    assert (world.published().current.number, world.store.products()) == (1, [])


def test_junk_costs_a_reader_once(world):
    memory, record = world.memory(), world.published().place.last
    for _ in range(40):
        record = world.forge_policy("renew", key="eve", on=record)
    known = world.published(memory)
    assert len(world.requests_of(lambda: world.chain(memory).poll(known))) == 1
    assert len(world.requests_of(lambda: world.published(memory))) == 3
    assert world.requests_of(lambda: world.chain(memory).remembered()) == []
    assert memory.products() == []


def test_a_record_without_a_door_does_not_hide_the_next_from_a_poll(world):
    known = world.published()
    world.place_policy(bundle("junk").artifact, 2)
    del world.policy_repo.tag_map["policy.2.door"]
    world.revoke(A.digest)
    assert world.chain().poll(known).policy.revoked_in("shop") == {A.digest}


def test_a_record_that_shows_before_its_signature_is_read_again(world):
    record = world.forge_revocation(A.digest, key=None)
    known = world.published()
    world.sign_policy_record(record, "on-call")
    assert world.chain().poll(known).policy.revoked_in("shop") == {A.digest}


def test_a_renewal_keeps_the_policy_object_and_adds_nothing_to_save(world):
    known = world.renew_policy()
    world.renew_policy()
    renewed = world.chain().poll(known)
    assert (renewed.policy is known.policy, len(renewed.objects)) == (True, len(known.objects))


def test_saved_state_is_verified_again_and_its_loss_takes_no_reader_back(world):
    memory = world.memory()
    world.revoke(A.digest)
    last = world.published(memory).place.last
    assert world.chain(memory, PublishedWorld().root).remembered() is None
    assert world.chain(memory, PublishedWorld().policy).remembered() is None
    [path] = memory.snapshot_folder("catalog-policy", "policy").iterdir()
    saved = json.loads(path.read_text())
    saved["objects"] = {name: data for name, data in saved["objects"].items() if not name.startswith("signature")}
    path.write_text(json.dumps(saved))
    assert world.chain(memory).remembered() is None
    world.erase(last)
    for anchor in (world.root, world.policy):
        with pytest.raises(Rewound):
            world.published(memory, anchor)


def test_a_root_file(world, tmp_path):
    path = tmp_path / "root.json"
    path.write_text(json.dumps(world.root.document))
    assert load_trust(path) == world.root
    with pytest.raises(InvalidInput, match="export trust"):
        load_policy(path)
    path.write_text(json.dumps(world.root.document | {"digest": "sha256:12"}))
    with pytest.raises(InvalidInput, match=r"root\.json:1.*export root"):
        load_trust(path)


def test_keyless_admins(tmp_path):
    world = PublishedWorld(publish=False)
    with Sigstore() as sigstore:
        files = sigstore.write_files(tmp_path)
        signers = {name: {"identity": f"{name}@example.com", "issuer": ISSUER} for name in ("ann", "bob")}
        world.set_policy(signers=signers, trustedRoot=sigstore.trusted_root)
        for name, signer in signers.items():
            world.keys[name] = open_keyless_signer(sigstore.token(signer["identity"]), files)
        assert not world.publish("ann", "ann").in_force
        assert world.publish("bob").in_force
    assert world.published(anchor=world.published().root).current.signers == ("ann", "bob")


def test_on_calls_who_revoke_at_once_in_a_registry(registry_location):
    digests = {bundle(str(number)).digest for number in range(4)}
    with closing(open_store(registry_location)) as store:
        world = PublishedWorld(store)
        known = world.published()
        gather([partial(world.revoke, digest, reader=world.reader(sleep=time.sleep)) for digest in digests])
        for published in (world.published(), world.chain().poll(known)):
            assert (published.policy.revoked_in("shop"), published.problems) == (digests, ())
