"""Uploads and signs bundles. Members, signatures and attestations go first, and the bundle's own tag last."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

from catalogctl.fetch.find_evidence import listed, tagged
from catalogctl.fetch.product_reader import ProductReader
from catalogctl.model.bundle import Bundle
from catalogctl.model.bundle_format import newer_readers_warning
from catalogctl.model.definitions import Model
from catalogctl.model.digests import digest_of
from catalogctl.model.envelope import index_entry
from catalogctl.model.errors import VerificationError
from catalogctl.model.limits import MAX_ENVELOPE_BYTES, MAX_REFERRERS
from catalogctl.model.manifest import Artifact, Descriptor, parse_manifest
from catalogctl.model.refs import DigestRef
from catalogctl.model.statement import BUNDLE_ATTESTATION, PROVENANCE, SIGNATURE, Identity, Principal, PublicKey
from catalogctl.model.tags import content_tag
from catalogctl.model.times import format_instant, utc_now
from catalogctl.model.value import Value
from catalogctl.publish.attach_statement import attach, signed_attachments, signer_in_role, unlisted_warning
from catalogctl.signing.cosign_v2 import Layer, LegacyAttestation, LegacySignature, legacy_artifact
from catalogctl.signing.signer import Signer
from catalogctl.source.draft import Draft
from catalogctl.source.git_provenance import GitState
from catalogctl.store.artifact_io import put_artifact, read_blob
from catalogctl.store.referrers import index_referrers, too_many_referrers
from catalogctl.store.store import Repository, Store
from catalogctl.util.concurrency import both
from catalogctl.verify.bundles import not_revoked
from catalogctl.verify.check_result import combined_error
from catalogctl.verify.policy import PUBLISHER, Policy

BUILD_TYPE = "https://corp.example/buildtypes/catalogctl-push/v1"
LOCAL_BUILDER = "https://corp.example/builders/catalogctl/local"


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


def push(publisher: Publisher, drafts: Sequence[Draft]) -> list[Pushed]:
    """Uploads drafts that have passed lint. A bundle that is there, whole and signed by this signer, is left alone."""
    by_product: dict[str, list[Draft]] = {}
    for draft in drafts:
        by_product.setdefault(draft.bundle.product, []).append(draft)
    jobs = [_ProductPush(publisher, product, its_drafts) for product, its_drafts in by_product.items()]
    gather = publisher.store.gather
    missing = gather(job.missing for job in jobs)
    if not publisher.dry_run:
        git = publisher.git() if any(missing) else None
        gather(partial(job.upload, bundles, git) for job, bundles in zip(jobs, missing, strict=True) if bundles)
    changed = {bundle.digest for bundles in missing for bundle in bundles}
    if publisher.legacy_signatures:
        changed |= _push_legacy(publisher, list({draft.bundle.digest: draft.bundle for draft in drafts}.values()))
    for warning in filter(None, (newer_readers_warning(draft.bundle) for draft in drafts)):
        publisher.warn(warning)
    return [Pushed(draft, draft.bundle.digest in changed) for draft in drafts]


class _ProductPush:
    def __init__(self, publisher: Publisher, product: str, drafts: Sequence[Draft]) -> None:
        self._publisher = publisher
        self._product = product
        self._drafts = drafts
        self._repository: Repository = publisher.store.repository(product)
        self._stored = ProductReader(product, self._repository, Policy.trusting_nobody())
        self._tagged_before = False

    def missing(self) -> list[Bundle]:
        """Returns the bundles to upload. Raises if the signer may not publish, or a bundle is revoked."""
        publisher, policy = self._publisher, self._publisher.policy
        bundles = list({draft.bundle.digest: draft.bundle for draft in self._drafts}.values())
        repository = self._repository
        stored, _ = both(
            repository,
            lambda: repository.gather(partial(self._is_stored, bundle) for bundle in bundles),
            lambda: listed(self._stored, [bundle.digest for bundle in bundles]),
        )
        self._tagged_before = any(stored)
        if policy:
            signer_in_role(policy, publisher.signer, self._product, publisher.role)
            for bundle in bundles:
                if error := combined_error([not_revoked(policy, bundle)], str(DigestRef(self._product, bundle.digest))):
                    raise error
        present = [bundle.digest for bundle, is_stored in zip(bundles, stored, strict=True) if is_stored]
        signed = repository.gather(partial(self._is_signed, digest, thorough=True) for digest in present)
        done = set(compress(present, signed))
        return [bundle for bundle in bundles if bundle.digest not in done]

    def upload(self, bundles: Sequence[Bundle], git: GitState | None) -> None:
        repository, signer = self._repository, self._publisher.signer
        assert signer
        members = {member.digest: member for bundle in bundles for member in bundle.members}
        blobs = dict.fromkeys(blob for bundle in bundles for blob in bundle.artifact.blobs)

        def put_members() -> None:
            repository.gather(partial(repository.put_blob, blob) for blob in blobs)
            with repository.batch():
                repository.gather(
                    partial(repository.put_manifest, member.artifact.manifest, content_tag(member.kind, digest))
                    for digest, member in members.items()
                )

        def sign() -> None:
            signed = repository.gather(partial(self._is_signed, digest, thorough=False) for digest in members)
            unsigned = [member.artifact for member, done in zip(members.values(), signed, strict=True) if not done]
            self._attach(signer, bundles, unsigned, git)

        repository.gather([put_members, sign])
        repository.gather(
            partial(repository.put_manifest, bundle.artifact.manifest, content_tag("bundle", bundle.digest))
            for bundle in bundles
        )

    def _attach(self, signer: Signer, bundles: Sequence[Bundle], members: list[Artifact], git: GitState | None) -> None:
        subjects = [bundle.artifact.descriptor for bundle in bundles]
        digests = {bundle.digest for bundle in bundles}
        drafts = [draft for draft in self._drafts if draft.bundle.digest in digests]
        sources = [draft.path for draft in drafts]
        editors = sorted({name for draft in drafts for name in draft.editors})
        provenance = _provenance_predicate(sources, git, [_author(signer.principal), *editors])
        attachments = signed_attachments(
            signer,
            [*subjects, *(item.descriptor for item in members)],
            SIGNATURE,
            {"authors": editors} if editors else {},
        )
        attachments += signed_attachments(signer, subjects, PROVENANCE, provenance)
        for bundle, subject in zip(bundles, subjects, strict=True):
            attachments += signed_attachments(signer, [subject], BUNDLE_ATTESTATION, _bundle_predicate(bundle))
        repository, own = self._repository, [item for item in attachments if item[0] in digests]

        def attach_to_members() -> bool:
            # Bundles stay out of the batch, which could drop what evaluators and approvers add to their lists.
            with repository.batch():
                return attach(repository, [item for item in attachments if item[0] not in digests])

        # A rerun skips a bundle that has both its tag and its signature, so one of those must be written last.
        # The signatures are first in `own`, and are held back if a tag is already there.
        held_back = len(subjects) if self._tagged_before else 0
        indexed = repository.gather([attach_to_members, lambda: attach(repository, own[held_back:])])
        indexed.append(attach(repository, own[:held_back]))
        if not all(indexed):
            self._publisher.warn(unlisted_warning(self._product, "signatures"))

    def _is_stored(self, bundle: Bundle) -> bool:
        """Reads the stored bundle in full, so that a push mends what was lost or altered."""
        try:
            manifest = self._repository.get_manifest(content_tag("bundle", bundle.digest))
            return manifest == bundle.artifact.manifest and bool(
                self._stored.bundle(self._stored.downloads.add_manifest(bundle.artifact.manifest))
            )
        except VerificationError:
            return False

    def _is_signed(self, digest: str, *, thorough: bool) -> bool:
        """Returns whether this signer signed `digest`. In a dry run without one, anyone in the policy will do.

        With `thorough`, it also searches the tags, and puts what it finds there back in the list of referrers.
        """
        publisher = self._publisher
        policy = publisher.policy or Policy.trusting_nobody()
        if publisher.signer:
            root = policy.trusted_root or getattr(publisher.signer, "trusted_root", None)
            policy = Policy.trusting(publisher.signer.principal, "this signer", root)
        content = self._stored.under(policy)
        for search in (listed, tagged) if thorough else (listed,):
            found = search(content, [digest])
            if any(item.statement.about(digest, SIGNATURE) and item.signer.names for item in found):
                if search is tagged and not publisher.dry_run:
                    entries = [index_entry(content.manifest(item.digest, "the evidence")) for item in found]
                    index_referrers(self._repository, digest, entries)
                return True
        return False


def _author(principal: Principal) -> str:
    return principal.name if isinstance(principal, Identity) else f"key:{digest_of(principal.der)}"


def _bundle_predicate(bundle: Bundle) -> dict[str, Any]:
    """Lists every digest that a bundle binds, so that an admission policy can compare a pod's annotations."""
    spec = bundle.spec
    engines = [
        {"weightDigest": model.weight_digest, "servingImage": model.serving_image}
        for model in bundle.definitions(Model).values()
        if model.serving_image and model.weight_digest not in (None, bundle.weight_digest)
    ]
    fields = {
        "product": spec.product,
        "catalogVer": spec.catalog_ver,
        "evalDataset": spec.eval_dataset,
        "bundleDigest": bundle.digest,
        "promptDigest": spec.prompt.digest,
        "toolsetDigest": spec.toolset.digest,
        "servingConfigDigest": spec.serving_config.digest,
        "weightDigest": bundle.weight_digest,
        "weightUri": spec.weight_uri,
        "servingImage": bundle.serving_image,
        "fallbackModel": bundle.outside_digests.get("fallback model"),
        "otherEngines": engines or None,
        "members": [{"kind": member.kind, "id": member.id, "digest": member.digest} for member in bundle.members],
    }
    return _without_none(fields)


def _provenance_predicate(sources: Sequence[str], git: GitState | None, authors: list[str]) -> dict[str, Any]:
    """Returns SLSA provenance v1. `sources` are the bundles' files, relative to the catalog."""
    builder, invocation = _builder()
    parameters = {"bundles": sorted(sources), "catalog": git.path if git else None, "dirty": git.dirty if git else None}
    revision = (
        [_without_none({"uri": git.remote and f"git+{git.remote}", "digest": {"gitCommit": git.commit}})] if git else []
    )
    return {
        "buildDefinition": {
            "buildType": BUILD_TYPE,
            "externalParameters": _without_none(parameters),
            "internalParameters": {"authors": authors},
            "resolvedDependencies": revision,
        },
        "runDetails": {
            "builder": {"id": builder},
            "metadata": _without_none({"invocationId": invocation, "finishedOn": format_instant(utc_now())}),
        },
    }


def _builder() -> tuple[str, str | None]:
    """Returns the builder's id and the run's URL, from the environment of GitHub Actions or GitLab CI."""
    env = os.environ
    if (server := env.get("GITHUB_SERVER_URL")) and (workflow := env.get("GITHUB_WORKFLOW_REF")):
        run = f"{server}/{env.get('GITHUB_REPOSITORY')}/actions/runs/{env.get('GITHUB_RUN_ID')}"
        return f"{server}/{workflow}", f"{run}/attempts/{env.get('GITHUB_RUN_ATTEMPT', '1')}"
    if env.get("GITLAB_CI") and (project := env.get("CI_PROJECT_URL")):
        return f"{project}/-/runners/{env.get('CI_RUNNER_ID')}", env.get("CI_JOB_URL")
    return LOCAL_BUILDER, None


def _without_none(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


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
            put_artifact(repository, legacy_artifact([*layers, statement.signed_by(signer)]), statement.tag)
        return statement.digest

    added = publisher.store.gather(
        partial(add, bundle.product, statement)
        for bundle in bundles
        for statement in (
            LegacySignature(bundle.product, bundle.digest),
            LegacyAttestation(bundle.digest, BUNDLE_ATTESTATION, _bundle_predicate(bundle)),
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
