"""Signs an approval of a bundle for a label. The same statement is that role's review of the bundle's toolset."""

from functools import partial

from catalogctl.fetch.find_evidence import discover
from catalogctl.fetch.product_reader import ProductReader
from catalogctl.fetch.reader import Reader
from catalogctl.model.bundle import Bundle
from catalogctl.model.envelope import referrer
from catalogctl.model.manifest import Artifact, Descriptor, parse_manifest
from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.model.statement import SIGNATURE, ApprovalPredicate
from catalogctl.model.value import Value
from catalogctl.publish.attach_statement import (
    attach_one,
    list_again,
    signed_attachments,
    signer_in_role,
)
from catalogctl.signing.signer import Signer
from catalogctl.store.artifact_io import read_blob
from catalogctl.verify.gates import predicate_here, tools_to_review
from catalogctl.verify.policy import SignerIdentity
from catalogctl.verify.signatures import Evidence


class Approval(Value):
    approver: SignerIdentity
    # This is the digest to list in the policy's `revoked`. A dry run of a new approval has none.
    statement_digest: str | None
    changed: bool


class ReplacedBundle(Value):
    """What a bundle would take the place of. It is None where a label is empty, or what it has cannot be read."""

    label: str
    scopes: list[str]
    bundle: Bundle | None


def replaced_by_promotion(reader: Reader, product: str, label: str) -> list[ReplacedBundle]:
    """Returns each bundle that the label serves now. A canary takes its share from production."""
    label = PRODUCTION if label == CANARY and PRODUCTION in reader.policy.labels else label
    groups: dict[str | None, ReplacedBundle] = {}
    for name, scope in reader.product(product).view(label).scopes.items():
        if error := scope.error:
            reader.warn(f"What is there now fails verification. {error}")
        if scope.served:
            bundle = scope.served.facts.bundle if scope.served.facts else None
            groups.setdefault(bundle.digest if bundle else None, ReplacedBundle(label, [], bundle)).scopes.append(name)
    return list(groups.values()) or [ReplacedBundle(label, [], None)]


def approve(
    reader: Reader, signer: Signer | None, bundle: Bundle, role: str, label: str, *, reason: str | None, dry_run: bool
) -> Approval:
    """Signs an approval of a bundle that has been verified. Only a dry run may have no signer."""
    policy, product = reader.policy, bundle.product
    approver = signer_in_role(policy, signer, product, role)
    toolset = bundle.member("toolset", bundle.spec.toolset.id)
    assert toolset
    wanted = ApprovalPredicate(
        domain=policy.domain,
        product=product,
        time=reader.clock(),
        label=label,
        role=role,
        bundle=bundle.digest,
        toolset=toolset.digest,
        reason=reason,
    )

    def own_approval(item: Evidence, subject: str) -> ApprovalPredicate | None:
        if not item.signer.aliases & approver.aliases or item.rejection(policy, product, role):
            return None
        said = predicate_here(policy, product, item, ApprovalPredicate, subject)
        return said if said and said.role == role else None

    def is_same_approval(item: Evidence) -> bool:
        said = own_approval(item, bundle.digest)
        return said is not None and (said.label, said.bundle) == (label, bundle.digest)

    needs_review = bool(tools_to_review(bundle))
    content = reader.product(product)
    found = discover(content, [bundle.digest], lambda found: any(map(is_same_approval, found)))
    _warn_if_no_gate_counts_it(reader, bundle, role, label, approver, found)
    reviewed = None
    if needs_review:
        # The toolset is searched apart, as one search keeps only one of a statement's attachments.
        is_review = partial(own_approval, subject=toolset.digest)
        on_toolset = discover(content, [toolset.digest], lambda items: any(map(is_review, items)))
        reviewed = next(filter(is_review, on_toolset), None)
    earlier, repository = next(filter(is_same_approval, found), None), reader.store.repository(product)
    for subject, item in ((bundle.digest, earlier), (toolset.digest, reviewed)):
        if item and not dry_run:
            list_again(repository, content, subject, item)
    if earlier and (reviewed or not needs_review):
        return Approval(approver, earlier.statement.digest, changed=False)
    if dry_run or signer is None:
        return Approval(approver, None, changed=True)
    subjects = [bundle.artifact.descriptor, toolset.artifact.descriptor]
    # A stopped run can attach it to the bundle alone. A second statement would outlive the revocation of that one.
    review = _attached_to(content, earlier, subjects[1]) if earlier and own_approval(earlier, toolset.digest) else None
    if review and review.digest not in policy.revoked:
        attachments = [(toolset.digest, review)]
    else:
        # One review a signer is enough on the toolset, whose list would otherwise grow with every release.
        attachments = signed_attachments(signer, subjects, wanted.type, wanted)
        attachments = attachments if needs_review and not reviewed else attachments[:1]
    return Approval(approver, attach_one(reader, product, attachments, "approval"), changed=True)


def _attached_to(content: ProductReader, approval: Evidence, subject: Descriptor) -> Artifact:
    layer = parse_manifest(content.manifest(approval.digest, "the approval")).layers[0]
    return referrer(read_blob(content.repository, layer), ApprovalPredicate.type, subject)


def _warn_if_no_gate_counts_it(
    reader: Reader, bundle: Bundle, role: str, label: str, approver: SignerIdentity, found: list[Evidence]
) -> None:
    gates = reader.policy.gates(bundle.product, label)
    if role != gates.tool_review and role not in gates.approvals:
        reader.warn(f"No gate of {label} asks for the role {role} today.")
    if any(item.statement.about(bundle.digest, SIGNATURE) and item.signer.aliases & approver.aliases for item in found):
        reader.warn(f"{approver} is an author of this bundle, so no gate counts this approval. Ask someone else.")
