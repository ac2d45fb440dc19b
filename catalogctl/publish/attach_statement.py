"""Signs a statement once, and attaches it to each of its subjects. Writers check their key's role here first."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from catalogctl.fetch.product_reader import ProductReader
from catalogctl.fetch.reader import Reader
from catalogctl.model.envelope import Envelope, referrer, subject_and_envelope
from catalogctl.model.errors import Untrusted
from catalogctl.model.manifest import Artifact, Descriptor
from catalogctl.model.statement import Predicate, Statement, build_statement
from catalogctl.model.tags import evidence_tag
from catalogctl.signing.signer import Signer
from catalogctl.store.artifact_io import put_artifact
from catalogctl.store.lag import LagWatch
from catalogctl.store.referrers import index_entry, index_referrers
from catalogctl.store.store import Repository
from catalogctl.verify.policy import Policy, SignerIdentity
from catalogctl.verify.signatures import Evidence

# A subject's digest, and the artifact that attaches a statement to it.
Attachment = tuple[str, Artifact]

# Each subject's manifest holds the whole statement, so one statement for all would take quadratic space.
MAX_SUBJECTS = 64


def signer_in_role(policy: Policy, signer: Signer | None, product: str, *roles: str) -> SignerIdentity:
    """Returns who the signer is in the policy. A dry run may have none.

    Raises unless it has one of the roles, since readers would refuse what it signs.
    """
    if signer is None:
        return SignerIdentity()
    identity = policy.identify(signer.principal)
    if identity.retired_at is None and policy.has_role(identity, product, *roles):
        return identity
    wanted = " or ".join(roles)
    if not identity.names:
        cause = f"{signer.principal} is not a signer in the policy"
    elif identity.retired_at is not None:
        cause = f"this {identity.signs_with} of {identity} is retired"
    else:
        cause = f"{identity} does not have the role {wanted} for {product}"
    # A signer who has left stays in the role, for the sake of what they signed.
    in_use = {each.name for each in policy.credentials if each.retired_at is None}
    members = sorted(name for role in roles for name in policy.members(product, role) if name in in_use)
    if identity.retired_at is not None:
        holders = " or ".join(members) or f"a new signer in the role {wanted}"
        raise Untrusted(cause, place=policy.origin, hint=f"Sign with the present key or identity of {holders}.")
    hint = f"Sign as {' or '.join(members)}, or add" if members else "Add"
    raise Untrusted(cause, place=policy.origin, hint=f"{hint} this signer to the role {wanted}.")


def why_not_in_role(policy: Policy, signer: Signer | None, product: str, role: str) -> str | None:
    """Returns why the signer cannot sign in a role for this product. Raises if it has the role for no product."""
    try:
        signer_in_role(policy, signer, product, role)
    except Untrusted as error:
        assert signer
        identity = policy.identify(signer.principal)
        # The empty name stands for every product that has no roles of its own.
        products = ["", *policy.document.get("products", ())]
        if identity.retired_at is not None or not any(policy.has_role(identity, name, role) for name in products):
            raise
        return error.message
    return None


def signed_attachments(
    signer: Signer, subjects: Sequence[Descriptor], predicate_type: str, predicate: Mapping[str, Any] | Predicate
) -> list[Attachment]:
    attachments = []
    for start in range(0, len(subjects), MAX_SUBJECTS):
        some = subjects[start : start + MAX_SUBJECTS]
        envelope = signer.sign(build_statement([subject.digest for subject in some], predicate_type, predicate))
        attachments += [(subject.digest, referrer(envelope, predicate_type, subject)) for subject in some]
    return attachments


def list_again(repository: Repository, content: ProductReader, subject: str, earlier: Evidence) -> None:
    """Adds a statement to its subject's list of referrers, if a run that was stopped left it out."""
    if all(entry.digest != earlier.digest for entry in content.downloads.referrers(subject)):
        index_referrers(repository, subject, [index_entry(content.manifest(earlier.digest, "the evidence"))])


def unlisted_warning(product: str, what: str) -> str:
    return (
        f"The registry would not update a list of referrers in {product}. catalogctl finds the new {what} all the "
        "same; other tools do not."
    )


def attach(repository: Repository, attachments: Sequence[Attachment], lag: LagWatch | None = None) -> bool:
    """Stores statements and lists them. Returns False if a list of referrers could not take one."""
    lag = lag or LagWatch()
    # Each statement has a tag of its own. Some registries take one only if they have its subject.
    repository.gather(
        partial(put_artifact, repository, artifact, evidence_tag(subject, artifact.digest), lag)
        for subject, artifact in attachments
    )
    return list_statements(repository, [artifact.manifest for _, artifact in attachments], lag)


def list_statements(repository: Repository, manifests: Sequence[bytes], lag: LagWatch) -> bool:
    """Adds stored statements to their subjects' lists of referrers. Returns False if a list could not take one."""
    by_subject: dict[str, list[Descriptor]] = {}
    for manifest in manifests:
        by_subject.setdefault(subject_and_envelope(manifest)[0], []).append(index_entry(manifest))
    return all(
        repository.gather(
            partial(lag.write, partial(index_referrers, repository, subject, entries))
            for subject, entries in by_subject.items()
        )
    )


def wait_until_shown(repository: Repository, attachment: Attachment, lag: LagWatch) -> None:
    """Returns once the next command, such as a promotion, is sure to find this statement and all before it."""
    subject, artifact = attachment
    tag = evidence_tag(subject, artifact.digest)
    lag.read_after_write(partial(repository.has_manifest, tag), bool, f"the tag {tag}")


def attach_one(reader: Reader, product: str, attachments: Sequence[Attachment], what: str) -> str:
    """Attaches one statement to its subjects and returns its digest. A warning calls the statement `what`."""
    repository = reader.store.repository(product)
    reader.lag.start_writing()
    if not attach(repository, attachments, reader.lag):
        reader.warn(unlisted_warning(product, what))
    wait_until_shown(repository, attachments[0], reader.lag)
    _, artifact = attachments[0]
    return Statement.read(Envelope.read(artifact.blobs[-1]).payload).digest
