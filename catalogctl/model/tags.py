"""Every tag that catalogctl writes. A label has no dot or underscore, so no two of these can meet."""

from catalogctl.model.digests import hex_of


def record_tag(label: str, seq: int) -> str:
    return f"{label}.{seq}"


def claim_tag(label: str, seq: int) -> str:
    return f"{label}.{seq}.claim"


def door_tag(label: str, seq: int) -> str:
    return f"{label}.{seq}.door"


def content_tag(kind: str, digest: str) -> str:
    """The tag of a bundle, a member or an eval result."""
    return f"{kind}_{hex_of(digest)}"


def record_signature_tag(record: str) -> str:
    return f"signature_{hex_of(record)}"


def rollout_progress_tag(record: str) -> str:
    return f"rollout_progress_{hex_of(record)}"


def evidence_tag_prefix(subject: str) -> str:
    return f"evidence_{hex_of(subject)}_"


def evidence_tag(subject: str, evidence: str) -> str:
    return evidence_tag_prefix(subject) + hex_of(evidence)[:32]
