"""On whose word a scope has its bundle: the move, and the evidence that it names."""

from typing import Literal

from catalogctl.cli.report import Document
from catalogctl.cli.terminal import Span, Terminal
from catalogctl.model.statement import SIGNATURE, ApprovalPredicate, EvalPredicate
from catalogctl.model.times import format_instant
from catalogctl.trust.facts import Case, Evidence, SignedRecord


class PromotionDocument(Document):
    seq: int
    record_digest: str
    action: str
    signer: str
    time: str
    reason: str | None
    commit: str | None
    policy_digest: str
    expires: str | None


class EvidenceDocument(Document):
    kind: Literal["signature", "eval", "approval", "other"]
    # What `revoked` takes.
    statement_digest: str
    signer: str
    summary: str
    time: str | None = None
    role: str | None = None
    label: str | None = None
    score: float | None = None
    dataset: str | None = None
    result_digest: str | None = None


def promotion_document(setter: SignedRecord, case: Case) -> PromotionDocument:
    record, expires = setter.record, case.change.expires
    header, signer = record.header, str(setter.signature.party)
    return PromotionDocument(
        record.seq,
        record.digest,
        header.action,
        signer,
        format_instant(header.time),
        header.reason,
        header.commit,
        header.policy,
        format_instant(expires) if expires else None,
    )


def evidence_documents(case: Case) -> list[EvidenceDocument]:
    """Statements by signers whom today's policy lists. The checks say which of them counted."""
    documents = [_evidence(item, case) for item in case.evidence if item.party.names]
    return sorted(documents, key=lambda item: (item.time or "", item.signer))


def show_grounds(out: Terminal, promotion: PromotionDocument, evidence: list[EvidenceDocument]) -> None:
    why = "".join(
        f", {part}" for part in (promotion.reason, promotion.commit and f"commit {promotion.commit[:12]}") if part
    )
    rows: list[list[Span]] = [[(item.time or "", "dim"), item.signer, item.summary] for item in evidence]
    rows.append([(promotion.time, "dim"), promotion.signer, f"{promotion.action}, record {promotion.seq}{why}"])
    out.table(rows, indent=4)


def _evidence(item: Evidence, case: Case) -> EvidenceDocument:
    bundle, digest, signer = case.bundle, item.statement.digest, str(item.party)
    if run := item.readable(EvalPredicate, bundle.digest):
        summary = f"attested an eval: {run.passed} of {run.total} passed" + f", on {run.dataset}" * bool(run.dataset)
        time = format_instant(run.time)
        return EvidenceDocument(
            "eval", digest, signer, summary, time, score=run.score, dataset=run.dataset, result_digest=run.result
        )
    if said := item.readable(ApprovalPredicate, bundle.spec.toolset.digest):
        what = f"approved it for {said.label}" if said.bundle == bundle.digest else "reviewed its tools"
        summary = f"{what}, as {said.role}" + f": {said.reason}" * bool(said.reason)
        return EvidenceDocument("approval", digest, signer, summary, format_instant(said.time), said.role, said.label)
    if item.statement.predicate_type == SIGNATURE:
        parts = {"bundle": bundle.digest, **bundle.outside_digests}
        signed = " and ".join(what for what, part in parts.items() if part in item.statement.subjects)
        return EvidenceDocument(
            "signature", digest, signer, f"signed the {signed}" if signed else "signed something else"
        )
    return EvidenceDocument("other", digest, signer, item.statement.predicate_type)
