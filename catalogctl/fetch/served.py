"""What a scope is served: its bundle, its canary, and what stands in for an expired break-glass."""

from collections.abc import Callable, Iterable
from functools import cache

from catalogctl.fetch.canary import has_ended
from catalogctl.fetch.label import Label, Verdict
from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError, Expired
from catalogctl.model.names import CANARY, split_scope
from catalogctl.model.record import Holds
from catalogctl.model.value import Value
from catalogctl.verify.decision import BREAK_GLASS


class Served(Value):
    """`verdict.bundle` raises if the scope fails. A canary that is here has passed, unless the past was asked for."""

    verdict: Verdict
    canary: Verdict | None = None
    notes: tuple[str, ...] = ()
    canary_error: CatalogError | None = None


def served(
    label: Label, scopes: Iterable[str], canaries: Label | None, holds: Callable[[], Holds], *, past: bool = False
) -> dict[str, Served]:
    """For scopes that have an entry of their own in `label`. `canaries` is given for production.

    For the `past`, what fails is kept and not passed over: the policy of that time may have let it through.
    """
    scopes = list(scopes)
    holds = cache(holds)
    verdicts = label.verdicts(scopes)
    candidates = canaries.verdicts(scope for scope in scopes if canaries.state.bundle(scope)) if canaries else {}
    result = {}
    for scope in scopes:
        verdict, canary, notes = verdicts[scope], candidates.get(scope), []
        if _goes_back(verdict) and (earlier := _rollback_target(label, scope, holds() | label.state.holds, past)):
            back_on = short(earlier.entry.bundle or "")
            notes.append(f"The break-glass on {verdict.ref} has expired, so it is back on {back_on}.")
            verdict = earlier
        if canary and has_ended(canary, label.state):
            canary = None
        if error := canary.error if canary and not past else None:
            notes.append(f"The canary is not served. {error}")
            canary = None
        result[scope] = Served(verdict, canary, tuple(notes), error)
    return result


def _goes_back(verdict: Verdict) -> bool:
    """Whether it is an expired break-glass. A canary has nothing to go back to."""
    expired = any(check.name == BREAK_GLASS and isinstance(check.error, Expired) for check in verdict.checks)
    return expired and verdict.ref.label != CANARY


def _rollback_target(label: Label, scope: str, holds: Holds, past: bool) -> Verdict | None:
    for entry in label.restorable(scope, holds):
        verdict = label.judge(entry, [scope], restoring=True)[scope]
        if past or not verdict.error:
            return verdict
    cell, tenant = split_scope(scope)
    if tenant is None or not label.state.bundle(cell):
        return None
    of_cell = label.verdict(cell)
    of_cell = (_goes_back(of_cell) and _rollback_target(label, cell, holds, past)) or of_cell
    held = any((name, hold.bundle) == (scope, of_cell.entry.bundle) for name, hold in holds)
    return None if held or (of_cell.error and not past) else of_cell
