"""Plans the moves that name no bundle: abort, retire and renew."""

from collections.abc import Collection
from functools import partial

from catalogctl.fetch.product_reader import Head
from catalogctl.model.errors import NotFound, UsageError
from catalogctl.model.names import CANARY, split_scope
from catalogctl.model.record import Change, RecordAction, ScopeMap
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import replace
from catalogctl.release.held_changes import held_error, matching_holds
from catalogctl.release.move_plan import MovePlan, ScopeResult
from catalogctl.release.plan_rollback import UndoRequest
from catalogctl.release.preconditions import unmet_expectation, watched_scopes
from catalogctl.release.repair_head import starting_head
from catalogctl.release.write_context import WriteContext
from catalogctl.verify.earlier_bundles import labels_that_hold
from catalogctl.verify.what_is_served import LabelView, ViewOptions


def plan_abort(context: WriteContext, request: UndoRequest) -> MovePlan:
    """Ends canaries and holds their bundles. With `only_from` there may be none, and the plan is then empty."""
    ref = request.ref
    if request.to:
        raise UsageError("a canary has nothing to go back to", hint=f"End it with `catalogctl abort {ref}`.")
    start = starting_head(context, ref.product, ref.label)
    state, digest = start.state, request.only_from
    if digest:
        # Those that it was already taken out of are listed too, so that a second run says so.
        scopes = [scope for scope, hold in state.holds if hold.bundle == digest and not state.bundle(scope)]
        scopes += [scope for scope in state.live_scopes if state.bundle(scope) == digest]
    else:
        scopes = list(request.scopes or _own_entries(state, ref.scope))
    scopes = sorted({scope for scope in scopes if request.covers(scope)})
    view = context.reader.product(ref.product).view(CANARY, ViewOptions(scopes=scopes))
    if not (scopes or digest):
        raise view.nothing_at(ref.scope)
    # One that has ended is left alone: its bundle may be in production by now, and must not be held.
    running = [scope for scope in scopes if view.scopes[scope].has_own_entry and view.scopes[scope].served]
    if digest:
        scopes = [scope for scope in scopes if scope in running or not state.bundle(scope)]
    return _plan_drop(context, start, view, "abort", scopes, running, request.expect)


def plan_retire(context: WriteContext, ref: LabelRef, *, expect: str | None = None) -> MovePlan:
    """Drops the scope's entry, or every entry of the label. A cell's tenants keep theirs."""
    start = starting_head(context, ref.product, ref.label)
    scopes = _own_entries(start.state, ref.scope)
    view = context.reader.product(ref.product).view(ref.label, ViewOptions(scopes=scopes if expect else []))
    if not scopes:
        raise view.nothing_at(ref.scope)
    live = [scope for scope in scopes if start.state.bundle(scope)]
    plan = _plan_drop(context, start, view, "retire", scopes, live, expect)
    if ref.scope in live and split_scope(ref.scope)[1] and ref.label != CANARY:
        _check_tenant_may_follow_cell(context, plan, ref.scope)
    return plan


def plan_renew(context: WriteContext, ref: LabelRef) -> MovePlan:
    """Signs the label afresh, and changes no entry."""
    start, label = starting_head(context, ref.product, ref.label, renews=True), LabelRef(ref.product, ref.label)
    if start.record is None and not context.repair:
        hint = f"Promote a bundle with `catalogctl promote REF --to {ref.label}`."
        raise NotFound("nothing has been promoted there", place=str(label), hint=hint)
    context.signer_for(ref.product, ref.label, "renew")
    result = ScopeResult(ref=label, action="renew", changed=True)
    return MovePlan(ref=label, action="renew", start=start, time=context.reader.clock(), results=(result,), renews=True)


def _own_entries(state: ScopeMap, scope: str | None) -> list[str]:
    """Dropped entries count where nothing else is named, so that a second run succeeds and says so."""
    named = [scope] if scope else state.live_scopes or sorted(state.entries)
    return [name for name in named if name in state.entries]


def _check_tenant_may_follow_cell(context: WriteContext, plan: MovePlan, tenant: str) -> None:
    """Dropping a tenant's pin gives it its cell's bundle, which must not bring back what was rolled back for it."""
    reader, name, cell = context.reader, plan.ref.product, split_scope(tenant)[0]
    # A label that fails could hide a hold, so this raises for it, as a promotion would.
    reader.store.gather(partial(reader.head, name, label) for label in labels_that_hold(reader.policy, plan.ref.label))
    view = reader.product(name).view(plan.ref.label, ViewOptions(scopes=[cell], all_holds=True))
    # Workers of release 0.1 give a tenant its cell's bundle even where that is held for it.
    digest = view.scopes[cell].digest
    if digest is None or digest == plan.start.state.bundle(tenant):
        return
    if matches := [match for match in matching_holds(reader, name, view.holds, {tenant: digest}) if match.blocks]:
        advice = "The tenant would get it from its cell. First promote it to the tenant with --lift-hold --reason TEXT."
        raise held_error(plan.ref, matches, advice)


def _plan_drop(
    context: WriteContext,
    start: Head,
    view: LabelView,
    action: RecordAction,
    scopes: list[str],
    dropped: Collection[str],
    expect: str | None,
) -> MovePlan:
    if error := unmet_expectation(view, scopes, expect):
        raise error
    context.signer_for(view.ref.product, view.ref.label, action)
    changes = dict.fromkeys(dropped, Change())

    def result(scope: str) -> ScopeResult:
        ref, entry = replace(view.ref, scope=scope), start.state.entries[scope]
        if scope in changes:
            return ScopeResult(ref=ref, action=action, previous_digest=entry.bundle, changed=True)
        return ScopeResult(ref=ref, action=action, changed=False, seq=entry.seq, note="already ended")

    return MovePlan(
        ref=view.ref,
        action=action,
        start=start,
        time=view.now,
        results=tuple(map(result, scopes)),
        changes=changes,
        watched=watched_scopes(view, scopes, expect),
    )
