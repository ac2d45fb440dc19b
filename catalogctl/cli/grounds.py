"""On whose word a scope has its bundle: the move, and the evidence that it names."""

from datetime import datetime
from typing import Literal

from msgspec.structs import replace

from catalogctl.cli.report import Document
from catalogctl.cli.terminal import Span, Terminal
from catalogctl.model.statement import SIGNATURE, ApprovalPredicate, EvalPredicate
from catalogctl.model.times import format_instant
from catalogctl.verify.facts import Case, Evidence, SignedRecord
from catalogctl.verify.gates import approval_refusal, eval_refusal
from catalogctl.verify.policy import BUILDER, OPERATOR, PUBLISHER, Policy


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
    # Why the policy does not take it for what it says.
    not_counted: str | None = None


def promotion_document(setter: SignedRecord, expires: datetime | None = None) -> PromotionDocument:
    record = setter.record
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


def evidence_documents(policy: Policy, case: Case) -> list[EvidenceDocument]:
    """Statements by signers whom the policy lists. A record may name any, so each says if it does not count."""
    documents = [
        replace(_evidence(item, case), not_counted=_not_counted(policy, case, item))
        for item in case.evidence
        if item.party.names
    ]
    return sorted(documents, key=lambda item: (item.time or "", item.signer))


def show_grounds(out: Terminal, evidence: list[EvidenceDocument], *moves: PromotionDocument | None) -> None:
    rows: list[list[Span]] = [
        [
            (item.time or "", "dim"),
            item.signer,
            (f"not counted, as {item.not_counted}: {item.summary}", "yellow") if item.not_counted else item.summary,
        ]
        for item in evidence
    ]
    for move in filter(None, moves):
        why = "".join(f", {part}" for part in (move.reason, move.commit and f"commit {move.commit[:12]}") if part)
        rows.append([(move.time, "dim"), move.signer, f"{move.action}, record {move.seq}{why}"])
    out.table(rows, indent=4)


def _not_counted(policy: Policy, case: Case, item: Evidence) -> str | None:
    bundle, product = case.bundle, case.bundle.product
    run, said = (
        item.readable(EvalPredicate, bundle.digest),
        item.readable(ApprovalPredicate, bundle.spec.toolset.digest),
    )
    if (claim := run or said) and (claim.domain, claim.product) != (policy.domain, product):
        return "it is for another domain or product"
    if run:
        return eval_refusal(policy, product, item, run)
    if said:
        return approval_refusal(policy, case, item, said.role, may_be_mover=said.bundle != bundle.digest)
    if item.statement.about(bundle.digest, SIGNATURE):
        if case.edit and item.party.names & case.edit.editors:
            return item.refusal(policy, product, OPERATOR)
        return item.refusal(policy, product, PUBLISHER)
    if any(item.statement.about(digest, SIGNATURE) for digest in bundle.outside_digests.values()):
        return item.refusal(policy, product, BUILDER)
    return "it says nothing of this bundle that a gate asks for"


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
