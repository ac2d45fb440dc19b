"""Says what to do about a scope that a label has nothing for, in the same words for commands and workers."""

from catalogctl.model.names import cells_of, split_scope
from catalogctl.model.record import ScopeMap
from catalogctl.model.refs import LabelRef
from catalogctl.model.schema_validation import nearest_name

_MAX_SCOPES_NAMED = 8


def missing_scope_hint(ref: LabelRef, state: ScopeMap) -> str:
    """A cell that the label has never had is most often a slip, so that gets the label's cells and the nearest."""
    live, cell = state.live_scopes, split_scope(ref.scope)[0] if ref.scope else None
    promote = f"Promote a bundle with `catalogctl promote REF --to {ref.label}`."
    if not live:
        return promote
    if cell is None or cell in cells_of(state.entries):
        return f"{_label_has(live)} {promote}"
    cells = cells_of(live)
    nearest = nearest_name(cell, cells)
    return f"{_label_has(cells)} Did you mean {nearest}?" if nearest else f"{_label_has(cells)} Name one of those."


def _label_has(names: list[str]) -> str:
    more = " and more" if len(names) > _MAX_SCOPES_NAMED else ""
    return f"The label has {', '.join(names[:_MAX_SCOPES_NAMED])}{more}."
