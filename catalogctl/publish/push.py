"""Uploads and signs bundles, and writes only what the store lacks. The bundle's own tag goes last."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress
from typing import Any

from catalogctl.fetch.find_evidence import listed, tagged
from catalogctl.fetch.product_reader import ProductReader
from catalogctl.model.bundle import Bundle
from catalogctl.model.bundle_format import newer_readers_warning
from catalogctl.model.envelope import PREDICATE_TYPE_ANNOTATION
from catalogctl.model.errors import VerificationError
from catalogctl.model.limits import MAX_ENVELOPE_BYTES, MAX_REFERRERS
from catalogctl.model.manifest import Artifact, Descriptor, parse_manifest
from catalogctl.model.member import Member
from catalogctl.model.refs import DigestRef
from catalogctl.model.statement import BUNDLE_ATTESTATION, PROVENANCE, SIGNATURE, PublicKey
from catalogctl.model.tags import content_tag, evidence_tag
from catalogctl.model.value import Value, field, replace
from catalogctl.publish.attach_statement import (
    Attachment,
    list_statements,
    signed_attachments,
    signer_in_role,
    unlisted_warning,
    wait_until_shown,
)
from catalogctl.publish.push_predicates import author_name, bundle_predicate, provenance_predicate
from catalogctl.publish.stored_parts import StoredParts, artifacts_of, stored_digests
from catalogctl.signing.cosign_v2 import Layer, LegacyAttestation, LegacySignature, legacy_artifact
from catalogctl.signing.signer import Signer
from catalogctl.source.draft import Draft
from catalogctl.source.git_provenance import GitState
from catalogctl.store.artifact_io import put_artifact, read_blob
from catalogctl.store.lag import LagWatch
from catalogctl.store.referrers import too_many_referrers
from catalogctl.store.store import Repository, Store
from catalogctl.util.concurrency import both, once
from catalogctl.verify.bundles import not_revoked
from catalogctl.verify.check_result import combined_error
from catalogctl.verify.policy import PUBLISHER, Policy

# A push uploads a signature, the provenance and an attestation.
_BLOBS_OF_STATEMENTS = 3
# An upload that stays open for long may expire.
_MAX_OPEN_UPLOADS = 16


class Pushed(Value):
    draft: Draft
    # This says whether anything was, or would be, uploaded for it.
    changed: bool

    @property
    def ref(self) -> DigestRef:
        return DigestRef(self.draft.bundle.product, self.draft.bundle.digest)


class Publisher(Value):
    store: Store
    # Only a dry run may have none.
    signer: Signer | None
    # If there is a policy, the signer must be a publisher in it.
    policy: Policy | None = None
    dry_run: bool = False
    git: Callable[[], GitState | None] = lambda: None
    warn: Callable[[str], None] = lambda message: None
    legacy_signatures: bool = False
    # An operator's bundle counts only once `publish_edit` has recorded it.
    role: str = PUBLISHER
    lag: LagWatch = field(default_factory=LagWatch)


def push(
    publisher: Publisher, drafts: Sequence[Draft], revise: Callable[[list[Draft]], list[Draft]] = list
) -> list[Pushed]:
    """Uploads drafts that have passed lint. A bundle that is there, whole and signed by this signer, is left alone.

    `revise` gets one product's drafts, and returns what to push in place of each; by default, the same. Nothing is
    stored until every product has passed its checks. One that has passed may open empty uploads, which expire.
    """
    by_product: dict[str, list[Draft]] = {}
    for draft in drafts:
        by_product.setdefault(draft.bundle.product, []).append(draft)
    store = publisher.store
    store.expect_products(list(by_product))
    publisher = replace(publisher, git=once(publisher.git))

    def prepared(product: str, written: list[Draft]) -> _ProductPush:
        # As a rule `revise` changes nothing, so the look for the drafts as they are written does not wait for it.
        job = _ProductPush(publisher, product, written)
        revised, _ = both(store, partial(revise, written), job.look)
        if revised != written:
            job = _ProductPush(publisher, product, revised)
            job.look()
        job.prepare()
        return job

    jobs = store.gather(partial(prepared, *item) for item in by_product.items())
    if not publisher.dry_run:
        publisher.lag.start_writing()
        store.gather(job.upload for job in jobs if job.missing)
    changed = {bundle.digest for job in jobs for bundle in job.missing}
    if publisher.legacy_signatures:
        changed |= _push_legacy(publisher, [bundle for job in jobs for bundle in job.bundles])
    # The results are in the caller's order, in which the products may be mixed.
    as_pushed = {product: iter(job.drafts) for product, job in zip(by_product, jobs, strict=True)}
    drafts = [next(as_pushed[draft.bundle.product]) for draft in drafts]
    for warning in filter(None, (newer_readers_warning(draft.bundle) for draft in drafts)):
        publisher.warn(warning)
    return [Pushed(draft, draft.bundle.digest in changed) for draft in drafts]


class _ProductPush:
    def __init__(self, publisher: Publisher, product: str, drafts: Sequence[Draft]) -> None:
        self.drafts = drafts
        self.bundles = list({draft.bundle.digest: draft.bundle for draft in drafts}.values())
        # The bundles to upload, once `prepare` has run.
        self.missing: list[Bundle] = []
        self._publisher = publisher
        self._product = product
        self._repository: Repository = publisher.store.repository(product)
        self._stored = ProductReader(product, self._repository, Policy.trusting_nobody())
        # The bundles that are stored whole under their tags, whoever signed them.
        self._whole: list[Bundle] = []
        # The bundles to upload, and their members, whose manifests are there already.
        self._present: set[str] = set()
        self._parts = StoredParts(blobs=set(), tagged_members=set(), statements=set(), unlisted=[])

    def look(self) -> None:
        """Reads which bundles are stored, and what is attached to them. It needs no key, and writes nothing."""
        repository, bundles = self._repository, self.bundles

        def find_content() -> None:
            stored = repository.gather(partial(self._is_stored, bundle) for bundle in bundles)
            self._whole = list(compress(bundles, stored))
            if not self._publisher.dry_run:
                new = [bundle for bundle, is_stored in zip(bundles, stored, strict=True) if not is_stored]
                self._present = stored_digests(repository, new)

        both(repository, find_content, partial(listed, self._stored, [bundle.digest for bundle in bundles]))

    def prepare(self) -> None:
        """Works out all that is to be uploaded. Raises if the signer may not publish, or a bundle is revoked."""
        publisher, policy, repository = self._publisher, self._publisher.policy, self._repository
        if policy:
            signer_in_role(policy, publisher.signer, self._product, publisher.role)
            for bundle in self.bundles:
                if error := combined_error([not_revoked(policy, bundle)], str(DigestRef(self._product, bundle.digest))):
                    raise error
        whole = [bundle.digest for bundle in self._whole]
        done = set(compress(whole, repository.gather(partial(self._is_signed, digest) for digest in whole)))
        self.missing = [bundle for bundle in self.bundles if bundle.digest not in done]
        if publisher.dry_run or not self.missing:
            return
        self._present |= stored_digests(repository, [bundle for bundle in self._whole if bundle.digest not in done])
        absent = [each for each in artifacts_of(self.missing) if each.digest not in self._present]
        # Where there are stored parts to read, the uploads are opened and Git is asked meanwhile.
        expected_blobs = len(absent) + _BLOBS_OF_STATEMENTS if absent and self._present else 0
        open_uploads = partial(repository.expect_blobs, min(expected_blobs, _MAX_OPEN_UPLOADS))
        read_parts = partial(StoredParts.read, self._own_view(), self.missing, self._present)
        self._parts, _ = both(repository, read_parts, partial(both, repository, open_uploads, publisher.git))

    def upload(self) -> None:
        """Puts up the blobs, then the members and bundles by digest, then what refers to them, and last the tags."""
        repository, bundles, stored = self._repository, self.missing, self._parts
        subjects = artifacts_of(bundles)
        absent = [each for each in subjects if each.digest not in self._present]
        attachments = self._sign(bundles, stored, self._publisher.git())
        members = {member.digest: member for bundle in bundles for member in bundle.members}
        artifacts = [*subjects, *(artifact for _, artifact in attachments)]
        blobs = dict.fromkeys(blob for artifact in artifacts for blob in artifact.blobs if blob not in stored.blobs)
        digests = {bundle.digest for bundle in bundles}
        # A bundle verifies once it has its signature, so that waits for every other statement.
        signatures = [item for item in attachments if item[0] in digests and _is_signature(item)]
        with repository.batch():
            repository.gather(partial(repository.put_blob, blob) for blob in blobs)
            repository.gather(partial(self._put, each) for each in absent)
            self._put_statements([item for item in attachments if item not in signatures])
        unlisted = [*stored.unlisted, *((subject, artifact.manifest) for subject, artifact in attachments)]
        untagged = [member for digest, member in members.items() if digest not in stored.tagged_members]
        self._finish(bundles, signatures, untagged, unlisted)

    def _finish(
        self,
        bundles: Sequence[Bundle],
        signatures: Sequence[Attachment],
        untagged: Sequence[Member],
        unlisted: Sequence[tuple[str, bytes]],
    ) -> None:
        """Writes the bundles' signatures, the tags and the lists of referrers.

        A rerun skips a bundle that has both its signature and its tag, so one of those two must wait for the members.
        """
        repository, lag = self._repository, self._publisher.lag
        digests = {bundle.digest for bundle in bundles}
        put_signatures = once(partial(self._put_statements, signatures))

        def list_bundles() -> bool:
            # Bundles stay out of any batch, which could drop what evaluators and approvers add to their lists.
            put_signatures()
            return list_statements(repository, [data for subject, data in unlisted if subject in digests], lag)

        def tag_all() -> bool:
            of_members = [data for subject, data in unlisted if subject not in digests]
            tags = [partial(self._put, each.artifact, content_tag(each.kind, each.digest)) for each in untagged]
            with repository.batch():
                has_lists, _ = both(
                    repository, partial(list_statements, repository, of_members, lag), partial(repository.gather, tags)
                )
            put_signatures()
            tags = [partial(self._put, each.artifact, content_tag("bundle", each.digest)) for each in bundles]
            repository.gather([*tags, *(partial(wait_until_shown, repository, each, lag) for each in signatures[:1])])
            return has_lists

        listed_all = [tag_all(), list_bundles()] if self._whole else repository.gather([list_bundles, tag_all])
        if not all(listed_all):
            self._publisher.warn(unlisted_warning(self._product, "signatures"))

    def _put(self, artifact: Artifact, tag: str | None = None) -> None:
        self._publisher.lag.write(partial(self._repository.put_manifest, artifact.manifest, tag))

    def _put_statements(self, attachments: Sequence[Attachment]) -> None:
        """Stores the manifests alone, since `upload` has seen to every blob."""
        self._repository.gather(
            partial(self._put, artifact, evidence_tag(subject, artifact.digest)) for subject, artifact in attachments
        )

    def _sign(self, bundles: Sequence[Bundle], stored: StoredParts, git: GitState | None) -> list[Attachment]:
        """Returns the statements that this signer has not yet made about the bundles and their members."""
        signer = self._publisher.signer
        assert signer

        def attach(artifacts: Iterable[Artifact], kind: str, predicate: dict[str, Any]) -> list[Attachment]:
            subjects = [each.descriptor for each in artifacts if (each.digest, kind) not in stored.statements]
            return signed_attachments(signer, subjects, kind, predicate)

        artifacts = [bundle.artifact for bundle in bundles]
        members = {member.digest: member.artifact for bundle in bundles for member in bundle.members}
        digests = {bundle.digest for bundle in bundles}
        drafts = [draft for draft in self.drafts if draft.bundle.digest in digests]
        editors = sorted({name for draft in drafts for name in draft.editors})
        authors = [author_name(signer.principal), *editors]
        attachments = attach([*artifacts, *members.values()], SIGNATURE, {"authors": editors} if editors else {})
        attachments += attach(artifacts, PROVENANCE, provenance_predicate(drafts, git, authors))
        for bundle in bundles:
            attachments += attach([bundle.artifact], BUNDLE_ATTESTATION, bundle_predicate(bundle))
        return attachments

    def _is_stored(self, bundle: Bundle) -> bool:
        """Reads the stored bundle in full, so that a push mends what was lost or altered."""
        try:
            manifest = self._repository.get_manifest(content_tag("bundle", bundle.digest))
            return manifest == bundle.artifact.manifest and bool(
                self._stored.bundle(self._stored.downloads.add_manifest(bundle.artifact.manifest))
            )
        except VerificationError:
            return False

    def _own_view(self) -> ProductReader:
        """Returns a reader that trusts only this signer. In a dry run without one, anyone in the policy will do."""
        publisher = self._publisher
        policy = publisher.policy or Policy.trusting_nobody()
        if publisher.signer:
            root = policy.trusted_root or getattr(publisher.signer, "trusted_root", None)
            policy = Policy.trusting(publisher.signer.principal, "this signer", root)
        return self._stored.under(policy)

    def _is_signed(self, digest: str) -> bool:
        """Returns whether this signer signed a bundle. What only the tags show is put back in the list of referrers."""
        content = self._own_view()
        for search in (listed, tagged):
            found = search(content, [digest])
            if any(item.statement.about(digest, SIGNATURE) and item.signer.names for item in found):
                if search is tagged and not self._publisher.dry_run:
                    manifests = [content.manifest(item.digest, "the evidence") for item in found]
                    list_statements(self._repository, manifests, self._publisher.lag)
                return True
        return False


def _is_signature(attachment: Attachment) -> bool:
    annotations = parse_manifest(attachment[1].manifest).annotations or {}
    return annotations.get(PREDICATE_TYPE_ANNOTATION) == SIGNATURE


def _push_legacy(publisher: Publisher, bundles: Sequence[Bundle]) -> set[str]:
    """Adds the signer to the tags that cosign 2 reads, and returns the digests of the bundles that lacked it."""
    signer = publisher.signer
    if signer is None:
        keys = publisher.policy.keys if publisher.policy else []
    elif isinstance(signer.principal, PublicKey):
        keys = [signer.principal]
    else:
        publisher.warn("A keyless push writes no legacy tags: the exported ClusterPolicy reads its Sigstore bundles.")
        return set()

    def add(product: str, statement: LegacySignature | LegacyAttestation) -> str | None:
        repository = publisher.store.repository(product)
        layers = _legacy_layers(repository, statement.tag)
        if any(statement.is_in(layer, keys) for layer in layers):
            return None
        if signer and not publisher.dry_run:
            artifact = legacy_artifact([*layers, statement.signed_by(signer)])
            put_artifact(repository, artifact, statement.tag, publisher.lag)
        return statement.digest

    added = publisher.store.gather(
        partial(add, bundle.product, statement)
        for bundle in bundles
        for statement in (
            LegacySignature(bundle.product, bundle.digest),
            LegacyAttestation(bundle.digest, BUNDLE_ATTESTATION, bundle_predicate(bundle)),
        )
    )
    return set(filter(None, added))


def _legacy_layers(repository: Repository, tag: str) -> list[Layer]:
    """Returns the readable layers at a tag. All signers share the tag, so a rewrite must keep them."""

    def read(layer: Descriptor) -> Layer | None:
        try:
            return (layer, read_blob(repository, layer)) if 0 <= layer.size <= MAX_ENVELOPE_BYTES else None
        except VerificationError:
            return None

    try:
        manifest = repository.get_manifest(tag)
        layers = parse_manifest(manifest).layers if manifest else ()
    except VerificationError:
        return []
    if len(layers) > MAX_REFERRERS:
        raise too_many_referrers()
    return list(filter(None, repository.gather(partial(read, layer) for layer in layers)))
