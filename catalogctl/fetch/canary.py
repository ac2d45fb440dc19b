"""A canary runs beside one production entry, and ends with it."""

from collections.abc import Callable

from catalogctl.fetch.label import Label, Verdict
from catalogctl.model.errors import NotFound
from catalogctl.model.names import CANARY, split_scope
from catalogctl.model.record import State


def has_ended(canary: Verdict, production: State) -> bool:
    """False for an entry whose terms could not be verified: that is a failure to report, not an end."""
    if not (canary.change and canary.change.canary and canary.ref.scope):
        return False
    entry = production.entries.get(canary.ref.scope)
    return entry is None or entry.bundle is None or entry.seq != canary.change.canary.baseline


def scopes_named(label: Label, scope: str | None, production: Callable[[], Label]) -> list[str]:
    """The entry that serves `scope`, or every live one. Canaries that have ended are not among them."""
    scopes = label.state.live_scopes
    if label.chain.label != CANARY or not scopes:
        return [label.serving_scope(scope)] if scope else scopes
    baseline = production().state
    if scope:
        # A tenant with its own production entry is outside its cell's canary.
        scopes = [scope if baseline.bundle(scope) else split_scope(scope)[0]]
        if not label.state.bundle(scopes[0]):
            raise label.nothing_at(scope)
    running = [name for name, verdict in label.verdicts(scopes).items() if not has_ended(verdict, baseline)]
    if scope and not running:
        raise NotFound(
            "the canary has ended, as production has changed since it began",
            place=str(label.ref(scope)),
            hint=f"See `catalogctl log {production().ref(scope)}`.",
        )
    return sorted(running)
