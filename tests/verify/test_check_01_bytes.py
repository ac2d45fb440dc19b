"""Check 1: bytes match the digest and the size by which they were named. Bytes that are not at hand are asked for."""

import pytest

from catalogctl.model.digests import digest_of
from catalogctl.model.errors import Malformed, Tampered, Untrusted
from catalogctl.model.manifest import describe
from catalogctl.model.value import replace
from catalogctl.verify.inputs import Blob, Missing, Objects, TipOf, remembered, together
from tests.verify.scene import PRODUCT, A, B, Scene, refused

DATA = b"genuine"
DIGEST = digest_of(DATA)
LAYER = describe(DATA, "text/plain")


def needs_of(call, *arguments):
    with pytest.raises(Missing) as caught:
        call(*arguments)
    return caught.value.needs


def raising(error):
    def call():
        raise error

    return call


def test_bytes_that_match_come_back():
    objects = Objects(PRODUCT)
    assert needs_of(objects.blob, LAYER) == [Blob(DIGEST, len(DATA))]
    assert needs_of(objects.find_manifest, DIGEST) == [DIGEST]
    objects.add(Blob(DIGEST, len(DATA)), DATA)
    assert objects.blob(LAYER) == objects.manifest(DIGEST, "it") == DATA


@pytest.mark.parametrize("need", [DIGEST, Blob(DIGEST, len(DATA))])
def test_other_bytes_do_not_get_in(need):
    objects = Objects(PRODUCT)
    with refused(Tampered, "have the digest"):
        objects.add(need, b"forgery")
    assert objects.data == {}


@pytest.mark.parametrize("size", [len(DATA) - 1, len(DATA) + 1])
def test_the_size_must_be_exact_by_every_route(size):
    objects = Objects(PRODUCT)
    with refused(Tampered, f"should have {size} bytes"):
        objects.add(Blob(DIGEST, size), DATA)
    with refused(Tampered, f"should have {size} bytes"):
        objects.blob(replace(LAYER, size=size, data=DATA))
    objects.add(DIGEST, DATA)
    with refused(Tampered, f"{DIGEST} should have {size} bytes"):
        objects.blob(replace(LAYER, size=size))


def test_inline_bytes_are_checked_and_need_no_request():
    assert Objects(PRODUCT).blob(replace(LAYER, data=DATA)) == DATA
    with refused(Tampered, "have the digest"):
        Objects(PRODUCT).blob(replace(LAYER, data=b"forgery"))


def test_what_a_tag_gave_is_kept_under_the_tag_alone():
    objects = Objects(PRODUCT)
    objects.add("signature_1", DATA)
    assert objects.data == {"signature_1": DATA}


def test_bytes_that_signed_data_names_must_exist():
    objects = Objects(PRODUCT)
    objects.unusable |= {DIGEST: None, Blob(DIGEST, len(DATA)): None}
    assert objects.find_manifest(DIGEST) is None
    with refused(Tampered, f"the blob {DIGEST} is missing") as caught:
        objects.blob(LAYER)
    assert "Restore it" in caught.value.hint
    for read, what in ((objects.summary, "record"), (objects.record, "record"), (objects.bundle, "bundle")):
        with refused(Tampered, f"the {what} {DIGEST} is missing"):
            read(DIGEST)


def test_each_use_of_bad_bytes_gets_an_error_of_its_own():
    objects = Objects(PRODUCT)
    error = objects.unusable[DIGEST] = Malformed("too large")
    with refused(Malformed, "too large") as caught:
        objects.find_manifest(DIGEST)
    assert caught.value is not error


def test_only_what_has_not_been_looked_for_is_asked_for():
    objects = Objects(PRODUCT)
    objects.add(DIGEST, DATA)
    objects.unusable["absent"] = None
    objects.require([DIGEST, "absent"])
    assert needs_of(objects.require, [DIGEST, "a", "absent", "b", "a"]) == ["a", "b"]
    assert needs_of(Scene().inputs().tip, "staging") == [TipOf("staging")]


def test_needs_are_named_at_once_and_the_first_failure_is_the_one_reported():
    first, second, fails = raising(Missing(["a"])), raising(Missing(["b"])), raising(Untrusted("no"))
    assert together([lambda: 1, lambda: 2]) == [1, 2]
    assert needs_of(together, [first, lambda: 1, fails, second]) == ["a", "b"]
    with refused(Untrusted, "no"):
        together([fails, first])


def test_a_result_is_computed_once():
    results, values = {}, iter([None, 1])
    assert [remembered(results, key, values.__next__) for key in "aaba"] == [None, None, 1, None]


def test_bytes_are_parsed_once():
    scene = Scene()
    record, inputs = scene.promote(A), scene.inputs()
    for read, digest in ((Objects.summary, record.digest), (Objects.record, record.digest), (Objects.bundle, A.digest)):
        first = scene.run(lambda inputs, read=read, digest=digest: read(inputs.objects, digest), inputs=inputs)
        assert first.digest == digest and read(inputs.objects, digest) is first


def test_objects_that_are_copied_in_join_those_that_are_there():
    own, other = Objects(PRODUCT), Objects(PRODUCT)
    for objects, item in ((own, A), (other, B)):
        objects.add(item.digest, item.artifact.manifest)
        for blob in item.artifact.blobs:
            objects.add(Blob(digest_of(blob), len(blob)), blob)
    first, second = own.bundle(A.digest), other.bundle(B.digest)
    own.copy_from(other)
    assert own.bundle(A.digest) is first and own.bundle(B.digest) is second
