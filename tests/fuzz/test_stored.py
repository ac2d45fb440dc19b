"""A changed record, envelope or bundle is refused, or still says what was signed."""

import base64
import json
from datetime import timedelta

import pytest

from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import digest_of, hex_of
from catalogctl.model.envelope import ENVELOPE_TYPE, Envelope, referrer
from catalogctl.model.errors import VerificationError
from catalogctl.model.manifest import EMPTY_BLOB, Artifact, build_manifest, describe, media_type, parse_manifest
from catalogctl.model.record import Record
from catalogctl.model.statement import RecordPredicate
from catalogctl.model.tags import record_signature_tag
from catalogctl.store.artifacts import put_artifact
from catalogctl.verify.signatures import signing_key
from tests.fuzz.mutation import changed_json, fuzz, refusing
from tests.support.world import US, A, B, C, World, bundle, tool

WITH_TOOLS = bundle("D", tools=[tool()])
RECORD_WORDS = ("expires", "canary", "setBy", "changedIn", "after", "base", "repairs", "lifts", "lifted", "bundle")
TENANT = "shop/us/acme:production"
REFS = (US, TENANT, "shop/eu:production", "shop/us:canary")


@pytest.fixture(scope="module")
def history():
    """Gives a world with every kind of move in its past, afresh for each call."""
    world = World()
    world.release(A, B, scopes=("us", "eu"))
    world.release(WITH_TOOLS, ref=TENANT)
    world.rollback()
    world.release(C, ref="shop/us:canary", percent=5)
    world.promote(C, "shop/eu:production", key="on-call", break_glass=timedelta(hours=1), reason="Outage")
    stored = {name: getattr(world.repo, name) for name in ("blobs", "manifests", "tag_map")}

    def restored():
        vars(world.repo).update({name: value.copy() for name, value in stored.items()})
        world.store.requests.clear()
        return world

    return restored


def verified(world):
    """What each reference verifies as, leaving out those that are refused."""
    found = {}
    for ref in REFS:
        with refusing():
            found |= {each.ref: (each.bundle.digest, each.record_digest) for each in world.verify(ref) if each.ok}
    return found


def changed_artifact(chance, repo, manifest):
    """With its digests and sizes put right, as anyone who can write to the store could do."""
    value = json.loads(manifest)
    if not value["layers"] or chance.random() < 0.4:
        return changed_json(chance, manifest, ("annotations", "subject", "data", "manifests"))
    layer = chance.choice(value["layers"])
    data = changed_json(chance, repo.blobs[layer["digest"]], RECORD_WORDS)
    repo.put_blob(data)
    layer |= {"digest": digest_of(data), "size": len(data)}
    if "data" in layer:
        layer["data"] = base64.b64encode(data).decode()
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def test_the_unchanged_history_verifies(history):
    assert [digest for digest, _ in verified(history()).values()] == [each.digest for each in (A, WITH_TOOLS, C, C)]


@fuzz(40)
def test_nothing_changed_under_a_tag_verifies_as_something_else(history, chance):
    world = history()
    repo, genuine = world.repo, verified(world)
    read = {request.reference for request in repo.requests}
    tag = chance.choice(sorted(tag for tag, digest in repo.tag_map.items() if read & {tag, digest}))
    manifest = changed_artifact(chance, repo, repo.manifests[repo.tag_map[tag]])
    repo.manifests[digest_of(manifest)], repo.tag_map[tag] = manifest, digest_of(manifest)
    assert verified(world).items() <= genuine.items()


@fuzz(60)
def test_a_signed_record_of_any_shape_is_read_or_refused(history, chance):
    """A faulty writer holds a real key, so its record gets past the signature."""
    world = history()
    head = world.head(chance.choice(("production", "canary")))
    blobs = list(head.artifact.blobs[1:])
    which = chance.randrange(2)
    blobs[which] = changed_json(chance, blobs[which], RECORD_WORDS)
    layers = [describe(data, media_type(kind)) for data, kind in zip(blobs, ("record", "scopes"), strict=True)]
    artifact = Artifact(build_manifest(media_type("record"), layers), (EMPTY_BLOB, *blobs))
    key = "on-call" if head.header.action == "break-glass" else "releaser"
    world.sign_record(Record(artifact, head.header, None), key)
    world.place(artifact, head.header.label, head.seq)
    verified(world)
    for command in (
        lambda: world.verify("shop:production", history=True),
        lambda: world.resolve("shop/eu:production"),
        lambda: world.resolve(at=world.now, sticky="a"),
        lambda: world.log("shop/eu:production"),
        lambda: world.rollback("shop/eu:production"),
    ):
        with refusing():
            command()


@fuzz(50)
def test_a_signed_statement_of_any_shape_counts_only_for_what_it_names(history, chance):
    world = history()
    head = world.head()
    tag = record_signature_tag(head.digest)
    payload = signed_envelope(world).payload
    # Most changes of the whole fail on shape alone, so half go to what binds the statement to its record.
    part = payload if chance.random() < 0.5 else b'{"sha256":"%s"}' % hex_of(head.digest).encode()
    changed = payload.replace(part, changed_json(chance, part, ("name", "annotations", "authors")))
    signature = referrer(world.keys["on-call"].sign(changed), RecordPredicate.type, head.artifact.descriptor)
    put_artifact(world.repo, signature, tag)
    if US in verified(world):
        old, new = json.loads(payload), json.loads(changed)
        assert (new["predicateType"], new["predicate"]) == (old["predicateType"], old["predicate"])
        assert head.digest in (f"sha256:{subject['digest'].get('sha256')}" for subject in new["subject"])


def signed_envelope(world):
    [layer] = parse_manifest(world.repo.get_manifest(record_signature_tag(world.head().digest))).layers
    assert layer.media_type == ENVELOPE_TYPE
    return Envelope.read(layer.data)


@fuzz(100)
def test_a_changed_envelope_verifies_only_with_its_own_payload_and_key(history, chance):
    world = history()
    genuine, keys = signed_envelope(world), [signer.principal for signer in world.keys.values()]
    if chance.random() < 0.3:
        payloads = genuine.payload, changed_json(chance, genuine.payload)
        data = genuine.data.replace(*map(base64.b64encode, payloads))
    else:
        data = changed_json(chance, genuine.data, ("certificate", "keyid"))
    with refusing(VerificationError):
        envelope = Envelope.read(data)
        if key := signing_key(envelope, keys):
            assert (key, envelope.payload) == (world.keys["on-call"].principal, genuine.payload)


@fuzz(100)
def test_a_changed_bundle_is_refused_or_has_another_digest(history, chance):
    world = history()
    manifest = changed_artifact(chance, world.repo, WITH_TOOLS.artifact.manifest)
    with refusing(VerificationError):
        read = Bundle.read(manifest, lambda layers: [world.repo.blobs.get(x.digest, b"") for x in layers])
        assert read.digest == digest_of(manifest)
        assert (read.digest == WITH_TOOLS.digest) == (read == WITH_TOOLS)
