from typing import Annotated

import typer

from catalogctl.cli.options import Quiet, StoreSession
from catalogctl.cli.print_result import Report
from catalogctl.cli.terminal import FAILED, OK, Span, Terminal
from catalogctl.fetch.resolve import Resolution, resolve
from catalogctl.model.bundle import bundle_fields
from catalogctl.model.digests import short
from catalogctl.model.times import parse_last_instant
from catalogctl.request.requirements import provider_of
from catalogctl.session.evidence_documents import (
    EvidenceDocument,
    PromotionDocument,
    evidence_documents,
    promotion_document,
)
from catalogctl.session.json_documents import CheckDocument, JsonDocument, check_documents
from catalogctl.verify.entries import Verdict
from catalogctl.verify.policy import Policy

_NOT_IN_THE_TABLE = {"ref", "product", "canary", "promotion", "rollback", "evidence", "checks"}


class CanaryDocument(JsonDocument):
    bundle_digest: str
    percent: float
    sticky_by: str | None
    promotion: PromotionDocument
    evidence: list[EvidenceDocument]


class ResolveOutput(JsonDocument):
    ref: str
    product: str
    catalog_ver: str | None
    bundle_digest: str
    prompt_digest: str
    toolset_digest: str
    serving_config_digest: str
    weight_digest: str | None
    serving_image: str | None
    agent_digests: dict[str, str]
    skill_digests: dict[str, str]
    model: str | None
    provider: str | None
    eval_dataset: str | None
    app_image: str | None
    label: str | None
    seq: int | None
    source: str
    # This is the canary that ran beside production here, whether or not the sticky key got it.
    canary: CanaryDocument | None
    promotion: PromotionDocument | None
    # This is the rollback that brought that promotion back.
    rollback: PromotionDocument | None
    evidence: list[EvidenceDocument]
    checks: list[CheckDocument]


def resolve_command(
    session: StoreSession,
    ref: Annotated[str, typer.Argument(metavar="REF", help="A scope of a label, a digest or a bundle's id.")],
    sticky: Annotated[str | None, typer.Option(metavar="KEY", help="The key that decides on a canary.")] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Answer for a time in the past, such as 2026-10-11T14:30:00Z.")
    ] = None,
    quiet: Quiet = False,
) -> Report[ResolveOutput]:
    """A tenant with no entry of its own gets its cell's bundle. It also shows the canary's share, who moved the label,
    and on what evidence. With --at, a bundle that today's policy refuses is still shown, and the exit code is 1.

    Example:
      catalogctl resolve support-agent/us-east/acme:production --json
      catalogctl resolve support-agent/us-east/acme:production --at 2026-10-11T14:30:00Z --sticky conversation-81
    """
    session.require_undamaged_policy()
    if at:
        session.show_progress(f"Reading the history of {ref}")
    resolution = resolve(session.reader, session.ref(ref), sticky=sticky, at=parse_last_instant(at) if at else None)
    session.warn(*resolution.notes)
    output = _output(session.policy, resolution)

    def show(out: Terminal) -> None:
        out.line(FAILED if resolution.error else OK, " ", (output.ref, "bold"), f" at {at}" if at else "")
        fields = ((name, getattr(output, name)) for name in output.__struct_fields__ if name not in _NOT_IN_THE_TABLE)
        out.table([((name, "dim"), _text(value)) for name, value in fields if value], indent=4)
        if output.promotion:
            out.line()
            _show_evidence(out, output.evidence, output.promotion, output.rollback)
        if canary := output.canary:
            out.line()
            out.line((f"  Canary: {canary.percent:g}% of sticky keys get {short(canary.bundle_digest)}", "yellow"))
            _show_evidence(out, canary.evidence, canary.promotion)

    return Report(output, (lambda out: out.line(output.bundle_digest)) if quiet else show, resolution.error)


def _show_evidence(out: Terminal, evidence: list[EvidenceDocument], *moves: PromotionDocument | None) -> None:
    """Shows on what evidence a scope was moved, and who moved it."""
    rows: list[list[Span]] = []
    for item in evidence:
        summary: Span = item.summary
        if item.not_counted:
            summary = (f"not counted, as {item.not_counted}: {item.summary}", "yellow")
        rows.append([(item.time or "", "dim"), item.signer, summary])
    for move in filter(None, moves):
        details = [move.action, f"record {move.seq}"]
        if move.reason:
            details.append(move.reason)
        if move.commit:
            details.append(f"commit {move.commit[:12]}")
        rows.append([(move.time, "dim"), move.signer, ", ".join(details)])
    out.table(rows, indent=4)


def _canary(policy: Policy, verdict: Verdict | None) -> CanaryDocument | None:
    if not (verdict and verdict.promotion and verdict.facts and (terms := verdict.canary_terms)):
        return None
    promotion = promotion_document(verdict.promotion, verdict.expires)
    evidence = evidence_documents(policy, verdict.facts)
    return CanaryDocument(verdict.facts.bundle.digest, terms.percent, terms.sticky_by, promotion, evidence)


def _output(policy: Policy, resolution: Resolution) -> ResolveOutput:
    bundle = resolution.bundle
    verdict = resolution.verdict
    return ResolveOutput(
        ref=str(verdict.ref) if verdict else f"{bundle.product}@{bundle.digest}",
        **bundle_fields(bundle),
        agent_digests=bundle.digests_of("agent"),
        skill_digests=bundle.digests_of("skill"),
        provider=provider_of(bundle),
        app_image=None,
        label=resolution.label,
        seq=resolution.seq,
        source="published",
        canary=_canary(policy, resolution.canary),
        promotion=promotion_document(verdict.promotion, verdict.expires) if verdict and verdict.promotion else None,
        rollback=promotion_document(verdict.rollback) if verdict and verdict.rollback else None,
        evidence=evidence_documents(policy, verdict.facts) if verdict and verdict.facts else [],
        checks=check_documents(verdict.checks if verdict else ()),
    )


def _text(value: object) -> str:
    return ", ".join(f"{key} {item}" for key, item in value.items()) if isinstance(value, dict) else str(value)
