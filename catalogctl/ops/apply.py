"""Making the labels say what releases.yaml says."""

from collections.abc import Sequence
from functools import partial

from catalogctl.model.errors import CatalogError, Conflict, Held, NotFound, Unreachable
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import Value, replace
from catalogctl.ops.plan import Step, Waiting, plan_releases
from catalogctl.publish.commit import carry_out
from catalogctl.publish.move import Moved, Mover
from catalogctl.publish.ownership import as_pushed
from catalogctl.publish.promote import plan_promotion
from catalogctl.source.releases import Release

# Of a run's problems, the first of these kinds gives the exit code.
_GRAVEST_FIRST = (Unreachable, Held, Conflict, NotFound)


class Applied(Value):
    # Every scope, in the file's order.
    moves: Sequence[Moved]
    # The gravest first.
    problems: Sequence[CatalogError]
    # Whether a problem kept the whole run from writing. In a dry run, `moves` is the plan all the same.
    blocked: bool
    # In a dry run: the bundles that it took as pushed.
    unpushed: frozenset[str]


def apply_releases(mover: Mover, releases: Sequence[Release]) -> Applied:
    drafts = iter(as_pushed(mover.reader, [each.draft for each in releases if each.draft]))
    releases = [
        replace(each, draft=(draft := next(drafts)), digest=draft.bundle.digest) if each.draft else each
        for each in releases
    ]
    plan = plan_releases(mover, releases)
    if mover.dry_run:
        moves = [outcome for step in plan.steps for outcome in step.move.outcomes]
    elif plan.blocked:
        moves = [outcome for step in plan.steps for outcome in _not_made(step, "ready, but the run is blocked")]
    else:
        by_product: dict[str, list[Step]] = {}
        for step in plan.steps:
            by_product.setdefault(step.promotion.product, []).append(step)
        done = mover.reader.store.gather(partial(_in_stages, mover, steps) for steps in by_product.values())
        moves = [outcome for outcomes in done for outcome in outcomes]
    problems = dict.fromkeys([*plan.problems, *(move.problem for move in moves if move.problem)])
    by_ref = {move.ref: move for move in (*moves, *plan.others)}
    ordered = [by_ref[LabelRef(each.product, each.label, scope)] for each in releases for scope in each.scopes]
    return Applied(ordered, sorted(problems, key=_gravity), plan.blocked, plan.unpushed)


def _in_stages(mover: Mover, steps: Sequence[Step]) -> list[Moved]:
    moves: list[Moved] = []
    for stage in sorted({step.stage for step in steps}):
        due = [step for step in steps if step.stage == stage]
        if any(move.problem for move in moves):
            moves += [outcome for step in due for outcome in _not_made(step, "not tried, as an earlier move failed")]
        else:
            done = mover.reader.store.gather(partial(_make, mover, step) for step in due)
            moves += [outcome for outcomes in done for outcome in outcomes]
    return moves


def _make(mover: Mover, step: Step) -> list[Moved]:
    """A failure is an outcome, so that the report still says which other labels moved."""
    try:
        return carry_out(mover, [plan_promotion(mover, step.promotion) if step.stage else step.move])
    except CatalogError as error:
        return [replace(outcome, changed=False, problem=error) for outcome in step.move.outcomes]


def _not_made(step: Step, why: str) -> list[Moved]:
    return [replace(each, changed=False, note=why) if each.changed else each for each in step.move.outcomes]


def _gravity(problem: CatalogError) -> tuple[bool, ...]:
    return (*(not isinstance(problem, kind) for kind in _GRAVEST_FIRST), isinstance(problem, Waiting))
