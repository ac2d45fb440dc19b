"""Carrying out a rollout, and taking back the wave that fails."""

import dataclasses
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Literal

from catalogctl.cluster.drift.fleet import Fleet
from catalogctl.fetch.reader import Reader
from catalogctl.model.errors import CatalogError, Conflict, Unreachable
from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.model.refs import LabelRef
from catalogctl.model.times import format_instant
from catalogctl.model.value import Value, replace
from catalogctl.ops.rollout.checks import Subject
from catalogctl.ops.rollout.floor import Floor, Pooled, Unmeasured, pool
from catalogctl.ops.rollout.passes import CHECKS, FLOOR, Stage, marked
from catalogctl.ops.rollout.rehearsal import check_standing, rehearse
from catalogctl.ops.rollout.resume import is_on_trial, trials_left
from catalogctl.ops.rollout.route import Leg, Route
from catalogctl.ops.rollout.trial import Trial
from catalogctl.ops.rollout.undo import plan_undo
from catalogctl.ops.rollout.watch import Watch
from catalogctl.ops.rollout.whereabouts import Where, whereabouts
from catalogctl.publish.commit import carry_out
from catalogctl.publish.drop import plan_renew
from catalogctl.publish.move import Moved, Mover

DEFAULT_TIMEOUT = timedelta(minutes=10)

WaveState = Literal["planned", "done", "already-done", "failed", "stopped", "not-started"]


class Conditions(Value):
    """What a wave must meet, beside its soak."""

    # Each raises to fail the wave.
    checks: Sequence[Callable[[Subject], None]] = ()
    floor: Floor | None = None
    fleet: Fleet | None = None
    timeout: timedelta = DEFAULT_TIMEOUT

    @property
    def tests(self) -> list[str]:
        return [CHECKS] * bool(self.checks) + [FLOOR] * bool(self.floor)


class WaveOutcome(Value):
    leg: Leg
    state: WaveState
    canary_cells: Sequence[str]
    deltas: Sequence[Pooled] = ()


class Rollout(Value):
    waves: Sequence[WaveOutcome]
    moves: Sequence[Moved]
    # Each cell of the waves, afterwards. Empty if the labels could not be read.
    cells: Sequence[Where]
    error: CatalogError | None = None


def roll_out(
    mover: Mover,
    route: Route,
    conditions: Conditions,
    *,
    fresh: Callable[[], Reader] | None = None,
    say: Callable[[str], None] = lambda progress: None,
) -> Rollout:
    """Raises if it cannot begin. After that a failure is an outcome. `fresh` makes a reader that has read nothing."""
    reader, fleet = mover.reader, conditions.fleet
    check_standing(reader, route)
    if conditions.floor and fleet is None:
        hint = "Nothing was changed. Name them with --worker URL or --cluster."
        raise Unmeasured("the quality delta comes from workers, and none are named", hint=hint)
    trials = trials_left(reader, route, conditions.tests)
    planned = rehearse(mover, trials, fleet)
    if mover.dry_run:
        waves = [WaveOutcome(each.leg, "planned" if each.cells else "already-done", each.canary) for each in trials]
        return Rollout(waves, [each for move in planned for each in move.outcomes], whereabouts(reader, route))
    return _Run(mover, route, conditions, fresh or partial(dataclasses.replace, reader), say).run(trials)


class _Run:
    def __init__(
        self,
        mover: Mover,
        route: Route,
        conditions: Conditions,
        fresh: Callable[[], Reader],
        say: Callable[[str], None],
    ) -> None:
        self._mover, self._route, self._conditions, self._fresh, self._say = mover, route, conditions, fresh, say
        self._watch = Watch(mover.reader, fresh, route, conditions.fleet, conditions.timeout)
        self._warn = mover.reader.warn
        self._moves: list[Moved] = []
        self._deltas: dict[int, list[Pooled]] = {}

    def run(self, trials: Sequence[Trial]) -> Rollout:
        # What is on trial may be what silenced the workers, so then the wave goes on, and fails.
        if any(trial.cells for trial in trials) and not is_on_trial(self._mover.reader, trials):
            self._watch.require_workers()
        waves: list[WaveOutcome] = []
        error: CatalogError | None = None
        for trial in trials:
            state: WaveState = "not-started" if trial.cells else "already-done"
            if error is None:
                state, error = self._wave(trial)
            waves.append(WaveOutcome(trial.leg, state, trial.canary, self._deltas.get(trial.leg.number, ())))
        try:
            cells = whereabouts(self._fresh(), self._route)
        except CatalogError as unread:
            self._warn(f"The labels could not be read at the end: {unread}")
            cells = []
        return Rollout(waves, self._moves, cells, error)

    def _wave(self, trial: Trial) -> tuple[WaveState, CatalogError | None]:
        leg, passed = trial.leg, False
        try:
            self._try(trial)
            self._finish(trial)
            passed = True
            self._converge(leg, list(leg.bundles))
        except CatalogError as error:
            error.place = error.place or f"wave {leg.number}"
            if passed or isinstance(error, Unreachable):
                error.hint = f"{error.hint or ''} Run the rollout again to resume it.".lstrip()
                return "stopped", error
            self._undo(trial, error)
            return "stopped" if isinstance(error, Conflict) else "failed", error
        if self._conditions.fleet and (unseen := [cell for cell in leg.bundles if cell not in self._watch.staffed]):
            self._warn(f"No named worker serves {', '.join(unseen)}, so nothing was waited for there.")
        self._tell(leg, "done")
        return "done" if trial.cells else "already-done", None

    def _try(self, trial: Trial) -> None:
        leg, conditions = trial.leg, self._conditions
        if not trial.cells or self._is_unconditional(trial):
            return
        for label, cells in trial.cells.items():
            self._promote(trial, label, cells, "began")
        tried = [*trial.canary, *trial.direct]
        self._soak(trial, tried)
        for label, cells in trial.cells.items():
            for digest, its in leg.by_bundle(cells).items():
                for number, check in enumerate(conditions.checks, 1):
                    self._verify(trial)
                    self._tell(leg, f"check {number} of {len(conditions.checks)}")
                    check(Subject(trial.product, leg.number, its, label, digest))
        if conditions.floor and trial.canary:
            found = self._watch.converge({cell: leg.bundles[cell] for cell in trial.canary})
            production = self._watch.look().head(trial.product, PRODUCTION).state
            self._deltas[leg.number] = pool(trial, production, found.reports if found else ())
            for pooled in self._deltas[leg.number]:
                conditions.floor.check(pooled)
        self._verify(trial)

    def _soak(self, trial: Trial, cells: Sequence[str]) -> None:
        leg, clock, before = trial.leg, self._mover.reader.clock, self._watch.waits
        self._converge(leg, cells)
        # Time in which workers did not serve the bundle is no soak.
        earliest = clock() + leg.soak * (self._watch.waits > before)
        # The policy may come to ask for longer meanwhile.
        while (until := max(earliest, trial.soaked_at(self._watch.look()))) > clock():
            self._tell(leg, f"soaking until {format_instant(until)}")
            self._watch.soak(until)
            self._converge(leg, cells)

    def _is_unconditional(self, trial: Trial) -> bool:
        return not (trial.canary or trial.leg.soak or self._conditions.checks or self._conditions.fleet)

    def _verify(self, trial: Trial) -> None:
        """Workers do not serve an entry that fails, so a check would be judging another bundle."""
        reader = self._watch.look()
        for label, cells in trial.cells.items():
            for verdict in reader.label(trial.product, label).verdicts(cells).values():
                if error := verdict.error:
                    raise error

    def _finish(self, trial: Trial) -> None:
        """Moves what is not in production yet, and signs the wave's pass."""
        leg, reason = trial.leg, self._mover.reason
        there = () if self._is_unconditional(trial) else trial.direct
        if there:
            mover = replace(self._mover, reader=self._watch.look())
            renewal = plan_renew(mover, LabelRef(trial.product, PRODUCTION))
            renewal = replace(renewal, watched=frozenset(there))
            carry_out(mover, [marked(renewal, reason, leg.number, "passed", self._conditions.tests)])
        if rest := [cell for cell in leg.bundles if cell not in there]:
            self._promote(trial, PRODUCTION, rest, "passed")

    def _promote(self, trial: Trial, label: str, cells: Sequence[str], stage: Stage) -> None:
        mover = replace(self._mover, reader=self._watch.look())
        move = trial.plan(mover, label, cells)
        if move.changes:
            self._tell(trial.leg, f"moving {label} in {', '.join(cells)}")
        moves = carry_out(mover, [marked(move, mover.reason, trial.leg.number, stage, self._conditions.tests)])
        self._moves += moves
        # Another writer's record may already lie on top of this one.
        entries = mover.reader.head(trial.product, label).state.entries
        own = [cell for each in moves if (cell := each.ref.scope) and entries[cell].seq == each.seq]
        self._watch.accept(mover.reader, label, own)

    def _converge(self, leg: Leg, cells: Sequence[str]) -> None:
        if self._conditions.fleet:
            self._tell(leg, "waiting for the workers")
            self._watch.converge({cell: leg.bundles[cell] for cell in cells})

    def _undo(self, trial: Trial, error: CatalogError) -> None:
        """Production first, as it has all of its cells' traffic. It is left to whoever else has begun to move it."""
        reason = f"rollout: wave {trial.leg.number} stopped ({error.code})"
        for label in (PRODUCTION, CANARY):
            if label not in trial.cells or (label == PRODUCTION and isinstance(error, Conflict)):
                continue
            try:
                mover = replace(self._mover, reader=self._fresh(), reason=reason)
                state = mover.reader.head(trial.product, label).state
                own = [
                    cell
                    for cell in trial.cells[label]
                    if state.bundle(cell) == trial.leg.bundles[cell]
                    and self._watch.is_untouched(mover.reader, label, cell)
                ]
                undone = carry_out(mover, [plan_undo(mover, trial.product, label, own)]) if own else []
                self._moves += undone
                problem = next((each.problem for each in undone if each.problem), None)
            except CatalogError as failure:
                problem = failure
            if problem:
                error.message += f"; not all of the wave was taken out of {label} ({problem.message})"
                error.hint = " ".join(filter(None, [error.hint, problem.hint]))

    def _tell(self, leg: Leg, progress: str) -> None:
        self._say(f"Wave {leg.number}: {progress}")
