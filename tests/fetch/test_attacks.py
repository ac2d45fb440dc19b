"""Someone can write, replace and delete anything in the store. Where a test says so, they also hold one key."""

from contextlib import suppress
from datetime import timedelta

import msgspec
import pytest

from catalogctl.model import errors
from catalogctl.model.canonical_json import canonical
from catalogctl.model.digests import digest_of, short
from catalogctl.model.errors import (
    BrokenHistory,
    Expired,
    Malformed,
    NewerFormat,
    Rewound,
    Tampered,
    Untrusted,
    WrongName,
)
from catalogctl.model.manifest import INDEX_TYPE, Artifact, Descriptor, build_manifest, media_type
from catalogctl.model.record import Canary, Change, Hold
from catalogctl.model.statement import SIGNATURE, RecordPredicate
from catalogctl.model.tags import record_signature_tag
from catalogctl.store.referrers import fallback_tag
from catalogctl.verify.holds import hold_note
from tests.support.world import DOMAIN, PRODUCT, ROLES, START, US, A, B, C, World, bundle, record_artifact

ACME = "shop/us/acme:production"


class Client:
    """A reader with memory, which has seen the label as it is now."""

    def __init__(self, world):
        self.world, self.memory = world, world.memory()
        assert world.refusal(memory=self.memory) is None

    @property
    def saved(self):
        return self.memory.recall(PRODUCT, "production")

    def refuses(self, error, message, *, newcomers_too=True):
        before = self.saved
        for memory in (self.memory, None) if newcomers_too else (self.memory,):
            found = self.world.refusal(memory=memory)
            assert (type(found), found and found.message) == (error, message)
            with pytest.raises(error):
                self.world.resolve(memory=memory)
        assert self.saved == before


@pytest.fixture
def client(world):
    world.release(A, B)
    world.push(C)
    return Client(world)


def named(record):
    return f"record {record.seq} ({short(record.digest)})"


def untrusted(record, why):
    return f"record {record.seq} ({record.header.action}, {short(record.digest)}) is not trusted: {why}"


def hide(world, seq):
    tags = world.repo.tag_map
    for suffix in ("", ".door", ".claim"):
        tags.pop(f"production.{seq}{suffix}", None)
    tags["production"] = tags[f"production.{seq - 1}"]


def test_rollback_of_the_tag_does_no_harm(world, client):
    world.repo.tag_map["production"] = world.repo.tag_map["production.1"]
    assert world.served(memory=client.memory) == world.served() == B


def test_rollback_by_deletion(world, client):
    seen = named(world.head())
    hide(world, 2)
    client.refuses(Rewound, f"this reader has seen {seen}, and the store no longer has it", newcomers_too=False)
    assert "`catalogctl forget shop:production`" in world.refusal(memory=client.memory).hint
    error = world.refusal(min_seq=2)
    assert (type(error), error.message) == (Rewound, "its newest record is 1, below the 2 asked for")
    with pytest.raises(Rewound):
        world.promote(C, memory=client.memory)
    assert client.memory.forget(PRODUCT, "production").seq == 2
    assert world.served(memory=client.memory) == A


def test_an_old_record_put_in_a_new_round(world, client):
    old = world.log()[-1].record
    world.place(old.artifact, "production", 3)
    client.refuses(WrongName, f"the record {short(old.digest)} is for the round 1, not 3")


def test_freeze(world, client):
    world.set_policy(labels={"production": {"maxAge": "1d"}})
    world.wait(hours=25)
    world.promote(C)
    assert world.refusal() is None
    hide(world, 3)
    client_error = world.refusal(memory=client.memory)
    message = "the label was signed 1d1h ago, and its maxAge is 1d"
    assert (type(client_error), client_error.message) == (Expired, message)
    assert world.resolve().notes == (f"{US}: {message}.",)
    assert client.saved.seq == 2


def test_a_record_dated_ahead_does_not_stay_fresh(world, client):
    world.set_policy(labels={"production": {"maxAge": "1d"}})
    world.forge(action="renew", time=START + timedelta(days=30))
    assert world.refusal().message == "the label is dated 30d in the future"


def test_mix_and_match_of_a_manifest(world, client):
    world.repo.manifests[B.digest] = A.artifact.manifest
    client.refuses(Tampered, f"the bytes stored as {B.digest} have the digest {A.digest}")


def test_mix_and_match_of_a_layer(world, client):
    ours, theirs = (item.member("prompt", "system").content for item in (B, A))
    world.repo.blobs[digest_of(ours)] = theirs
    cause = f"the bytes stored as {digest_of(ours)} have the digest {digest_of(theirs)}"
    client.refuses(Tampered, f"the prompt system is not as it was published: {cause}")


@pytest.mark.parametrize("key", [None, "stranger"])
def test_fast_forward(world, client, key):
    world.repo.tag_map["production"] = world.forge({"us": world.change(C)}, key=key, seq=99999).digest
    assert world.served(memory=client.memory) == world.served() == B
    assert client.saved.seq == 2
    assert world.promote(A)[0].seq == 3
    assert world.served(memory=client.memory) == A


def test_endless_record(world, client):
    huge = Descriptor(media_type("record"), A.digest, 2**40)
    manifest = build_manifest(media_type("record"), [huge])
    world.repo.blobs[A.digest] = b""
    world.place(Artifact(manifest), "production", 3)
    client.refuses(Malformed, f"the record {digest_of(manifest)} must have two layers of at most 64 MiB")


def test_endless_manifest(world, client):
    world.repo.manifests[B.digest] += b" " * 2**22
    client.refuses(Malformed, f"the manifest {B.digest} passes the limit of 4 MiB")


def test_endless_blob(world, client):
    world.repo.blobs[digest_of(B.content)] += b" " * 2**20
    cause = f"{digest_of(B.content)} should have {len(B.content)} bytes, but the store has more"
    client.refuses(Tampered, f"the bundle is not as it was published: {cause}")


def test_endless_doors(world, client, monkeypatch):
    monkeypatch.setattr(world.repo, "has_manifest", lambda reference: True)
    client.refuses(Malformed, "the registry says that every tag production.N.door exists, however large N is")


def test_endless_empty_rounds(world, client):
    world.repo.tag_map.update({f"production.{seq}.door": A.digest for seq in range(3, 1100)})
    client.refuses(Malformed, "production has more than 1000 rounds in a row without a record")


def test_endless_signatures(world, client):
    entry = msgspec.to_builtins(A.artifact.descriptor)
    index = canonical({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": [entry] * 1001})
    world.repo.put_manifest(index, fallback_tag(B.digest))
    error = world.refusal(B)
    assert (type(error), error.message) == (Malformed, "a manifest's referrers pass the limit of 1,000")
    assert world.served() == B


def rotate(world, role):
    retired = [{"key": world.pem(role), "records": {"shop:production": world.head().digest}}]
    world.set_policy(signers={role: {"key": world.pem(f"new {role}"), "retired": retired}})


def test_a_retired_key_moves_nothing_new(world, client):
    rotate(world, "releaser")
    assert world.served() == B
    record = world.forge({"us": world.change(C)})
    client.refuses(Untrusted, untrusted(record, "it is signed with a retired key of releaser, which signs nothing new"))


def test_a_retired_key_cannot_rewrite_its_own_past(world, client):
    rotate(world, "releaser")
    record = world.forge({"us": world.change(C)}, on=world.record(world.log()[-1].record.digest))
    client.refuses(Untrusted, untrusted(record, "it is signed with a retired key of releaser, which signs nothing new"))


def test_a_removed_key_moves_nothing(world, client):
    world.set_policy(signers={"releaser": {"key": world.pem("new")}})
    record = world.forge({"us": world.change(C)}, on=world.reader().product(PRODUCT).record(client.saved.digest))
    client.refuses(Untrusted, untrusted(record, "its signature matches no signer in the policy"))


def test_after_rotation_the_label_and_its_rollback_targets_verify(world, client):
    rotate(world, "releaser")
    rotate(world, "publisher")
    world.renew(key="new releaser")
    assert world.served(memory=client.memory) == B
    world.rollback(key="new releaser")
    assert (world.served(memory=client.memory), world.refusal(history=True)) == (A, None)
    with pytest.raises(Untrusted, match="retired key of publisher, which signs nothing new"):
        world.promote(C, key="new releaser")
    world.forge({"us": world.change(C)}, key="new releaser")
    assert "retired key of publisher, which signs nothing new" in world.refusal().message


@pytest.mark.parametrize(
    ("field", "value", "wanted"),
    [("label", "staging", "production"), ("product", "other", PRODUCT), ("domain", "elsewhere", DOMAIN)],
)
def test_a_genuine_record_from_elsewhere(world, client, field, value, wanted):
    record = world.forge({"us": world.change(C)}, on=world.head(), at=("production", 3), **{field: value})
    world.repo.tag_map["production"] = record.digest
    client.refuses(WrongName, f"the record {short(record.digest)} is for the {field} {value!r}, not {wanted!r}")


def test_a_bundle_in_a_records_place(world, client):
    world.place(C.artifact, "production", 3)
    client.refuses(WrongName, f"{C.digest} is application/vnd.catalogctl.bundle.v1+json, not a record")


@pytest.mark.parametrize("signature", ["plain", "the last record's", "another round's"])
def test_a_releasers_other_signature(world, client, signature):
    tags, last = world.repo.tag_map, world.head()
    record = world.forge({"us": world.change(C)}, key=None)
    client.refuses(Untrusted, f"{named(record)} has no signature")
    if signature == "plain":
        world.sign_record(record, "releaser", SIGNATURE, {})
    elif signature == "another round's":
        world.sign_record(record, "releaser", predicate=RecordPredicate(DOMAIN, PRODUCT, "production", 2))
    else:
        tags[record_signature_tag(record.digest)] = tags[record_signature_tag(last.digest)]
    what = f"record 3 (promote, {short(record.digest)})"
    client.refuses(WrongName, f"the signature stored for {what} is another kind of statement, or about something else")


ALLOWED = {
    "promote": ["releaser"],
    "retire": ["releaser"],
    "renew": ["releaser"],
    "break-glass": ["on-call"],
    "rollback": ["releaser", "on-call"],
    "abort": ["releaser", "on-call"],
    "confirm": ["releaser", "on-call"],
}


@pytest.mark.parametrize("key", ROLES)
@pytest.mark.parametrize("action", ALLOWED)
def test_each_action_needs_its_role(world, client, action, key):
    record = world.forge(action=action, key=key, reason="why")
    if key in ALLOWED[action]:
        assert world.head().digest == record.digest
    else:
        why = f"its signer, {key}, does not have the role {' or '.join(ALLOWED[action])}"
        client.refuses(Untrusted, untrusted(record, why))


def test_split_view(world, client):
    base = world.head()
    one = world.forge({"us": world.change(A)})
    assert world.served(memory=client.memory) == A
    other = world.forge({"us": world.change(C)}, on=base)
    assert [(result.ok, result.seq, result.record_digest) for result in world.verify()] == [(True, 3, other.digest)]
    for seq in (3, 4):
        message = f"this reader has seen {named(one)}, and the store's record {seq} does not descend from it"
        client.refuses(Rewound, message, newcomers_too=False)
        world.renew()


EDITS = {
    "another bundle": lambda record: record["entries"][0]["value"].update(bundle=C.digest),
    "another scope": lambda record: record["entries"][0]["scopes"].append("eu"),
    "no scopes": lambda record: record.pop("entries"),
    "no holds": lambda record: record.pop("holds"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_rewritten_scope_map(world, client, edit):
    world.rollback()
    record = world.forge(action="confirm", key="on-call", edit=EDITS[edit])
    message = f"the scopes and holds in {named(record)} are not the previous record's plus its declared changes"
    client.refuses(BrokenHistory, message)


def test_a_rewritten_scope_map_under_a_clean_record(world, client):
    bad = world.forge(action="confirm", key="on-call", edit=EDITS["another bundle"])
    world.forge(action="confirm", key="on-call", on=world.reader().product(PRODUCT).record(bad.digest))
    message = f"the scopes and holds in {named(bad)} are not the previous record's plus its declared changes"
    client.refuses(BrokenHistory, message, newcomers_too=False)
    setter = named(world.log()[0].record)
    error = world.refusal()
    assert (type(error), error.message) == (WrongName, f"{setter} does not give us the bundle {C.digest}")
    assert message in world.refusal(history=True).message


def test_on_call_cannot_bless_a_promotion_of_its_own(world, client):
    bad = world.forge({"us/acme": world.change(C)}, key="on-call")
    world.forge(action="confirm", key="on-call", on=bad)
    with pytest.raises(Untrusted) as caught:
        world.resolve(ACME)
    assert caught.value.message == untrusted(bad, "its signer, on-call, does not have the role releaser")
    assert world.served() == B


@pytest.mark.parametrize("source", ["another scope", "another label", "a break-glass"])
def test_a_rollback_restores_only_what_was_promoted_there(world, client, source):
    if source == "a break-glass":
        world.promote(C, break_glass=timedelta(hours=1), key="on-call", reason="outage")
    else:
        world.promote(C, "shop/eu:production" if source == "another scope" else "shop/us:staging")
    setter = world.head("staging" if source == "another label" else "production")
    world.promote(A, lift_hold=True, reason="over")
    world.forge({"us": Change(C.digest, set_by=setter.digest)}, action="rollback", key="on-call")
    with pytest.raises(WrongName) as caught:
        world.resolve()
    assert (
        caught.value.message
        == {
            "another scope": f"{named(setter)} does not give us the bundle {C.digest}",
            "another label": f"the record {short(setter.digest)} is for the label 'staging', not 'production'",
            "a break-glass": f"{named(setter)} is a break-glass, and a rollback restores only a promotion",
        }[source]
    )


@pytest.mark.parametrize(
    ("action", "key", "change"),
    [
        ("confirm", "on-call", Change(C.digest)),
        ("renew", "releaser", Change(C.digest)),
        ("retire", "releaser", Change(C.digest)),
        ("rollback", "on-call", Change(C.digest)),
        ("rollback", "on-call", Change()),
        ("abort", "on-call", Change()),
        ("break-glass", "on-call", Change(C.digest)),
        ("promote", "releaser", Change(C.digest, expires=START)),
        ("promote", "releaser", Change(C.digest, set_by=A.digest)),
        ("promote", "releaser", Change(C.digest, canary=Canary(5, 1))),
    ],
)
def test_a_change_that_its_action_does_not_allow(world, client, action, key, change):
    record = world.forge({"us": change}, action=action, key=key, reason="why")
    client.refuses(Malformed, f"{named(record)} makes a change that a {action} of production cannot make")


@pytest.mark.parametrize(
    ("lifts", "reason", "error", "message"),
    [
        (False, "why", BrokenHistory, f"puts {short(B.digest)} into us, where it is held"),
        (True, " ", Malformed, "lifts a hold or breaks glass without a reason"),
    ],
)
def test_a_hold_binds_a_releaser_too(world, client, lifts, reason, error, message):
    world.rollback()
    record = world.forge(
        {"us": world.change(B)}, lifts=[("us", Hold("production", 3, B.digest))] * lifts, reason=reason
    )
    client.refuses(error, f"{named(record)} {message}")


def test_made_up_ancestors(world, client):
    record = world.forge(action="renew", edit=lambda record: record["ancestors"].pop())
    client.refuses(BrokenHistory, f"{named(record)} names ancestors that are not those of the record before it")


@pytest.mark.parametrize(
    ("key", "why"),
    [
        ("releaser", "its signer, releaser, does not have the role publisher"),
        ("stranger", "its signature matches no signer in the policy"),
    ],
)
def test_a_releaser_cannot_serve_an_unpublished_bundle(world, key, why):
    world.push(A, key=key, policy=None)
    world.forge({"us": world.change(A)})
    for ref in (US, A):
        error = world.refusal(ref)
        assert (type(error), error.message) == (
            Untrusted,
            f"no publisher has signed the bundle {short(A.digest)}: {why}",
        )


def test_another_bundles_signature_does_not_count(world, client):
    world.forge({"us": Change(C.digest, world.change(A).evidence)})
    assert world.refusal().message == f"no publisher has signed the bundle {short(C.digest)}: it has no signature"


def test_another_products_bundle_is_refused(world):
    other = bundle("A", product="other")
    world.store.repositories["other"] = world.repo
    world.push(other)
    world.forge({"us": world.change(other)})
    for ref in (US, f"shop@{other.digest}"):
        error = world.refusal(ref)
        assert (type(error), error.message) == (
            WrongName,
            f"the bundle {short(other.digest)} is for the product 'other', not 'shop'",
        )


def test_a_newer_format_is_refused_by_name(world, client):
    newer = "application/vnd.catalogctl.record.v2+json"
    world.place(record_artifact({}, newer), "production", 3)
    client.refuses(NewerFormat, f"{newer} is version 2 of the record format, and this catalogctl reads version 1")


def test_a_newer_predicate_is_refused_by_name(world, client):
    newer = RecordPredicate.type.replace("v1", "v2")
    world.sign_record(world.forge(action="renew", key=None), "releaser", newer)
    client.refuses(NewerFormat, f"{newer} is a version that this catalogctl does not read")


def test_an_unknown_field_in_a_record(world, client):
    record = world.forge(action="renew", edit=lambda record: record.update(extra=1))
    client.refuses(Malformed, f"the record {record.digest} is not valid: Object contains unknown field `extra`")


def test_an_unknown_field_in_a_signed_predicate(world, client):
    predicate = {"domain": DOMAIN, "product": PRODUCT, "label": "production", "seq": 3, "extra": 1}
    world.sign_record(world.forge(action="renew", key=None), "releaser", predicate=predicate)
    client.refuses(Malformed, "a signed predicate is not valid: Object contains unknown field `extra`")


@pytest.fixture(scope="module")
def lived_in():
    """Its production is C, restored by a rollback."""
    world = World()
    world.release(A, C, B)
    world.rollback()
    world.promote(A, "shop/us:canary", percent=5)
    return world


def gives_c_or_refuses(world):
    """Whether it refused."""
    with suppress(errors.VerificationError):
        assert world.served() == C
        return False
    return True


@pytest.mark.slow
def test_no_altered_byte_gives_another_bundle(lived_in):
    """In all that a reader fetches. The store's digest check is the one that each back end shares."""
    repo = lived_in.repo
    fetched = {repo.tag_map.get(r.reference, r.reference) for r in lived_in.requests_of(lived_in.resolve)}
    refused = 0
    for shelf in (repo.blobs, repo.manifests):
        for digest in fetched & shelf.keys():
            data = shelf[digest]
            for at in range(0, len(data), 23):
                shelf[digest] = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
                refused += gives_c_or_refuses(lived_in)
            shelf[digest] = data
    assert refused > 300


@pytest.mark.parametrize("target", ["record", "signature"])
def test_no_altered_byte_behind_a_tag_gives_another_bundle(lived_in, target):
    """With every digest above it made to fit, as someone who can push would."""
    repo, head = lived_in.repo, lived_in.head()
    tag = "production.4" if target == "record" else record_signature_tag(head.digest)
    genuine = repo.tag_map[tag]
    manifest = msgspec.json.decode(repo.manifests[genuine])
    data = repo.blobs[manifest["layers"][0]["digest"]]
    accepted = []
    for at in range(len(data)):
        altered = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
        manifest["layers"][0] |= {"digest": digest_of(altered), "data": msgspec.to_builtins(altered)}
        repo.tag_map[tag] = digest_of(canonical(manifest))
        repo.manifests[repo.tag_map[tag]] = canonical(manifest)
        if not gives_c_or_refuses(lived_in):
            accepted.append(at)
    repo.tag_map[tag] = genuine
    # What is not signed in an envelope: the spare bits that end base64 text, and the hint at the key.
    unsigned = data.index(b'"verificationMaterial"') if target == "signature" else len(data)
    assert all(at > unsigned or data[at + 1 : at + 2] == b"=" for at in accepted)


def test_no_tag_pointed_at_other_stored_content_gives_another_bundle(lived_in):
    repo = lived_in.repo
    tags = {r.reference for r in lived_in.requests_of(lived_in.resolve)} & repo.tag_map.keys()
    stored = sorted(set(repo.tag_map.values()))
    for tag in tags:
        genuine = repo.tag_map[tag]
        for digest in (None, *stored):
            repo.tag_map[tag] = digest
            gives_c_or_refuses(lived_in)
        repo.tag_map[tag] = genuine
    assert len(tags) >= 5


def test_an_on_call_key_cannot_end_a_hold_for_good(world):
    world.release(A, B)
    world.rollback()
    [(scope, hold)] = world.head().state.holds
    change = world.change(B, expires=world.now + timedelta(hours=1))
    lifts = {(scope, hold), (scope, hold_note("ended", hold, B.digest))}
    world.forge({scope: change}, key="on-call", action="break-glass", reason="Outage", lifts=lifts)
    assert "ends a hold for good" in str(world.refusal())
