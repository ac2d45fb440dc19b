"""Finding evidence that no record names yet. More evidence can only open a gate, so a search may stop early."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from catalogctl.fetch.content import Content
from catalogctl.model.errors import Malformed, VerificationError
from catalogctl.model.limits import MAX_REFERRERS
from catalogctl.model.statement import BUNDLE_ATTESTATION, PROVENANCE
from catalogctl.model.tags import evidence_tag_prefix
from catalogctl.signing.envelope import PREDICATE_TYPE_ANNOTATION
from catalogctl.verify.facts import Evidence

_NO_GATE_ASKS_FOR = (PROVENANCE, BUNDLE_ATTESTATION)


def discover(content: Content, subjects: Sequence[str], enough: Callable[[list[Evidence]], bool]) -> list[Evidence]:
    """The statements about `subjects`, trusted or not."""
    found = listed(content, subjects)
    return found if enough(found) else _distinct([*found, *tagged(content, subjects)])


def listed(content: Content, subjects: Sequence[str]) -> list[Evidence]:
    """What the referrers lists show. Parallel attaches and immutable tags can leave them incomplete."""

    def of(subject: str) -> list[Evidence]:
        entries = content.referrers(subject)
        digests = [
            e.digest for e in entries if (e.annotations or {}).get(PREDICATE_TYPE_ANNOTATION) not in _NO_GATE_ASKS_FOR
        ]
        return _read(content, digests, subjects)

    return _distinct(item for found in content.repository.gather(partial(of, s) for s in subjects) for item in found)


def tagged(content: Content, subjects: Sequence[str]) -> list[Evidence]:
    """What has a tag of its own: all that catalogctl attached, at the cost of listing every tag."""
    prefixes = tuple(map(evidence_tag_prefix, subjects))
    tags = [tag for tag in content.repository.tags() if tag.startswith(prefixes)]
    if len(tags) > MAX_REFERRERS * len(subjects):
        raise Malformed(f"{subjects[0]} has more statements than the limit of {MAX_REFERRERS}")
    return _read(content, tags, subjects)


def _read(content: Content, references: Iterable[str], subjects: Sequence[str]) -> list[Evidence]:
    def read(reference: str) -> Evidence | None:
        # Anyone who can write can attach anything. What is not a signed statement proves nothing, and harms nothing.
        try:
            manifest = content.find_manifest(reference)
            return content.keep_evidence(manifest) if manifest else None
        except VerificationError:
            return None

    found = content.repository.gather(partial(read, reference) for reference in references)
    return [item for item in found if item and not item.statement.subjects.isdisjoint(subjects)]


def _distinct(evidence: Iterable[Evidence]) -> list[Evidence]:
    """One of each statement by each signer, however often it is attached."""
    ordered = sorted(evidence, key=lambda item: item.digest)
    return list(
        {(item.statement.digest, item.party.names, item.party.retired_at is None): item for item in ordered}.values()
    )
