"""A product's labels and its chain of owners, as one timeline."""

from heapq import merge
from itertools import islice
from typing import Annotated, Any

import msgspec

from catalogctl.cli.grounds import EvidenceDocument, evidence_documents
from catalogctl.cli.report import Failure
from catalogctl.fetch.log import LogEntry, log
from catalogctl.fetch.reader import Reader
from catalogctl.model.errors import NotFound, VerificationError
from catalogctl.model.names import CANARY, OWNERS, PRODUCTION, split_scope
from catalogctl.model.record import Record, state_of
from catalogctl.model.refs import LabelRef
from catalogctl.server.console.plans import comparisons
from catalogctl.server.console.visit import Question, Visit


class Timeline(Question, frozen=True):
    label: str | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 50


class OneRecord(Question, frozen=True):
    label: str
    seq: int


def timeline(visit: Visit, asked: Timeline) -> dict[str, Any]:
    chains: list[list[LogEntry]] = []
    failures = []
    for label in [asked.label] if asked.label else [*visit.workspace.policy.labels, OWNERS]:
        try:
            if visit.workspace.reader.head(asked.product, label).record:
                chains.append(
                    list(islice(log(visit.workspace.reader, LabelRef(asked.product, label)), asked.limit + 1))
                )
        except VerificationError as error:
            failures.append(Failure.of(error))
    # Each chain keeps its own order, whatever its signers' clocks said.
    entries = list(merge(*chains, key=lambda entry: entry.record.time, reverse=True))
    records = [_summary(entry) for entry in entries[: asked.limit]]
    return {"records": records, "more": len(entries) > asked.limit, "failures": failures}


def details(visit: Visit, asked: OneRecord) -> dict[str, Any]:
    reader, product = visit.workspace.reader, asked.product
    entries = log(reader, LabelRef(product, asked.label))
    record = next((entry.record for entry in entries if entry.record.seq == asked.seq), None)
    if record is None:
        raise NotFound(f"{asked.label} has no record {asked.seq}", hint="Reload the history.")
    before = state_of(reader.chain(product, asked.label).previous(record))
    if asked.label == OWNERS:
        edits = ((scope, change) for scope, change in record.changes.items() if change.base)
        steps = [(scope, before.bundle(scope), change.bundle) for scope, change in edits]
        return {"diffs": comparisons(reader, product, steps), "evidence": [], "failures": []}
    steps = []
    for scope, change in sorted(record.changes.items()):
        old = before.bundle(scope) or before.bundle(split_scope(scope)[0])
        if asked.label == CANARY and change.canary:
            old = _baseline(reader, product, scope, change.canary.baseline)
        steps.append((scope, old, change.bundle))
    return {"diffs": comparisons(reader, product, steps), **_grounds(reader, asked, record)}


def _baseline(reader: Reader, product: str, scope: str, seq: int) -> str | None:
    """The production bundle that a canary ran beside."""
    entries = reader.label(product, PRODUCTION).entries_of(scope)
    return next((entry.bundle for entry in entries if entry.seq == seq), None)


def _grounds(reader: Reader, asked: OneRecord, record: Record) -> dict[str, Any]:
    label = reader.label_at(asked.product, asked.label, record, reader.clock())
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
