"""Planning the moves that name no bundle: retire, abort and renew."""

from functools import partial

from catalogctl.fetch.canary import scopes_named
from catalogctl.fetch.label import Label
from catalogctl.model.errors import UsageError
from catalogctl.model.names import CANARY, PRODUCTION, split_scope
from catalogctl.model.record import Action, Change
from catalogctl.model.refs import LabelRef
from catalogctl.publish.guards import watched_scopes
from catalogctl.publish.move import Move, Moved, Mover
from catalogctl.publish.repair import starting_head
from catalogctl.verify.records import ROLES_FOR, roles_for


def plan_retire(mover: Mover, ref: LabelRef, *, expect: str | None = None) -> Move:
    """Drops the scope's entry, or every entry of the label. A cell's tenants keep theirs."""
    label = _start(mover, ref)
    return _plan_drop(mover, label, "retire", _own_entries(label, ref.scope), expect)


def plan_abort(mover: Mover, ref: LabelRef, *, only: str | None = None, expect: str | None = None) -> Move:
    """Ends canaries and holds their bundles. With `only`, just those of that bundle, which may be none."""
    if ref.label != CANARY:
        raise UsageError(
            f"only a canary can be aborted, and {ref} is not one", hint=f"Run `catalogctl rollback {ref}`."
        )
    label = _start(mover, ref)
    if only:
        held = {scope for scope, hold in label.state.holds if hold.bundle == only and not label.state.bundle(scope)}
        holding = {scope for scope in label.state.live_scopes if label.state.bundle(scope) == only}
        scopes = sorted(scope for scope in holding | held if ref.scope in (None, scope, split_scope(scope)[0]))
    else:
        scopes = _own_entries(label, ref.scope)
    # One that has ended is left alone: its bundle may be in production by now, and must not be held.
    running = set(scopes_named(label, None, partial(mover.reader.label, ref.product, PRODUCTION)))
    if only:
        scopes = [scope for scope in scopes if scope in running or not label.state.bundle(scope)]
    return _plan_drop(mover, label, "abort", scopes, expect, running)


def plan_renew(mover: Mover, ref: LabelRef) -> Move:
    """Signs the label afresh, changing no entry."""
    head = starting_head(mover, ref.product, ref.label)
    label = mover.reader.label_at(ref.product, ref.label, head.record, mover.reader.clock())
    if label.record is None and not mover.repair:
        raise label.nothing_at(None)
    mover.party(ref.product, *roles_for(ref.label, "renew"))
    outcome = Moved(label.chain.ref, "renew", None, None, changed=True)
    return Move(label.chain.ref, "renew", mover.reader.head(ref.product, ref.label), label.now, (outcome,), renews=True)


def _start(mover: Mover, ref: LabelRef) -> Label:
    starting_head(mover, ref.product, ref.label)
    return mover.reader.label(ref.product, ref.label)


def _own_entries(label: Label, scope: str | None) -> list[str]:
    """Dropped entries count where nothing else is named, so that a second run succeeds and says so."""
    entries = label.state.entries
    scopes = [name for name in ([scope] if scope else label.state.live_scopes or sorted(entries)) if name in entries]
    if not scopes:
        raise label.nothing_at(scope)
    return scopes


def _plan_drop(
    mover: Mover, label: Label, action: Action, scopes: list[str], expect: str | None, running: set[str] | None = None
) -> Move:
    ref = label.chain.ref
    watched = watched_scopes(label, scopes, expect)
    mover.party(ref.product, *ROLES_FOR[action])
    changes = {s: Change() for s in scopes if label.state.bundle(s) and (running is None or s in running)}
    outcomes = tuple(
        Moved(label.ref(scope), action, None, label.state.bundle(scope), changed=True)
        if scope in changes
        else Moved(label.ref(scope), action, None, None, False, label.state.entries[scope].seq, "already ended")
        for scope in scopes
    )
    return Move(ref, action, mover.reader.head(ref.product, ref.label), label.now, outcomes, changes, watched=watched)
