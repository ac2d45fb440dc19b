from itertools import islice
from typing import Annotated

import typer

from catalogctl.cli.options import Directory, Json, Registry, Trust
from catalogctl.cli.report import Document, Failure, Report
from catalogctl.cli.terminal import Span, Terminal, some_of
from catalogctl.cli.workspace import Workspace, label_ref
from catalogctl.fetch.log import LogEntry, log
from catalogctl.model.digests import short
from catalogctl.model.record import Change
from catalogctl.model.times import format_instant


class ChangeDocument(Document):
    scopes: list[str]
    bundle_digest: str | None
    evidence: list[str]
    percent: float | None
    expires: str | None


class RecordDocument(Document):
    seq: int
    digest: str
    action: str
    # Null unless all of the record's changes name the same bundle.
    bundle_digest: str | None
    signer: str | None
    time: str
    reason: str | None
    commit: str | None
    policy_digest: str
    changes: list[ChangeDocument]
    # Why today's policy does not trust the record.
    error: Failure | None


class Output(Document):
    records: list[RecordDocument]


def command(
    ctx: typer.Context,
    ref: Annotated[str, typer.Argument(metavar="REF", help="A label, or one of its scopes.")],
    limit: Annotated[int | None, typer.Option("-n", "--limit", metavar="N", min=1, help="Only the newest N.")] = None,
    directory: Directory = None,
    registry: Registry = None,
    trust: Trust = None,
    as_json: Json = False,
) -> Report:
    """Each record's signature is checked, and one that today's policy does not trust is marked.

    Example:
      catalogctl log support-agent/us-east:production -n 5
    """
    workspace = Workspace(ctx)
    label = label_ref(ref)
    workspace.progress(f"Reading the history of {label}")
    records = [_document(entry) for entry in islice(log(workspace.reader, label), limit)]

    def show(out: Terminal) -> None:
        rows = [row for record in records for row in _rows(record)]
        out.table(rows, ("SEQ", "TIME", "ACTION", "BUNDLE", "SCOPES", "SIGNER", "REASON"))

    return Report(Output(records), show)


def _document(entry: LogEntry) -> RecordDocument:
    header = entry.record.header
    scopes_of: dict[Change, list[str]] = {}
    for scope, change in sorted(entry.changes.items()):
        scopes_of.setdefault(change, []).append(scope)
    changes = [
        ChangeDocument(
            scopes,
            change.bundle,
            list(change.evidence),
            change.canary.percent if change.canary else None,
            format_instant(change.expires) if change.expires else None,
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
        error=Failure.of(entry.problem),
    )


def _rows(record: RecordDocument) -> list[list[Span]]:
    style = {"promote": "green", "rollback": "yellow", "abort": "yellow", "break-glass": "bold red"}
    signer: Span = record.signer or ("NOT TRUSTED", "bold red")
    first: list[Span] = [str(record.seq), f"{record.time[:19]}Z", (record.action, style.get(record.action, ""))]
    rows: list[list[Span]] = []
    for change in record.changes or [ChangeDocument([], None, [], None, None)]:
        bundle = short(change.bundle_digest or "") + (f" at {change.percent:g}%" if change.percent else "")
        moved: list[Span] = [bundle, some_of(change.scopes, 4)]
        rows.append(["", "", "", *moved, "", ""] if rows else [*first, *moved, signer, record.reason or ""])
    return rows
