"""One product's immutable content, checked against its digests and fetched once."""

import copy
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

from catalogctl.fetch.once import Once
from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import digest_of, is_digest, short
from catalogctl.model.errors import NotFound, Tampered, Untrusted, UsageError, VerificationError, WrongName
from catalogctl.model.manifest import TITLE, Artifact, Descriptor
from catalogctl.model.record import Pointer, Record
from catalogctl.model.statement import Identity, Principal, PublicKey, Statement
from catalogctl.model.tags import content_tag, record_signature_tag
from catalogctl.signing.envelope import Envelope, subject_and_envelope
from catalogctl.store.referrers import list_referrers
from catalogctl.store.store import ReadRepository
from catalogctl.store.transfer import read_blob
from catalogctl.verify.facts import Evidence
from catalogctl.verify.policy import Policy


class Content:
    def __init__(self, repository: ReadRepository, product: str, policy: Policy) -> None:
        self.repository = repository
        self.product = product
        self.policy = policy
        self._manifests: Once[bytes | None] = Once()
        self._referrers: Once[list[Descriptor]] = Once()
        self._blobs: Once[bytes] = Once()
        self._bundles: Once[Bundle] = Once()
        self._records: Once[Record] = Once()
        self._evidence: Once[Evidence] = Once()
        self._envelopes: Once[tuple[Statement, Principal | None]] = Once()

    def under(self, policy: Policy) -> "Content":
        """The same content as another policy sees it. What has been fetched is shared; who signed it is not."""
        other = copy.copy(self)
        other.policy, other._evidence, other._envelopes = policy, Once(), Once()
        return other

    def find_manifest(self, reference: str) -> bytes | None:
        """By digest, or by a tag that is written once."""
        return self._manifests.get(reference, partial(self.repository.get_manifest, reference))

    def manifest(self, digest: str, what: str) -> bytes:
        manifest = self.find_manifest(digest)
        if manifest is None:
            raise Tampered(
                f"{what} {digest} is missing from the store, although a signed record names it",
                hint="Someone or something deleted it. Restore it from a copy.",
            )
        return manifest

    def prefetch(self, references: Iterable[str]) -> None:
        """Saves a round trip. What is wrong with any of them shows when it is used."""

        def fetch(reference: str) -> None:
            with suppress(VerificationError):
                self.find_manifest(reference)

        self.repository.gather(partial(fetch, reference) for reference in references)

    def referrers(self, subject: str) -> list[Descriptor]:
        """As first seen by this reader. The list is only a hint, so a search that it does not satisfy goes on."""
        return self._referrers.get(subject, partial(list_referrers, self.repository, subject))

    def published(self, prefix: str) -> str:
        """The digest of the one stored bundle that `prefix` names."""
        if is_digest(prefix):
            found = [prefix] if self.find_manifest(prefix) else []
        else:
            start = content_tag("bundle", prefix)
            found = [f"sha256:{tag.partition('_')[2]}" for tag in self.repository.tags() if tag.startswith(start)]
            found = list(filter(is_digest, found))
        if not found:
            raise NotFound(
                f"{self.product}@{prefix} is not published",
                hint="Run `catalogctl push`, or see `catalogctl list` for what is.",
            )
        if len(found) > 1:
            raise UsageError(f"{prefix} fits {len(found)} bundles of {self.product}", hint="Give more of the digest.")
        return found[0]

    def bundle(self, digest: str) -> Bundle:
        bundle = self._bundles.get(digest, lambda: Bundle.read(self.manifest(digest, "the bundle"), self._layers))
        if bundle.product != self.product:
            raise WrongName(f"the bundle {short(digest)} is for the product {bundle.product!r}, not {self.product!r}")
        return bundle

    def keep_bundle(self, manifest: bytes) -> Bundle:
        return self.bundle(self._keep(manifest))

    def record(self, digest: str) -> Record:
        return self._records.get(digest, lambda: self.parse_record(self.manifest(digest, "the record")))

    def keep_record(self, manifest: bytes) -> Record:
        return self.record(self._keep(manifest))

    def parse_record(self, manifest: bytes) -> Record:
        return Record.read(manifest, *(read_blob(self.repository, layer) for layer in Record.layers(manifest)))

    def brief_record(self, digest: str) -> Record:
        """A record without its map of scopes, for what it did."""

        def read() -> Record:
            manifest = self.manifest(digest, "the record")
            return Record.read(manifest, read_blob(self.repository, Record.layers(manifest)[0]))

        return self._records.peek(digest) or self._records.get((digest, "brief"), read)

    def descends(self, record: Record, ancestor: Pointer) -> bool:
        """Whether `record` is `ancestor` or was built on it."""
        pointer = record.pointer
        while pointer.seq > ancestor.seq:
            older = record if pointer == record.pointer else self.brief_record(pointer.digest)
            steps = [step for step in older.ancestors if ancestor.seq <= step.seq < pointer.seq]
            if not steps:
                return False
            pointer = steps[-1]
        return pointer == ancestor

    def evidence(self, digest: str) -> Evidence:
        return self._evidence.get(digest, lambda: self._parse_evidence(self.manifest(digest, "the evidence")))

    def keep_evidence(self, manifest: bytes) -> Evidence:
        return self.evidence(self._keep(manifest))

    def adopt_bundle(self, bundle: Bundle) -> None:
        """Takes a writer's own bundle as if it had been read."""
        self._bundles.put(self._keep(bundle.artifact.manifest), bundle)

    def adopt(self, record: Record, signature: Artifact) -> None:
        """Takes a writer's own new record as if it had been read."""
        self._records.put(record.digest, record)
        self._keep(record.artifact.manifest)
        self._manifests.put(record_signature_tag(record.digest), signature.manifest)

    def _keep(self, manifest: bytes) -> str:
        digest = digest_of(manifest)
        self._manifests.put(digest, manifest)
        return digest

    def _parse_evidence(self, manifest: bytes) -> Evidence:
        subject, layer = subject_and_envelope(manifest)
        data = read_blob(self.repository, layer)
        statement, principal = self._envelopes.get(layer.digest, partial(self._open, data))
        return Evidence(digest_of(manifest), subject, statement, self.policy.party(principal))

    def _open(self, data: bytes) -> tuple[Statement, Principal | None]:
        envelope = Envelope.read(data)
        statement = Statement.read(envelope.payload)
        # Nothing signs the certificate's presence, so adding one must not hide a signature that a key made.
        key = envelope.signing_key(self.policy.keys)
        return statement, key or (self._identity(envelope) if envelope.has_certificate else None)

    def _identity(self, envelope: Envelope) -> Identity | None:
        policy = self.policy
        if not policy.trusted_root or all(isinstance(item.accepts, PublicKey) for item in policy.credentials):
            return None
        from catalogctl.signing.certificate import verified_identity

        try:
            return verified_identity(envelope, policy.trusted_root, policy.origin)
        except Untrusted:
            # Like the signature of an unknown key, it proves nothing and spoils no other evidence.
            return None

    def _layers(self, layers: Sequence[Descriptor]) -> list[bytes]:
        return self.repository.gather(partial(self._layer, layer) for layer in layers)

    def _layer(self, layer: Descriptor) -> bytes:
        try:
            return self._blobs.get((layer.digest, layer.size), partial(read_blob, self.repository, layer))
        except Tampered as error:
            name = (layer.annotations or {}).get(TITLE, "layer").removesuffix(".json").replace("/", " ", 1)
            message = f"the {name} is not as it was published: {error.message}"
            raise Tampered(message, place=error.place, hint=error.hint) from None
