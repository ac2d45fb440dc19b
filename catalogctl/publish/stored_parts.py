"""Finds which parts of some bundles a store already has, so that a push writes only the rest."""

from collections.abc import Callable, Sequence
from contextlib import suppress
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
from catalogctl.verify.inputs import Blob
from catalogctl.verify.signatures import Evidence

T = TypeVar("T")


class StoredParts(Value):
    # The digests of the bundles and members that are there, and of the members that also have their tags.
    manifests: set[str]
    tagged_members: set[str]
    blobs: set[bytes]
    # The subject and the predicate type of each statement by the signer.
    statements: set[tuple[str, str]]
    # The subject and the manifest of each of those that its list of referrers may lack.
    unlisted: list[tuple[str, bytes]]

    @classmethod
    def read(cls, content: ProductReader, bundles: Sequence[Bundle]) -> "StoredParts":
        """`content` must trust only the signer. All is read in full, so that a push mends what was lost or altered."""
        repository = content.repository
        members = {member.digest: member for bundle in bundles for member in bundle.members}
        wanted = [*(member.artifact for member in members.values()), *(bundle.artifact for bundle in bundles)]

        def has_manifest(artifact: Artifact, tag: str | None = None) -> bool:
            with suppress(VerificationError):
                return repository.get_manifest(tag or artifact.digest) == artifact.manifest
            return False

        def has_tag(digest: str) -> bool:
            return has_manifest(members[digest].artifact, content_tag(members[digest].kind, digest))

        def has_blob(data: bytes) -> bool:
            content.downloads.supply(Blob(digest_of(data), len(data)))
            return digest_of(data) in content.downloads.objects.data

        def own(subject: str, found: Sequence[Evidence]) -> list[Evidence]:
            return [
                item
                for item in found
                if item.signer.names and item.attached_to == subject and subject in item.statement.subjects
            ]

        def has_listed_signature(digest: str) -> bool:
            return any(item.statement.about(digest, SIGNATURE) for item in own(digest, listed(content, [digest])))

        def those_with(check: Callable[[T], bool], items: Sequence[T]) -> list[T]:
            return list(compress(items, repository.gather(partial(check, item) for item in items)))

        present = those_with(has_manifest, wanted)
        manifests = {artifact.digest for artifact in present}
        stored_members = [digest for digest in members if digest in manifests]
        checks: list[Callable[[], list[Any]]] = [
            partial(those_with, has_blob, list(dict.fromkeys(blob for each in present for blob in each.blobs))),
            partial(those_with, has_tag, stored_members),
            partial(those_with, has_listed_signature, stored_members),
        ]
        blobs, tagged_members, signed = repository.gather(checks)
        statements = {(digest, SIGNATURE) for digest in signed}
        # A push that was stopped leaves statements that no list has yet. Their tags are listed once for all of them.
        unsure = sorted(digest for digest in manifests if (digest, SIGNATURE) not in statements)
        found = tagged(content, unsure) if unsure else []
        unlisted = []
        for subject in unsure:
            for item in own(subject, found):
                statements.add((subject, item.statement.predicate_type))
                unlisted.append((subject, content.manifest(item.digest, "the evidence")))
        return cls(
            manifests=manifests,
            tagged_members=set(tagged_members),
            blobs=set(blobs),
            statements=statements,
            unlisted=unlisted,
        )
