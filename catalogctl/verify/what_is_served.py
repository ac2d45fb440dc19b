"""Checks 18 and 19, and the one answer to "what does this scope get now?". Every command and reader asks here."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, Literal

from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError, Expired, NotFound, VerificationError
from catalogctl.model.names import CANARY, PRODUCTION, split_scope
from catalogctl.model.record import Hold, Record, ScopeMap, state_of
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import Value, replace
from catalogctl.verify.chain import Freshness, entries_of, head
from catalogctl.verify.check_result import Check, CheckName
from catalogctl.verify.earlier_bundles import (
    earlier_entries,
    holds_for,
    past_promotions,
)
from catalogctl.verify.entries import Verdict, judge_entry
from catalogctl.verify.gates import break_glass_start
from catalogctl.verify.holds import Holds
from catalogctl.verify.inputs import Inputs, together
from catalogctl.verify.missing_scope import missing_scope_hint

# After a run of entries that fail, the last bundle that workers could take is sought this far back.
_MAX_FAILING_ENTRIES = 16


class ViewOptions(Value, kw_only=True):
    # The view has these scopes, or else every scope of these cells, or else every scope.
    scopes: Collection[str] | None = None
    cells: Collection[str] | None = None
    # These two cost more reads, so they are left out unless they are asked for.
    previous: bool = False
    all_holds: bool = False
    # For a time in the past, a bundle that fails is kept, since the policy of that time may have let it through.
    past: bool = False


class ScopeView(Value, kw_only=True):
    ref: LabelRef
    # What the label names: the scope's own entry, or its cell's for a tenant that has none.
    declared: Verdict | None = None
    # What requests get, if it passes. If it fails they get its error, and None means that there is nothing.
    served: Verdict | None = None
    # Why those two differ, if they do.
    cause: Literal["break-glass-ended", "held"] | None = None
    # The canary that takes a share of the requests, or why the label's canary does not.
    canary: Verdict | None = None
    canary_error: CatalogError | None = None
    # The digest of the canary that would run here if it were not held.
    withheld: str | None = None
    # The bundle that workers may still be running while they change over. It passes, and is not held.
    previous: Verdict | None = None
    holds: tuple[Hold, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def scope(self) -> str:
        assert self.ref.scope
        return self.ref.scope

    @property
    def bundle(self) -> Bundle | None:
        """The bundle that is served, or None if the scope has nothing or fails."""
        return self.served.bundle if self.served and self.served.ok else None

    @property
    def digest(self) -> str | None:
        """The digest of the bundle that is served, or that would be if it passed."""
        return self.served.entry.bundle if self.served else None

    @property
    def error(self) -> CatalogError | None:
        return self.served.error if self.served else None

    @property
    def has_own_entry(self) -> bool:
        return self.declared is not None and self.declared.ref == self.ref

    @property
    def is_served_its_own(self) -> bool:
        """A tenant whose break-glass has expired has an entry, and may still be served through its cell."""
        return self.served is not None and self.served.ref == self.ref

    @property
    def is_served_despite_hold(self) -> bool:
        return bool(self.holds) and any(hold.bundle == self.digest for hold in self.holds)

    def is_served_for_good(self, digest: str) -> bool:
        """Returns whether requests get this bundle, and not just until a break-glass ends."""
        return self.served is not None and self.served.ok and self.served.expires is None and self.digest == digest

    def changes_at(self, now: datetime) -> datetime | None:
        """Returns when time alone will next change this view."""
        ends = [each.expires for each in (self.declared, self.served, self.canary, self.previous) if each]
        times = (time for end in ends if end for time in (break_glass_start(end), end))
        return min((time for time in times if time > now), default=None)


class LabelView(Value, kw_only=True):
    ref: LabelRef
    now: datetime
    record: Record | None
    scopes: Mapping[str, ScopeView]
    holds: Holds
    freshness: Freshness | None
    # For production: the newest record of canary, or why that label fails.
    canary_record: Record | None
    canary_error: CatalogError | None

    @property
    def state(self) -> ScopeMap:
        return state_of(self.record)

    def nothing_at(self, scope: str | None) -> NotFound:
        """Returns the error for a scope, or a whole label, that is served nothing."""
        live, place = self.state.live_scopes, str(replace(self.ref, scope=scope))
        # A canary that has ended, or that is held out of a tenant, has a note which says so.
        if scope and scope in self.scopes and self.scopes[scope].notes:
            hint = f"See `catalogctl log {replace(self.ref, label=PRODUCTION, scope=scope)}`."
            return NotFound(self.scopes[scope].notes[0], place=place, hint=hint)
        if scope in self.state.entries or (self.record and not live):
            cause = "its entry was dropped" if scope else "all of its entries were dropped"
        else:
            cause = "nothing has been promoted there"
        return NotFound(cause, place=place, hint=missing_scope_hint(replace(self.ref, scope=scope), self.state))


def label_view(inputs: Inputs, label: str, options: ViewOptions) -> LabelView:
    """Verifies a label and says what its scopes get. Raises if the label's own record fails."""
    max_age = inputs.policy.gates(inputs.product, label).max_age
    viewer = _Viewer(inputs, label, options)
    ref, record = LabelRef(inputs.product, label), viewer.record
    return LabelView(
        ref=ref,
        now=inputs.now,
        record=record,
        scopes=viewer.views(),
        holds=viewer.shown_holds,
        freshness=Freshness(ref, record.time, max_age) if record and max_age is not None else None,
        canary_record=viewer.partner if label == PRODUCTION else None,
        canary_error=viewer.partner_error if label == PRODUCTION else None,
    )


class _Viewer:
    def __init__(self, inputs: Inputs, label: str, options: ViewOptions) -> None:
        self._inputs, self._label, self._options = inputs, label, options
        # Canary and production are read together, as each decides part of what the other's scopes get.
        partner = {PRODUCTION: CANARY, CANARY: PRODUCTION}.get(label)
        self.partner_error: CatalogError | None = None
        self.record, self.partner = together([partial(head, inputs, label), partial(self._partner_head, partner)])
        self._product = inputs.product
        self._state, self._partner_state = state_of(self.record), state_of(self.partner)
        if label == CANARY and self.partner_error and self._state.live_scopes:
            # Without production there is no telling whether a canary has ended.
            raise self.partner_error
        # Only these move a tenant off its cell's bundle, so that a rollback in staging leaves production alone.
        self._own_holds = Holds.of([self._state, self._partner_state])
        self.shown_holds = holds_for(inputs, label) if options.all_holds else self._own_holds

    def _partner_head(self, partner: str | None) -> Record | None:
        if partner not in self._inputs.policy.labels:
            return None
        try:
            return head(self._inputs, partner)
        except VerificationError as error:
            # That canary fails today does not show that no canary ran at a time in the past.
            if self._options.past:
                raise
            self.partner_error = error
            return None

    def views(self) -> dict[str, ScopeView]:
        if self._options.scopes is not None:
            return self._views_of(self._options.scopes)
        scopes = set(self._state.live_scopes)
        # Tenants with no entry here can still differ from their cell: by a hold, or by being outside its canary.
        others = set(self._holds_in_view().by_scope)
        if self._label == CANARY:
            others.update(self._partner_state.live_scopes)
        scopes |= {scope for scope in others if split_scope(scope)[0] in scopes}
        cells = self._options.cells
        views = self._views_of([scope for scope in sorted(scopes) if cells is None or split_scope(scope)[0] in cells])
        return {scope: view for scope, view in views.items() if view.has_own_entry or self._differs(view, views)}

    def _holds_in_view(self) -> Holds:
        canaries = self._state if self._label == CANARY else self._partner_state
        return holds_for(self._inputs, self._label) if canaries.live_scopes else self.shown_holds

    def _differs(self, tenant: ScopeView, views: Mapping[str, ScopeView]) -> bool:
        # In canary, a tenant's entry can outlast its production entry, in a cell that has no canary.
        cell = views.get(split_scope(tenant.scope)[0], ScopeView(ref=tenant.ref))
        return (tenant.digest, tenant.canary) != (cell.digest, cell.canary) or tenant.is_served_despite_hold

    def _views_of(self, scopes: Collection[str]) -> dict[str, ScopeView]:
        view = self._canary_view if self._label == CANARY else self._view
        # One scope of each entry goes first, so that thousands which moved together do not each name what is missing.
        together(partial(view, scope) for scope in {self._state.entries.get(each): each for each in scopes}.values())
        return {each.scope: each for each in together(partial(view, scope) for scope in scopes)}

    def _ref(self, scope: str, label: str | None = None) -> LabelRef:
        return LabelRef(self._product, label or self._label, scope)

    def _passes(self, verdict: Verdict) -> bool:
        return verdict.ok or self._options.past

    def _view(self, scope: str) -> ScopeView:
        view: ScopeView
        canary: Verdict | None = None
        if owner := _canary_owner(scope, self._partner_state, self._state):
            judge_canary = partial(self._judge_canary, owner, self._partner_state)
            calls: list[Callable[[], Any]] = [partial(self._without_canary, scope), judge_canary]
            view, canary = together(calls)
        else:
            view = self._without_canary(scope)
        if view.is_served_despite_hold and view.bundle and view.served and not view.served.expires:
            why = "a hold removes no entry" if view.has_own_entry else "there is nothing else that it can get"
            note = f"{view.ref} is served {short(view.bundle.digest)} although that is held, since {why}."
            view = replace(view, notes=(*view.notes, note))
        if self._options.previous:
            view = replace(view, previous=self._previous(scope, view))
        if canary and view.served and self._passes(view.served) and not _has_ended(canary, self._state):
            return self._with_canary(view, canary)
        return view

    def _without_canary(self, scope: str) -> ScopeView:
        ref, holds = self._ref(scope), tuple(self.shown_holds.on(scope))
        if not self._state.bundle(scope):
            view = ScopeView(ref=ref, holds=holds)
            return self._following_cell(view) if split_scope(scope)[1] else view
        declared = judge_entry(self._inputs, ref, self._state.entries[scope])
        view = ScopeView(ref=ref, holds=holds, declared=declared, served=declared)
        if declared.expires and _break_glass_is_over(declared) and (earlier := self._after_break_glass(view)):
            what = "has expired" if declared.expires <= self._inputs.now else "lasts more than 24h by this clock"
            note = f"The break-glass on {view.ref} {what}, so it is back on {short(earlier.entry.bundle or '')}."
            return replace(view, served=earlier, cause="break-glass-ended", notes=(note,))
        return view

    def _after_break_glass(self, view: ScopeView) -> Verdict | None:
        # If the history is damaged, this scope fails on its break-glass, and the others are not affected.
        with suppress(VerificationError):
            earlier = earlier_entries(self._inputs, self._label, view.scope, [view.digest])
            for entry in islice(earlier, _MAX_FAILING_ENTRIES):
                if entry:
                    verdict: Verdict | None = judge_entry(self._inputs, view.ref, entry, restoring=True)
                else:
                    verdict = self._following_cell(view).served
                if verdict and self._passes(verdict):
                    return verdict
        return None

    def _following_cell(self, tenant: ScopeView) -> ScopeView:
        """Check 18: a tenant gets its cell's bundle, unless that is held for it."""
        cell = split_scope(tenant.scope)[0]
        of_cell, held = self._without_canary(cell), self._own_holds.bundles(tenant.scope)
        view = replace(of_cell, ref=tenant.ref, holds=tenant.holds)
        if of_cell.served is None or of_cell.digest not in held:
            return view
        try:
            earlier = self._earlier_of_cell(cell, held)
        except VerificationError as error:
            failed = Verdict(tenant.ref, of_cell.served.entry, (Check.failed(CheckName.SCOPE, error),))
            return replace(view, served=failed, cause="held")
        if earlier is None:
            return view
        note = (
            f"{short(of_cell.digest or '')} is held out of {tenant.ref}, "
            f"so it gets its cell's earlier bundle {short(earlier.entry.bundle or '')}."
        )
        return replace(view, served=earlier, cause="held", notes=(note,))

    def _earlier_of_cell(self, cell: str, held_for_tenant: set[str]) -> Verdict | None:
        # What was taken out of the cell is still better for this tenant than what was taken out of the tenant itself.
        for barred in (held_for_tenant | self._own_holds.bundles(cell), held_for_tenant):
            for entry in filter(None, past_promotions(self._inputs, self.record, cell, barred)):
                verdict = judge_entry(self._inputs, self._ref(cell), entry, restoring=True)
                if self._passes(verdict):
                    return verdict
        return None

    def _with_canary(self, view: ScopeView, canary: Verdict) -> ScopeView:
        """Adds a running canary to the view of a production scope, or why it is not served."""
        if not self._passes(canary):
            note = f"The canary is not served. {canary.error}"
            return replace(view, canary_error=canary.error, notes=(*view.notes, note))
        if self._is_held(canary, view.scope):
            note = f"The canary {short(canary.entry.bundle or '')} is held out of {view.ref}."
            return replace(view, withheld=canary.entry.bundle, notes=(*view.notes, note))
        return replace(view, canary=canary)

    def _canary_view(self, scope: str) -> ScopeView:
        """Returns the view of a scope of the label canary itself."""
        owner = _canary_owner(scope, self._state, self._partner_state)
        canary = self._judge_canary(owner, self._state) if owner else None
        view = ScopeView(ref=self._ref(scope), declared=canary, holds=tuple(self.shown_holds.on(scope)))
        if canary and _has_ended(canary, self._partner_state):
            return replace(view, notes=("the canary has ended, as production has changed since it began",))
        if canary and not view.has_own_entry and self._is_held(canary, scope):
            return replace(view, cause="held", notes=("its cell's canary is held out of this tenant",))
        return replace(view, served=canary)

    def _judge_canary(self, owner: str, canaries: ScopeMap) -> Verdict:
        return judge_entry(self._inputs, self._ref(owner, CANARY), canaries.entries[owner])

    def _is_held(self, canary: Verdict, scope: str) -> bool:
        """Check 18, for a canary. Only a break-glass of the scope itself goes past a hold."""
        holds, owner = holds_for(self._inputs, CANARY), canary.scope
        scopes = {scope, owner} - ({owner} if canary.expires else set())
        return any(canary.entry.bundle in holds.bundles(each) for each in scopes)

    def _previous(self, scope: str, view: ScopeView) -> Verdict | None:
        """Returns the bundle before the present one. If that one fails, workers stay on the last one that passed."""
        if not view.has_own_entry:
            return None
        held, is_failing = holds_for(self._inputs, self._label).bundles(scope), view.bundle is None
        declared = self._state.bundle(scope)
        earlier = (entry for entry in entries_of(self._inputs, self.record, scope) if entry.bundle != declared)
        with suppress(VerificationError):
            for entry in islice(earlier, _MAX_FAILING_ENTRIES if is_failing else 1):
                if entry.bundle is None:
                    return None
                if entry.bundle not in held and (verdict := judge_entry(self._inputs, view.ref, entry)).ok:
                    return verdict
        return None


def _canary_owner(scope: str, canaries: ScopeMap, production: ScopeMap) -> str | None:
    """Returns the scope whose canary reaches `scope`. A tenant with its own production entry is outside its cell's."""
    owner = scope if production.bundle(scope) else split_scope(scope)[0]
    return owner if canaries.bundle(owner) else None


def _break_glass_is_over(verdict: Verdict) -> bool:
    return any(check.name == CheckName.BREAK_GLASS and isinstance(check.error, Expired) for check in verdict.checks)


def _has_ended(canary: Verdict, production: ScopeMap) -> bool:
    """Check 19. A canary whose terms could not be verified has not ended: it has failed, which must be reported."""
    if canary.canary_terms is None:
        return False
    entry = production.entries.get(canary.scope)
    return entry is None or entry.bundle is None or entry.seq != canary.canary_terms.baseline
