"""Finds which parts of some bundles a store already has, so that a push writes only the rest."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import compress
from typing import Any, TypeVar

from catalogctl.fetch.find_evidence import listed, tagged
from catalogctl.fetch.product_reader import ProductReader
from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import digest_of
from catalogctl.model.errors import VerificationError
from catalogctl.model.manifest import Artifact
from catalogctl.model.statement import SIGNATURE
from catalogctl.model.tags import content_tag
from catalogctl.model.value import Value
from catalogctl.store.store import ReadRepository
from catalogctl.verify.inputs import Blob
from catalogctl.verify.signatures import Evidence

T = TypeVar("T")


def artifacts_of(bundles: Sequence[Bundle]) -> list[Artifact]:
    """Returns the artifact of each bundle and of each of their members, once."""
    artifacts = [bundle.artifact for bundle in bundles]
    artifacts += [member.artifact for bundle in bundles for member in bundle.members]
    return list({artifact.digest: artifact for artifact in artifacts}.values())


def stored_digests(repository: ReadRepository, bundles: Sequence[Bundle]) -> set[str]:
    """Returns the digests of the bundles and members whose manifests are stored, with a tag or without."""
    found = _those_with(repository, partial(_has_manifest, repository), artifacts_of(bundles))
    return {artifact.digest for artifact in found}


class StoredParts(Value, kw_only=True):
    """What the stored bundles and members have besides their manifests."""

    blobs: set[bytes]
    tagged_members: set[str]
    # The subject and the predicate type of each statement by the signer.
    statements: set[tuple[str, str]]
    # The subject and the manifest of each of those that its list of referrers may lack.
    unlisted: list[tuple[str, bytes]]

    @classmethod
    def read(cls, content: ProductReader, bundles: Sequence[Bundle], stored: Collection[str]) -> "StoredParts":
        """`content` must trust only the signer. All is read in full, so that a push mends what was lost or altered."""
        repository = content.repository
        members = {each.digest: each for bundle in bundles for each in bundle.members if each.digest in stored}
        blobs = dict.fromkeys(blob for each in artifacts_of(bundles) if each.digest in stored for blob in each.blobs)

        def has_blob(data: bytes) -> bool:
            content.downloads.supply(Blob(digest_of(data), len(data)))
            return digest_of(data) in content.downloads.objects.data

        def has_tag(digest: str) -> bool:
            return _has_manifest(repository, members[digest].artifact, content_tag(members[digest].kind, digest))

        def has_listed_signature(digest: str) -> bool:
            return any(item.statement.about(digest, SIGNATURE) for item in _own(digest, listed(content, [digest])))

        checks: list[Callable[[], list[Any]]] = [
            partial(_those_with, repository, has_blob, list(blobs)),
            partial(_those_with, repository, has_tag, list(members)),
            partial(_those_with, repository, has_listed_signature, list(members)),
        ]
        whole_blobs, tagged_members, signed = repository.gather(checks)
        statements = {(digest, SIGNATURE) for digest in signed}
        # A push that was stopped leaves statements that no list has yet. Their tags are listed once for all of them.
        unsure = sorted({*stored} - {*signed})
        found = tagged(content, unsure) if unsure else []
        unlisted = []
        for subject in unsure:
            for item in _own(subject, found):
                statements.add((subject, item.statement.predicate_type))
                unlisted.append((subject, content.manifest(item.digest, "the evidence")))
        return cls(blobs=set(whole_blobs), tagged_members=set(tagged_members), statements=statements, unlisted=unlisted)


def _those_with(repository: ReadRepository, check: Callable[[T], bool], items: Sequence[T]) -> list[T]:
    return list(compress(items, repository.gather(partial(check, item) for item in items)))


def _has_manifest(repository: ReadRepository, artifact: Artifact, tag: str | None = None) -> bool:
    try:
        return repository.get_manifest(tag or artifact.digest) == artifact.manifest
    except VerificationError:
        return False


def _own(subject: str, found: Sequence[Evidence]) -> list[Evidence]:
    """Returns the signer's statements on `subject`. One statement has many subjects, and each needs its own copy."""
    return [
        item
        for item in found
        if item.signer.names and item.attached_to == subject and subject in item.statement.subjects
    ]
