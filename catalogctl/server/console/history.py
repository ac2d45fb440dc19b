"""Answers the console's history view, which shows a product's labels and owners as one timeline."""

from heapq import merge
from itertools import islice
from typing import Annotated, Any

import msgspec

from catalogctl.fetch.log import LogEntry, log
from catalogctl.fetch.reader import Reader
from catalogctl.model.errors import NotFound, VerificationError
from catalogctl.model.names import CANARY, OWNERS, PRODUCTION, split_scope
from catalogctl.model.record import Record, state_of
from catalogctl.model.refs import LabelRef
from catalogctl.server.console.context import ProductRequest, RequestContext
from catalogctl.server.console.plans import comparisons
from catalogctl.session.documents import Failure
from catalogctl.session.evidence import EvidenceDocument, evidence_documents


class TimelineRequest(ProductRequest, frozen=True):
    label: str | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 50


class RecordRequest(ProductRequest, frozen=True):
    label: str
    seq: int


def timeline(context: RequestContext, request: TimelineRequest) -> dict[str, Any]:
    chains: list[list[LogEntry]] = []
    failures = []
    for label in [request.label] if request.label else [*context.session.policy.labels, OWNERS]:
        try:
            if context.session.reader.head(request.product, label).record:
                chains.append(
                    list(islice(log(context.session.reader, LabelRef(request.product, label)), request.limit + 1))
                )
        except VerificationError as error:
            failures.append(Failure.of(error))
    # Each chain keeps its own order, whatever its signers' clocks said.
    entries = list(merge(*chains, key=lambda entry: entry.record.time, reverse=True))
    records = [_summary(entry) for entry in entries[: request.limit]]
    return {"records": records, "more": len(entries) > request.limit, "failures": failures}


def details(context: RequestContext, request: RecordRequest) -> dict[str, Any]:
    reader, product = context.session.reader, request.product
    entries = log(reader, LabelRef(product, request.label))
    record = next((entry.record for entry in entries if entry.record.seq == request.seq), None)
    if record is None:
        raise NotFound(f"{request.label} has no record {request.seq}", hint="Reload the history.")
    before = state_of(reader.chain(product, request.label).previous(record))
    if request.label == OWNERS:
        edits = ((scope, change) for scope, change in record.changes.items() if change.base)
        steps = [(scope, before.bundle(scope), change.bundle) for scope, change in edits]
        return {"diffs": comparisons(reader, product, steps), "evidence": [], "failures": []}
    steps = []
    for scope, change in sorted(record.changes.items()):
        old = before.bundle(scope) or before.bundle(split_scope(scope)[0])
        if request.label == CANARY and change.canary:
            old = _baseline(reader, product, scope, change.canary.baseline)
        steps.append((scope, old, change.bundle))
    return {"diffs": comparisons(reader, product, steps), **_evidence(reader, request, record)}


def _baseline(reader: Reader, product: str, scope: str, seq: int) -> str | None:
    """Returns the production bundle that a canary ran beside."""
    entries = reader.label(product, PRODUCTION).entries_of(scope)
    return next((entry.bundle for entry in entries if entry.seq == seq), None)


def _evidence(reader: Reader, request: RecordRequest, record: Record) -> dict[str, Any]:
    label = reader.label_at(request.product, request.label, record, reader.clock())
    verdicts = label.verdicts(scope for scope, change in record.changes.items() if change.bundle)
    evidence: dict[str, EvidenceDocument] = {}
    failures = []
    for verdict in {verdict.entry: verdict for verdict in verdicts.values()}.values():
        failures += [Failure.of(verdict.error)] if verdict.error else []
        if verdict.case:
            evidence |= {item.statement_digest: item for item in evidence_documents(reader.policy, verdict.case)}
    return {"evidence": list(evidence.values()), "failures": failures}


def _summary(entry: LogEntry) -> dict[str, Any]:
    header = entry.record.header
    groups: dict[tuple[str | None, float | None], list[str]] = {}
    for scope, change in sorted(entry.changes.items()):
        groups.setdefault((change.bundle, change.canary.percent if change.canary else None), []).append(scope)
    return {
        "label": header.label,
        "seq": header.seq,
        "digest": entry.record.digest,
        "action": header.action,
        "time": header.time,
        "reason": header.reason,
        "commit": header.commit,
        "signer": entry.signer,
        "error": Failure.of(entry.problem),
        "changes": [{"bundle": key[0], "percent": key[1], "scopes": scopes} for key, scopes in groups.items()],
    }
