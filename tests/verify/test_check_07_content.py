"""Check 7: the bundle is whole, and is for this product."""

import pytest

from catalogctl.model.digests import digest_of, short
from catalogctl.model.errors import Malformed, Tampered, WrongName
from catalogctl.model.manifest import Artifact, build_manifest, describe, media_type, parse_manifest
from catalogctl.model.record import Change
from catalogctl.verify.inputs import Blob
from tests.verify.scene import A, Scene, bundle, failed, names_of, passed, prompt, refused

NESTED = bundle(others=[prompt("Hello.", "mail/greeting")])


def test_a_whole_bundle_passes_and_is_read_with_its_evidence():
    scene = Scene()
    record = scene.promote(A)
    assert passed(scene.verdict(), "content") == f"{short(A.digest)} and its 3 members match their digests"
    assert scene.asked_together(*record.changes["us"].evidence, *(digest_of(member.content) for member in A.members))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bundle", NESTED.content),
        ("toolset tools", NESTED.member("toolset", "tools").content),
        ("prompt mail/greeting", NESTED.member("prompt", "mail/greeting").content),
    ],
)
def test_a_member_that_is_changed_or_gone_is_named(name, content):
    scene = Scene()
    scene.promote(NESTED)
    scene.stored[digest_of(content)] = content.upper()
    verdict = scene.verdict()
    failed(verdict, "content", Tampered, f"the {name} is not as it was published: the bytes stored")
    assert (names_of(verdict), verdict.facts) == (["scope", "content"], None)
    del scene.stored[digest_of(content)]
    failed(scene.verdict(), "content", Tampered, f"the {name} is not as it was published: the blob")


def test_a_bundle_of_another_product_is_refused():
    scene = Scene()
    scene.promote(bundle(product="other"))
    failed(scene.verdict(), "content", WrongName, "is for the product 'other', not 'shop'")


def test_the_layers_are_exactly_the_members():
    layers, extra = parse_manifest(A.artifact.manifest).layers, prompt("Extra.", "extra")
    added = describe(extra.content, media_type("prompt"))
    for changed, blobs, error_class, text in (
        (layers[:-1], (), Malformed, "no layer of the bundle"),
        ((*layers, added), (extra.content,), Malformed, "has layers or fields"),
        ((*layers, added), (), Tampered, "the layer is not as it was published"),
    ):
        scene = Scene()
        digest = scene.put(Artifact(build_manifest(media_type("bundle"), changed), (*A.artifact.blobs, *blobs)))
        scene.write("promote", {"us": Change(digest)})
        failed(scene.verdict(), "content", error_class, text)


def test_evidence_that_the_record_names_must_be_there():
    scene = Scene()
    del scene.stored[scene.promote(A).changes["us"].evidence[0]]
    failed(scene.verdict(), "content", Tampered, "the evidence")


def test_the_error_keeps_the_place_and_the_hint_that_the_store_gave():
    scene, inputs = Scene(), Scene().inputs()
    scene.put(A.artifact)
    inputs.objects.unusable[Blob(digest_of(A.content), len(A.content))] = Tampered("bad", place="there", hint="Look.")
    with refused(Tampered, "the bundle is not as it was published: bad") as caught:
        scene.run(lambda inputs: inputs.objects.bundle(A.digest), inputs=inputs)
    assert (caught.value.place, caught.value.hint) == ("there", "Look.")
