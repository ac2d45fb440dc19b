"""The `promote` command.

Decrypting a key is slow by design. So each command that moves a label first opens its write context, which starts that
in the background, and imports the code that plans the move meanwhile.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from catalogctl.cli.bundle_arguments import (
    AllPending,
    BundleRefs,
    is_one_bundle,
    load_drafts,
    refuse_options,
    refuse_with_pending,
    show_passed_over,
)
from catalogctl.cli.invocation import Invocation
from catalogctl.cli.options import (
    AllCells,
    Cells,
    DryRun,
    Expect,
    MovingSession,
    OverrideOptions,
    Percent,
    Reason,
    Repair,
    Tenant,
    WorkerOptions,
)
from catalogctl.cli.print_result import Report
from catalogctl.cli.terminal import Terminal
from catalogctl.cli.views.moves import MovesOutput, moves_report
from catalogctl.model.counts_and_lists import some_of
from catalogctl.model.errors import CatalogError, GateClosed, UsageError
from catalogctl.model.refs import DraftRef, Ref, parse_ref
from catalogctl.model.times import parse_duration
from catalogctl.model.value import replace
from catalogctl.release.promote_request import Overrides, PromoteRequest
from catalogctl.session.eval_documents import EvalsDocument
from catalogctl.session.waiting_bundles import PassedOverDocument, waiting_bundles

if TYPE_CHECKING:
    from catalogctl.audit.status.waiting import WaitingBundle
    from catalogctl.release.move_plan import ScopeResult
    from catalogctl.release.promote_arguments import Destination
    from catalogctl.release.write_context import WriteContext
    from catalogctl.verify.policy import Policy


class PromoteOutput(MovesOutput):
    # These are the runs of each bundle, also if a gate is closed. They are compared with no other bundle's.
    evals: list[EvalsDocument]


class PromoteSeveralOutput(PromoteOutput):
    passed_over: list[PassedOverDocument]


def promote_command(
    invocation: Invocation,
    session: MovingSession,
    overrides: OverrideOptions,
    workers: WorkerOptions,
    refs: BundleRefs = None,
    pending: AllPending = False,
    to: Annotated[
        str | None, typer.Option(metavar="LABEL", help="The label; else the bundle's `prompt.label`.")
    ] = None,
    cells: Cells = None,
    all_cells: AllCells = False,
    tenant: Tenant = None,
    percent: Percent = None,
    reason: Reason = None,
    expect: Expect = None,
    break_glass: Annotated[
        str | None, typer.Option(metavar="DURATION", help="As on-call, skip the gates for this long; 24h at most.")
    ] = None,
    unpublished: Annotated[
        bool, typer.Option("--unpublished", help="Meet the gates of the policy's file too, before it is published.")
    ] = False,
    repair: Repair = None,
    dry_run: DryRun = False,
) -> Report[PromoteOutput] | Report[PromoteSeveralOutput]:
    """All of a product's cells move in one signed record, or none does. A closed gate lists all that is missing. With
    workers or a cluster named, it refuses a bundle that needs a handler which they lack. Of several bundles, none
    moves if one is refused.

    Example:
      catalogctl promote support-agent/us-east:staging --to production --reason "Shorter refund answers"
      catalogctl promote --pending --to production
    """
    is_one = is_one_bundle(refs, pending)
    if not is_one:
        invocation.output_type = PromoteSeveralOutput
        refuse_options("is for one bundle", {"--expect": expect, "--repair": repair})
    if pending:
        refuse_with_pending(overrides, {"--cell": cells, "--tenant": tenant, "--break-glass": break_glass})
        refuse_options("is for bundles that are served, so none of them waits", {"--unpublished": unpublished})
    parsed = {text: parse_ref(text) for text in refs or ()}
    duration = None if break_glass is None else parse_duration(break_glass)
    session.expects_other_policy = unpublished
    context = session.write_context(dry_run=dry_run, reason=reason, repair=repair, workers=workers)
    from catalogctl.release.promote_arguments import Destination, request_for

    session.show_progress(f"Promoting {some_of(list(parsed)) or 'all that waits'}")
    destination = Destination(to, cells or (), all_cells, tenant, percent)
    if pending:
        return _promote_pending(session, context, destination, overrides)

    def request(ref: Ref) -> PromoteRequest:
        plain = request_for(context.reader, session.catalog, ref, destination, overrides)
        return replace(plain, expect=expect, break_glass=duration)

    coming = session.unpublished_policy() if unpublished else None
    if is_one:
        return _promote_one(context, request(*parsed.values()), coming)
    load_drafts(session, list(parsed))
    return _promote_each(context, {text: partial(request, ref) for text, ref in parsed.items()}, [], coming=coming)


def _promote_one(context: "WriteContext", request: PromoteRequest, coming: "Policy | None") -> Report[PromoteOutput]:
    from catalogctl.release.plan_promotion import plan_promotion
    from catalogctl.release.write_moves import write_moves

    try:
        if coming:
            from catalogctl.release.plan_policy import plan_promotion_for

            plan = plan_promotion_for(coming, context, request)
        else:
            plan = plan_promotion(context, request)
    except GateClosed as error:
        return _promotion_report(context, [request], [], error)
    return _promotion_report(context, [request], write_moves(context, [plan]))


def _promotion_report(
    context: "WriteContext",
    requests: Sequence[PromoteRequest],
    moves: "Sequence[ScopeResult]",
    error: CatalogError | None = None,
) -> Report[PromoteOutput]:
    """Returns the moves with each bundle's runs. A break-glass goes by no run, and waits for none to be read."""
    from catalogctl.cli.views.evals import show_evals
    from catalogctl.session.read_evals import BoundFor, evals_documents

    gated = [each for each in requests if each.break_glass is None]
    bundles = (BoundFor(each.product, it.digest, each.label) for each in gated for it in each.assignments)
    evals, written = evals_documents(context.reader, bundles), moves_report(moves, context.dry_run)

    def show(out: Terminal) -> None:
        show_evals(out, evals)
        if moves or not error:
            written.show(out)

    return Report(PromoteOutput(written.document.moves, context.dry_run, evals), show, error or written.error)


def _promote_pending(
    session: MovingSession, context: "WriteContext", destination: "Destination", overrides: Overrides
) -> Report[PromoteSeveralOutput]:
    from catalogctl.release.promote_arguments import request_for

    if destination.label is None:
        raise UsageError("--pending needs the label that the bundles wait for", hint="Add --to LABEL.")

    def why_not(bundle: "WaitingBundle") -> str | None:
        unfinished = "its rollout has not finished; run that again, so that no soak or check is skipped"
        return unfinished if bundle.is_rolling_out else bundle.doubt

    def request(bundle: "WaitingBundle") -> PromoteRequest:
        if bundle.id:
            # --all-cells is only for the files that name no cell, so it never widens one cell's bundle.
            own = replace(destination, all_cells=destination.all_cells and bundle.all_cells)
            return request_for(context.reader, session.catalog, DraftRef(bundle.id), own, overrides)
        # With no checkout, a bundle goes to just the scopes that have it on another label.
        found = request_for(context.reader, None, bundle.ref, destination.within(bundle.scopes), overrides)
        return replace(found, assignments=(replace(found.assignments[0], scopes=bundle.scopes),))

    waiting, passed_over = waiting_bundles(session, destination.label, why_not)
    requests = {each.id or f"{each.ref} in {some_of(each.scopes)}": partial(request, each) for each in waiting}
    return _promote_each(context, requests, passed_over, None if waiting else destination.label)


def _promote_each(
    context: "WriteContext",
    requests: Mapping[str, Callable[[], PromoteRequest]],
    passed_over: list[PassedOverDocument],
    nothing_waits: str | None = None,
    coming: "Policy | None" = None,
) -> Report[PromoteSeveralOutput]:
    from catalogctl.publish.several_results import try_each
    from catalogctl.release.promote_several import promote_several

    made, refused = try_each(context.reader.store, requests)
    try:
        moves, error = promote_several(context, list(made.values()), list(refused.items()), coming)
    except GateClosed as closed:
        moves, error = [], closed
    written = _promotion_report(context, list(made.values()), moves, error)

    def show(out: Terminal) -> None:
        show_passed_over(out, passed_over, nothing_waits)
        written.show(out)

    document = PromoteSeveralOutput(written.document.moves, context.dry_run, written.document.evals, passed_over)
    return Report(document, show, error)
