"""Builds the documents for a label's record and for one of the policy, which `log`, `policy log` and `watch` show."""

from collections.abc import Sequence
from typing import Literal

from catalogctl.audit.log import LogEntry
from catalogctl.model.canary_signals import CanaryVerdict
from catalogctl.model.counts_and_lists import some_of
from catalogctl.model.digests import short
from catalogctl.model.record import Change
from catalogctl.model.refs import LabelRef
from catalogctl.model.times import format_instant
from catalogctl.session.canary_documents import CanaryVerdictDocument
from catalogctl.session.json_documents import CommandFailure, JsonDocument
from catalogctl.verify.published_policy import PolicyEvent


class RecordChangeDocument(JsonDocument):
    scopes: list[str]
    bundle_digest: str | None
    evidence: list[str]
    percent: float | None
    expires: str | None


class RecordDocument(JsonDocument):
    # This is PRODUCT:LABEL.
    ref: str
    seq: int
    digest: str
    action: str
    # This is null unless all of the record's changes name the same bundle.
    bundle_digest: str | None
    signer: str | None
    # If today's policy does not trust the record and the published policy of its date did, this is who signed it.
    former_signer: str | None
    time: str
    reason: str | None
    commit: str | None
    policy_digest: str
    changes: list[RecordChangeDocument]
    # If a rollout made the move after it watched a canary, this is the verdict that it signed.
    canaries: list[CanaryVerdictDocument]
    # If today's policy does not trust the record, this says why.
    error: CommandFailure | None


class PolicyEventDocument(JsonDocument):
    seq: int
    action: Literal["publish", "revoke", "renew", "confirm"]
    time: str
    signers: list[str]
    reason: str | None
    # These two name the version in force after it.
    version: int
    digest: str
    revoked: list[str]
    # The revocations that a version removed.
    unrevoked: list[str]
    # The products that a revocation leaves out, although its signer is on-call there.
    left_out: Sequence[str] = ()


def record_document(entry: LogEntry, verdicts: Sequence[CanaryVerdict]) -> RecordDocument:
    header = entry.record.header
    scopes_of: dict[Change, list[str]] = {}
    for scope, change in sorted(entry.changes.items()):
        scopes_of.setdefault(change, []).append(scope)
    changes = [
        RecordChangeDocument(
            scopes=scopes,
            bundle_digest=change.bundle,
            evidence=list(change.evidence),
            percent=change.canary.percent if change.canary else None,
            expires=format_instant(change.expires) if change.expires else None,
        )
        for change, scopes in scopes_of.items()
    ]
    return RecordDocument(
        ref=str(LabelRef(entry.product, header.label)),
        seq=header.seq,
        digest=entry.record.digest,
        action=header.action,
        bundle_digest=entry.bundle_digest,
        signer=entry.signer,
        former_signer=entry.former_signer,
        time=header.time.isoformat().replace("+00:00", "Z"),
        reason=header.reason,
        commit=header.commit,
        policy_digest=header.policy,
        changes=changes,
        canaries=[CanaryVerdictDocument.of(each) for each in verdicts],
        error=CommandFailure.of(entry.problem),
    )


def policy_event_document(event: PolicyEvent) -> PolicyEventDocument:
    return PolicyEventDocument(
        seq=event.record.seq,
        action=event.action,
        time=format_instant(event.time),
        signers=list(event.signers),
        reason=event.reason,
        version=event.version.number,
        digest=event.version.policy.digest,
        revoked=list(event.digests),
        unrevoked=list(event.version.unrevoked) if event.action == "publish" else [],
        left_out=sorted(event.spared),
    )


def policy_event_text(event: PolicyEventDocument) -> str:
    if event.action == "revoke":
        left_out = f", except in {', '.join(event.left_out)}" if event.left_out else ""
        return f"revoked {some_of(list(map(short, event.revoked)))}{left_out}"
    if event.action != "publish":
        return "renewed"
    removed = f", unrevoked {some_of(list(map(short, event.unrevoked)))}" if event.unrevoked else ""
    return f"version {event.version} ({short(event.digest)}){removed}"
