import math
from datetime import timedelta

import pytest

from catalogctl.audit.verify import list_published, verify_all
from catalogctl.fetch.seen_records import SeenRecords
from catalogctl.model.errors import NotFound, Revoked, Rewound, Unreachable
from tests.support.memory_store import MemoryStore
from tests.support.world import PRODUCT, START, A, B, C, World

ACME = "shop/us/acme:production"


def test_verify_lists_its_checks(world):
    world.release(A)
    [result] = world.verify(history=True)
    assert (result.ok, result.bundle_digest, result.seq) == (True, A.digest, 1)
    assert [check.name for check in result.checks] == ["record", "history", "scope", "content", "signature", "revoked"]
    assert world.served(f"shop@{A.digest[:13]}") == A


def test_nothing_to_verify_is_a_failure(world):
    with pytest.raises(NotFound, match="no label holds a bundle"):
        verify_all(world.reader(), [PRODUCT])
    for ref in ("shop:production", "shop/us:production", "shop/us:prod", A):
        assert isinstance(world.refusal(ref), NotFound)


def test_a_store_that_does_not_answer_is_never_taken_for_an_answer(world):
    world.release(A, B)
    for failing in range(len(world.requests_of(world.resolve))):
        left = iter(range(failing, -99, -1))

        def before_request(operation, reference, left=left):
            if next(left) == 0:
                raise Unreachable("503")

        world.store.before_request = before_request
        with pytest.raises(Unreachable):
            world.resolve()


def test_a_scope_fails_alone_and_a_tenant_never_falls_back_on_an_error(world):
    world.release(A)
    world.release(B, ref=ACME)
    world.set_policy(revoked=[B.digest])
    assert [result.ok for result in world.verify("shop:production")] == [True, False]
    with pytest.raises(Revoked):
        world.resolve(ACME)


def test_a_canary_that_fails_means_production(world):
    world.release(A)
    world.release(B, ref="shop/us:canary", percent=100)
    world.set_policy(revoked=[B.digest])
    resolution = world.resolve(sticky="key")
    assert resolution.bundle == A
    assert resolution.notes[0].startswith("The canary is not served.")


def test_what_was_verified_is_what_is_fetched_whenever_the_label_moves():
    seen = set()
    for step in range(14):
        world = World()
        world.release(A)
        world.push(B)
        at = len(world.store.requests) + step

        def move(operation, reference, world=world, at=at):
            if len(world.store.requests) == at:
                world.store.before_request = None
                world.promote(B)

        world.store.before_request = move
        [result] = world.verify()
        assert result.ok
        assert result.bundle.digest == result.bundle_digest == [A, B][result.seq - 1].digest
        seen.add(result.seq)
    assert seen == {1, 2}


def test_log_of_a_label_a_cell_and_a_tenant(world):
    world.release(A, reason="first")
    world.release(A, ref="shop/eu:production")
    world.release(B, ref=ACME)
    world.release(C)
    world.rollback(key="on-call")
    assert [entry.record.seq for entry in world.log("shop:production")] == [5, 4, 3, 2, 1]
    assert [(e.record.header.action, e.bundle_digest, e.signer, e.record.header.reason) for e in world.log()] == [
        ("rollback", A.digest, "on-call", None),
        ("promote", C.digest, "releaser", None),
        ("promote", A.digest, "releaser", "first"),
    ]
    assert [entry.record.seq for entry in world.log(ACME)] == [3, 1]
    with pytest.raises(NotFound, match="never had an entry"):
        world.log("shop/ap:production")


def test_resolve_at_a_past_time(world):
    world.push(A, B, C)
    for day in range(12):
        world.promote([A, B, C][day % 3])
        world.wait(days=1)
    assert [world.served(at=START + timedelta(days=day, hours=1)) for day in range(12)] == [A, B, C] * 4
    with pytest.raises(NotFound):
        world.resolve(at=START - timedelta(seconds=1))


def test_list_shows_labels_and_bundles(world):
    world.release(A, ref="shop/us:staging")
    world.push(B)
    [listing] = list_published(world.reader(), [PRODUCT, "empty"])
    assert [(result.ref, result.ok) for result in listing.scopes] == [("shop/us:staging", True)]
    assert listing.bundles == sorted([A.digest, B.digest])


def test_only_a_settled_record_is_remembered(world):
    world.release(A)
    world.open_door("production", 2)
    memory = world.memory()
    assert (world.served(memory=memory), memory.recall(PRODUCT, "production")) == (A, None)
    world.renew()
    assert (world.served(memory=memory), memory.recall(PRODUCT, "production").seq) == (A, 3)


def test_a_product_that_has_vanished_fails_verify_all(world):
    memory = world.memory()
    world.release(A, memory=memory)
    world.store.repositories.clear()
    reader = world.reader(memory)
    assert [type(result.error) for result in verify_all(reader, reader.products())] == [Rewound]


def test_memory_never_goes_back_and_is_kept_by_registry(world, tmp_path):
    memory = SeenRecords(tmp_path, "one")
    for seq in (9, 10, 2):
        memory.remember(world.forge(action="renew", on=None, seq=seq))
    assert memory.recall(PRODUCT, "production").seq == 10
    assert SeenRecords(tmp_path, "two").recall(PRODUCT, "production") is None
    assert memory.forget(PRODUCT, "production").seq == 10
    assert memory.products() == []


def test_a_memory_that_cannot_be_written_is_a_warning(world, tmp_path):
    world.release(A)
    (tmp_path / "file").touch()
    reader = world.reader(SeenRecords(tmp_path / "file", "registry"))
    assert reader.head(PRODUCT, "production").record.seq == 1
    assert "cannot remember the label" in reader.warnings[0]


def request_counts(moves, immutable_tags):
    world = World(MemoryStore(immutable_tags=immutable_tags))
    stale, fresh = world.memory(), world.memory()
    world.release(A, ref="shop/eu:production", memory=stale)
    world.push(B, C)
    for move in range(moves - 1):
        world.promote([A, B][move % 2], memory=fresh)
    commands = {
        "verify": world.verify,
        "resolve": world.resolve,
        "resolve an old entry": lambda: world.resolve("shop/eu:production"),
        "resolve with memory": lambda: world.resolve(memory=fresh),
        "resolve with a stale memory": lambda: world.resolve(memory=stale),
        "promote": lambda: world.promote(C),
        "rollback": world.rollback,
    }
    return {name: len(world.requests_of(command)) for name, command in commands.items()}


@pytest.mark.parametrize("immutable_tags", [False, True])
def test_requests_do_not_grow_with_the_history(immutable_tags):
    short, long = request_counts(10, immutable_tags), request_counts(400, immutable_tags)
    for name in short:
        if name.endswith("stale memory") or (immutable_tags and not name.endswith("with memory")):
            assert long[name] <= short[name] + 4 * math.log2(400 / 10), name
        else:
            assert long[name] == short[name], name
