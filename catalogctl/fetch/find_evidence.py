"""Finds evidence that no record names yet. A search stops as soon as it has enough to open the gates."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing, suppress
from datetime import datetime
from functools import partial

from catalogctl.fetch.earlier_reviews import earlier_wordings
from catalogctl.fetch.history import walk
from catalogctl.fetch.product_reader import ProductReader
from catalogctl.fetch.reader import Reader
from catalogctl.fetch.soak_time import soaked_promotion
from catalogctl.model.bundle import Bundle
from catalogctl.model.definitions import Model, Serving
from catalogctl.model.digests import is_digest
from catalogctl.model.envelope import PREDICATE_TYPE_ANNOTATION, subject_and_envelope
from catalogctl.model.errors import CatalogError, Denied, Malformed, VerificationError
from catalogctl.model.limits import MAX_STATEMENTS
from catalogctl.model.manifest import Artifact, parse_manifest
from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.model.record import Change
from catalogctl.model.statement import (
    BUNDLE_ATTESTATION,
    PROVENANCE,
    SIGNATURE,
    ApprovalPredicate,
    EvalPredicate,
    MetricsPredicate,
    Provenance,
    ReviewPredicate,
)
from catalogctl.model.tags import evidence_tag, evidence_tag_prefix
from catalogctl.model.value import replace
from catalogctl.store.open import open_image_repository
from catalogctl.util.concurrency import both
from catalogctl.verify.bundles import bundle_checks, signatures_of
from catalogctl.verify.chain import evidence_for
from catalogctl.verify.check_result import Check, CheckName, failed_checks
from catalogctl.verify.entries import judge_promotion
from catalogctl.verify.gates import PromotionFacts, allows_rewording, gated_labels
from catalogctl.verify.inputs import Inputs
from catalogctl.verify.ownership import edit_behind
from catalogctl.verify.policy import SignerIdentity
from catalogctl.verify.signatures import Evidence, read_evidence

_NO_GATE_ASKS_FOR = (PROVENANCE, BUNDLE_ATTESTATION)
# No statement can make these pass, so their failing is no reason to search further.
_NEED_NO_EVIDENCE = {CheckName.AFTER, CheckName.FREEZE, CheckName.REVOKED, CheckName.SETTINGS, CheckName.EGRESS}


def discover(
    product: ProductReader, subjects: Sequence[str], enough: Callable[[list[Evidence]], bool]
) -> list[Evidence]:
    """Returns the statements about `subjects`, trusted or not."""
    found = listed(product, subjects)
    return found if enough(found) else _distinct([*found, *tagged(product, subjects)])


def listed(product: ProductReader, subjects: Sequence[str]) -> list[Evidence]:
    """Returns what the lists of referrers show. Parallel attaches and immutable tags can leave those incomplete."""

    def about(subject: str) -> list[Evidence]:
        digests = [
            entry.digest
            for entry in product.downloads.referrers(subject)
            if (entry.annotations or {}).get(PREDICATE_TYPE_ANNOTATION) not in _NO_GATE_ASKS_FOR
        ]
        return _read(product, [*digests, *product.unstored_evidence.get(subject, ())], subjects)

    found = product.repository.gather(partial(about, subject) for subject in subjects)
    return _distinct(item for items in found for item in items)


def tagged(product: ProductReader, subjects: Sequence[str]) -> list[Evidence]:
    """Returns all that catalogctl attached, each of which has a tag of its own, at the cost of listing tags."""
    prefixes = tuple(map(evidence_tag_prefix, subjects))
    listing = product.repository.tags(prefixes[0] if len(prefixes) == 1 else "")
    tags = [tag for tag in listing if tag.startswith(prefixes)]
    if len(tags) > MAX_STATEMENTS * len(subjects):
        raise _too_many_statements(subjects[0])
    return _read(product, tags, subjects)


def statement_references(product: ProductReader, subject: str) -> list[str]:
    """Returns a digest or a tag for every statement about `subject`.

    The index that stands in for a referrers API can lose an entry in a race, and takes no more once it is full. So
    the tags are read too, and only a registry with that API may refuse to list them.
    """

    def referrers() -> list[str]:
        with suppress(Malformed):
            return [entry.digest for entry in product.downloads.referrers(subject)]
        return []

    def own_tags() -> list[str]:
        try:
            return product.downloads.evidence_tags(subject)
        except Denied as error:
            if product.repository.referrers(subject) is not None:
                return []
            error.message = f"a failed eval could be missed without a list of tags or a referrers API: {error.message}"
            raise

    digests, tags = both(product.downloads, referrers, own_tags)
    references = [*digests, *sorted(set(tags) - {evidence_tag(subject, digest) for digest in digests})]
    if len(references) > MAX_STATEMENTS:
        raise _too_many_statements(subject)
    return references


def _too_many_statements(subject: str) -> Malformed:
    message = f"{subject} has more statements than the limit of {MAX_STATEMENTS:,}"
    return Malformed(message, hint="Delete those that nobody needs.")


def every_statement(product: ProductReader, subject: str, predicate_types: Collection[str]) -> list[Evidence]:
    """Returns all statements of some types about `subject`, trusted or not, for a rule that one more could change."""

    def wanted(reference: str) -> str | None:
        # The manifest says what it carries, which saves checking the signatures of all other statements.
        with suppress(VerificationError):
            manifest = product.downloads.find_manifest(reference)
            if manifest and (parse_manifest(manifest).annotations or {}).get(PREDICATE_TYPE_ANNOTATION) in kinds:
                return reference
        return None

    kinds, references = {*predicate_types, None}, statement_references(product, subject)
    found = _read(product, filter(None, product.downloads.gather(partial(wanted, r) for r in references)), [subject])
    return _distinct(item for item in found if item.statement.predicate_type in predicate_types)


def provenance_of(product: ProductReader, bundle: str) -> list[Provenance]:
    """Returns what the policy's signers say of each push of a bundle. An operator's edit has no provenance."""
    return [provenance for _, provenance in pushes_of(product, bundle)]


def pushes_of(product: ProductReader, bundle: str) -> list[tuple[SignerIdentity, Provenance]]:
    """Returns the same, each with its signer."""
    entries = product.downloads.referrers(bundle)
    digests = [each.digest for each in entries if (each.annotations or {}).get(PREDICATE_TYPE_ANNOTATION) == PROVENANCE]
    found = _read(product, digests, [bundle]) or tagged(product, [bundle])
    signed = [item for item in found if item.signer.names and item.statement.about(bundle, PROVENANCE)]
    return [(item.signer, item.statement.provenance) for item in signed if item.statement.provenance]


def digests_of(evidence: Iterable[Evidence]) -> tuple[str, ...]:
    return tuple(sorted(item.digest for item in evidence))


def judge_bundle(product: ProductReader, digest: str) -> tuple[Bundle, list[Check]]:
    """Returns a bundle with the checks that must hold for any use of it. No gate is among them."""
    bundle, _ = both(product.repository, partial(product.bundle, digest), partial(listed, product, [digest]))

    def checks(evidence: Sequence[Evidence]) -> list[Check]:
        return bundle_checks(product.policy, bundle, evidence, product.run(edit_behind, bundle, evidence))

    found = discover(product, [digest], lambda found: not failed_checks(checks(found)))
    if failed_checks(checks(found)):
        found = [named_in_history(product, bundle, item) for item in signatures_of(digest, found)]
    return bundle, checks(found)


def judge_candidate(
    reader: Reader,
    bundle: Bundle,
    label: str,
    change: Change,
    mover: SignerIdentity,
    now: datetime,
    replaced: Iterable[Bundle] = (),
) -> tuple[PromotionFacts, list[Check]]:
    """Judges a promotion that has not been made, with all the evidence that the store has for it."""
    product = reader.product(bundle.product)
    facts = PromotionFacts(label=label, bundle=bundle, change=change, mover=mover, time=now, replaced=tuple(replaced))
    gates = [reader.policy.gates(bundle.product, name) for name in gated_labels(reader.policy, facts)]
    if after := next((each.after for each in reversed(gates) if each.after), None):
        soaked = soaked_promotion(product, bundle.digest, *after, now)
        facts = replace(facts, change=replace(change, after=soaked.digest if soaked else None))
    evidence = collect_evidence(reader, facts)
    facts = replace(facts, evidence=tuple(evidence), change=replace(facts.change, evidence=digests_of(evidence)))
    return product.run_with(partial(judge_promotion, facts=facts), now=now)


def collect_evidence(reader: Reader, facts: PromotionFacts) -> list[Evidence]:
    """Returns statements by the policy's present signers that could count for a promotion, beyond those it has."""
    policy, bundle, product = reader.policy, facts.bundle, reader.product(facts.bundle.product)
    labels = [CANARY, PRODUCTION] if facts.label == CANARY and PRODUCTION in policy.labels else [facts.label]
    gates = [policy.gates(bundle.product, label) for label in labels]
    subjects = [bundle.digest]
    if any(each.tool_review for each in gates):
        # Whether read-only tools need a review can depend on an operator's edit, which is not known yet.
        toolset = [bundle.spec.toolset.digest] if bundle.toolset.tools else []
        subjects += dict.fromkeys([*toolset, *(subject.member.digest for subject in facts.review_subjects)])
    if any(each.signed_weights for each in gates):
        subjects.extend(filter(is_digest, bundle.outside_digests.values()))

    def failing(found: list[Evidence]) -> set[CheckName]:
        return failed_checks(product.run(judge_promotion, replace(facts, evidence=(*facts.evidence, *found)))[1])

    found = discover(product, subjects, lambda found: failing(found) <= _NEED_NO_EVIDENCE)
    if "reviews" in policy.document and (edit := product.run(edit_behind, bundle, [*facts.evidence, *found])):
        # Only the witness of an operator's base can say that an approver did not write that.
        of_base = discover(product, [edit.base.digest], lambda more: failing([*found, *more]) <= _NEED_NO_EVIDENCE)
        found = _distinct([*found, *(item for item in of_base if item.predicate(ReviewPredicate, edit.base.digest))])
    failed = failing(found)
    may_be_reworded = CheckName.TOOL_REVIEW in failed and allows_rewording(policy, facts)
    if may_be_reworded and (earlier := earlier_wordings(product, bundle)):
        reviews = discover(product, earlier, lambda more: CheckName.TOOL_REVIEW not in failing([*found, *more]))
        found = _distinct([*found, *reviews])
        failed = failing(found)
    # Only a bundle that a publisher signed may send a reader to other registries.
    if CheckName.SIGNED_WEIGHTS in failed and CheckName.SIGNATURE not in failed:
        found += _builder_signatures(reader, bundle)
        failed = failing(found)
    relevant = [item for item in found if item not in facts.evidence and _bears_on(bundle, item)]
    if failed:
        # Statements that cannot count are kept only to explain the refusal.
        return relevant
    return [item for item in relevant if item.signer.names and item.signer.retired_at is None]


def _bears_on(bundle: Bundle, item: Evidence) -> bool:
    if item.statement.predicate_type == SIGNATURE:
        return not item.statement.subjects.isdisjoint([bundle.digest, *bundle.outside_digests.values()])
    shapes = (EvalPredicate, MetricsPredicate, ApprovalPredicate, ReviewPredicate)
    return any(item.statement.predicate_type == shape.type for shape in shapes)


def named_in_history(product: ProductReader, bundle: Bundle, item: Evidence) -> Evidence:
    """A retired key's statement counts if the key's last record of some label, or one before it, names it."""
    for place, digest in sorted((item.signer.retired_at or {}).items()):
        name, _, label = place.partition(":")
        if name != product.name or label not in product.policy.labels:
            continue
        for record in walk(product, product.record(digest)):
            changes = (change for change in record.changes.values() if change.bundle == bundle.digest)
            for named in sorted({digest for change in changes for digest in change.evidence}):
                evidence = product.run(evidence_for, record, named)
                if evidence.before_retirement and evidence.statement.digest == item.statement.digest:
                    return evidence
    return item


def _builder_signatures(reader: Reader, bundle: Bundle) -> list[Evidence]:
    """Reads the repositories that the bundle names. A digest with none, such as a fallback's, is sought in all."""
    named = [bundle.spec.weight_uri, bundle.spec.serving_image]
    named += [serving.router.fallback_model for serving in bundle.definitions(Serving).values() if serving.router]
    named += [model.serving_image for model in bundle.definitions(Model).values()]
    repositories = sorted({name.partition("@")[0] for name in named if name and "@" in name})
    found = reader.store.gather(partial(_signatures_in, reader, bundle, name) for name in repositories)
    return [item for items in found for item in items]


def _signatures_in(reader: Reader, bundle: Bundle, name: str) -> list[Evidence]:
    try:
        store, repository = open_image_repository(name, reader.store.location)
        with closing(store):
            images = ProductReader(bundle.product, repository, reader.policy)
            found = [item for item in listed(images, sorted(set(bundle.outside_digests.values()))) if item.signer.names]
            for item in found:
                # The writer copies these beside the bundle, so that readers need no other registry.
                reader.product(bundle.product).downloads.add_artifact(images.run(signed_artifact, item.digest))
            return found
    except CatalogError as error:
        reader.warn(f"The signatures in {name} could not be read. {error}")
        return []


def signed_artifact(inputs: Inputs, reference: str) -> Artifact:
    """Returns a statement's manifest with its envelope, ready to be stored again."""
    manifest = inputs.objects.manifest(reference, "the signature")
    return Artifact(manifest, (inputs.objects.blob(subject_and_envelope(manifest)[1]),))


def _read(product: ProductReader, references: Iterable[str], subjects: Sequence[str]) -> list[Evidence]:
    def read(reference: str) -> Evidence | None:
        # Anyone who can write can attach anything. What is not a signed statement proves nothing, and harms nothing.
        try:
            manifest = product.downloads.find_manifest(reference)
            return product.run(read_evidence, product.downloads.add_manifest(manifest)) if manifest else None
        except VerificationError:
            return None

    found = product.repository.gather(partial(read, reference) for reference in references)
    return [item for item in found if item and not item.statement.subjects.isdisjoint(subjects)]


def _distinct(evidence: Iterable[Evidence]) -> list[Evidence]:
    """Returns one of each statement by each signer, however often it is attached."""
    ordered = sorted(evidence, key=lambda item: item.digest)
    by_meaning = {
        (item.statement.digest, item.signer.author_names, item.signer.retired_at is None): item for item in ordered
    }
    return list(by_meaning.values())
