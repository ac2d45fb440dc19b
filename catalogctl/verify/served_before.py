"""Check 23: whether an attempt may go on with a bundle that its scope was served before.

`periods_of` reads from the signed history when the scope's bundle or its canary changed. `judge_period` asks the view
what the scope got in one such period, and then judges that by today's policy, holds and time.
"""

from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from datetime import datetime
from functools import partial

from catalogctl.model.digests import short
from catalogctl.model.errors import Expired, NotFound, VerificationError
from catalogctl.model.names import CANARY, PRODUCTION, split_scope
from catalogctl.model.record import Change, Entry, RecordSummary, state_of
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import Value, replace
from catalogctl.verify.chain import entry_before, head
from catalogctl.verify.earlier_bundles import holds_for
from catalogctl.verify.entries import Verdict, judge_entry
from catalogctl.verify.holds import Holds, hold_note, lifted_by
from catalogctl.verify.inputs import Inputs, Tip, remembered, together
from catalogctl.verify.what_is_served import ScopeView, ViewOptions, label_view

START_ANEW = "Resolve again, and start the attempt anew."


class ScopeChange(Value):
    """One record's change to one scope. It follows from digests alone, so it never goes out of date."""

    scope: str
    entry: Entry
    time: datetime
    change: Change
    before: Entry | None
    # Whether it is a break-glass that lifted a hold, and left no note that the hold stands. Release 1 wrote those.
    hides_hold: bool


# These are by the scope, and the entry that the change made.
KnownChanges = MutableMapping[tuple[str, Entry], ScopeChange]
# By scope and bundle, this has the `seq` of the newest rollback that went back past the bundle.
_Skipped = dict[tuple[str, str | None], int]


class HistoryBounds(Value, kw_only=True):
    # At most this many changes are read for the scope, and as many for its cell, in each label.
    changes: int
    # What had ended by this time is left out.
    since: datetime | None = None


class Period(Value, kw_only=True):
    """A time in which a scope may have been served one bundle. Only `judge_period` can say that it was."""

    bundle: str
    # This is None if the period has not ended.
    until: datetime | None
    is_canary: bool = False
    # The records to view it by: one of the label (of production, for a canary), and one of canary.
    record: str
    canary_record: str | None = None
    # Whether a later rollback went back past the bundle. A rollback holds only the last one that it goes past.
    is_skipped: bool = False


class _Span(Value):
    """The time from one change to the next."""

    start: ScopeChange
    end: ScopeChange | None

    @property
    def until(self) -> datetime | None:
        return self.end.time if self.end else None


def periods_of(inputs: Inputs, label: str, scope: str, bounds: HistoryBounds, known: KnownChanges) -> list[Period]:
    """Returns a scope's periods, newest first, and then those of its canaries. Raises NotFound if it was retired.

    What lies behind a damaged record is left out. The changes that it reads are added to `known`.
    """
    cell, main = split_scope(scope)[0], _main_label(label)
    state = state_of(head(inputs, main))
    if not (state.bundle(scope) or state.bundle(cell)):
        place = str(LabelRef(inputs.product, label, scope))
        raise NotFound("the scope is served nothing now, so its attempts have ended", place=place, hint=START_ANEW)
    canary_label = CANARY if main == PRODUCTION and CANARY in inputs.policy.labels else None
    own, of_cell, own_canaries, cell_canaries = together(
        partial(_spans, inputs, name, each, bounds, known) for name in (main, canary_label) for each in (scope, cell)
    )
    if scope in state.entries and not own:
        return []
    held = holds_for(inputs, label).bundles(scope)
    periods: list[Period] = []
    canaries: list[Period] = []
    skipped = _skipped_bundles(own) | _skipped_bundles(of_cell)
    for owner, span in _spans_in_force(own, of_cell):
        bundle, is_own = owner.start.entry.bundle, owner.start.scope == scope
        if bundle is None:
            continue
        period = Period(bundle=bundle, until=span.until, record=span.start.entry.last_change)
        if scope != cell:
            # A tenant's own canary can add a hold, which decides whether the tenant gets its cell's bundle.
            begun = (each.start for each in own_canaries if _is_in_order(each.start.time, span.until))
            period = replace(period, canary_record=next((each.entry.last_change for each in begun), None))
        if owner.start.change.expires or (bundle in held and not is_own):
            # Only then can the scope have been served another bundle than the entry names.
            periods += (_marked(each, owner, skipped) for each in _served_instead(inputs, main, scope, period))
        periods.append(_marked(period, owner, skipped))
        for canary in own_canaries if is_own else cell_canaries:
            if (entry := canary.start.entry).bundle and _ran_during(canary, owner, span):
                until = min(filter(None, (canary.until, span.until)), default=None)
                ran = replace(period, bundle=entry.bundle, until=until, is_canary=True, canary_record=entry.last_change)
                canaries.append(_marked(ran, owner, skipped))
    found = canaries if label == CANARY else periods + canaries
    hiding = [span.start for span in (*own, *of_cell, *own_canaries, *cell_canaries) if span.start.hides_hold]
    recent = (period for period in found if _is_in_order(bounds.since, period.until))
    return [period for period in recent if not any(_was_undone_before(period, change) for change in hiding)]


def holds_on_attempts(inputs: Inputs, label: str) -> Holds:
    """Returns the holds that end every attempt on a bundle. A rollback in staging leaves production's alone."""
    held = holds_for(inputs, label).active
    return Holds(frozenset((scope, hold) for scope, hold in held if hold.label in labels_that_end_attempts(label)))


def labels_that_end_attempts(label: str) -> tuple[str, ...]:
    return (CANARY, PRODUCTION) if label in (CANARY, PRODUCTION) else (label,)


def judge_period(inputs: Inputs, label: str, scope: str, period: Period) -> Verdict:
    """Returns today's verdict on the period's bundle, which passes.

    Raises NotFound if the scope was not served it then, or it was undone. Raises the error of any check that it fails.
    """
    name, place = short(period.bundle), str(LabelRef(inputs.product, label, scope))
    view = _view_then(inputs, _main_label(label), scope, period)
    # As in the view, any label's hold keeps a bundle from coming as a canary, or in place of a break-glass.
    is_indirect = period.is_canary or view.cause == "break-glass-ended"
    holds = holds_for(inputs, label) if is_indirect else holds_on_attempts(inputs, label)
    if period.bundle in holds.reaching(scope):
        raise NotFound(f"{name} was rolled back or aborted, and is held out of the scope", place=place, hint=START_ANEW)
    if period.is_skipped:
        raise NotFound(f"the scope was rolled back to a release from before {name}", place=place, hint=START_ANEW)
    then = view.canary if period.is_canary else view.served
    if then is None or then.entry.bundle != period.bundle:
        if view.cause == "break-glass-ended" and not period.is_canary:
            raise Expired(f"{name} was served by a break-glass, which has expired", place=place, hint=START_ANEW)
        raise NotFound(f"the scope was not served {name}", place=place, hint=START_ANEW)
    today = judge_entry(inputs, then.ref, then.entry, restoring=then.facts is not None and then.facts.restored)
    if today.error:
        raise today.error
    return today


def _main_label(label: str) -> str:
    """Returns the label whose entries decide what a scope gets. A canary runs only beside production."""
    return PRODUCTION if label == CANARY else label


def _spans(inputs: Inputs, label: str | None, scope: str, bounds: HistoryBounds, known: KnownChanges) -> list[_Span]:
    """Returns the spans of a scope's own entries in one label, newest first."""
    if label is None:
        return []
    # This list outlasts a `Missing`, so a long walk does not start over at each record.
    spans: list[_Span] = remembered(inputs.verdict_cache, (label, scope, bounds), list)
    with suppress(VerificationError):
        end = spans[-1].start if spans else None
        entry = end.before if end else state_of(head(inputs, label)).entries.get(scope)
        while entry and len(spans) < bounds.changes and (end is None or _is_in_order(bounds.since, end.time)):
            start = known.get((scope, entry))
            if start is None:
                record, before = inputs.objects.summary(entry.last_change), entry_before(inputs, scope, entry)
                change = record.changes.get(scope, Change())
                start = ScopeChange(scope, entry, record.time, change, before, hides_hold=_hides_hold(record, scope))
                known[scope, entry] = start
            spans.append(_Span(start, end))
            entry, end = start.before, start
    return spans


def _skipped_bundles(spans: list[_Span]) -> _Skipped:
    """Returns the bundles of the entries that lie between a rollback and the promotion that it restores."""
    skipped: _Skipped = {}
    # These are the promotions that the walk has yet to reach, each with the `seq` of a rollback to it.
    sought: dict[str, int] = {}
    for change in (span.start for span in spans):
        sought.pop(change.entry.promotion, None)
        if sought:
            skipped.setdefault((change.scope, change.entry.bundle), max(sought.values()))
        if change.entry.set_by:
            sought[change.entry.set_by] = change.entry.seq
    return skipped


def _marked(period: Period, owner: _Span, skipped: _Skipped) -> Period:
    """Says in the period whether a rollback has skipped its bundle since the period's entry was made."""
    rollback = skipped.get((owner.start.scope, period.bundle))
    return replace(period, is_skipped=rollback is not None and rollback > owner.start.entry.seq)


def _hides_hold(record: RecordSummary, scope: str) -> bool:
    if record.header.action != "break-glass":
        return False
    return any((scope, hold_note("stands", hold, hold.bundle)) not in record.lifts for hold in lifted_by(record, scope))


def _was_undone_before(period: Period, break_glass: ScopeChange) -> bool:
    """Returns whether the period is one of the break-glass's bundle from before the undo that it went past."""
    return period.bundle == break_glass.entry.bundle and period.until is not None and period.until <= break_glass.time


def _spans_in_force(own: list[_Span], of_cell: list[_Span]) -> Iterator[tuple[_Span, _Span]]:
    """Yields the span of each entry that the label named for a scope, with the part of it in which that was so.

    It leaves no gap, so it stops where a history that it needs is known no further.
    """
    for span in own:
        start = span.start
        # A tenant whose break-glass has expired may follow its cell, so the cell's changes count there too.
        if start.entry.bundle and not start.change.expires:
            yield span, span
            continue
        end = span.end
        for cells, part in _overlaps(of_cell, start, end):
            yield span if start.entry.bundle else cells, part
            end = part.start
        if end is None or end.entry.seq > start.entry.seq:
            # The cell had no entry yet, or none that is known.
            if of_cell and of_cell[-1].start.before:
                return
            yield span, _Span(start, end)
    if not own:
        yield from _overlaps(of_cell, None, None)
    elif own[-1].start.before is None:
        yield from _overlaps(of_cell, None, own[-1].start)


def _overlaps(spans: list[_Span], start: ScopeChange | None, end: ScopeChange | None) -> Iterator[tuple[_Span, _Span]]:
    """Yields each span that reaches between two changes of the same label, with the part of it that is between them."""
    for span in spans:
        first = start if start and start.entry.seq > span.start.entry.seq else span.start
        last = end if end and (span.end is None or end.entry.seq < span.end.entry.seq) else span.end
        if last is None or first.entry.seq < last.entry.seq:
            yield span, _Span(first, last)


def _ran_during(canary: _Span, baseline: _Span, part: _Span) -> bool:
    """Returns whether a canary ran beside an entry of production, within a part of that entry's span."""
    terms = canary.start.change.canary
    if terms is None or terms.baseline != baseline.start.entry.seq:
        return False
    # Only times order the records of two labels. Where a tenant came or left at the same time, it counts as outside.
    if part.start != baseline.start and canary.until and canary.until <= part.start.time:
        return False
    if part.end and part.end != baseline.end:
        return canary.start.time < part.end.time
    return _is_in_order(canary.start.time, part.until)


def _served_instead(inputs: Inputs, label: str, scope: str, period: Period) -> list[Period]:
    """Returns the period with the bundle that the scope had at its end, if that was another."""

    def find() -> list[Period]:
        with suppress(VerificationError):
            served = _view_then(inputs, label, scope, period).digest
            if served and served != period.bundle:
                return [replace(period, bundle=served)]
        return []

    return remembered(inputs.verdict_cache, (label, scope, period), find)


def _view_then(inputs: Inputs, label: str, scope: str, period: Period) -> ScopeView:
    records = dict.fromkeys(inputs.policy.labels) | {CANARY: period.canary_record, label: period.record}
    then = Inputs(
        objects=inputs.objects,
        policy=inputs.policy,
        tips={**inputs.tips, **{name: Tip(digest) for name, digest in records.items()}},
        now=min(period.until or inputs.now, inputs.now),
        signature_cache=inputs.signature_cache,
    )
    return label_view(then, label, ViewOptions(scopes=[scope], past=True)).scopes[scope]


def _is_in_order(earlier: datetime | None, later: datetime | None) -> bool:
    """Compares two times, of which None stands for the beginning or for the end of time."""
    return earlier is None or later is None or earlier <= later
