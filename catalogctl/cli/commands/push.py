from functools import partial
from typing import Annotated

import typer

from catalogctl.cli.options import (
    AllCells,
    Cells,
    DryRun,
    MovingSession,
    OverrideOptions,
    Percent,
    Reason,
    Tenant,
    WorkerOptions,
)
from catalogctl.cli.print_result import Report
from catalogctl.cli.terminal import OK, UNCHANGED, Terminal
from catalogctl.cli.views.findings import FindingDocument, finding_documents, lint_error, show_findings
from catalogctl.cli.views.moves import show_moves
from catalogctl.model.counts_and_lists import counted, some_of
from catalogctl.model.errors import CatalogError, NotFound, UsageError
from catalogctl.release.promote_request import Overrides
from catalogctl.session.json_documents import JsonDocument, MoveDocument, move_documents
from catalogctl.session.reason import checked_reason
from catalogctl.session.session import Session
from catalogctl.session.unread_products import UnreadProductDocument, UnreadProducts, drafts_for_dry_run
from catalogctl.util.concurrency import both


class PushedBundleDocument(JsonDocument):
    id: str
    product: str
    digest: str
    ref: str
    changed: bool
    # For these definitions, written KIND/ID, the bundle has the operators' version and not the working tree's.
    kept: list[str]


class PushOutput(JsonDocument):
    bundles: list[PushedBundleDocument]
    moves: list[MoveDocument]
    findings: list[FindingDocument]
    # Only a dry run goes on without a product that the registry denies.
    unread: list[UnreadProductDocument]
    dry_run: bool


def push_command(
    session: MovingSession,
    workers: WorkerOptions,
    overrides: OverrideOptions,
    bundles: Annotated[list[str] | None, typer.Argument(metavar="BUNDLE", help="Ids; else all of them.")] = None,
    to: Annotated[str | None, typer.Option(metavar="LABEL", help="Then promote each to this label.")] = None,
    cells: Cells = None,
    all_cells: AllCells = False,
    tenant: Tenant = None,
    percent: Percent = None,
    reason: Reason = None,
    dry_run: DryRun = False,
) -> Report[PushOutput]:
    """An error finding stops it before any upload. What is already there is not sent again. A definition that
    operators own keeps their version. With an operator's key, it publishes an edit of what they own.

    Example:
      catalogctl push support-agent --to staging
    """
    names_destination = cells or all_cells or any(each is not None for each in (to, tenant, percent))
    if not to and (names_destination or overrides != Overrides()):
        raise UsageError("options such as --cell, --tenant and --lift-hold are for a promotion", hint="Add --to LABEL.")
    catalog = session.require_catalog()
    ids = list(dict.fromkeys(bundles or catalog.bundle_ids()))
    if not ids:
        raise NotFound("the catalog has no bundle", place=str(catalog.root), hint="Add a CatalogBundle to bundles/.")
    # The key is decrypted during these imports and lint. If it is missing, that is reported only if lint passes.
    no_key = _signer_error(session, dry_run)
    from catalogctl.lint.run import lint_drafts
    from catalogctl.publish.push import Publisher, Pushed
    from catalogctl.release.move_plan import ScopeResult
    from catalogctl.release.promote_arguments import Destination, request_for_draft
    from catalogctl.release.push_and_promote import prefetch_served, promote_pushed, push_drafts
    from catalogctl.verify.policy import Policy

    destination = Destination(to, cells or (), all_cells, tenant, percent)
    findings = lint_drafts(catalog, ids)
    pushed: list[Pushed] = []
    moves: list[ScopeResult] = []
    unread = UnreadProducts([])
    error: CatalogError | None = lint_error(findings, "Nothing was uploaded. Fix them, and push again.") or no_key
    if not error:
        session.require_current_policy()
        drafts = [catalog.draft(bundle_id) for bundle_id in ids]
        if dry_run:
            drafts, unread = drafts_for_dry_run(session, drafts, named=bool(bundles))
        _warn_of_unnamed_products(session, {draft.bundle.product for draft in drafts})
        context = session.write_context(dry_run=dry_run, reason=reason, workers=workers) if to else None
        # Wrong usage is refused before anything is uploaded.
        requests = [request_for_draft(session.reader, catalog, draft, destination) for draft in drafts] if to else []
        policy = session.policy if session.policy_path else None
        session.show_progress(f"Pushing {counted(len(drafts), 'bundle')}")
        legacy = catalog.settings.legacy_signatures
        publisher = Publisher(session.store, session.signer, policy, dry_run, lambda: session.git, session.warn, legacy)
        reader = session.reader if to else session.reader_with(policy or Policy.trusting_nobody())
        upload = partial(push_drafts, publisher, reader, catalog, drafts, checked_reason(reason), session.mirror_guard)
        pushed, _ = both(session.store, upload, partial(prefetch_served, reader, requests))
        if context:
            requests = [request_for_draft(reader, catalog, item.draft, destination, overrides) for item in pushed]
            try:
                moves = promote_pushed(context, requests, [item.draft.bundle for item in pushed if item.changed])
            except CatalogError as failure:
                error = failure

    def show(out: Terminal) -> None:
        show_findings(out, findings)
        verb = "would push" if dry_run else "pushed"
        out.table(
            (
                OK if item.changed else UNCHANGED,
                (item.draft.id, "bold"),
                (verb if item.changed else "unchanged", "dim"),
                str(item.ref),
            )
            for item in pushed
        )
        for item in pushed:
            if item.draft.kept:
                out.line(f"{item.draft.id} keeps the operators' version of {', '.join(item.draft.kept)}.")
        show_moves(out, moves)
        if dry_run and pushed:
            out.line(("Dry run: nothing was written.", "dim"))

    documents = [
        PushedBundleDocument(p.draft.id, p.ref.product, p.ref.digest, str(p.ref), p.changed, list(p.draft.kept))
        for p in pushed
    ]
    output = PushOutput(documents, move_documents(moves), finding_documents(findings), unread.documents, dry_run)
    return Report(output, show, error)


def _warn_of_unnamed_products(session: MovingSession, products: set[str]) -> None:
    published = session.published_policy if session.policy_path else None
    if published and (unnamed := sorted(products.difference(published.current.products))):
        session.warn(
            f"The published policy does not name {some_of(unnamed)}, so audits and copies can miss it where the "
            "registry lists no repositories. Have the admins run `catalogctl policy publish`."
        )


def _signer_error(session: Session, dry_run: bool) -> CatalogError | None:
    try:
        session.require_signer(dry_run=dry_run)
    except CatalogError as error:
        return error
    return None
