"""Where a rollout stands, and whether this run may go on from there."""

from collections.abc import Collection, Sequence

from catalogctl.fetch.reader import Reader
from catalogctl.model.errors import UsageError
from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.ops.rollout.floor import check_measurable
from catalogctl.ops.rollout.passes import CHECKS, FLOOR, marks_on, passes
from catalogctl.ops.rollout.route import Route
from catalogctl.ops.rollout.trial import Trial, trial_of


def trials_left(reader: Reader, route: Route, tests: Collection[str]) -> list[Trial]:
    """A pass counts only for what the wave was put to, and a rerun cannot drop what the rollout began with."""
    production = reader.label(route.product, PRODUCTION)
    passed = passes(production, route.bundles)
    done = {cell for cell, mark in passed.items() if CHECKS in mark.tests or CHECKS not in tests}
    trials = [trial_of(production, leg, done) for leg in route.legs]
    labels = [reader.label(route.product, name) for name in (CANARY, PRODUCTION) if name in reader.policy.labels]
    marks = [*passed.values(), *(mark for label in labels for mark in marks_on(label, route.bundles).values())]
    dropped = {test for mark in marks for test in mark.tests}.difference(tests)
    if CHECKS in dropped and any(trial.cells for trial in trials):
        hint = "Nothing was changed. Give the same --check again, or `--check true` to go on with none."
        raise UsageError("this rollout began with checks, and none are given", hint=hint)
    if FLOOR in dropped and any(trial.canary for trial in trials):
        hint = "Nothing was changed. Give --min-delta again."
        raise UsageError("this rollout began with a quality floor, and none is given", hint=hint)
    if FLOOR in tests:
        check_measurable(trials, {route.bundles[cell] for cell, mark in passed.items() if FLOOR in mark.tests})
    return trials


def is_on_trial(reader: Reader, trials: Sequence[Trial]) -> bool:
    """Whether a cell that has yet to pass has its bundle already."""
    return any(
        reader.head(trial.product, label).state.bundle(cell) == trial.leg.bundles[cell]
        for trial in trials
        for label, cells in trial.cells.items()
        for cell in cells
    )
