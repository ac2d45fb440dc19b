"""Finds which parts of some bundles a store already has, so that a push writes only the rest."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import compress

from catalogctl.fetch.find_evidence import listed, tagged
from catalogctl.fetch.product_reader import ProductReader
from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import digest_of
from catalogctl.model.errors import VerificationError
from catalogctl.model.manifest import Artifact
from catalogctl.model.statement import SIGNATURE
from catalogctl.model.tags import content_tag
from catalogctl.model.value import Value
from catalogctl.util.concurrency import both
from catalogctl.verify.inputs import Blob
from catalogctl.verify.signatures import Evidence


class StoredParts(Value):
    # The digests of the members that have their tags, and of the bundles that are there by digest.
    manifests: set[str]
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
        wanted = {content_tag(member.kind, digest): member.artifact for digest, member in members.items()}
        wanted |= {bundle.digest: bundle.artifact for bundle in bundles}

        def has_manifest(reference: str, artifact: Artifact) -> bool:
            with suppress(VerificationError):
                return repository.get_manifest(reference) == artifact.manifest
            return False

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

        present = list(compress(wanted.values(), repository.gather(partial(has_manifest, *i) for i in wanted.items())))
        manifests = {artifact.digest for artifact in present}
        blobs = list(dict.fromkeys(blob for artifact in present for blob in artifact.blobs))
        stored_members = [digest for digest in members if digest in manifests]
        whole, signed = both(
            repository,
            lambda: repository.gather(partial(has_blob, blob) for blob in blobs),
            lambda: repository.gather(partial(has_listed_signature, digest) for digest in stored_members),
        )
        statements = {(digest, SIGNATURE) for digest in compress(stored_members, signed)}
        # A push that was stopped leaves statements that no list has yet. Their tags are listed once for all of them.
        unsure = sorted(digest for digest in manifests if (digest, SIGNATURE) not in statements)
        found = tagged(content, unsure) if unsure else []
        unlisted = []
        for subject in unsure:
            for item in own(subject, found):
                statements.add((subject, item.statement.predicate_type))
                unlisted.append((subject, content.manifest(item.digest, "the evidence")))
        return cls(manifests, set(compress(blobs, whole)), statements, unlisted)
