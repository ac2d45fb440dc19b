"""Taking a bundle out of a wave's cells in one record, and out of nothing else: not even their tenants."""

from collections.abc import Sequence

from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import replace
from catalogctl.publish.drop import plan_abort
from catalogctl.publish.move import Move, Mover
from catalogctl.publish.rollback import _Planner


def plan_abort_of(mover: Mover, product: str, cells: Sequence[str]) -> Move:
    return _narrowed(plan_abort(mover, LabelRef(product, CANARY)), cells)


def plan_rollback_of(mover: Mover, product: str, cells: Sequence[str]) -> Move:
    state = mover.reader.head(product, PRODUCTION).state
    parts = [
        _narrowed(_Planner(mover, LabelRef(product, PRODUCTION, cell), None).plan(state.bundle(cell), None), [cell])
        for cell in cells
    ]
    return replace(
        parts[0],
        outcomes=tuple(outcome for part in parts for outcome in part.outcomes),
        changes={cell: change for part in parts for cell, change in part.changes.items()},
        watched=frozenset(cells),
        kept={tag: digest for part in parts for tag, digest in part.kept.items()},
    )


def _narrowed(move: Move, cells: Sequence[str]) -> Move:
    return replace(
        move,
        outcomes=tuple(outcome for outcome in move.outcomes if outcome.ref.scope in cells),
        changes={cell: change for cell, change in move.changes.items() if cell in cells},
        watched=frozenset(cells),
    )
