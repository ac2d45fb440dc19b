"""Writes each plan's records, and sees to it that an undo wins a race with a promotion."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from catalogctl.fetch.product_reader import Head
from catalogctl.model.counts_and_lists import some_of
from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError, Conflict, Held, Unreachable
from catalogctl.model.names import CANARY
from catalogctl.model.record import Record
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import replace
from catalogctl.release.abort_retire_renew import plan_abort, plan_retire
from catalogctl.release.move_plan import MovePlan, ScopeResult
from catalogctl.release.plan_rollback import UndoRequest, plan_rollback
from catalogctl.release.record_writer import RecordWriter
from catalogctl.release.undo_races import raced_promotions, raced_undo, racing_labels, reread_labels
from catalogctl.release.write_context import WriteContext
from catalogctl.util.concurrency import both

_NewWriter = Callable[[WriteContext, MovePlan, Head | None], RecordWriter]


def write_moves(
    context: WriteContext, plans: Sequence[MovePlan], new_writer: _NewWriter = RecordWriter
) -> list[ScopeResult]:
    """Writes the plans side by side, or in a dry run only lists their results. Each is for another label or product."""
    # The writer would refuse too, but only after the records of the plans before it were written.
    for plan in (plan for move in plans for plan in move.records() if plan.changes or plan.renews):
        context.refuse_mirror(plan.ref, plan.action)
    if context.dry_run:
        return [result for plan in plans for result in plan.all_results]
    _check_policy_is_still_in_force(context, plans)
    written = context.reader.store.gather(partial(_write, context, plan, new_writer) for plan in plans)
    return [result for results in written for result in results]


def _check_policy_is_still_in_force(context: WriteContext, plans: Sequence[MovePlan]) -> None:
    """Raises if a version of the policy has come into force meanwhile. It may have retired a key that a plan uses."""
    forward = [plan for plan in plans if plan.action not in ("rollback", "abort")]
    if not (context.newest_policy and forward):
        return
    newest, planned_under = context.newest_policy(), context.reader.policy
    if planned_under.version and newest.version and newest.version > planned_under.version:
        raise Unreachable(
            f"version {newest.version} of the policy came into force while this move was planned",
            hint="This move was not written. Try again.",
        )


def plan_undo(context: WriteContext, request: UndoRequest) -> MovePlan:
    """Plans a rollback, which for a canary is an abort."""
    return plan_abort(context, request) if request.ref.label == CANARY else plan_rollback(context, request)


def _write(context: WriteContext, move: MovePlan, new_writer: _NewWriter) -> list[ScopeResult]:
    results: list[ScopeResult] = []
    last: Record | None = None
    for plan in move.records():
        head = None
        if last and last.header.label == plan.ref.label:
            head = replace(context.reader.head(plan.ref.product, plan.ref.label), hinted=False)
            # The scopes must still be as this move's own earlier record left them.
            plan = replace(plan, start=Head(last, last.seq, settled=True))
        writer = new_writer(context, plan, head)
        # An undo must know the other labels from before its record, in order to tell what was promoted meanwhile.
        before = _heads_of_racing_labels(context, plan)
        last = writer.write()
        if last is None:
            writer.move_label_tag()
            results += writer.results()
            continue
        both(context.reader.store, writer.move_label_tag, partial(_look_for_race, context, plan))
        results += writer.results()
        if plan.holds_seen is None:
            results += _undo_promotions(context, last, before)
        else:
            _yield_to_undo(context, plan)
    return results


def _heads_of_racing_labels(context: WriteContext, plan: MovePlan) -> dict[str, Head]:
    return context.reader.product(plan.ref.product).passing_heads(racing_labels(context.reader, plan))


def _look_for_race(context: WriteContext, plan: MovePlan) -> None:
    try:
        reread_labels(context.reader, plan)
    except Unreachable as error:
        context.reader.warn(f"The move was made, but a move of another label at the same time would be missed. {error}")


def _yield_to_undo(context: WriteContext, plan: MovePlan) -> None:
    error, promoted = raced_undo(context.reader, plan)
    if error is None:
        return
    problem = next((each.problem for each in _take_back(context, plan.ref, promoted) if each.problem), None)
    scopes = some_of(sorted(promoted))
    outcome = f"could not be taken back in {scopes} ({problem})" if problem else f"was taken back in {scopes}"
    hint = f"That undo came while this move was being written, so the move {outcome}. See `catalogctl log {plan.ref}`."
    raise Held(error.message, place=error.place, hint=hint)


def _undo_promotions(context: WriteContext, undo: Record, before: Mapping[str, Head]) -> list[ScopeResult]:
    results = []
    for label, head in before.items():
        if promoted := raced_promotions(context.reader, undo, label, head):
            ref = LabelRef(undo.header.product, label)
            names = some_of(sorted({short(digest) for digest in promoted.values()}))
            context.reader.warn(f"{names} was promoted to {ref} meanwhile, and is being taken out there too.")
            results += _take_back(context, ref, promoted)
    return results


def _take_back(context: WriteContext, ref: LabelRef, promoted: Mapping[str, str]) -> list[ScopeResult]:
    """Undoes a promotion that lost a race. The other side may be doing the same, so a conflict is tried again."""
    context = replace(context, reason="a promotion raced an undo, and the undo wins", repair=None)

    def attempt(digest: str) -> list[ScopeResult]:
        fresh = replace(context, reader=context.reader.fresh())
        scopes = [scope for scope in promoted if promoted[scope] == digest]
        results = write_moves(fresh, [plan_undo(fresh, UndoRequest(ref=ref, scopes=scopes, only_from=digest))])
        return [_retired(fresh, each) if each.problem else each for each in results]

    results = []
    for digest in sorted(set(promoted.values())):
        try:
            results += attempt(digest)
        except Conflict:
            results += attempt(digest)
    return results


def _retired(context: WriteContext, stuck: ScopeResult) -> ScopeResult:
    """A scope whose first entry lost a race has nothing to go back to. Dropping that entry takes a releaser."""
    product = context.reader.product(stuck.ref.product)
    entries = product.entries_of(product.head(stuck.ref.label).record, stuck.ref.scope or "")
    if sum(entry.bundle is not None for entry in entries) == 1:
        with suppress(CatalogError):
            return write_moves(context, [plan_retire(context, stuck.ref)])[0]
    return stuck
