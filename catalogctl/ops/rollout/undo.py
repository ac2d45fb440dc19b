"""Taking a bundle out of a wave's cells in one record, and out of nothing else: not even their tenants."""

from collections.abc import Sequence

from catalogctl.model.names import CANARY
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import replace
from catalogctl.publish.drop import plan_abort
from catalogctl.publish.move import Move, Mover
from catalogctl.publish.rollback import plan_rollback_of


def plan_undo(mover: Mover, product: str, label: str, cells: Sequence[str]) -> Move:
    if label != CANARY:
        return plan_rollback_of(mover, product, label, cells)
    move = plan_abort(mover, LabelRef(product, CANARY))
    return replace(
        move,
        outcomes=tuple(outcome for outcome in move.outcomes if outcome.ref.scope in cells),
        changes={cell: change for cell, change in move.changes.items() if cell in cells},
        watched=frozenset(cells),
    )
