"""Planning a rollback. It needs no checkout and no new evidence."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from catalogctl.fetch.claims import digests_of, more_evidence
from catalogctl.fetch.label import Label, Verdict
from catalogctl.model.digests import is_digest, short
from catalogctl.model.errors import CatalogError, NotFound, UsageError, VerificationError
from catalogctl.model.names import CANARY, PRODUCTION, split_scope
from catalogctl.model.record import Change, Entry, Holds
from catalogctl.model.refs import LabelRef, digest_prefix
from catalogctl.publish.commit import carry_out
from catalogctl.publish.drop import plan_abort
from catalogctl.publish.guards import held_error, kept_tags, watched_scopes
from catalogctl.publish.move import Move, Moved, Mover
from catalogctl.publish.repair import starting_head
from catalogctl.verify.facts import Evidence
from catalogctl.verify.records import ROLES_FOR


def rollback(
    mover: Mover, ref: LabelRef, *, to: str | None = None, only_from: str | None = None, expect: str | None = None
) -> list[Moved]:
    """`to` and `only_from` are digests or prefixes. Rolling a canary back aborts it."""
    if only_from and expect:
        raise UsageError(
            "--from and --expect exclude each other", hint="--from alone moves only what holds that bundle."
        )
    if only_from:
        return rollback_from(mover, ref.product, only_from, [ref], to=to)
    if ref.label != CANARY:
        return carry_out(mover, [_Planner(mover, ref, to).plan(None, expect)])
    if to:
        raise UsageError("a canary has nothing to go back to", hint=f"End it with `catalogctl abort {ref}`.")
    return carry_out(mover, [plan_abort(mover, ref, expect=expect)])


def rollback_from(
    mover: Mover, product: str, prefix: str, refs: Iterable[LabelRef] | None = None, *, to: str | None = None
) -> list[Moved]:
    """Takes one bundle out of every scope that holds it: canaries first, then production, then the other labels."""
    reader = mover.reader
    prefix = digest_prefix(prefix)
    digest = prefix if is_digest(prefix) else reader.content(product).published(prefix)
    refs = refs or [LabelRef(product, label) for label in reader.policy.labels]
    refs = sorted(refs, key=lambda ref: (ref.label != CANARY, ref.label != PRODUCTION))

    def plan(ref: LabelRef) -> Move | Moved:
        try:
            if ref.label == CANARY:
                return plan_abort(mover, ref, only=digest)
            return _Planner(mover, ref, to).plan(digest, None)
        except VerificationError as error:
            # One label that fails must not keep the bundle in the others.
            return Moved(ref, "rollback", None, None, changed=False, problem=error)

    mover.party(product, *ROLES_FOR["rollback"])
    outcomes: list[Moved] = []
    for planned in reader.store.gather(partial(plan, ref) for ref in refs):
        if isinstance(planned, Moved):
            outcomes.append(planned)
        elif planned.outcomes:
            outcomes += carry_out(mover, [planned])
    if not outcomes:
        raise NotFound(
            f"no scope of {product} holds {short(digest)}", hint="See `catalogctl list` for what each holds."
        )
    return outcomes


def plan_rollback_of(mover: Mover, product: str, label: str, scopes: Sequence[str]) -> Move:
    """Just these scopes, in one record, and not their tenants. One that cannot go back is an outcome, not an error."""
    return _Planner(mover, LabelRef(product, label), None).plan_each(scopes)


class _Planner:
    def __init__(self, mover: Mover, ref: LabelRef, to: str | None) -> None:
        self._mover, self._reader, self._ref = mover, mover.reader, ref
        self._to = digest_prefix(to) if to else None
        if mover.repair:
            starting_head(mover, ref.product, ref.label)
        holds = self._reader.holds(ref.product, ref.label, despite_failures=True)
        self._label: Label = self._reader.label(ref.product, ref.label)
        # Only a promotion takes a hold out of this label's own chain.
        self._holds: Holds = holds | self._label.state.holds
        self._kept: dict[str, str] = {}

    def plan(self, only_from: str | None, expect: str | None) -> Move:
        label, ref = self._label, self._ref
        scopes = self._scopes(only_from)
        watched = watched_scopes(label, scopes, expect)
        found = dict(
            zip(scopes, self._reader.store.gather(partial(self._target, s, only_from) for s in scopes), strict=True)
        )
        changes = {scope: target for scope, target in found.items() if isinstance(target, Change)}
        if (only_from or ref.scope) and not self._to:
            changes |= {
                s: Change() for s in scopes if isinstance(found[s], NotFound) and self._cell_will_do(s, changes)
            }
        problems = [
            target for scope, target in found.items() if isinstance(target, CatalogError) and scope not in changes
        ]
        if problems and not only_from and (self._to or len(problems) == len(scopes)):
            raise problems[0]
        return self._move({**found, **changes}, watched, named_as_bad=only_from is not None)

    def plan_each(self, scopes: Sequence[str]) -> Move:
        found = self._reader.store.gather(partial(self._target, s, self._label.state.bundle(s)) for s in scopes)
        return self._move(dict(zip(scopes, found, strict=True)), frozenset(scopes), named_as_bad=True)

    def _move(
        self, targets: Mapping[str, Change | CatalogError | str], watched: frozenset[str], *, named_as_bad: bool
    ) -> Move:
        label, ref = self._label, self._ref
        self._mover.party(ref.product, *ROLES_FOR["rollback"])
        # A scope that stays on a bundle which was named as bad is a failure; in a label that nobody is served, a note.
        must_move = named_as_bad and ref.label == PRODUCTION
        outcomes = tuple(self._outcome(scope, target, must_move) for scope, target in targets.items())
        changes = {scope: target for scope, target in targets.items() if isinstance(target, Change)}
        head = self._reader.head(ref.product, ref.label)
        return Move(label.chain.ref, "rollback", head, label.now, outcomes, changes, watched=watched, kept=self._kept)

    def _scopes(self, only_from: str | None) -> list[str]:
        label, scope = self._label, self._ref.scope
        if only_from:
            # Those that it was already taken out of are listed too, so that a second run says so.
            taken_out = {held for held, hold in label.state.holds if hold.bundle == only_from}
            holding = {name for name in label.state.live_scopes if label.state.bundle(name) == only_from}
            return sorted(name for name in holding | taken_out if scope in (None, name, split_scope(name)[0]))
        if scope and scope not in label.state.entries and label.state.bundle(split_scope(scope)[0]):
            cell = label.ref(split_scope(scope)[0])
            raise NotFound("the tenant has no entry of its own", place=str(self._ref), hint=f"It follows {cell}.")
        scopes = [name for name in ([scope] if scope else label.state.live_scopes) if name in label.state.entries]
        if not scopes:
            raise label.nothing_at(scope)
        return scopes

    def _target(self, scope: str, only_from: str | None) -> Change | CatalogError | str:
        """The change for one scope, or why it cannot move, or why it need not."""
        label, to = self._label, self._to
        entry = label.state.entries[scope]
        assert entry.changed_in
        if (only_from and entry.bundle != only_from) or (to and (entry.bundle or "").startswith(to)):
            return "already rolled back"
        if not to and label.chain.content.brief_record(entry.changed_in).header.action == "rollback":
            further = f"Go further back with `catalogctl rollback {label.ref(scope)} --to DIGEST`."
            if only_from:
                return NotFound("a rollback put this bundle here", place=str(label.ref(scope)), hint=further)
            return f"already rolled back. {further}"
        if to and (held := {(s, hold) for s, hold in self._holds if s == scope and hold.bundle.startswith(to)}):
            return held_error(label, frozenset(held))
        skipped: CatalogError | None = None
        for past in label.restorable(scope, self._holds):
            assert past.bundle
            if to and not past.bundle.startswith(to):
                continue
            verdict, more = self._judge(past, scope)
            if not verdict.error:
                self._kept |= kept_tags(verdict.bundle, more)
                return Change(past.bundle, digests_of(more), past.set_by or past.changed_in)
            skipped = skipped or verdict.error
            self._reader.warn(f"Passed over {short(past.bundle)}: {verdict.error.message}.")
        if to and skipped:
            return skipped
        cause = f"no promotion ever gave it {to}" if to else "it has no earlier bundle that can be restored"
        hint = f"See `catalogctl log {label.ref(scope)}`. Promote another bundle, or `retire` the scope."
        return NotFound(cause, place=str(label.ref(scope)), hint=hint)

    def _judge(self, past: Entry, scope: str) -> tuple[Verdict, list[Evidence]]:
        """If the policy has tightened since, evidence that has been attached since may still open its gates."""
        verdict = self._label.judge(past, [scope], restoring=True)[scope]
        if not (verdict.error and verdict.case):
            return verdict, []
        more = more_evidence(self._reader, verdict.case)
        return self._label.judge(past, [scope], restoring=True, more=more)[scope], more

    def _cell_will_do(self, scope: str, changes: dict[str, Change]) -> bool:
        """Whether a tenant with no earlier bundle of its own can go back to its cell's."""
        cell, tenant = split_scope(scope)
        state = self._label.state
        if tenant is None or not state.bundle(scope) or state.entries[scope].set_by:
            return False
        of_cell = changes[cell].bundle if cell in changes else state.bundle(cell)
        barred = {None, state.bundle(scope), *(hold.bundle for held, hold in self._holds if held == scope)}
        return of_cell not in barred and (cell in changes or not self._label.verdict(cell).error)

    def _outcome(self, scope: str, target: Change | CatalogError | str, must_move: bool) -> Moved:
        ref, entry = self._label.ref(scope), self._label.state.entries[scope]
        if isinstance(target, Change):
            note = None if target.bundle else "the tenant follows its cell again"
            return Moved(ref, "rollback", target.bundle, entry.bundle, changed=True, note=note)
        note = target if isinstance(target, str) else target.message
        problem = target if must_move and isinstance(target, CatalogError) else None
        return Moved(ref, "rollback", entry.bundle, entry.bundle, False, entry.seq, note, problem)
