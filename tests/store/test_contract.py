"""What every store does alike."""

from functools import partial

import pytest

from catalogctl.model.digests import digest_of
from catalogctl.model.errors import InvalidInput, Tampered, UsageError
from catalogctl.model.limits import MAX_MANIFEST_BYTES
from catalogctl.model.manifest import describe
from catalogctl.store.artifact_io import put_artifact, read_blob
from catalogctl.store.content_checks import MissingContent
from catalogctl.store.referrers import index_referrers, list_referrers
from tests.support.artifacts import TYPE, note

ABSENT = digest_of(b"absent")


def test_a_new_repository_is_empty(repo):
    assert repo.get_manifest("v1") is repo.get_manifest(ABSENT) is repo.get_blob(ABSENT, 6) is None
    assert not repo.has_manifest("v1") and not repo.has_manifest(ABSENT)
    assert repo.tags() == list_referrers(repo, ABSENT) == []


def test_a_manifest_keeps_its_exact_bytes(repo):
    put_artifact(repo, note("one"))
    spaced = note("one").manifest.replace(b",", b" ,\n")
    repo.put_manifest(spaced, "v1")
    assert repo.get_manifest("v1") == repo.get_manifest(digest_of(spaced)) == spaced
    assert repo.has_manifest("v1") and repo.has_manifest(note("one").digest)
    assert repo.tags() == ["v1"]


@pytest.mark.parametrize("size", [0, 1, 65536, 1_000_000])
def test_blobs_come_back(repo, size):
    data = b"x" * size
    repo.put_blob(data)
    assert repo.get_blob(digest_of(data), size) == data
    assert repo.get_manifest("v1") is None


@pytest.mark.parametrize("size", [-1, 0, 4, 6])
def test_a_wrong_size_is_refused(repo, size):
    repo.put_blob(b"12345")
    with pytest.raises(Tampered, match="bytes"):
        repo.get_blob(digest_of(b"12345"), size)


def test_a_moved_tag_leaves_its_manifest_readable(repo):
    for text in ("one", "two", "three", "two"):
        put_artifact(repo, note(text), "head")
    assert repo.get_manifest("head") == note("two").manifest
    assert all(repo.get_manifest(note(text).digest) == note(text).manifest for text in ("one", "two", "three"))


def test_tags_are_sorted_and_listed_once(repo):
    for tag in ("b", "a.10", "Z", "a.2", "b", "_"):
        put_artifact(repo, note("one"), tag)
    assert repo.tags() == ["Z", "_", "a.10", "a.2", "b"]


def test_a_manifest_needs_its_blobs(repo):
    put_artifact(repo, note("one"), "head")
    with pytest.raises(MissingContent):
        repo.put_manifest(note("two").manifest, "head")
    assert repo.get_manifest("head") == note("one").manifest


def test_a_manifest_that_no_reader_would_take_is_not_stored(repo):
    with pytest.raises(InvalidInput, match="limit of 4 MiB"):
        repo.put_manifest(note("one").manifest + b" " * MAX_MANIFEST_BYTES)


@pytest.mark.parametrize("reference", ["", "../x", "a/b", "a?b", "a\n", "x" * 129, "sha256:../../x", ".hidden"])
def test_only_tags_and_digests_are_references(repo, reference):
    for call in (repo.get_manifest, repo.has_manifest, partial(repo.get_blob, size=1)):
        with pytest.raises(UsageError):
            call(reference)
    with pytest.raises(UsageError):
        repo.put_manifest(note("one").manifest, reference)


def test_products_are_apart(store):
    assert store.repository("a") is store.repository("a")
    for product in ("c", "a", "b"):
        put_artifact(store.repository(product), note(product), "v1")
    assert store.repository("unused").tags() == []
    assert store.products() == ["a", "b", "c"]
    assert store.repository("a").get_manifest(note("b").digest) is None
    with pytest.raises(UsageError):
        store.repository("../a")


def test_referrers_are_found_whether_or_not_their_subject_is_there(repo):
    subject = note("subject")
    attached = [note(number, subject) for number in range(5)]
    for artifact in attached:
        put_artifact(repo, artifact)
        assert index_referrers(repo, subject.digest, [artifact.descriptor])
    assert {found.digest for found in list_referrers(repo, subject.digest)} == {each.digest for each in attached}
    assert list_referrers(repo, ABSENT) == []


def test_read_blob_checks_inline_data_and_misses_nothing_silently(repo):
    inline = describe(b"inline", TYPE, inline=True)
    assert read_blob(repo, inline) == b"inline"
    with pytest.raises(Tampered, match="have the digest"):
        read_blob(repo, type(inline)(TYPE, inline.digest, inline.size, data=b"forged"))
    with pytest.raises(Tampered, match="missing"):
        read_blob(repo, describe(b"inline", TYPE))


def test_parallel_writes_all_arrive(store, repo):
    store.gather(partial(put_artifact, repo, note(number), f"t{number}") for number in range(12))
    found = repo.gather(partial(repo.get_manifest, f"t{number}") for number in range(12))
    assert found == [note(number).manifest for number in range(12)]
