from itertools import islice
from typing import Annotated

import typer

from catalogctl.audit.log import LogEntry, log
from catalogctl.cli.options import StoreSession, label_ref
from catalogctl.cli.report import Report
from catalogctl.cli.terminal import Span, Terminal
from catalogctl.model.digests import short
from catalogctl.model.record import Change
from catalogctl.model.text import some_of
from catalogctl.model.times import format_instant
from catalogctl.session.documents import CommandFailure, JsonDocument


class RecordChangeDocument(JsonDocument):
    scopes: list[str]
    bundle_digest: str | None
    evidence: list[str]
    percent: float | None
    expires: str | None


class RecordDocument(JsonDocument):
    seq: int
    digest: str
    action: str
    # This is null unless all of the record's changes name the same bundle.
    bundle_digest: str | None
    signer: str | None
    time: str
    reason: str | None
    commit: str | None
    policy_digest: str
    changes: list[RecordChangeDocument]
    # If today's policy does not trust the record, this says why.
    error: CommandFailure | None


class LogOutput(JsonDocument):
    records: list[RecordDocument]


def command(
    session: StoreSession,
    ref: Annotated[str, typer.Argument(metavar="REF", help="A label, or one of its scopes.")],
    limit: Annotated[int | None, typer.Option("-n", "--limit", metavar="N", min=1, help="Only the newest N.")] = None,
) -> Report[LogOutput]:
    """Each record's signature is checked, and one that today's policy does not trust is marked.

    Example:
      catalogctl log support-agent/us-east:production -n 5
    """
    label = label_ref(ref)
    session.show_progress(f"Reading the history of {label}")
    records = [_document(entry) for entry in islice(log(session.reader, label), limit)]

    def show(out: Terminal) -> None:
        rows = [row for record in records for row in _rows(record)]
        out.table(rows, ("SEQ", "TIME", "ACTION", "BUNDLE", "SCOPES", "SIGNER", "REASON"))

    return Report(LogOutput(records), show)


def _document(entry: LogEntry) -> RecordDocument:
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
        seq=header.seq,
        digest=entry.record.digest,
        action=header.action,
        bundle_digest=entry.bundle_digest,
        signer=entry.signer,
        time=header.time.isoformat().replace("+00:00", "Z"),
        reason=header.reason,
        commit=header.commit,
        policy_digest=header.policy,
        changes=changes,
        error=CommandFailure.of(entry.problem),
    )


def _rows(record: RecordDocument) -> list[list[Span]]:
    style = {"promote": "green", "rollback": "yellow", "abort": "yellow", "break-glass": "bold red"}
    signer: Span = record.signer or ("NOT TRUSTED", "bold red")
    first: list[Span] = [str(record.seq), f"{record.time[:19]}Z", (record.action, style.get(record.action, ""))]
    rows: list[list[Span]] = []
    for change in record.changes or [RecordChangeDocument([], None, [], None, None)]:
        bundle = short(change.bundle_digest or "") + (f" at {change.percent:g}%" if change.percent else "")
        moved: list[Span] = [bundle, some_of(change.scopes, 4)]
        rows.append(["", "", "", *moved, "", ""] if rows else [*first, *moved, signer, record.reason or ""])
    return rows
