import sys
from typing import Annotated

import typer

from catalogctl.cli.changes import ChangeDocument, change_documents, show_diff
from catalogctl.cli.options import (
    Directory,
    DryRun,
    IdentityToken,
    Json,
    Key,
    Keyless,
    Reason,
    Registry,
    SigstoreConfig,
    Trust,
)
from catalogctl.cli.report import Document, Report
from catalogctl.cli.terminal import OK, UNCHANGED, Terminal, some_of
from catalogctl.cli.workspace import Workspace
from catalogctl.diff.bundles import diff_bundles
from catalogctl.fetch.resolve import resolve
from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError
from catalogctl.publish.approve import approve, replaced_by_promotion


class ComparisonDocument(Document):
    label: str
    scopes: list[str]
    bundle_digest: str | None
    changes: list[ChangeDocument]
    breaking: bool
    needs: str


class Output(Document):
    ref: str
    bundle_digest: str
    role: str
    label: str
    signer: str | None
    statement_digest: str | None
    changed: bool
    # One for each bundle that the label holds now.
    diffs: list[ComparisonDocument]
    dry_run: bool


def command(
    ctx: typer.Context,
    ref: Annotated[str, typer.Argument(metavar="REF", help="A bundle's id, PRODUCT@DIGEST, or a label that holds it.")],
    role: Annotated[str, typer.Option("--role", metavar="ROLE", help="The role that you approve in.")],
    label: Annotated[str, typer.Option("--for", metavar="LABEL", help="The label that it may go to.")],
    reason: Reason = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="On a terminal, do not ask after the diff.")] = False,
    directory: Directory = None,
    registry: Registry = None,
    trust: Trust = None,
    key: Key = None,
    keyless: Keyless = False,
    identity_token: IdentityToken = None,
    sigstore_config: SigstoreConfig = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> Report:
    """The diff is between the published bundle and what the label holds now. The approval serves every cell, and is
    also this role's review of the bundle's tools.

    Example:
      catalogctl approve support-agent:staging --role security --for production
    """
    workspace = Workspace(ctx)
    parsed, mover = workspace.ref(ref), workspace.mover
    mover.reader.policy.gates(parsed.product, label)
    bundle = resolve(mover.reader, parsed).bundle
    mover.party(bundle.product, role)
    diffs = [
        (old, diff_bundles(old.bundle, bundle)) for old in replaced_by_promotion(mover.reader, bundle.product, label)
    ]
    name = f"{bundle.product}@{bundle.digest}"

    def show_diffs(out: Terminal) -> None:
        for old, diff in diffs:
            holds = short(old.bundle.digest) if old.bundle else "nothing"
            out.line(
                (f"Against {old.label}, which has {holds}" + f" in {some_of(old.scopes)}" * bool(old.scopes), "bold")
            )
            show_diff(out, diff)
            out.line()

    asks = not (yes or dry_run or as_json) and sys.stdin.isatty() and sys.stdout.isatty()
    if asks:
        show_diffs(Terminal(sys.stdout))
        if not typer.confirm(f"Approve {short(bundle.digest)} for {label}?"):
            raise CatalogError("not approved", hint="Nothing was signed.")
    approval = approve(mover, bundle, role, label)

    def show(out: Terminal) -> None:
        if not asks:
            show_diffs(out)
        verb = "Already approved" if not approval.changed else "Would approve" if dry_run else "Approved"
        out.line(OK if approval.changed else UNCHANGED, f" {verb} for {label}, as {role}: ", (name, "bold"))
        if approval.statement_digest and not dry_run:
            out.line(("  statement  ", "dim"), approval.statement_digest)

    documents = [
        ComparisonDocument(
            old.label,
            old.scopes,
            old.bundle.digest if old.bundle else None,
            change_documents(diff),
            diff.breaking,
            diff.needs,
        )
        for old, diff in diffs
    ]
    signer = str(approval.approver) if approval.approver.names else None
    return Report(
        Output(
            name, bundle.digest, role, label, signer, approval.statement_digest, approval.changed, documents, dry_run
        ),
        show,
    )
