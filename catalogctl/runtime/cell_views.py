"""Reads a label's view and splits it by cell, which is the unit that workers and namespaces follow."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial

from catalogctl.fetch.product_reader import ProductReader
from catalogctl.model.errors import VerificationError
from catalogctl.model.names import CANARY, OWNERS, PRODUCTION, cells_of, split_scope
from catalogctl.model.record import state_of
from catalogctl.model.value import Value
from catalogctl.runtime.snapshot import RecordSource, ServedRecords
from catalogctl.verify.inputs import Tip
from catalogctl.verify.what_is_served import LabelView, ScopeView, ViewOptions, label_view

_PARTNER = {PRODUCTION: CANARY, CANARY: PRODUCTION}


class CellView(Value):
    label: LabelView
    # The cell and its tenants.
    scopes: Mapping[str, ScopeView]
    # When one of them, or a canary, last changed. It is worked out only along with the previous bundles.
    changed_at: datetime | None = None

    @property
    def changes_at(self) -> datetime | None:
        """Returns when an expiry will next change what is served here."""
        return min(filter(None, (scope.changes_at(self.label.now) for scope in self.scopes.values())), default=None)

    @property
    def notes(self) -> list[str]:
        """Returns the notes on scopes that are served without an error."""
        noted = (scope for scope in self.scopes.values() if scope.notes and scope.served and not scope.canary_error)
        return list(dict.fromkeys(note for scope in noted for note in scope.notes))

    @property
    def break_glass_until(self) -> datetime | None:
        """Returns when the first of the break-glasses that are served here ends."""
        served = (scope.served for scope in self.scopes.values() if scope.served)
        return min((verdict.expires for verdict in served if verdict.expires and verdict.ok), default=None)


def read_cells(
    product: ProductReader, label: str, options: ViewOptions, records: ServedRecords | None = None
) -> dict[str, CellView]:
    """Returns each wanted cell that the label has or once had.

    With `records`, those stand in for the newest, and a cell that they do not know is there too, with nothing.
    """
    view = read_view(product, label, options, records)
    known = set(cells_of(view.state.entries))
    if options.cells is not None:
        known = set(options.cells) if records else known.intersection(options.cells)
    by_cell: dict[str, dict[str, ScopeView]] = {cell: {} for cell in known}
    for name, scope in view.scopes.items():
        by_cell[split_scope(name)[0]][name] = scope
    changed = _last_changes(product, view, by_cell) if options.previous else {}
    cells = {cell: CellView(view, scopes, changed.get(cell)) for cell, scopes in by_cell.items()}
    ends = [end for scope in view.scopes.values() if scope.declared and (end := scope.declared.expires)]
    if ends and max(ends) > view.now and records is None:
        # What takes over from a break-glass must be at hand, since the registry may be down by then.
        product.view(label, options, now=max(ends))
    return cells


def read_view(product: ProductReader, label: str, options: ViewOptions, records: ServedRecords | None) -> LabelView:
    if records is None:
        return product.view(label, options)
    view_then = partial(label_view, label=label, options=options)
    return product.run_with(view_then, tips=tips_of(label, records).get, saved_holds=frozenset(records.holds or ()))


def with_partner(label: str) -> list[str]:
    """Returns the labels that every view of this one reads."""
    return [label, _PARTNER[label]] if label in _PARTNER else [label]


def read_heads(product: ProductReader, label: str, options: ViewOptions) -> None:
    """Does the first part of `read_cells`: it finds the newest records of the label and its partner."""
    product.run_with(partial(label_view, label=label, options=ViewOptions(scopes=())), expecting=options)


def tips_of(label: str, records: ServedRecords) -> dict[str, Tip]:
    """Returns the records that a cell is served from, by label."""
    tips = {label: Tip(records.head.record if records.head else None)}
    return tips | {_PARTNER[label]: Tip(records.other)} if label in _PARTNER else tips


def records_read(product: ProductReader, label: str, *, from_code: bool = False) -> ServedRecords:
    """Returns the records behind the views that this reader has given of a label."""
    heads = product.passing_heads()
    head, other = heads.pop(label), heads.pop(_PARTNER.get(label, ""), None)
    holds = {hold for name, each in heads.items() if name != OWNERS for hold in each.state.holds}
    return ServedRecords(
        head=RecordSource(head.record.digest, from_code) if head.record else None,
        seq=head.seq,
        other=other.record.digest if other and other.record else None,
        other_seq=other.seq if other else 0,
        holds=tuple(sorted(holds)) or None,
    )


def _last_changes(product: ProductReader, view: LabelView, cells: Collection[str]) -> dict[str, datetime]:
    """Returns when each cell last changed, in its label or in the canary."""
    newest: dict[tuple[bool, str], tuple[int, str]] = {}
    for is_canary, state in ((False, view.state), (True, state_of(view.canary_record))):
        for scope, entry in state.entries.items():
            cell = split_scope(scope)[0]
            if cell in cells:
                key = (is_canary, cell)
                newest[key] = max(newest.get(key, (0, "")), (entry.seq, entry.last_change))
    product.downloads.prefetch(digest for _, digest in newest.values())
    times: dict[str, datetime] = {}
    for (_, cell), (_, digest) in newest.items():
        with suppress(VerificationError):
            time = product.summary(digest).time
            times[cell] = max(times.get(cell, time), time)
    return times
