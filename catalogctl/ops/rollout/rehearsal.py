"""The whole rollout on paper, each move at the earliest time that it could be made. Nothing is written."""

from collections.abc import Sequence
from datetime import datetime

from catalogctl.cluster.drift.fleet import Fleet
from catalogctl.cluster.drift.handlers import check_handlers
from catalogctl.fetch.canary import has_ended
from catalogctl.fetch.reader import Reader
from catalogctl.model.digests import short
from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.model.value import replace
from catalogctl.ops.preview import Preview
from catalogctl.ops.rollout.route import Route
from catalogctl.ops.rollout.trial import Trial
from catalogctl.ops.standing import undoes_break_glass
from catalogctl.publish.guards import held_error
from catalogctl.publish.move import Move, Mover
from catalogctl.verify.records import ROLES_FOR


def check_standing(reader: Reader, route: Route) -> None:
    """What an on-call has done in any wave comes before all other refusals."""
    holds, production = reader.holds(route.product, PRODUCTION), reader.label(route.product, PRODUCTION)
    due = {cell: digest for cell, digest in route.bundles.items() if production.state.bundle(cell) != digest}
    if held := frozenset((cell, hold) for cell, hold in holds if due.get(cell) == hold.bundle):
        raise held_error(production, held)
    for cell, digest in due.items():
        if conflict := undoes_break_glass(production, cell, digest):
            conflict.place = str(production.ref(cell))
            conflict.hint = "Nothing was changed. To undo it, use `catalogctl promote` or `catalogctl rollback`."
            raise conflict


def rehearse(mover: Mover, trials: Sequence[Trial], fleet: Fleet | None) -> list[Move]:
    """Raises what a move of any wave would."""
    preview, now = Preview(mover.reader), mover.reader.clock()
    moves: list[Move] = []

    def clock() -> datetime:
        return now

    def assume(trial: Trial, label: str, cells: Sequence[str]) -> None:
        moves.append(move := trial.plan(replace(mover, reader=preview), label, cells))
        if move.changes:
            preview.assume(move, mover.party(trial.product, *ROLES_FOR["promote"]))

    preview.clock = clock
    for trial in trials:
        for label, cells in trial.cells.items():
            assume(trial, label, cells)
        if trial.cells:
            now = max(now, trial.soaked_at(preview))
        if rest := [cell for cell in trial.leg.bundles if cell not in trial.direct]:
            assume(trial, PRODUCTION, rest)
    check_handlers(lambda: fleet, preview, moves)
    for trial in trials:
        _warn_of_other_canaries(mover.reader, trial)
    return moves


def _warn_of_other_canaries(reader: Reader, trial: Trial) -> None:
    if not trial.canary:
        return
    canaries, production = reader.label(trial.product, CANARY), reader.head(trial.product, PRODUCTION).state
    others = [cell for cell in trial.canary if canaries.state.bundle(cell) not in (None, trial.leg.bundles[cell])]
    for verdict in canaries.verdicts(others).values():
        if not has_ended(verdict, production):
            reader.warn(f"Wave {trial.leg.number} replaces a canary of {short(verdict.entry.bundle or '')}.")
