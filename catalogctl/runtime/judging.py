"""The verdicts for some cells of a label, from the records that a `Basis` names."""

from collections.abc import Collection, Mapping
from datetime import datetime
from functools import cache

from catalogctl.fetch.canary import scopes_named
from catalogctl.fetch.label import Label
from catalogctl.fetch.reader import Reader
from catalogctl.fetch.served import Served, served
from catalogctl.model.errors import CatalogError, Unreachable
from catalogctl.model.names import CANARY, PRODUCTION, split_scope
from catalogctl.model.record import Holds
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import Value
from catalogctl.runtime.snapshot import Basis


class Judged(Value):
    label: Label
    # Canary, for production; production, for canary.
    other: Label | None
    other_error: CatalogError | None
    # By cell, then by scope.
    cells: Mapping[str, Mapping[str, Served]]
    # When each break-glass ends, by scope.
    ends: Mapping[str, datetime]
    holds: Holds | None


def other_label(label: str) -> str | None:
    return {PRODUCTION: CANARY, CANARY: PRODUCTION}.get(label)


def label_at(reader: Reader, product: str, name: str, digest: str | None) -> Label:
    chain = reader.chain(product, name)
    record = chain.content.record(digest) if digest else None
    if record:
        chain.check(record)
    return reader.label_at(product, name, record, reader.clock())


def judge(reader: Reader, ref: LabelRef, basis: Basis, cells: Collection[str]) -> Judged:
    """Raises if the label's own record fails. A scope that fails has that in its verdict."""
    label = label_at(reader, ref.product, ref.label, basis.head.record if basis.head else None)
    other, other_error, name = None, None, other_label(ref.label)
    if name and name in reader.policy.labels:
        try:
            other = label_at(reader, ref.product, name, basis.other)
        except CatalogError as error:
            if name == PRODUCTION or isinstance(error, Unreachable):
                raise
            other_error = error

    @cache
    def holds() -> Holds:
        return (
            reader.holds(ref.product, ref.label, despite_failures=True)
            if basis.holds is None
            else frozenset(basis.holds)
        )

    live = scopes_named(label, None, lambda: other or label_at(reader, ref.product, PRODUCTION, None))
    scopes = [scope for scope in live if split_scope(scope)[0] in cells]
    found = served(label, scopes, other if ref.label == PRODUCTION else None, holds)
    ends = {scope: end for scope, item in found.items() if item.verdict.change and (end := item.verdict.change.expires)}
    if ends:
        # Reads what will take their place, which must be at hand if the registry is down by then.
        served(reader.label_at(ref.product, ref.label, label.record, max(ends.values())), ends, None, holds)
    by_cell: dict[str, dict[str, Served]] = {cell: {} for cell in cells}
    for scope, item in found.items():
        by_cell[split_scope(scope)[0]][scope] = item
    return Judged(label, other, other_error, by_cell, ends, holds() if holds.cache_info().currsize else None)
