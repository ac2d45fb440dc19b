"""Signs a statement once, and attaches it to each of its subjects."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from catalogctl.fetch.product import ProductReader
from catalogctl.model.envelope import index_entry, referrer
from catalogctl.model.manifest import Artifact, Descriptor
from catalogctl.model.statement import Predicate, build_statement
from catalogctl.model.tags import evidence_tag
from catalogctl.signing.signer import Signer
from catalogctl.store.artifacts import put_artifact
from catalogctl.store.referrers import index_referrers
from catalogctl.store.store import Repository
from catalogctl.verify.signatures import Evidence

# A subject's digest, and the artifact that attaches a statement to it.
Attachment = tuple[str, Artifact]

# Each subject's manifest holds the whole statement, so one statement for all would take quadratic space.
MAX_SUBJECTS = 64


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


def attach(repository: Repository, attachments: Sequence[Attachment]) -> bool:
    """Stores each statement under a tag of its own. Returns False if a list of referrers could not take one."""
    by_subject: dict[str, list[Artifact]] = {}
    for subject, artifact in attachments:
        by_subject.setdefault(subject, []).append(artifact)

    def attach_to(subject: str, artifacts: list[Artifact]) -> bool:
        repository.gather(partial(put_artifact, repository, a, evidence_tag(subject, a.digest)) for a in artifacts)
        return index_referrers(repository, subject, [index_entry(artifact.manifest) for artifact in artifacts])

    return all(repository.gather(partial(attach_to, *item) for item in by_subject.items()))
