"""Shows who moved a scope, and on what evidence."""

from catalogctl.cli.terminal import Span, Terminal
from catalogctl.session.evidence import EvidenceDocument, PromotionDocument


def show_evidence(out: Terminal, evidence: list[EvidenceDocument], *moves: PromotionDocument | None) -> None:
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
