"""Makes a mirror's undos again in the source, with their holds."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from catalogctl.fetch.product_reader import ProductReader
from catalogctl.model.digests import short
from catalogctl.model.errors import NotFound
from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.model.record import Change, Hold, Record, RecordAction
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import replace
from catalogctl.release.dry_run_simulation import Simulation
from catalogctl.release.held_changes import brings_back, served_after_undo
from catalogctl.release.move_plan import MovePlan, ScopeResult
from catalogctl.release.plan_rollback import UndoRequest, plan_rollback
from catalogctl.release.rejoin.carriers import Carrier, carrier_for
from catalogctl.release.rejoin.writers import CarrierWriter
from catalogctl.release.write_context import WriteContext
from catalogctl.release.write_moves import write_moves
from catalogctl.verify.earlier_bundles import labels_that_hold
from catalogctl.verify.forced_moves import forced_holds, undos_lacking
from catalogctl.verify.holds import Holds, hold_note
from catalogctl.verify.what_is_served import ViewOptions

_CARRIES_THE_HOLD = "it carries the mirror's hold"


class UndoReplay:
    """Writes to one product of the source. A dry run goes on as if each plan had been written."""

    def __init__(self, context: WriteContext, mirror: ProductReader, moves: list[ScopeResult]) -> None:
        self._simulation = Simulation(context) if context.dry_run else None
        self.context = self._simulation.context if self._simulation else context
        self.source = self.context.reader.product(mirror.name)
        self._mirror, self._moves = mirror, moves

    def in_other_labels(self, last_forced: Record, shared_seq: int) -> None:
        """Takes an undone bundle out of the labels that the source has promoted it to since."""
        policy, own = self.source.policy, last_forced.header.label
        for label in (CANARY, PRODUCTION):
            if label != own and label in policy.labels and own in labels_that_hold(policy, label):
                ours, theirs = self.source.head(label).state, self._mirror.head(label).state
                holds = forced_holds(last_forced, shared_seq)
                new = [(scope, hold) for scope, hold in holds if ours.entries.get(scope) != theirs.entries.get(scope)]
                self._undo(label, [(scope, hold.bundle, None) for scope, hold in new])

    def in_own_label(self, last_forced: Record, shared_seq: int) -> None:
        """Gives the source each hold that it lacks, and takes out what has the held change."""
        label = last_forced.header.label

        def lacking() -> list[tuple[str, Hold]]:
            return undos_lacking(last_forced, shared_seq, self.source.head(label).state)

        # If the mirror went back twice, the first undo restores the bundle that the second must take out.
        while undos := self._undos_for(label, lacking()):
            self._undo(label, undos)
        self._note_holds(label, lacking())

    def _undos_for(self, label: str, lacking: Sequence[tuple[str, Hold]]) -> list[tuple[str, str, str | None]]:
        """Returns the items for `_undo` that take out each held bundle, and each that has its whole change."""
        bundles, undos = self._bundles(label, [scope for scope, _ in lacking]), []
        for scope, hold in lacking:
            restored = served_after_undo(self._mirror, hold, scope)
            for digest in bundles[scope]:
                # A writer that knew of the hold would have refused a later bundle with the same change.
                if digest == hold.bundle or brings_back(self._mirror, self.source.bundle(digest), hold, restored):
                    undos.append((scope, digest, restored))
        return undos

    def _bundles(self, label: str, scopes: Sequence[str]) -> dict[str, list[str]]:
        """Returns the bundle of each scope's entry, and after an expired break-glass the one that it is back on."""
        state = self.source.head(label).state
        found = {scope: list(filter(None, [state.bundle(scope)])) for scope in scopes}
        if label != CANARY and scopes:
            for scope, view in self.source.view(label, ViewOptions(scopes=scopes)).scopes.items():
                if view.cause == "break-glass-ended" and view.is_served_its_own and view.digest:
                    found[scope].append(view.digest)
        return found

    def _scopes_with(self, label: str, bundle: str, scopes: Sequence[str]) -> list[str]:
        return [scope for scope, digests in self._bundles(label, scopes).items() if bundle in digests]

    def _undo(self, label: str, wanted: Iterable[tuple[str, str, str | None]]) -> None:
        """Each item is a scope, the bundle to take out of it, and the one to go back to if the source has had it."""
        ref, groups = LabelRef(self.source.name, label), dict[tuple[str, str | None], list[str]]()
        for scope, bundle, restored in wanted:
            groups.setdefault((bundle, restored), []).append(scope)
        for (bundle, restored), scopes in groups.items():
            attempts: list[Callable[[list[str]], MovePlan]] = [partial(self._abort, ref)]
            if label != CANARY:
                attempts = [partial(self._rollback, ref, to) for to in dict.fromkeys([restored, None])]
            for attempt in attempts:
                if left := self._scopes_with(label, bundle, scopes):
                    self._write(attempt(left))
        # A scope that cannot go back must not keep the others from their undos.
        for (bundle, _), scopes in groups.items():
            if left := self._scopes_with(label, bundle, scopes):
                raise NotFound(
                    f"{short(bundle)} must go, as the mirror has undone it, and there is nothing to go back to",
                    place=str(replace(ref, scope=left[0])),
                    hint="Promote another bundle there or retire the scope, and run this again.",
                )

    def _rollback(self, ref: LabelRef, to: str | None, scopes: list[str]) -> MovePlan:
        return plan_rollback(self.context, UndoRequest(ref=ref, scopes=scopes, to=to))

    def _abort(self, ref: LabelRef, scopes: list[str]) -> MovePlan:
        """Unlike the command, it also holds a canary that has ended in the source meanwhile."""
        return self._plan(ref, "abort", dict.fromkeys(scopes, Change()))

    def _note_holds(self, label: str, lacking: Sequence[tuple[str, Hold]]) -> None:
        """Adds the holds on bundles that the source no longer has in those scopes."""
        ref, holds_of = LabelRef(self.source.name, label), Holds(frozenset(lacking)).by_scope
        views = self.source.view(label, ViewOptions(scopes=list(holds_of))).scopes
        groups: dict[tuple[RecordAction, bool], dict[str, Carrier]] = {}
        for scope, holds in holds_of.items():
            carrier = carrier_for(self.context, self._mirror, views[scope], holds)
            groups.setdefault((carrier.action, carrier.is_retired_afterwards), {})[scope] = carrier
        for (action, is_retired_afterwards), carriers in sorted(groups.items()):
            notes = frozenset(
                (scope, hold_note("stands", replace(hold, seq=carrier.seq), carrier.change.bundle or ""))
                for scope, carrier in carriers.items()
                for hold in holds_of[scope]
            )
            plan = self._plan(ref, action, {scope: carrier.change for scope, carrier in carriers.items()})
            write = self._write_and_retire if is_retired_afterwards else self._write
            write(replace(plan, lifts=notes))
            for view in (views[scope] for scope in carriers):
                if view.canary and view.has_own_entry:
                    name = short(view.canary.entry.bundle or "")
                    self.context.reader.warn(f"This ends the canary {name} in {view.ref}, which is not held.")

    def _write_and_retire(self, promotion: MovePlan) -> None:
        """Writes a promotion and its retirement as one move, so that nobody is served its bundles."""
        retirement = self._plan(promotion.ref, "retire", dict.fromkeys(promotion.changes, Change()))
        results = tuple(replace(each, note=_CARRIES_THE_HOLD) for each in retirement.results)
        retirement = replace(retirement, results=results)
        self._moves += write_moves(self.context, [retirement], partial(CarrierWriter, promotion))
        if self._simulation:
            self._simulation.assume_written(replace(retirement, before=promotion))

    def _plan(self, ref: LabelRef, action: RecordAction, changes: dict[str, Change]) -> MovePlan:
        self.context.signer_for(ref.product, ref.label, action)
        head = self.source.head(ref.label)
        results = tuple(
            ScopeResult(
                ref=replace(ref, scope=scope),
                action=action,
                bundle_digest=change.bundle,
                previous_digest=head.state.bundle(scope),
                changed=True,
                note=_CARRIES_THE_HOLD if change.bundle else None,
            )
            for scope, change in changes.items()
        )
        time, watched = self.context.reader.clock(), frozenset(changes)
        return MovePlan(
            ref=ref, action=action, start=head, time=time, results=results, changes=changes, watched=watched
        )

    def _write(self, plan: MovePlan) -> None:
        if plan.changes:
            self._moves += [each for each in write_moves(self.context, [plan]) if each.changed]
            if self._simulation:
                self._simulation.assume_written(plan)
